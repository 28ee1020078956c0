"""`plan --drain`. tests/scheduling/test_against_eviction.py checks it against a real drain."""

import pytest

from elbowroom.kube.errors import BadInput
from elbowroom.reports.plan.node_failure import plan_outage
from elbowroom.reports.plan.outages import remarks
from tests.reports.plan.planning import cluster, group, member
from tests.support import workloads as made
from tests.support.outages import budget, replica, stranded, with_volume
from tests.support.workloads import HOST, node, pod

NOT_READY = {"phase": "Running", "conditions": [{"type": "Ready", "status": "False"}]}


def drain(*objects, nodes=("a",), **options):
    options.setdefault("live", True)
    return plan_outage(cluster(*objects, **options), drain=nodes)


def web(*nodes, **spec):
    return [replica(f"web-{number}", on, **spec) for number, on in enumerate(nodes)]


@pytest.mark.parametrize(
    ("spec", "refusal"),
    [
        ({"minAvailable": 2}, None),
        ({"maxUnavailable": 1}, None),
        ({"minAvailable": "66%"}, None),
        ({"maxUnavailable": "1%"}, None),
        ({"minAvailable": 3}, "needs 3 healthy pods of 3, so it never allows an eviction"),
        ({"minAvailable": "67%"}, "needs 3 healthy pods of 3, so it never allows an eviction"),
        ({"maxUnavailable": 0}, "needs 3 healthy pods of 3, so it never allows an eviction"),
        ({}, "allows no eviction, because it sets neither minAvailable nor maxUnavailable"),
    ],
)
def test_a_budget_need_allow_only_one_eviction_at_a_time(spec, refusal):
    answer = drain(node("a"), node("b"), *web("a", "a", "a"), budget(**spec))
    assert (answer.fits, answer.wanted, answer.count) == (
        (False, 3, 0) if refusal else (True, 3, 3)
    )
    assert [each.reason for each in answer.budgets] == ([refusal] if refusal else [])
    assert {each.budget for each in answer.stranded} == ({"default/web"} if refusal else set())


def test_a_status_that_the_pods_contradict_is_ignored():
    stale = {"expectedPods": 5, "currentHealthy": 5, "desiredHealthy": 1, "disruptionsAllowed": 4}
    assert not drain(node("a"), node("b"), *web("a"), budget(minAvailable=1, status=stale)).fits
    stale = {"expectedPods": 3, "currentHealthy": 1, "desiredHealthy": 2}
    assert drain(node("a"), node("b"), *web("a", "b"), budget(maxUnavailable=1, status=stale)).fits


def test_a_current_status_tells_of_replicas_that_have_no_pod():
    status = {"expectedPods": 3, "currentHealthy": 2, "desiredHealthy": 2}
    answer = drain(node("a"), node("b"), *web("a", "b"), budget(maxUnavailable=1, status=status))
    assert answer.budgets[0].reason == "needs 2 healthy pods, and 2 of 3 are"


@pytest.mark.parametrize(
    ("needs", "policy", "fits"),
    [(1, "IfHealthyBudget", True), (2, "IfHealthyBudget", False), (2, "AlwaysAllow", True)],
)
def test_an_unhealthy_pod_goes_by_the_budgets_policy(needs, policy, fits):
    sick, well = web("a", "b")
    guard = budget(minAvailable=needs, unhealthyPodEvictionPolicy=policy)
    assert drain(node("a"), node("b"), sick | {"status": NOT_READY}, well, guard).fits is fits


def test_the_replacement_of_a_dead_nodes_pod_lets_the_next_pod_go():
    sick, *others = web("dead", "a", "b")
    objects = node("dead", ready=False), node("a"), node("b"), sick | {"status": NOT_READY}, *others
    assert not drain(*objects, budget(minAvailable=2)).fits
    answer = drain(*objects, budget(minAvailable=2), nodes=["a", "dead"])
    assert answer.fits
    assert answer.not_modelled == ["the drain does not end on a node that is not ready: dead"]


def test_a_pod_of_two_budgets_cannot_be_evicted_unless_it_is_pending():
    guards = budget("one", maxUnavailable=1), budget("two", maxUnavailable=1)
    [running] = web("a")
    answer = drain(node("a"), node("b"), running, *guards)
    assert stranded(answer) == [("default/web-0", "DisruptionBudget", None)]
    assert "two budgets" in answer.reason
    assert drain(node("a"), node("b"), running | {"status": {"phase": "Pending"}}, *guards).fits


def test_a_budget_over_a_jobs_pods_needs_a_number_as_min_available():
    objects = node("a"), node("b"), *web("a", "b", owner="Job/j")
    assert drain(*objects, budget(minAvailable=1)).fits
    assert "Job, which has no replicas" in drain(*objects, budget(maxUnavailable=1)).reason


def test_pods_with_no_room_use_up_the_budget():
    objects = node("a"), node("b", "1"), *web("a", "a", "a")
    answer = drain(*objects, budget(maxUnavailable=1))
    assert (answer.count, answer.wall, answer.fix) == (1, "cpu", "Add 2 nodes like b.")
    assert [(each.effect, each.reason) for each in answer.budgets] == [
        ("BlocksDrain", "needs 2 healthy pods of 3, and 2 pods would not run again")
    ]
    assert not drain(*objects, budget(maxUnavailable=2)).budgets


def test_a_budget_on_placeholders_blocks_too():
    spare = made.placeholder("spare", "a", labels={"app": "web"}, owner="ReplicaSet/spare")
    assert drain(node("a"), spare).fits
    assert not drain(node("a"), spare, budget(minAvailable=1)).fits


def test_a_bad_percentage_names_its_budget():
    with pytest.raises(BadInput, match="PodDisruptionBudget default/web: '1' is neither"):
        drain(node("a"), *web("a"), budget(maxUnavailable="1"))


def test_each_kind_of_pod_counts_as_for_kubectl_drain():
    static = pod("etcd", "a", owner="Node/a")
    static["metadata"]["annotations"] = {"kubernetes.io/config.mirror": "x"}
    answer = drain(
        *(node(name, "8") for name in "ab"),
        static,
        pod("agent", "a", owner="DaemonSet/agent"),
        pod("bare", "a"),
        pod("done", "a") | {"status": {"phase": "Succeeded"}},
        replica("scratch", "a", volumes=[{"name": "tmp", "emptyDir": {}}]),
        *with_volume("db-0", "a", HOST, "a"),
    )
    assert answer.summary == "Draining a strands 2 of 3 pods."
    assert stranded(answer) == [
        ("default/db-0", "Volume", "default/data-db-0"),
        ("default/bare", "NoController", None),
    ]
    assert answer.notes == [
        "kubectl drain needs --delete-emptydir-data, and these pods lose their emptyDir:"
        " default/scratch.",
        "kubectl drain needs --ignore-daemonsets, and leaves 1 DaemonSet pod running.",
        "A drain leaves 1 static pod running.",
    ]
    assert (answer.drained_nodes, answer.lost_nodes, answer.delayed) == (["a"], [], [])


def test_a_pod_that_tolerates_the_cordon_needs_another_node():
    [tolerant] = web("a", tolerations=[{"operator": "Exists"}])
    assert [each.name for each in drain(node("a"), node("b"), tolerant).nodes] == ["b"]
    assert "would return to a" in drain(node("a"), node("b", "500m"), tolerant).reason


def test_pods_that_keep_together_make_the_yes_unsure():
    together = web("a", "a", affinity=made.pod_rule("podAffinity", "web", HOST))
    assert drain(node("a"), node("b"), *together).not_modelled == [remarks.AFFINITY]


def test_pods_on_a_node_that_is_down_already_make_the_yes_unsure():
    objects = node("a"), node("b"), node("dead", ready=False)
    assert drain(*objects, *web("a")).not_modelled == []
    assert drain(*objects, *web("a", "dead")).not_modelled == [
        "the pods on nodes that are not ready: add --lose for dead"
    ]


def test_pending_pods_take_their_room_first():
    objects = node("a"), node("b", "2"), *web("a")
    assert drain(*objects, replica("waits", "", cpu="1")).fits
    answer = drain(*objects, replica("waits", "", cpu="2"))
    assert stranded(answer) == [("default/web-0", "Unschedulable", None)]
    assert "Placed first: 1 pending pod." in answer.notes


def test_a_group_that_could_grow_is_named_and_not_counted():
    objects = member("a"), *web("a")
    answer = drain(*objects, group(replicas=1, members=["a"]))
    assert not answer.fits
    assert answer.notes[0].startswith("NodeGroup w could add nodes for 1 of the stranded pods.")
    assert not drain(*objects, group(most=1, replicas=1, members=["a"])).notes


def test_what_cannot_be_read_makes_a_yes_unknown():
    objects = node("a"), node("b"), *web("a")
    answer = drain(*objects, forbidden=["poddisruptionbudgets"])
    assert (answer.fits, answer.reason) == (None, "poddisruptionbudgets is forbidden")
    assert drain(*objects, pod("bare", "a"), forbidden=["poddisruptionbudgets"]).fits is False
    assert drain(*objects, live=False).not_modelled == ["PodDisruptionBudgets: the file has none"]
    local = with_volume("db-0", "a", HOST, "a")
    assert drain(node("a"), node("b"), *local, forbidden=["persistentvolumes"]).fits is None
