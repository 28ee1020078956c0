"""The checks for what the short run does not have, such as CKS, a VPC tier and a restore."""

from collections import Counter

import pytest

from elbowroom.sandbox.cloud.state import CloudTables
from tests.chaos import cloud, manifests, releases
from tests.chaos.checker import cks, machines, restored, volumes
from tests.chaos.checker.api import PATHS
from tests.chaos.checker.world import World
from tests.chaos.storage import Storage


@pytest.fixture
def state():
    state = CloudTables()
    for add in (cloud.furnish, cloud.add_tier, cloud.add_cks_cluster):
        add(state)
    return state


def world_of(state, at_first=None):
    tables, of_cks = cloud.tables(state)
    api = {kind: {} for kind in PATHS}
    api["groups"][cks.CKS] = manifests.cks_group() | {"status": {"readyReplicas": 1}}
    return World(api, {}, [], tables, at_first or tables, of_cks, {}, set(), set(), set())


def said(*findings):
    return "; ".join(each.text for found in findings for each in found)


@pytest.mark.parametrize(
    ("table", "change", "words"),
    [
        ("firewallrule", {"cidrlist": "0.0.0.0/0"}, "is open to 0.0.0.0/0"),
        ("portforwardingrule", {"publicport": "2300"}, "do not have one port each"),
        ("kubernetescluster", {"state": "Alert"}, "in the state Alert"),
        ("kubernetescluster", {"size": 3}, "report 1 workers"),
        ("virtualmachine", {"state": "Destroyed"}, "lost its external node"),
    ],
)
def test_damage_to_the_cks_cluster_is_found(state, table, change, words):
    assert not said(cks.always(world_of(state)), cks.at_rest(world_of(state)))
    state.where(table)[-1].update(change)
    assert words in said(cks.always(world_of(state)), cks.at_rest(world_of(state)))


def test_each_source_must_have_exactly_one_acl_item(state):
    def found():
        world = world_of(state, at_first)
        world.api["groups"][machines.TIER] = manifests.tier_group()
        return said(machines.at_rest(world))

    at_first, _ = cloud.tables(state)
    assert "the ACL does not admit" in found()
    state.add("networkacl", startport="22", cidrlist=manifests.SOURCES[0], state="Active")
    assert "ACL" not in found()
    state.add("networkacl", startport="22", cidrlist=manifests.SOURCES[0], state="Active")
    assert "to port 22 for no group" in found()


def test_after_a_restore_an_lv_may_be_an_orphan_but_not_unreported_or_changed(state):
    world, volume = world_of(state), {"kind": "linear", "tags": [], "content": "abc"}
    world.lvm = {"n1": {"ssd": {"volumes": {"lv": volume}}}}
    world.written = {"data": {"node": "n1", "group": "ssd", "volume": "lv", "data": "abc"}}
    assert said(restored.at_rest(world)) == "nothing reports ssd/lv on n1"
    world.api["storages"]["n1"] = {"status": {"orphans": ["ssd/lv"]}}
    assert not said(restored.always(world, {}), restored.at_rest(world))
    volume["content"] = "ab"
    assert said(restored.always(world, {})) == "no logical volume holds the data of data"


def test_a_snapshot_whose_source_moved_before_it_was_taken_is_not_lost(state):
    world, storage = world_of(state), Storage(None, {}, None, None, Counter())
    storage._awaited["late"] = {"node": "n1", "group": "thin", "volume": "lv", "data": "abc"}
    world.api["contents"]["late"] = {"status": {"snapshotHandle": "snap"}}
    taken = {"snap": {"kind": "thin", "tags": [], "content": "abc"}}
    world.lvm, world.written = {"n2": {"thin": {"volumes": taken}}}, storage.written
    storage.write(world)
    assert not said(volumes._lost(world))
    taken.clear()
    assert said(volumes._lost(world)) == "the logical volume of late is gone"


def test_a_commit_that_the_checkout_lacks_gives_no_release(tmp_path):
    assert releases.unpack("0" * 40, tmp_path) is None
