"""Cordoned nodes that hold a group at its maximum, and the zones of groups at zero."""

import pytest

from elbowroom.autoscaling.model import conditions, decision
from elbowroom.autoscaling.model.groups import ScaleDownCandidates
from elbowroom.reports.status import status_report
from tests.support.consolidation import app, cluster_of, group, pending
from tests.support.workloads import ZONE, node, spread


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


def test_an_empty_cordoned_node_is_named_where_it_holds_a_group_at_its_maximum():
    machines = node("n0", unschedulable=True), node("n1", unschedulable=True), app("p", "n1")
    cluster = *machines, group("w", range(2), max=2), pending("new", "1")
    decided, advice = decide(*cluster), "uncordon or remove the cordoned node n0"
    assert advice in decided.conditions["w"].message
    assert advice in conditions.event_message(decided.blocked_pods[0][1])
    report = status_report.status(cluster_of(*cluster, queries=status_report.QUERIES))
    assert report.node_groups[0].warning == f"it is at its maximum: {advice}"
