import pytest

from elbowroom.autoscaling.model.cluster_scheduler import ClusterScheduler
from elbowroom.kube import meta
from elbowroom.kube.objects.pod import Pod
from tests.reports.plan.planning import cluster
from tests.support import workloads as made

GPU, MARKER = "example.test/gpu", "topolvm.io/capacity"


def asking(key, resource, on="", owner=None, phase="Running", amount=1):
    pod = made.pod(key, on, owner=owner)
    pod["spec"]["containers"][0]["resources"]["requests"][resource] = amount
    return pod | {"status": {"phase": phase if on else "Pending"}}


def fits(pod, *objects):
    scheduler = ClusterScheduler(cluster(made.node("a"), *objects))
    return scheduler.schedule(scheduler.pending_pod(meta.convert(pod, Pod))) is not None


def test_topolvms_marker_is_ignored_and_a_gpu_is_not():
    assert fits(asking("p", MARKER))
    assert not fits(asking("p", GPU))


def test_the_marker_counts_where_the_scheduler_says_that_it_does():
    pod = asking("p", MARKER)
    message = f"0/1 nodes are available: 1 Insufficient {MARKER}."
    condition = {"type": "PodScheduled", "reason": "Unschedulable", "message": message}
    assert not fits(pod | {"status": {"conditions": [condition]}})


@pytest.mark.parametrize(
    ("running", "ignored"),
    [
        (asking("kube-system/x", GPU, "a"), True),
        (asking("shop/x", GPU, "a", "ReplicaSet/web"), True),
        (asking("shop/x", GPU, "a", "ReplicaSet/other"), False),
        (asking("tenant/x", GPU, "a", "ReplicaSet/web"), False),
        (asking("kube-system/x", GPU, "a", "Node/a"), False),
        (asking("kube-system/x", GPU, "a", phase="Pending"), False),
        (asking("kube-system/x", GPU, "a", amount=0), False),
        (asking("kube-system/x", GPU, "gone"), False),
    ],
)
def test_a_running_pod_speaks_for_its_workload_and_a_trusted_one_for_all(running, ignored):
    assert fits(asking("shop/p", GPU, owner="ReplicaSet/web"), running) is ignored


def test_a_resource_that_a_node_lists_always_counts():
    broken = made.node("g", more={GPU: "0"})
    assert not fits(asking("p", GPU), broken, asking("kube-system/x", GPU, "g"))
