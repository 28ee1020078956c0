"""Which move starts next, and what keeps a node, from caches that are filled by hand."""

from datetime import UTC, datetime, timedelta

import msgspec
import pytest

from elbowroom.api.diskpool import TOPOLOGY_LABEL
from elbowroom.api.diskvolume import DiskVolumeSpec
from elbowroom.api.nodegroup import CONSENTED_VOLUMES, DESTROY_LOCAL_VOLUMES, SCALE_DOWN, NodeGroup
from elbowroom.api.nodegroup_status import OUTDATED, SCALED_DOWN, GivenUp, Member
from elbowroom.autoscaling.controllers.unneeded_nodes import UnneededNodes
from elbowroom.kube import meta
from elbowroom.kube.cache import Caches
from elbowroom.nodegroups import retirement
from elbowroom.nodegroups.cluster_cache import CORDONED, VM_ID, CachedClusterState
from elbowroom.nodegroups.controllers import volume_plan
from elbowroom.nodegroups.model import evacuation, move_records, scale_down, template
from elbowroom.nodegroups.model.move_targets import MoveTargets
from elbowroom.nodegroups.providers.base import GroupPlan, Progress, StepResult
from elbowroom.storage.model.persistent_volume import location
from tests.support import fleet, workloads
from tests.support.caches import put

START = datetime(2030, 1, 1, tzinfo=UTC)


class World:
    """Group w has the draining node old-1, the outdated old-2, and their surge node new-1."""

    def __init__(self):
        self.cluster, self.now, self.groups = CachedClusterState(Caches(None)), START, []
        self.local = self.cluster.local
        self.group = self.add_group("w", "old-1", "old-2", "new-1")
        self.replica("pg-0", "old-1")
        self.replica("pg-1", "old-2")

    def add_group(self, name, *nodes):
        body = fleet.manifest(name, len(nodes) - 1, {"localVolumes": "Move"})
        group = meta.convert(body, NodeGroup)
        for node in nodes:
            self.node(node)
            revision = "earlier" if node.startswith("old") else template.revision(group)
            group.status.members.append(Member(node, "Joined", revision=revision))
        group.status.members[0].phase, group.status.members[0].reason = "Draining", OUTDATED
        self.groups.append(group)
        return group

    def node(self, name, notes=None, moves=True, free=10, ready=True):
        notes = {VM_ID: name} | (notes or {})
        body = workloads.node(name, labels={TOPOLOGY_LABEL: name}, ready=ready)
        body["metadata"]["annotations"], body["spec"]["unschedulable"] = notes, CORDONED in notes
        put(self.cluster.nodes, body)
        pools = [{"name": "ssd", "volumeGroup": "ssd", "size": 20, "free": free}]
        status = {"movesEnabled": moves, "pools": pools}
        put(self.local.storages, {"metadata": {"name": name}, "status": status})

    def claim(self, name, node, namespace="shop", driver=None):
        names, pv = {"name": name, "namespace": namespace, "uid": f"uid-{name}"}, f"pvc-{name}"
        put(self.local.claims, {"metadata": names, "spec": {"volumeName": pv}})
        place = DiskVolumeSpec(node, "ssd", "ssd", 4, provisioned=True)
        spec = location(pv, place, "ext4") | {"claimRef": names, "capacity": {"storage": "4"}}
        spec["csi"]["driver"] = driver or spec["csi"]["driver"]
        status = {"phase": "Ready", "size": 4}
        body = {"metadata": {"name": pv}, "spec": msgspec.to_builtins(place), "status": status}
        put(self.local.disk_volumes, body)
        return put(self.local.persistent_volumes, {"metadata": {"name": pv}, "spec": spec})

    def replica(self, name, node, namespace="shop"):
        self.claim(f"data-{name}", node, namespace)
        self.pod(name, node, namespace=namespace)

    def pod(self, name, node, phase="Running", namespace="shop"):
        volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": f"data-{name}"}}]
        body = workloads.pod(f"{namespace}/{name}", node, owner="StatefulSet/x", volumes=volumes)
        body["metadata"]["ownerReferences"][0]["uid"] = name.rpartition("-")[0]
        put(self.cluster.pods, body | {"status": {"phase": phase}})

    def plan(self):
        """Plan once, and store the move that it creates or settles."""
        targets = MoveTargets.of(self.cluster, self.groups, self.local.storages)
        state = self.cluster, self.local, self.groups, list(self.local.moves), targets, self.now
        plan = evacuation.Planner(*state).plan()
        for move in plan.settle:
            body = msgspec.to_builtins(move)
            body["metadata"]["annotations"][move_records.SETTLED] = meta.timestamp(self.now)
            put(self.local.moves, body)
        if plan.create:
            body = msgspec.to_builtins(plan.create)
            body["metadata"]["creationTimestamp"] = meta.timestamp(self.now)
            put(self.local.moves, body)
        return plan

    def reports(self, reason, phase="Pending", name="node-group-1", **status):
        ready = {"type": "Ready", "status": "False", "reason": reason, "message": f"it is {reason}"}
        body = msgspec.to_builtins(self.local.moves.get(name))
        put(self.local.moves, body | {"status": {"phase": phase, "conditions": [ready], **status}})

    def succeeds(self):
        self.reports("Moved", "Succeeded", toNode="new-1", switchTime=meta.timestamp(self.now))
        self.claim("data-pg-0", "new-1")

    def wait(self, seconds):
        self.now += timedelta(seconds=seconds)

    def blocker(self, name="old-1"):
        return scale_down.deletion_blocker(self.cluster, name, self.group)


@pytest.fixture
def world():
    return World()


def test_the_node_is_cordoned_and_its_volumes_go_to_the_surge_node_once(world):
    plan = world.plan()
    spec = plan.create["spec"]
    assert (plan.cordon, spec.claims, spec.candidate_nodes) == (["old-1"], ["data-pg-0"], ["new-1"])
    assert world.plan().create is None


def test_nothing_starts_until_the_surge_node_has_its_agent(world):
    world.group.status.members[2].created = START
    world.node("new-1", moves=False)
    plan = world.plan()
    assert (plan.create, plan.cordon) == (None, []) and "new-1" in str(plan.waits["old-1"])


def test_the_next_move_in_any_group_waits_until_the_moved_pod_is_ready(world):
    world.add_group("x", "old-3", "new-2")
    world.replica("kv-0", "old-3", "other")
    world.plan()
    world.succeeds()
    # First the cache still shows the old pod, and then the new one starts.
    assert world.plan().create is None
    world.pod("pg-0", "new-1", "Pending")
    world.wait(300)
    assert world.plan().create is None and "VolumeMove node-group-1" in str(world.blocker())
    world.pod("pg-0", "new-1")
    assert world.plan().create["spec"].claims == ["data-kv-0"] and world.blocker() is None


@pytest.mark.parametrize(("namespace", "goes_on"), [("shop", False), ("other", True)])
def test_a_pod_that_stays_unready_holds_up_only_its_namespace_and_group(world, namespace, goes_on):
    world.add_group("x", "old-3", "new-2")
    world.replica("kv-0", "old-3", namespace)
    world.plan()
    world.succeeds()
    world.pod("pg-0", "new-1", "Pending")
    world.wait(600)
    plan = world.plan()
    assert (bool(plan.create), plan.waits["old-1"].reason) == (goes_on, "MovedPodNotReady")


def test_a_ready_replica_is_not_stopped_while_another_is_down(world):
    world.pod("pg-1", "old-2", "Pending")
    plan = world.plan()
    assert plan.create is None and "pod shop/pg-1" in str(plan.waits["old-1"])


def test_a_failed_move_uncordons_and_is_tried_again_ever_later(world):
    world.plan()
    for attempt, delay in enumerate((10, 20, 40), 1):
        world.node("old-1", {CORDONED: "true"})
        world.reports("Stalled", "Failed", f"node-group-{attempt}")
        plan = world.plan()
        wait = plan.waits["old-1"]
        assert (plan.uncordon, wait.reason) == (["old-1"], "VolumeMoveFailed") and world.blocker()
        assert "shop/data-pg-0" in str(wait) and "it is Stalled" in str(wait)
        world.wait(delay - 1)
        assert world.plan().create is None
        world.wait(1)
        assert world.plan().create["metadata"]["name"] == f"node-group-{attempt + 1}"
    assert [x.name for x in world.plan().delete] == [f"node-group-{n}" for n in (1, 2, 3)]


@pytest.mark.parametrize(
    ("reason", "wider", "shown"),
    [(OUTDATED, [], "VolumeMoveBlocked"), (SCALED_DOWN, [["new-1", "old-2"]], "MovingVolumes")],
)
def test_an_outdated_node_is_the_last_resort_and_never_one_for_a_surge(world, reason, wider, shown):
    world.group.status.members[0].reason = reason
    world.plan()
    world.reports("NoSpace")
    plan = world.plan()
    assert ([nodes for _, nodes in plan.retarget], plan.waits["old-1"].reason) == (wider, shown)
    assert not plan.cordon


def test_volumes_go_to_an_outdated_node_once_the_group_has_seen_that_it_has_no_other(world):
    world.group.spec.node_template.labels = {"edition": "third"}
    world.group.metadata.generation = world.group.status.observed_generation + 1
    assert world.plan().create is None
    world.group.status.observed_generation += 1
    assert world.plan().create["spec"].candidate_nodes == ["new-1", "old-2"]


@pytest.mark.parametrize("notes", [{SCALE_DOWN: "true"}, {DESTROY_LOCAL_VOLUMES: "true"}])
def test_a_marked_or_given_up_node_gets_no_volume(world, notes):
    world.node("new-1", notes)
    plan = world.plan()
    assert (plan.create, plan.waits["old-1"].reason) == (None, "VolumeMoveBlocked")


@pytest.mark.parametrize("change", ["source stays", "target leaves", "Keep", "group deleted"])
def test_a_move_that_is_no_longer_wanted_is_cancelled(world, change):
    world.plan()
    world.reports("Copying", "Copying", stage="Copying", fromNode="old-1", toNode="new-1")
    assert not world.plan().delete and world.blocker("new-1")
    source, _, target = world.group.status.members
    match change:
        case "source stays":
            source.phase = "Joined"
        case "target leaves":
            target.phase = "Draining"
        case "Keep":
            world.group.spec.local_volumes = "Keep"
        case _:
            world.groups.clear()
    assert [move.name for move in world.plan().delete] == ["node-group-1"]


@pytest.mark.parametrize(("stage", "uncordon"), [("Copying", ["old-1"]), ("Stopping", [])])
def test_the_cordon_does_not_strand_a_pod_that_restarts(world, stage, uncordon):
    world.plan()
    world.node("old-1", {CORDONED: "true"})
    world.reports("Copying", "Copying", stage=stage, fromNode="old-1", toNode="new-1")
    world.pod("pg-0", "", "Pending")
    assert world.plan().uncordon == uncordon


def test_a_node_with_another_drivers_volume_is_left_alone_and_the_claim_is_named(world):
    world.claim("logs", "old-1", driver="topolvm.io")
    plan = world.plan()
    assert (plan.create, plan.cordon) == (None, [])
    assert "claim shop/logs has a volume of driver topolvm.io" in str(plan.waits["old-1"])


@pytest.mark.parametrize(
    ("policy", "moves", "advice"),
    [
        ("Keep", True, "set spec.localVolumes to Move;"),
        ("Keep", False, "set disks.moves.enabled=true in the chart and set spec.localVolumes"),
        ("Move", False, "set disks.moves.enabled=true in the chart;"),
    ],
)
def test_the_advice_names_each_step_that_is_missing(world, policy, moves, advice):
    world.group.spec.local_volumes = policy
    world.node("old-1", moves=moves)
    blocker = scale_down.drain_blocker(world.cluster, world.group, "old-1")
    assert "(shop/data-pg-0)" in blocker.finding and f"To keep the data, {advice}" in blocker.advice


def test_a_consent_covers_only_its_list_and_never_the_target_of_a_move(world):
    world.node("old-2", {DESTROY_LOCAL_VOLUMES: "true", CONSENTED_VOLUMES: "uid-data-pg-1"})
    assert world.blocker("old-2") is None
    world.claim("later", "old-2")
    assert world.cluster.local_volumes("old-2") == ["shop/later"]
    world.node("old-2", {CONSENTED_VOLUMES: "uid-data-pg-1,uid-later"})
    assert len(world.cluster.local_volumes("old-2")) == 2
    world.node("old-2", {DESTROY_LOCAL_VOLUMES: "true"})
    assert world.blocker("old-2") is None
    world.plan()
    world.reports("Copying", "Copying", stage="Copying", fromNode="old-1", toNode="old-2")
    assert world.cluster.local_volumes("old-2") == ["VolumeMove node-group-1"]


@pytest.mark.parametrize("listed", [{CONSENTED_VOLUMES: "uid-data-pg-0"}, {}])
def test_claims_are_deleted_only_after_their_node_and_only_if_they_were_listed(world, listed):
    def after(members, **progress):
        plan = GroupPlan(members)
        volume_plan.plan_retirement(world.group, plan, world.cluster, Progress(**progress))
        world.group.status.given_up = plan.given_up
        return plan.given_up, [step.node for step in plan.steps]

    world.node("old-1", {DESTROY_LOCAL_VOLUMES: "true"} | listed)
    stored = [GivenUp("old-1", ["uid-data-pg-0"])] * bool(listed)
    assert after([Member("old-1", "Draining")]) == (stored, [])
    assert after([Member("old-1", "Joined")]) == ([], [])
    assert after([Member("old-1", "Destroying")]) == (stored, [])
    world.cluster = CachedClusterState(Caches(None))
    assert after([Member("old-1", "Destroying")]) == (stored, [])
    assert after([]) == (stored, ["old-1"] * bool(listed))
    assert after([], results={("old-1", False): StepResult("retire")}) == ([], [])


def test_a_volume_that_another_node_has_too_keeps_its_claim(world):
    pv = world.claim("mirrored", "old-1")
    assert retirement.is_only_on(pv, "old-1") and not retirement.is_only_on(pv, "old-2")
    body = msgspec.to_builtins(pv)
    [term] = body["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"]
    term["matchExpressions"][0]["values"] = ["old-1", "old-2"]
    assert not retirement.is_only_on(put(world.local.persistent_volumes, body), "old-1")


@pytest.mark.parametrize(
    ("policy", "free", "notes", "count"),
    [
        ("Move", 4, {}, 1),
        ("Move", 3, {}, 0),
        ("Keep", 4, {}, 0),
        ("Move", 4, {DESTROY_LOCAL_VOLUMES: "true"}, 0),
    ],
)
def test_the_autoscaler_takes_one_node_whose_volumes_fit(world, policy, free, notes, count):
    spec = {"localVolumes": policy, "scaling": {"max": 2, "settleSeconds": 1}}
    group = meta.convert(fleet.manifest("idle", 2, spec), NodeGroup)
    for name in "ab":
        world.node(name, notes, free=free)
        world.claim(f"unused-{name}", name)
        group.status.members.append(Member(name, "Joined", revision=template.revision(group)))
    group.status.replicas, unneeded = 2, UnneededNodes(world.cluster)
    assert [len(unneeded.candidates([group], now).removable) for now in (0, 1)] == [0, count]
