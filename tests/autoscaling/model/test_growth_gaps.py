"""Cordoned nodes that hold a group at its maximum, and the zones of groups at zero."""

from datetime import timedelta

import pytest

from elbowroom.autoscaling.model import conditions, decision
from elbowroom.autoscaling.model.groups import ScaleDownCandidates
from elbowroom.kube import meta
from elbowroom.reports.status import status_report
from elbowroom.scheduling.placement import AWAITING_ZONES
from tests.support.consolidation import app, cluster_of, group, pending
from tests.support.snapshots import thing
from tests.support.workloads import HOST, ZONE, node, spread


def decide(*manifests):
    return decision.decide(cluster_of(*manifests, queries=decision.QUERIES), ScaleDownCandidates())


def zonal(zone, numbers=(), **scaling):
    made = group(zone, numbers, consolidation=None, **scaling)
    made["spec"]["nodeTemplate"] = {"labels": {ZONE: zone}}
    return made


def added(*manifests, replicas=3, cpu="100m"):
    rule = spread(ZONE)
    pods = [
        pending(f"web-{x}", cpu, app="web", topologySpreadConstraints=rule) for x in range(replicas)
    ]
    return {name: each.replicas for name, each in decide(*manifests, *pods).resizes.items()}


@pytest.mark.parametrize(
    ("replicas", "cpu", "sizes"),
    [(3, "100m", [1, 1, 1]), (9, "100m", [1, 1, 1]), (6, "3", [2, 2, 2]), (2, "100m", [1, 1])],
)
def test_a_spread_uses_the_zones_of_groups_at_zero(replicas, cpu, sizes):
    assert list(added(*map(zonal, "abc"), replicas=replicas, cpu=cpu).values()) == sizes


def test_a_zone_that_cannot_grow_does_not_count_and_a_node_with_room_is_used():
    assert added(zonal("a"), zonal("b", max=0)) == {"a": 1}
    assert added(node("n0", labels={ZONE: "a"}), zonal("a", [0]), zonal("b")) == {}


def launching(zone, number, **status):
    made = zonal(zone, [number], status=status)
    made["status"]["members"][0]["phase"] = "Joining"
    return made


def booted(number, zone, minutes=1):
    taints = [{"key": AWAITING_ZONES, "effect": "NoSchedule"}]
    made = node(f"n{number}", labels={ZONE: zone}, taints=taints)
    since = meta.utc_now() - timedelta(minutes=minutes)
    made["metadata"]["creationTimestamp"] = meta.timestamp(since)
    return made, zonal(zone, [number])


def awaiting(*manifests, replicas=2, key=ZONE, **rule):
    spec = {"app": "web", "topologySpreadConstraints": spread(key, **rule)}
    decided = decide(*manifests, *(pending(f"web-{x}", "100m", **spec) for x in range(replicas)))
    assert not decided.resizes
    return decided.awaiting_zones


def test_a_new_node_waits_until_the_other_zone_has_a_node():
    assert awaiting(launching("a", 0), launching("b", 1)) == {"n0", "n1"}
    assert awaiting(*booted(0, "a"), launching("b", 1)) == {"n0"}
    assert awaiting(*booted(0, "a"), *booted(1, "b")) == set()
    assert awaiting(*booted(0, "a"), *booted(1, "b"), nodeTaintsPolicy="Honor") == set()


def test_a_new_node_waits_for_five_minutes_at_most_and_not_for_a_failing_group():
    assert awaiting(*booted(0, "a", minutes=6), launching("b", 1)) == set()
    setback = {"reason": "NoCapacity", "message": "full", "failures": 1, "generation": 1}
    failing = launching("b", 1, setback=setback | {"time": "2030-01-01T00:00:00Z"})
    assert awaiting(*booted(0, "a"), failing) == set()


@pytest.mark.parametrize(
    "rule", [{"replicas": 1}, {"skew": 2}, {"key": HOST}, {"whenUnsatisfiable": "ScheduleAnyway"}]
)
def test_no_node_waits_unless_a_required_zone_spread_needs_it(rule):
    assert awaiting(*booted(0, "a"), launching("b", 1), **rule) == set()


def test_a_node_that_runs_a_pod_does_not_wait():
    assert awaiting(*booted(0, "a"), app("other", "n0"), launching("b", 1)) == set()


def test_no_group_is_too_small_for_a_pod_that_a_volume_ties_to_one_node():
    term = {"matchExpressions": [{"key": HOST, "operator": "In", "values": ["n0"]}]}
    pinned = {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}
    volume = thing("v1", "PersistentVolume", "pv", spec=pinned)
    bound = {"spec": {"volumeName": "pv"}, "status": {"phase": "Bound"}}
    claim = thing("v1", "PersistentVolumeClaim", "default/data", **bound)
    db = pending("db", "1", volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}])
    decided = decide(node("n0", unschedulable=True), group("w", [0]), group("v"), volume, claim, db)
    assert decided.conditions == {}
    assert "the volume of claim data is on node n0" in decided.blocked_pods[0][1].reason


def test_an_empty_cordoned_node_is_named_where_it_holds_a_group_at_its_maximum():
    machines = node("n0", unschedulable=True), node("n1", unschedulable=True), app("p", "n1")
    cluster = *machines, group("w", range(2), max=2), pending("new", "1")
    decided, advice = decide(*cluster), "uncordon or remove the cordoned node n0"
    assert advice in decided.conditions["w"].message
    assert advice in conditions.event_message(decided.blocked_pods[0][1])
    report = status_report.status(cluster_of(*cluster, queries=status_report.QUERIES))
    assert report.node_groups[0].warning == f"it is at its maximum: {advice}"
