"""Which pods are replaced first, and when a released pod goes."""

from datetime import UTC, datetime, timedelta

import msgspec
import pytest

from elbowroom.kube import meta
from elbowroom.kube.objects.pod import ALL_PODS, Pod
from elbowroom.kube.objects.templates import ALL_DEPLOYMENTS
from elbowroom.nodegroups.model import releases
from elbowroom.nodegroups.model.releases import Release, SurgingDeployment
from elbowroom.scheduling import surge
from elbowroom.scheduling.budgets import BUDGETS
from elbowroom.scheduling.eviction import BudgetCounts
from tests.support import workloads
from tests.support.snapshots import snapshot_of, thing
from tests.support.workloads import HOST, ZONE

NOW = datetime(2030, 1, 1, tzinfo=UTC)
LABELS = {"app": "web", "pod-template-hash": "abc"}
UNSCHEDULABLE = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
ZONE_SPREAD = {"topologySpreadConstraints": workloads.spread(ZONE)}
ZONES_APART = {"affinity": workloads.pod_rule("podAntiAffinity", "web", ZONE)}


def manifest(name="p", on="n", owner="ReplicaSet/web-abc", **spec):
    return workloads.pod(name, on, LABELS, owner, **spec)


def deployment(replicas=1, **spec):
    return workloads.workload("Deployment", "default/web", replicas, workloads.pod_spec(), **spec)


def surging(amount):
    return {"strategy": {"rollingUpdate": {"maxSurge": amount}}}


def budget(name="b", **spec):
    spec["selector"] = {"matchLabels": {"app": "web"}}
    return thing("policy/v1", "PodDisruptionBudget", f"default/{name}", spec=spec)


@pytest.mark.parametrize(
    ("objects", "expected"),
    [
        ([manifest(), deployment()], True),
        ([manifest(), deployment(**surging("1%")), budget(minAvailable=1)], True),
        ([manifest(), deployment(**surging("0%"))], False),
        ([manifest(), deployment(**surging(0))], False),
        ([manifest(), deployment(strategy={"type": "Recreate"})], False),
        ([manifest()], False),
        ([manifest(owner="StatefulSet/web"), deployment()], False),
        ([manifest(volumes=[{"persistentVolumeClaim": {"claimName": "c"}}]), deployment()], False),
        ([manifest() | {"status": {"phase": "Pending"}}, deployment()], False),
        ([manifest(), deployment(), budget(maxUnavailable="0%")], False),
        ([manifest(), deployment(), budget(minAvailable=1), budget("c", minAvailable=1)], False),
        ([manifest(**ZONE_SPREAD), deployment()], True),
        ([manifest(**ZONE_SPREAD), deployment(3)], False),
        ([manifest(**ZONES_APART), deployment()], True),
        ([manifest(**ZONES_APART), deployment(3)], False),
        ([manifest(topologySpreadConstraints=workloads.spread(HOST)), deployment(3)], True),
    ],
)
def test_which_pods_are_replaced_first(objects, expected):
    snapshot = snapshot_of((ALL_PODS, ALL_DEPLOYMENTS, BUDGETS), *objects)
    [pod] = snapshot[ALL_PODS]
    assert surge.Surges(snapshot).is_replaced_first(pod) is expected


def released(name, ready, required=False):
    pod = meta.convert(manifest(name, owner="Deployment/web"), Pod)
    mark = msgspec.json.encode(Release(NOW, ready, required)).decode()
    pod.metadata.annotations = {surge.RELEASED: mark}
    return pod


def new(name="new", **status):
    pod = meta.convert(
        manifest(name, "" if "conditions" in status else "m") | {"status": status}, Pod
    )
    pod.metadata.creation_timestamp = NOW
    return pod


def actions(pods, replicas=1, available=0, after=1, nodes_may_come=False, draining="n"):
    body = deployment(replicas) | {"status": {"availableReplicas": available}}
    now = NOW + timedelta(seconds=after)
    verdicts = releases.judge(
        meta.convert(body, SurgingDeployment), pods, {draining}, nodes_may_come, now
    )
    return [each.action for each in verdicts]


def test_a_pod_goes_only_once_the_pods_and_the_status_both_show_its_replacement():
    old = released("a", 1)
    assert actions([old], available=1) == ["wait"]
    assert actions([old, new()], available=0) == ["wait"]
    assert actions([old, new()], available=1) == ["evict"]


def test_one_new_pod_lets_only_one_of_two_released_pods_go():
    pods = [released("a", 2), released("b", 2), new()]
    assert actions(pods, replicas=2, available=1) == ["evict", "wait"]
    assert actions(pods, replicas=1, available=1) == ["evict", "evict"]


def test_replicas_that_were_unready_before_are_not_waited_for():
    pods = [released("a", 1), new(), new("broken", phase="Pending")]
    assert actions(pods, replicas=2, available=1) == ["evict"]


@pytest.mark.parametrize(("required", "end"), [(False, "evict"), (True, "restore")])
def test_how_long_a_pod_waits_for_a_new_one(required, end):
    starting = [released("a", 1, required), new(phase="Pending")]
    assert [actions(starting, after=x) for x in (599, 600)] == [["wait"], [end]]
    unplaced = [released("a", 1, required), new(phase="Pending", conditions=[UNSCHEDULABLE])]
    assert [actions(unplaced, after=x) for x in (19, 20)] == [["wait"], [end]]
    assert actions(unplaced, after=599, nodes_may_come=True) == ["wait"]


def test_a_pod_that_was_pending_before_does_not_end_the_wait_at_once():
    older = new(phase="Pending", conditions=[UNSCHEDULABLE])
    older.metadata.creation_timestamp = NOW - timedelta(hours=1)
    pods = [released("a", 1), older]
    assert [actions(pods, replicas=2, after=x) for x in (1, 20)] == [["wait"], ["evict"]]


def test_after_a_cancelled_drain_the_budget_guards_the_surplus_pod_for_a_while():
    pods = [released("a", 1), new()]
    assert actions(pods[:1], draining="") == ["restore"]
    assert actions(pods, available=1, draining="") == ["restore-within-budget"]
    assert actions(pods, available=1, after=600, draining="") == ["restore"]


@pytest.mark.parametrize("mark", ["", "{", '{"x":' + "[" * 100_000], ids=len)
def test_a_damaged_mark_is_a_failure_so_that_the_pod_is_not_released_again(mark):
    pod = released("a", 1)
    pod.metadata.annotations = {surge.RELEASED: mark}
    body = meta.convert(deployment(), SurgingDeployment)
    [verdict] = releases.judge(body, [pod], {"n"}, False, NOW)
    assert verdict.action == "restore" and "was changed" in verdict.failure


def test_a_released_pod_is_healthy_for_its_budget_but_is_no_further_replica():
    pods = manifest("old", owner="Deployment/web"), manifest("new"), manifest("other")
    snapshot = snapshot_of((ALL_PODS, BUDGETS), *pods, budget(maxUnavailable=1))
    [count] = BudgetCounts(snapshot).of(snapshot[ALL_PODS][0])
    assert (count.expected, count.desired, count.healthy) == (2, 1, 3)
