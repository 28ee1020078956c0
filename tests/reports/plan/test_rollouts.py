"""A running pod stands for a replica only if it stays, or if its node would take the new pod."""

import pytest

from tests.reports.plan.planning import cluster, outcome, plan
from tests.reports.plan.test_release import running
from tests.support import workloads as made
from tests.support.workloads import deployment, node, pod

TAINTED = {"taints": [{"key": "k", "effect": "NoSchedule"}]}
TOLERANT = {"tolerations": [{"key": "k", "operator": "Exists"}]}
NEW = {"image": "example.test/app:2"}


@pytest.mark.parametrize(
    ("second_node", "old", "new", "count"),
    [
        ({}, {}, NEW, 6),
        ({"unschedulable": True}, {}, {}, 6),
        ({"unschedulable": True}, {}, NEW, 4),
        ({"ready": False}, {}, NEW, 4),
        (TAINTED, {}, {}, 6),
        (TAINTED, {}, NEW, 4),
        (TAINTED, TOLERANT, TOLERANT | NEW, 6),
        (TAINTED, TOLERANT, {}, 4),
        ({}, {}, {"nodeName": "a"}, 4),
    ],
)
def test_a_rollout_needs_nodes_that_take_new_pods(second_node, old, new, count):
    objects = node("a"), node("b", **second_node), *running(6, **old)
    assert plan(cluster(*objects), deployment(6, **new)).count == count
    stored = deployment(6, name="default/web", **old)
    assert plan(cluster(*objects, stored), deployment(6, **new)).count == count


def test_a_toleration_that_admission_added_is_added_again():
    objects = node("a"), node("b", **TAINTED), *running(6, **TOLERANT)
    assert plan(cluster(*objects, deployment(6, name="default/web")), deployment(6, **NEW)).fits


def test_a_new_label_counts_in_the_anti_affinity_of_other_pods():
    apart = made.pod_rule("podAntiAffinity", "api", made.HOST)
    objects = node("a"), node("b"), *running(2), *(pod(x, x, affinity=apart) for x in "ab")
    web = deployment(2)
    assert plan(cluster(*objects), web).fits
    web["spec"]["template"]["metadata"]["labels"] = {"app": "api"}
    assert outcome(plan(cluster(*objects), web)) == (0, "placement")
