from elbowroom.autoscaling.model.cluster_scheduler import ClusterScheduler
from elbowroom.kube import meta
from elbowroom.kube.objects.pod import Pod
from elbowroom.scheduling.failures import Code
from tests.reports.plan.planning import cluster, group, member, outcome, plan, storage_class
from tests.support import ranges
from tests.support import workloads as made
from tests.support.snapshots import thing
from tests.support.static_volumes import attachment, claim, csi_node, mounts, volume

DRIVER = "disks.example.test"
CLOUD = storage_class("cloud", DRIVER)
ONE_NODE = made.node("a"), csi_node("a", DRIVER, 3), CLOUD


def bound(name):
    pv = volume(name, csi={"driver": DRIVER, "volumeHandle": name})
    return pv, claim(name, volumeName=name)


def stateful_set(volumes=1):
    return made.stateful_set(*["1Gi"] * volumes, storage_class="cloud")


def test_unbound_claims_count_by_their_provisioner():
    nodes = made.node("b"), csi_node("b", DRIVER, 4), made.node("c"), csi_node("c", DRIVER, 0)
    answer = plan(cluster(*ONE_NODE, *nodes), stateful_set(2))
    assert (outcome(answer), [x.count for x in answer.nodes]) == ((3, "volumes"), [1, 2, 0])


def test_ephemeral_volumes_count():
    ephemeral = {"volumeClaimTemplate": {"spec": made.claim_template("", "1Gi", "cloud")["spec"]}}
    web = made.deployment(cpu="1m", volumes=[{"name": "d", "ephemeral": ephemeral}])
    assert outcome(plan(cluster(*ONE_NODE), web)) == (3, "volumes")


def test_a_volume_counts_once_however_many_pods_use_it():
    pods = [made.pod(name, "a", cpu="1m", volumes=mounts("x")) for name in "pq"]
    objects = *ONE_NODE, *bound("x"), attachment("x", DRIVER, "a"), *pods
    assert plan(cluster(*objects), stateful_set()).count == 2
    full = cluster(made.node("a"), csi_node("a", DRIVER, 1), *bound("x"), *pods)
    assert plan(full, made.deployment(3, volumes=mounts("x"))).fits


def test_an_attachment_counts_after_its_pod_has_gone():
    objects = *ONE_NODE, *bound("x"), attachment("x", DRIVER, "a")
    assert plan(cluster(*objects), stateful_set()).count == 2


def test_a_pod_that_is_removed_frees_its_attachment():
    old = made.pod("old", "a", volumes=mounts("x"))
    objects = *bound("x"), *bound("y"), attachment("x", DRIVER, "a"), old
    scheduler = ClusterScheduler(cluster(made.node("a"), csi_node("a", DRIVER, 1), *objects))
    new = scheduler.pending_pod(meta.convert(made.pod("new", volumes=mounts("y")), Pod))
    node_info = scheduler.node_infos["a"]
    figures = {"driver": DRIVER, "limit": 1, "attached": 1, "needed": 1}
    assert scheduler.filter(new, node_info) == (Code.TooManyVolumes, figures)
    scheduler.remove_pod(*node_info.pods, node_info)
    assert scheduler.filter(new, node_info) is None


def test_a_new_node_has_the_limit_of_its_group():
    workers = group(most=2, replicas=1, members=["w-1"]), member("w-1"), csi_node("w-1", DRIVER, 5)
    snapshot = cluster(*ONE_NODE, *workers, ranges.pod_range("r", "10.64.0.0/16 by 24"))
    assert [each.count for each in plan(snapshot, stateful_set()).nodes] == [3, 5, 5]


def test_without_a_limit_for_the_driver_there_is_none():
    no_drivers = thing("storage.k8s.io/v1", "CSINode", "a", spec={"drivers": None})
    for each in (no_drivers, csi_node("a", "other", 1)):
        assert plan(cluster(made.node("a"), each, CLOUD), stateful_set()).fits
    forbidden = cluster(*ONE_NODE, forbidden=["csinodes", "volumeattachments"])
    assert plan(forbidden, stateful_set()).count == 100
