"""Objects that cannot be decoded are handled safely, and a failed handler ends the term."""

import asyncio

import msgspec
import pytest

from elbowroom.api.diskvolume import ALL_DISK_VOLUMES
from elbowroom.api.nodestorage import ALL_NODE_STORAGES
from elbowroom.ipam.controllers.allocator import NodeCidrController
from elbowroom.ipam.model.cidr_allocator import CidrAllocator
from elbowroom.kube import errors, meta, tasks
from elbowroom.kube.cache import Caches
from elbowroom.kube.election import Election
from elbowroom.kube.objects.cluster import CONFIG_MAPS
from elbowroom.kube.objects.node import ALL_NODES, Node
from elbowroom.kube.objects.pod import ALL_PODS
from elbowroom.kube.objects.storage import ALL_CLAIMS, ALL_PERSISTENT_VOLUMES, SELECTED_NODE
from elbowroom.kube.resource import Query
from elbowroom.kube.unreadable import Unreadable
from elbowroom.nodegroups.cluster_cache import CachedClusterState
from elbowroom.nodegroups.model import scale_down
from elbowroom.operator import main
from elbowroom.storage.controllers.capacity_tracker import CapacityTracker
from elbowroom.storage.controllers.listers import Listers
from elbowroom.storage.model.volume_requests import VolumeRequest
from tests.storage.model.test_cluster_capacity import capacity_of
from tests.support import ranges
from tests.support.waiting import eventually


def unreadable(name, spec=None, **metadata):
    body = {"metadata": {"name": name, "uid": name, **metadata}, "spec": spec}
    return Unreadable.of(msgspec.json.encode(body), "odd")


@pytest.mark.parametrize(("spec", "empty"), [({"nodeName": "a"}, "b"), ({}, "ab"), ([], "")])
def test_the_node_of_an_unreadable_pod_is_not_empty(spec, empty):
    facts = CachedClusterState(caches := Caches(None))
    caches.of(ALL_PODS).unreadable.add(unreadable("pod", spec))
    assert "".join(filter(facts.is_empty, "ab")) == empty


@pytest.mark.parametrize(
    ("query", "item", "kept"),
    [
        (ALL_PERSISTENT_VOLUMES, unreadable("data"), "ab"),
        (ALL_CLAIMS, unreadable("data", annotations={SELECTED_NODE: "a"}), "a"),
        (ALL_CLAIMS, unreadable("data"), ""),
        (ALL_NODE_STORAGES, unreadable("a"), "a"),
        (ALL_NODES, unreadable("a"), "a"),
    ],
)
def test_a_node_that_may_hold_a_volume_is_not_destroyed(query, item, kept):
    facts = CachedClusterState(caches := Caches(None))
    caches.of(query).unreadable.add(item)
    assert "".join(name for name in "ab" if scale_down.deletion_blocker(facts, name)) == kept


@pytest.mark.parametrize(
    ("uid", "version", "block"),
    [(None, "", ""), ("odd", "1", ""), ("former", "1", "10.0.0.0/24"), ("odd", "2", "10.0.0.0/24")],
    ids=["never read", "read without a block", "made again", "a handler failed"],
)
async def test_no_block_is_chosen_while_a_node_may_hold_any(uid, version, block):
    nodes = Caches(None).of(ALL_NODES)
    nodes._set("new", meta.convert(ranges.node("new"), Node))
    if uid:
        names = {"name": "odd", "uid": uid, "resourceVersion": version}
        nodes._set("odd", meta.convert({"metadata": names, "spec": {"podCIDR": block}}, Node))
    nodes.unreadable.add(unreadable("odd", resourceVersion="2"))
    allocator = NodeCidrController(None, None, nodes, CidrAllocator(), lambda: None)
    with pytest.raises(errors.Failure, match="Node odd cannot be read"):
        await allocator._reconcile("new")


async def test_a_node_with_an_unreadable_disk_volume_takes_no_new_one():
    caches = Caches(None)
    tracker = CapacityTracker(None, None, Listers(caches, ""))
    tracker.capacity = capacity_of(a=0)
    records = caches.of(ALL_DISK_VOLUMES).unreadable

    def has_room():
        [spare] = tracker.capacity.spares(["n"], [VolumeRequest("new", "a", 1)])
        return spare is not None and spare >= 0

    records.add(unreadable("data", {"node": "n"}))
    async with tracker.subscribed():
        assert not has_room()
        records.discard("data")
        assert has_room()


@pytest.mark.parametrize("elected", [True, False])
async def test_a_failed_handler_ends_one_term_and_the_next_goes_on(cluster, monkeypatch, elected):
    monkeypatch.setattr(main, "_PAUSE_AFTER_FAILURE_SECONDS", 0)
    monkeypatch.setattr(main.gc, "freeze", lambda: None)
    caches, terms = Caches(cluster.client), []
    maps = caches.of(Query(CONFIG_MAPS, "default"))

    class Part:
        async def lead(self, client, events, term):
            totals = {}
            terms.append((term, totals))
            with maps.subscribed(lambda _, new: totals.update({new.name: int(new.data["n"])})):
                await asyncio.Event().wait()

    def add(name, text):
        return cluster.create(CONFIG_MAPS, ranges.config_map("default", name, {"n": text}))

    names = {"namespace": "default", "name": "elbowroom", "identity": "a", "clean_mark": "clean"}
    election = Election(cluster.client, **names) if elected else None
    operator = main._Operator(cluster.client, caches, [Part()], election)
    async with tasks.background(tasks.first(caches.run(), operator.run())):
        await eventually(lambda: terms)
        bad = await add("bad", "x")
        await eventually(lambda: len(terms) == 2)
        await cluster.client.patch(CONFIG_MAPS, bad, {"data": {"n": "y"}})
        await add("good", "1")
        await eventually(lambda: terms[-1][1] == {"good": 1})
        assert [term.active for term, _ in terms] == [False, True]
        assert [each.name for each in maps.unreadable] == ["bad"]
