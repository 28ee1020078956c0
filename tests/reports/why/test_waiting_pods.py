"""The waiting pods of `status`."""

from elbowroom.autoscaling.model import explanation, pending_pods
from elbowroom.reports.status import waiting_pods
from tests.reports.plan.planning import storage_class
from tests.reports.why.asking import ask_of, bound, claim, cluster, local_volume, refused
from tests.support import workloads
from tests.support.workloads import node


def causes(snapshot):
    return [(each.wall, each.code, each.pods) for each in waiting_pods.report(snapshot).causes]


def test_each_pod_stands_with_its_own_cause_and_not_with_a_stale_message():
    stale = "1 Insufficient cpu"
    snapshot = cluster(
        *(node("a"), refused("big-1", cpu="9"), refused("big-2", cpu="9"), refused("fits", stale)),
        *(refused("stranded", stale, claims="d"), *local_volume("d", "gone")),
        *(workloads.pod("new"), workloads.placeholder("spare", "", cpu="9"), bound("runs", "a")),
    )
    assert causes(snapshot) == [
        ("cpu", "InsufficientCPU", ["default/big-1", "default/big-2"]),
        (None, "Fits", ["default/fits"]),
        ("disk", "VolumeNodeGone", ["default/stranded"]),
    ]
    found = waiting_pods.report(snapshot)
    assert (found.count, found.walls) == (4, {"cpu": 2, "disk": 1})


def test_equivalent_pods_are_each_told_of_their_own_claim():
    gone = {"annotations": {"volume.kubernetes.io/selected-node": "gone"}}
    claims = [claim(name, metadata=gone) for name in ("d-0", "d-1")]
    pods = [refused(f"p{number}", claims=[f"d-{number}"]) for number in range(2)]
    snapshot = cluster(node("a"), storage_class("ssd", "example.test"), *claims, *pods)
    for number, cause in enumerate(waiting_pods.report(snapshot).causes):
        assert cause.pods == [f"default/p{number}"]
        assert cause.reason.startswith(f"claim d-{number} has no volume yet")
        assert f"persistentvolumeclaim d-{number} " in cause.fix


def test_no_scheduler_is_built_while_no_pod_waits(monkeypatch):
    monkeypatch.setattr(pending_pods, "ScaleUpSimulator", None)
    assert causes(cluster(node("a"), bound("runs", "a"))) == []


def test_only_the_commonest_kinds_of_pod_are_examined_but_why_examines_any(monkeypatch):
    monkeypatch.setattr(explanation, "_MOST_NODE_CHECKS", 0)
    monkeypatch.setattr(explanation, "_FEWEST_KINDS", 1)
    pods = refused("a", cpu="8"), refused("b", cpu="9"), refused("c", cpu="9")
    # These two cost no pass over the nodes.
    cheap = refused("d", claims="x"), refused("e", cpu="9", claims="v"), *local_volume("v", "n")
    snapshot = cluster(node("n"), *pods, *cheap)
    assert causes(snapshot) == [
        ("cpu", "InsufficientCPU", ["default/b", "default/c"]),
        (None, "NotExamined", ["default/a"]),
        ("volumes", "ClaimNotFound", ["default/d"]),
        ("cpu", "InsufficientCPU", ["default/e"]),
    ]
    assert ask_of(snapshot, "a").wall == "cpu"
