"""A plan's first sentence names the wall alone, and the reason follows it."""

import pytest

from elbowroom.cli import plan_view
from tests.reports.plan.planning import cluster, group, member, plan
from tests.support.workloads import deployment, node, pod

IDLE = pod("idle", "a", cpu="0")


def test_the_summary_names_the_wall_and_the_reason_has_the_figures():
    full = member("a"), group(most=1, replicas=1, members=["a"])
    answer = plan(cluster(*full, IDLE), deployment(5))
    assert answer.summary == (
        "Only 4 of 5 replicas of Deployment default/web fit: there are not enough nodes."
    )
    assert answer.reason == (
        "the pod needs 1 CPU; the most free is 0, on a;"
        " NodeGroup w may have at most 1 node: raise spec.scaling.max"
    )


def test_each_workload_that_fails_has_its_reason_once_below_it(capsys):
    big, typo = deployment(1, "big", cpu="6"), deployment(1, nodeSelector={"role": "wbe"})
    plan_view.show(plan(cluster(node("a", labels={"role": "web"}), IDLE), big, typo))
    assert capsys.readouterr().out.splitlines()[:5] == [
        "2 of 2 objects do not fit.",
        "1 replica of Deployment default/big does not fit: there is not enough free CPU.",
        "  the pod needs 6 CPU; the most free is 4, on a",
        "1 replica of Deployment default/web does not fit: no node has role=wbe; did you mean web?",
        "",
    ]


@pytest.mark.parametrize(
    ("selector", "wall"),
    [
        ({"role": "wbe"}, "placement"),
        ({"rloe": "web"}, "placement"),
        ({"kubernetes.io/os": "linx"}, "placement"),
        ({"role": "db"}, "nodes"),
        # The cloud may give the group's nodes this label.
        ({"topology.kubernetes.io/zone": "east"}, "nodes"),
    ],
)
def test_a_group_of_unknown_size_is_the_wall_only_if_its_labels_may_suit(selector, wall):
    unsized = group(template={"labels": {"role": "db"}})
    del unsized["status"]["newNode"]
    web = node("a", labels={"role": "web", "kubernetes.io/os": "linux"})
    assert plan(cluster(web, IDLE, unsized), deployment(1, nodeSelector=selector)).wall == wall
