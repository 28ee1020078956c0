"""Which members leave, and when, in a group that moves its volumes."""

import pytest

from elbowroom.cluster.movable import CannotMove
from elbowroom.nodegroups.model.local_volumes import Consent
from tests.support.fleet import Fleet


async def with_volumes(replicas, **rollout):
    fleet = Fleet(replicas=replicas)
    await fleet.settle()
    fleet.volumes = {name: [f"shop/data-{name}"] for name in fleet.vm_names()}
    fleet.group.spec.local_volumes = "Move"
    for key, value in rollout.items():
        setattr(fleet.group.spec.rollout, key, value)
    await fleet.settle()
    assert fleet.ready.status == "True" and fleet.vm_names() == fleet.volumes.keys()
    return fleet


def draining(fleet):
    return [member.name for member in fleet.group.status.members if member.phase == "Draining"]


async def test_volumes_wait_for_the_surge_node_and_their_node_for_them():
    fleet = await with_volumes(2, max_unavailable=1)
    fleet.spec.service_offering, fleet.joins = "large", lambda name: False
    await fleet.settle()
    assert (draining(fleet), len(fleet.vm_names())) == ([], 3)
    fleet.nodes["w-3"], fleet.joins = fleet.new_node_state, lambda name: True
    for name in ("w-1", "w-2"):
        await fleet.settle()
        assert draining(fleet) == [name] and name in fleet.vm_names()
        del fleet.volumes[name]
    await fleet.settle()
    assert fleet.vm_names() == {"w-3", "w-4"}


@pytest.mark.parametrize("has_begun", [False, True])
async def test_a_surge_node_that_is_outdated_too_goes_first_unless_it_has_volumes(has_begun):
    fleet = await with_volumes(1)
    fleet.spec.service_offering = "large"
    await fleet.settle()
    assert (draining(fleet), fleet.vm_names()) == (["w-1"], {"w-1", "w-2"})
    if has_begun:
        fleet.volumes["w-2"] = ["shop/logs"]
    fleet.group.spec.node_template.labels = {"edition": "third"}
    await fleet.settle()
    replacement = "w-2" if has_begun else "w-3"
    assert (draining(fleet), fleet.vm_names()) == (["w-1"], {"w-1", replacement})


async def test_without_an_address_for_a_surge_node_max_unavailable_still_applies():
    fleet = await with_volumes(2, max_unavailable=1)
    fleet.spec.service_offering, fleet.free_pod_cidrs = "large", lambda: 0
    await fleet.settle()
    assert (draining(fleet), len(fleet.vm_names())) == (["w-1"], 2)


async def test_a_node_whose_volumes_cannot_move_is_skipped():
    fleet = await with_volumes(1)
    fleet.unmovable["w-1"] = CannotMove("claim shop/data-w-1 has 1 snapshot", "HasSnapshots")
    fleet.spec.service_offering = "large"
    await fleet.settle()
    assert (fleet.ready.reason, fleet.vm_names()) == ("LocalVolumes", {"w-1"})
    assert "cannot be moved: claim shop/data-w-1 has 1 snapshot" in fleet.ready.message


async def test_a_scale_down_prefers_a_node_without_volumes():
    fleet = await with_volumes(3)
    del fleet.volumes["w-1"]
    fleet.loads["w-1"] = 0.9
    await fleet.scale(2)
    assert fleet.vm_names() == {"w-2", "w-3"}


async def test_a_marked_node_is_replaced_unless_replicas_falls_and_stays_once_unmarked():
    fleet = await with_volumes(2)
    fleet.alter("w-1", marked_for_deletion=True)
    await fleet.settle()
    assert (draining(fleet), len(fleet.vm_names())) == ([], 2)
    await fleet.scale(1)
    fleet.wait(30)
    await fleet.settle()
    assert (draining(fleet), len(fleet.vm_names())) == (["w-1"], 2)
    fleet.alter("w-1", marked_for_deletion=False)
    await fleet.settle()
    assert draining(fleet) == ["w-2"]

    await fleet.scale(2)
    fleet.alter("w-1", marked_for_deletion=True)
    await fleet.settle()
    fleet.wait(30)
    await fleet.settle()
    assert (draining(fleet), len(fleet.vm_names())) == (["w-1"], 3)
    fleet.alter("w-1", marked_for_deletion=False)
    await fleet.settle()
    assert (draining(fleet), fleet.vm_names()) == ([], {"w-1", "w-2"})


async def test_a_consent_from_an_earlier_release_does_not_get_its_node_replaced():
    fleet = await with_volumes(1)
    fleet.alter("w-1", marked_for_deletion=True, consent=Consent(covers_any=True))
    await fleet.settle()
    fleet.wait(3600)
    await fleet.settle()
    assert fleet.vm_names() == {"w-1"}
