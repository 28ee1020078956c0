"""Which nodes new pods are steered away from, while none can go yet."""

from elbowroom.api.consolidation import CANDIDATE_TAINT
from elbowroom.api.nodegroup import ALL_NODE_GROUPS
from elbowroom.autoscaling.model.consolidation.planner import Planner
from tests.support.consolidation import app, cluster_of, group, nodes
from tests.support.workloads import ZONE, pod

TAINT = {"key": CANDIDATE_TAINT, "effect": "PreferNoSchedule"}


def full(machines, **scaling):
    """One pod of over half a node on each. The higher a node's number, the higher its load."""
    count = len(machines)
    pods = [app(f"a{x}", f"n{x}", f"{2500 + 20 * x}m") for x in range(count)]
    return [*machines, *pods, group("w", range(count), max=100, **scaling)]


def next_to_go(*manifests):
    snapshot = cluster_of(*manifests)
    planner, groups = Planner(snapshot), snapshot[ALL_NODE_GROUPS]
    assert not planner.consolidate(groups).leaving
    return [each.name for each in planner.next_to_go(groups)]


def test_one_in_ten_nodes_is_next_and_at_most_three():
    found = {count: next_to_go(*full(nodes(count))) for count in (9, 10, 20, 50)}
    assert found == {9: [], 10: ["n0"], 20: ["n0", "n1"], 50: ["n0", "n1", "n2"]}


def test_a_node_that_could_never_go_is_not_next():
    assert next_to_go(*full(nodes(10)), pod("bare", "n0", cpu="1m")) == ["n1"]
    assert next_to_go(*full(nodes(10), min=10)) == []


def test_a_small_zone_keeps_taking_pods():
    machines = nodes(13)
    for number, each in enumerate(machines):
        each["metadata"]["labels"][ZONE] = "small" if number < 3 else "large"
    assert next_to_go(*full(machines)) == ["n3"]


def test_a_small_difference_in_load_does_not_move_the_taint():
    machines = nodes(10)
    machines[5]["spec"]["taints"] = [TAINT]
    assert next_to_go(*full(machines)) == ["n5"]
