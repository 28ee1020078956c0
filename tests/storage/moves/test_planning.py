"""Which claims move together, why they are refused, and which node they get."""

import pytest

from elbowroom.api import volumemove
from elbowroom.api.diskpool import TOPOLOGY_LABEL
from elbowroom.api.diskvolume import DiskVolumeSpec
from elbowroom.cluster import movable
from elbowroom.cluster.movable import CannotMove, CannotMoveYet
from elbowroom.kube.cache import Caches
from elbowroom.storage.controllers.capacity_tracker import CapacityTracker
from elbowroom.storage.controllers.listers import Listers
from elbowroom.storage.controllers.move_targets import MoveTargets
from elbowroom.storage.model.persistent_volume import location
from tests.support import disks, workloads
from tests.support.caches import put
from tests.support.disks import GIB

APART = {"affinity": workloads.pod_rule("podAntiAffinity", "db", workloads.HOST)}


class World:
    def __init__(self):
        self.listers = Listers(Caches(None), "kube-system")
        self.tracker = CapacityTracker(None, None, self.listers)
        self.targets = MoveTargets(self.tracker, "spread")
        put(self.listers.pools, disks.pool("ssd", "ssd"))
        self.node("a")

    def node(self, name, gibibytes=10, moves=True, labels=None, **fields):
        labels = {TOPOLOGY_LABEL: name} | (labels or {})
        put(self.listers.nodes, workloads.node(name, labels=labels, **fields))
        group = {
            "name": "ssd",
            "size": gibibytes * GIB,
            "free": gibibytes * GIB,
            "extentSize": 2**22,
        }
        status = {"volumeGroups": [group], "movesEnabled": moves}
        put(self.listers.storages, {"metadata": {"name": name}, "status": status})

    def claim(self, name, node="a", gibibytes=1, driver=None, names=None, phase="Ready", **spec):
        manifest = disks.claim(name, "1Gi", volumeName=name) | {"status": {"phase": "Bound"}}
        manifest["metadata"] |= names or {}
        claim, size = put(self.listers.claims, manifest), gibibytes * GIB
        pv = location(name, DiskVolumeSpec(node, "ssd", "ssd", size), "")
        pv["claimRef"] = {"namespace": "default", "name": name, "uid": claim.uid}
        if driver:
            pv["csi"]["driver"] = driver
        if driver == "network.example.test":
            del pv["nodeAffinity"]
        put(self.listers.persistent_volumes, {"metadata": {"name": name}, "spec": pv})
        if not driver:
            self.disk_volume(name, node, size, phase, **spec)

    def disk_volume(self, name, node="a", bytes=GIB, phase="Ready", **spec):
        common = {"node": node, "pool": "ssd", "volumeGroup": "ssd", "size": bytes}
        body = {"metadata": {"name": name}, "spec": common | {"provisioned": True} | spec}
        put(self.listers.disk_volumes.cache, body | {"status": {"phase": phase, "size": bytes}})

    def pod(self, name, *claims, on="a", owner="StatefulSet/db", phase="Running", **spec):
        volumes = disks.pod(name, *claims)["spec"]["volumes"] + spec.pop("more", [])
        made = workloads.pod(name, on, {"app": "db"}, owner, volumes=volumes, **spec)
        return put(self.listers.pods, made | {"status": {"phase": phase}})

    def move(self, name, claim, **status):
        body = volumemove.manifest("default", [claim], name=name)
        body["spec"] = {"namespace": "default", "claims": [claim]}
        return put(self.listers.moves, body | {"status": status})

    def moving(self, claim, move=None):
        return movable.volume_set(self.listers.lookups, [f"default/{claim}"], move)

    async def target(self, claim, named="", among=()):
        async with self.tracker.subscribed():
            moving = self.moving(claim)
            requests = [self.targets.request(x, f"{x.pv.name}-new") for x in moving.volumes]
            return await self.targets.choose(moving, requests, named, among)


@pytest.fixture
def world():
    return World()


def test_claims_that_pods_link_move_together_and_network_volumes_stay(world):
    for name in "wxyz":
        world.claim(name)
    world.claim("shared", driver="network.example.test")
    world.pod("p", "w", "x", "shared")
    world.pod("q", "x", "y")
    world.pod("done", "y", "z", owner=None, phase="Succeeded")
    sets = movable.volume_sets(world.listers.lookups, [f"default/{name}" for name in "zyxw"])
    assert [[x.claim.name for x in each.volumes] for each in sets] == [["w", "x", "y"], ["z"]]
    assert [pod.name for pod in sets[0].pods] == ["p", "q"]


def linked(world, name, others, node="a"):
    # Spelt out, because clusters have stored this key and its format.
    world.claim(name, node, names={"annotations": {"elbowroom.dev/used-with": others}})


def claims_moving_with(world, name):
    return [each.claim.name for each in world.moving(name).volumes]


def test_claims_that_an_earlier_pod_used_move_together_until_each_has_another_pod(world):
    linked(world, "x", "y,gone,unaware,far")
    linked(world, "y", "x")
    linked(world, "far", "x", node="b")
    world.claim("unaware")
    assert claims_moving_with(world, "x") == claims_moving_with(world, "y") == ["x", "y"]
    world.pod("p", "x")
    assert claims_moving_with(world, "x") == claims_moving_with(world, "y") == ["x", "y"]
    assert [pod.name for pod in world.moving("y").pods] == ["p"]
    world.pod("q", "y")
    assert (claims_moving_with(world, "x"), claims_moving_with(world, "y")) == (["x"], ["y"])


async def test_a_claim_moves_only_to_the_node_of_its_pods_other_claim(world):
    world.node("b", 20)
    world.node("c", 30)
    world.claim("x")
    world.claim("y", "b")
    pod = world.pod("p", "x", "y", on="", phase="Pending")
    assert (claims_moving_with(world, "x"), await world.target("x")) == (["x"], "b")
    with pytest.raises(CannotMove, match=r"cannot run on node c: .* other volumes"):
        await world.target("x", "c")
    refusals = [world.targets.why_not_on(node, "a", [pod]) for node in "bc"]
    assert [each and each.reason for each in refusals] == [None, "PodDoesNotFit"]
    with pytest.raises(CannotMove, match="different nodes, a, b: use separate moves") as refusal:
        movable.volume_set(world.listers.lookups, ["default/x", "default/y"])
    assert refusal.value.reason == "DifferentNodes"


OWNED_BY_POD = {"ownerReferences": [{"kind": "Pod", "name": "p", "controller": True}]}
REFUSALS = {
    "BarePod": lambda x: x.pod("p", "c", owner=None),
    "HasSnapshots": lambda x: x.disk_volume("snap-1", source="c", snapshot=True),
    "OtherDriver": lambda x: (x.claim("o", driver="topolvm.io"), x.pod("p", "c", "o")),
    "EphemeralVolume": lambda x: x.claim("c", names=OWNED_BY_POD),
    "ClaimDeleted": lambda x: x.claim("c", names={"deletionTimestamp": "2026-01-01T00:00:00Z"}),
    "ClaimNotBound": lambda x: put(x.listers.claims, disks.claim("c", "1Gi")),
    "VolumeLost": lambda x: x.claim("c", phase="Lost"),
    "MovesNotEnabled": lambda x: x.node("a", moves=False),
    "OverlappingMove": lambda x: x.move("earlier", "c"),
}
DELAYS = {
    "NodeNotReady": lambda x: x.node("a", ready=False),
    "Resizing": lambda x: x.claim("c", size=2 * GIB),
    "Cloning": lambda x: x.disk_volume("clone", phase="Pending", source="c"),
}


@pytest.mark.parametrize(("reason", "change"), [*REFUSALS.items(), *DELAYS.items()])
def test_a_refusal_has_its_reason(world, reason, change):
    world.claim("c")
    assert world.moving("c").node == "a"
    change(world)
    with pytest.raises(CannotMove) as refusal:
        world.moving("c")
    assert (refusal.value.reason, refusal.type is CannotMoveYet) == (reason, reason in DELAYS)


def test_a_snapshot_whose_disk_volume_was_rebuilt_is_found_by_its_content(world):
    world.claim("c")
    world.disk_volume("snap-1", snapshot=True)
    spec = {"driver": "lvm.elbowroom.dev", "source": {"volumeHandle": "c"}}
    content = {"metadata": {"name": "s"}, "spec": spec, "status": {"snapshotHandle": "snap-1"}}
    put(world.listers.contents, content)
    with pytest.raises(CannotMove, match="has 1 snapshot"):
        world.moving("c")


def test_of_two_moves_of_a_claim_exactly_one_goes_on(world):
    world.claim("c")
    first, second = world.move("m1", "c"), world.move("m2", "c")
    assert world.moving("c", first)
    with pytest.raises(CannotMove, match="VolumeMove m1"):
        world.moving("c", second)
    assert world.moving("c", world.move("m2", "c", stage="Copying"))
    with pytest.raises(CannotMove, match="VolumeMove m2"):
        world.moving("c", first)
    world.move("m2", "c", phase="Failed")
    assert world.moving("c", first)


@pytest.mark.parametrize(
    "flaw",
    [
        {"moves": False},
        {"ready": False},
        {"unschedulable": True},
        {"cpu": "1500m"},
        {"taints": [{"key": "k", "effect": "NoSchedule"}]},
    ],
)
async def test_the_target_is_the_emptiest_node_that_can_run_all_the_pods(world, flaw):
    world.claim("c")
    world.pod("p", "c")
    world.pod("q", "c")
    world.node("b", 20)
    world.node("c", 30)
    assert await world.target("c") == "c"
    world.node("c", 30, **flaw)
    assert await world.target("c") == "b"


async def test_the_volumes_must_fit_together_with_the_new_ephemeral_ones(world):
    put(world.listers.classes, disks.storage_class("ssd"))
    world.claim("x", gibibytes=2)
    world.claim("y", gibibytes=2)
    pod = world.pod("p", "x", "y", more=[{"name": "tmp", "ephemeral": {}}])
    owner = {"kind": "Pod", "uid": pod.uid, "controller": True}
    world.claim("p-tmp", names={"ownerReferences": [owner]})
    world.node("b", 4)
    with pytest.raises(CannotMoveYet, match="need 5Gi in pool ssd"):
        await world.target("x")
    with pytest.raises(CannotMove) as refusal:
        await world.target("x", named="b")
    assert refusal.type is CannotMove
    world.node("b", 5)
    assert await world.target("x") == "b"


@pytest.mark.parametrize(
    "rule",
    [APART, {"cpu": "3"}, {"topologySpreadConstraints": workloads.spread(workloads.HOST, "db")}],
)
async def test_a_pod_that_is_moving_counts_on_its_target(world, rule):
    for name, size in (("b", 10), ("c", 30), ("d", 20)):
        world.node(name, size)
    for claim, node in (("x", "a"), ("y", "b")):
        world.claim(claim, node)
        world.pod(f"p-{claim}", claim, on=node, **rule)
    assert await world.target("x") == "c"
    world.move("m", "y", stage="Copying", toNode="c")
    assert await world.target("x") == "d"


async def test_a_pod_is_not_in_its_own_way(world):
    for name in "ab":
        world.node(name, labels={workloads.ZONE: "z"})
    world.claim("c")
    world.pod("p", "c", affinity=workloads.pod_rule("podAntiAffinity", "db", workloads.ZONE))
    assert await world.target("c") == "b"


async def test_a_move_waits_for_one_of_its_candidate_nodes(world):
    world.claim("c")
    world.node("b", 20)
    world.node("c", 30)
    assert await world.target("c", among=["a", "b", "coming"]) == "b"
    with pytest.raises(CannotMoveYet, match="no node of candidateNodes"):
        await world.target("c", among=["coming"])


async def test_an_unused_claim_goes_only_where_the_taints_are_among_its_sources(world):
    def taint(key):
        return {"key": key, "value": "yes", "effect": "NoSchedule"}

    world.claim("c")
    world.node("a", taints=[taint("db"), taint("node.kubernetes.io/unschedulable")])
    world.node("b", 20, taints=[taint("db")])
    world.node("c", 30, taints=[taint("db"), taint("gpu")])
    world.node("d", 40, taints=[taint("db")], unschedulable=True)
    assert await world.target("c") == "b"


async def test_a_named_target_that_is_cordoned_is_called_so(world):
    world.claim("c")
    world.pod("p", "c")
    world.node("b", unschedulable=True)
    with pytest.raises(CannotMove, match="node b is cordoned: uncordon it"):
        await world.target("c", "b")
