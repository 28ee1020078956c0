"""PVCs get the PVs that the PV controller and kube-scheduler would give them."""

import pytest

from elbowroom.autoscaling.model.cluster_scheduler import ClusterScheduler
from elbowroom.kube import meta
from elbowroom.kube.objects.pod import Pod
from elbowroom.scheduling.failures import Code
from elbowroom.storage.model.pod_claims import ClaimState
from elbowroom.storage.model.volume_binding import claims_of
from tests.reports.plan.planning import OUR_DISKS, cluster, disk_node, outcome, plan, storage_class
from tests.support import workloads as made
from tests.support.snapshots import thing
from tests.support.static_volumes import claim, mounts, volume

NODES = [made.node("a"), made.node("b")]
STATIC = "kubernetes.io/no-provisioner"
LOCAL = storage_class("local", STATIC)
AT_ONCE = storage_class("local", STATIC, volumeBindingMode="Immediate")
FOR_DATA = {"namespace": "default", "name": "data"}


def default(name, created=None, annotation="storageclass.kubernetes.io/is-default-class"):
    names = {"annotations": {annotation: "true"}, "creationTimestamp": created}
    return storage_class(name, "example.test", metadata=names)


def resolved(*objects, name="data", **options):
    scheduler = ClusterScheduler(cluster(*NODES, *objects, **{"live": True} | options))
    pending = scheduler.pending_pod(meta.convert(made.pod("p", volumes=mounts(name)), Pod))
    [found] = claims_of(pending)
    assert pending.cause == found.cause
    return found


def counts(answer):
    return [each.count for each in answer.nodes]


@pytest.mark.parametrize("name", ["by-hand", "", None])
@pytest.mark.parametrize("in_the_file", [True, False])
def test_a_pv_serves_a_claim_without_any_storage_class(name, in_the_file):
    shared = {"accessModes": ["ReadWriteMany"], "storageClassName": name}
    pv = volume("share", **shared | {"storageClassName": name or ""})
    web = made.deployment(2, volumes=mounts("data"))
    snapshot = cluster(*NODES, LOCAL, *([] if in_the_file else [pv]), live=True)
    answer = plan(snapshot, *([pv] if in_the_file else []), claim(**shared), web)
    assert (answer.fits, counts(answer)) == (True, [1, 1])


@pytest.mark.parametrize("kind", [LOCAL, AT_ONCE])
@pytest.mark.parametrize(
    ("wants", "problem"),
    [
        ({"volumeMode": "Block"}, "has volumeMode Filesystem, not Block"),
        ({"accessModes": ["ReadWriteMany"]}, "lacks the access mode ReadWriteMany"),
        ({"selector": {"matchLabels": {"x": "y"}}}, "lacks the labels of the claim's selector"),
        ({"volumeAttributesClassName": "gold"}, "has another volumeAttributesClassName"),
    ],
)
def test_a_pv_that_does_not_match_is_named_and_is_no_want_of_disk(kind, wants, problem):
    cause = resolved(kind, volume("v"), claim(**wants)).cause
    assert (cause.code, cause.wall) == (Code.ClaimUnbound, "volumes")
    assert cause.reason == f"no free PV of class local matches claim data: volume v {problem}"


def test_the_pv_controller_takes_the_fewest_access_modes_and_then_the_smallest():
    both = ["ReadWriteOnce", "ReadWriteMany"]
    volumes = [volume("tiny", "1Mi"), volume("both", "1Gi", accessModes=both)]
    found = resolved(AT_ONCE, *volumes, volume("large", "9Gi"), volume("small", "2Gi"), claim())
    assert (found.state, found.volume.name) == (ClaimState.Binding, "small")


def test_an_older_claim_takes_the_pv_although_no_pod_uses_it():
    older = claim("older", metadata={"creationTimestamp": "2020-01-01T00:00:00Z"})
    assert resolved(AT_ONCE, volume("v"), claim(), older).cause.code is Code.ClaimUnbound


@pytest.mark.parametrize("kind", [LOCAL, AT_ONCE])
def test_each_pv_serves_one_replica_across_workloads(kind):
    volumes = [volume(f"v{i}", on=on) for i, on in enumerate("abb")]
    snapshot = cluster(*NODES, kind, *volumes, live=True)
    assert counts(plan(snapshot, made.stateful_set("1Gi", storage_class="local"))) == [1, 2]
    first, second = (made.stateful_set("1Gi", replicas=x, storage_class="local") for x in (1, 2))
    second["metadata"]["name"] = "other"
    assert plan(snapshot, first, second).fits


def test_a_claim_that_binds_at_once_takes_its_pod_to_the_pv():
    volumes = volume("small", "1Gi", on="a"), volume("large", on="b")
    db = made.stateful_set("1Gi", replicas=1, storage_class="local")
    nodes = made.node("a", unschedulable=True), made.node("b")
    assert outcome(plan(cluster(*nodes, AT_ONCE, *volumes), db)) == (0, "placement")
    assert plan(cluster(*nodes, LOCAL, *volumes), db).fits


def test_replicas_that_share_a_claim_follow_the_pv_that_the_first_one_got():
    modes = {"accessModes": ["ReadWriteMany"]}
    volumes = [volume(on, on=on, **modes) for on in "ab"]
    snapshot = cluster(*NODES, LOCAL, *volumes, claim(**modes))
    assert outcome(answer := plan(snapshot, made.deployment(volumes=mounts("data")))) == (4, "cpu")
    assert counts(answer) == [4, 0]


def test_an_existing_pv_comes_before_a_new_volume():
    snapshot = cluster(*OUR_DISKS, *disk_node("a", 15), volume("v", "10Gi", storageClassName="ssd"))
    assert outcome(plan(snapshot, made.stateful_set("10Gi"))) == (2, "disk")


def test_a_claim_ref_reserves_a_pv_whatever_its_class():
    reserved = volume("v", on="b", storageClassName="other", claimRef=FOR_DATA)
    assert resolved(LOCAL, reserved, volume("free"), claim()).volume.name == "v"
    released = volume("v", claimRef=FOR_DATA | {"uid": "earlier"})
    assert resolved(AT_ONCE, released, claim()).cause.code is Code.ClaimUnbound


@pytest.mark.parametrize(
    ("pv", "problem"),
    [
        ({}, None),
        ({"claimRef": FOR_DATA, "storageClassName": "other"}, None),
        ({"storageClassName": "other"}, "has storageClassName 'other', not 'local'"),
        ({"claimRef": FOR_DATA | {"name": "other"}}, "belongs to another claim"),
        ({"claimRef": FOR_DATA | {"uid": "old"}}, "belongs to an earlier claim of that name"),
    ],
)
def test_a_claim_gets_the_pv_that_it_names_only_if_that_suits_it(pv, problem):
    found = resolved(LOCAL, volume("v", **pv), claim(volumeName="v"))
    assert found.problem == (problem and f"claim data names volume v, which {problem}")


def test_a_new_claim_gets_the_default_class_and_so_no_pv_without_one():
    objects = default("fast"), volume("v", storageClassName="")
    assert resolved(*objects, claim(storageClassName=None)).storage_class.name == "fast"
    stored = claim(storageClassName=None, metadata={"resourceVersion": "1"})
    assert resolved(*objects, stored).volume.name == "v"
    named = claim(storageClassName=None, volumeName="v")
    assert resolved(*objects, named).cause.code is Code.VolumeMismatch


def test_the_default_class_is_the_newest_and_then_the_first_by_name():
    old, new = "2020-01-01T00:00:00Z", "2021-01-01T00:00:00Z"
    beta = default("b", new, "storageclass.beta.kubernetes.io/is-default-class")
    classes = default("a", old), default("c", new), beta
    assert resolved(*classes, claim(storageClassName=None)).storage_class.name == "b"


@pytest.mark.parametrize(
    ("objects", "code"),
    [
        ([], Code.ClaimNotFound),
        ([claim()], Code.ClassNotFound),
        ([claim(storageClassName=None)], Code.ClaimHasNoClass),
        ([claim(volumeName="gone")], Code.VolumeNotFound),
        ([claim(metadata={"deletionTimestamp": "2020-01-01T00:00:00Z"})], Code.ClaimTerminating),
        ([storage_class("local", "example.test"), claim(selector={})], Code.ClaimUnbound),
    ],
)
def test_a_claim_that_no_node_can_serve_has_a_cause_that_is_not_disk(objects, code):
    found = resolved(*objects)
    assert (found.state, found.cause.code, found.cause.wall) == (
        ClaimState.Blocked,
        code,
        "volumes",
    )


@pytest.mark.parametrize("plural", ["persistentvolumes", "storageclasses"])
def test_a_kind_that_cannot_be_read_is_no_cause(plural):
    found = resolved(claim(), forbidden=[plural])
    assert (found.state, f"{plural} is forbidden" in found.assumption) == (ClaimState.Unknown, True)


def test_an_ephemeral_volume_does_not_take_another_pods_claim():
    scheduler = ClusterScheduler(cluster(*NODES, LOCAL, claim("p-d", metadata={"uid": "u"})))
    pod = meta.convert(made.pod("p", volumes=[{"name": "d", "ephemeral": {}}]), Pod)
    assert scheduler.pending_pod(pod).cause.code is Code.ClaimNotOwned


@pytest.mark.parametrize(
    ("holder", "wall"),
    [
        ({"unschedulable": True}, "placement"),
        ({"cpu": "0"}, "cpu"),
        ({"ready": "Unknown"}, "nodes"),
    ],
)
def test_the_node_that_holds_the_volume_explains_the_pod(holder, wall):
    nodes = made.node("a", **holder), made.node("b"), made.node("c", unschedulable=True)
    snapshot = cluster(*nodes, LOCAL, volume("v", on="a"), claim("v0-db-0", volumeName="v"))
    db = made.stateful_set("1Gi", replicas=1, storage_class="local")
    assert outcome(plan(snapshot, db)) == (0, wall)


@pytest.mark.parametrize(("attaches", "expected"), [(True, [4, 0]), (False, [4, 4])])
def test_only_attaching_holds_a_read_write_once_volume_to_one_node(attaches, expected):
    driver = thing("storage.k8s.io/v1", "CSIDriver", "d", spec={"attachRequired": attaches})
    pv = volume("v", csi={"driver": "d", "volumeHandle": "v"})
    snapshot = cluster(*NODES, AT_ONCE, driver, pv, claim())
    assert counts(plan(snapshot, made.deployment(volumes=mounts("data")))) == expected


def test_a_trial_gives_its_pvs_back():
    scheduler = ClusterScheduler(cluster(*NODES, LOCAL, volume("v"), claim("x"), claim("y")))
    pods = (meta.convert(made.pod(name, volumes=mounts(name)), Pod) for name in "xy")
    first, second = map(scheduler.pending_pod, pods)
    with scheduler.trial():
        assert scheduler.schedule(first)
        assert not scheduler.schedule(second)
    assert scheduler.schedule(second)


@pytest.mark.parametrize("key", [made.ZONE, "failure-domain.beta.kubernetes.io/zone"])
def test_a_zone_label_keeps_a_pv_from_the_nodes_of_other_zones(key):
    nodes = [*(made.node(x, labels={made.ZONE: x}) for x in "abc"), made.node("d")]
    pv = volume("v", metadata={"labels": {key: "a__c"}})
    snapshot = cluster(*nodes, LOCAL, pv, claim(volumeName="v"))
    assert counts(plan(snapshot, made.deployment(volumes=mounts("data")))) == [4, 0, 4, 4]
