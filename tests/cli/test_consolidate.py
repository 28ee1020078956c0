"""What `plan`, `status`, `why` and the metrics say about the nodes that could go."""

import json
from datetime import UTC, datetime

import pytest

from elbowroom.api.consolidation import CANDIDATE_TAINT, RECORD
from elbowroom.api.nodegroup import GROUP_LABEL
from elbowroom.kube import meta
from elbowroom.reports import metrics
from elbowroom.reports.plan.consolidation import plan_consolidation
from elbowroom.reports.status import status_report
from tests.support.commands import assert_could_not_run, elbowroom
from tests.support.consolidation import app, cluster_of, group, nodes
from tests.support.outages import budget
from tests.support.workloads import node, pod

PODS = pod("debug", "n0"), app("a", "n1"), app("b", "n2", "200m")
DUMP = *nodes(3), *PODS


@pytest.fixture
def ask(tmp_path):
    async def ask(*arguments, objects=DUMP):
        dump = tmp_path / "dump.json"
        dump.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))
        return await elbowroom(*arguments, "--from", str(dump))

    return ask


async def test_a_dump_of_nodes_and_pods_is_enough(ask):
    result = await ask("plan", "--consolidate", "-o", "json")
    answer = json.loads(result.out)
    assert (result.code, answer["removable"], answer["sure"]) == (0, ["n1", "n2"], False)
    details = answer["consolidation"]
    assert details["saving"] == {"nodes": 2, "cpu": 8000, "memory": 2**35, "hourlyCost": None}
    assert details["removals"][0]["pods"] == [{"pod": "default/a", "toNode": "n0"}]
    assert [(x["name"], x["code"]) for x in details["kept"]] == [("n0", "NoController")]
    assert "the file has no PodDisruptionBudgets" in answer["notModelled"][0]


@pytest.mark.parametrize("output", ["text", "html"])
async def test_the_text_and_the_page_give_the_saving_and_what_keeps_a_node(ask, output):
    objects = *nodes(3), *PODS, group("w", range(3), cost="0.12", consolidation=None)
    shown = (await ask("plan", "--consolidate", "-o", output, objects=objects)).out
    assert "2 of 3 nodes could go. That saves 8 cores, 32Gi of memory and 0.24 an hour" in shown
    assert "pod default/debug has no controller" in shown
    assert "NodeGroup w has no spec.scaling.consolidation" in shown


async def test_without_the_pods_no_node_is_said_to_be_removable(ask):
    answer = json.loads((await ask("plan", "--consolidate", "-o", "json", objects=nodes(2))).out)
    assert (answer["fits"], answer["removable"]) == (None, [])
    assert json.loads((await ask("status", "-o", "json", objects=nodes(2))).out)["waste"] is None


async def test_bad_input_is_refused(ask):
    assert_could_not_run(await ask("plan", "--consolidate", "--drain", "n1"), "does not go with")
    objects = *nodes(3), *PODS, group("w", range(3), cost="$0.12")
    assert_could_not_run(await ask("plan", "--consolidate", objects=objects), "spec.hourlyCost")


async def test_a_bad_budget_in_a_file_costs_status_and_why_only_their_line(ask):
    objects = *DUMP, budget(app="a", maxUnavailable="half")
    assert json.loads((await ask("status", "-o", "json", objects=objects)).out)["waste"] is None
    assert "Cannot tell whether it could go" in (await ask("why", "node/n1", objects=objects)).out


async def test_status_has_one_line_and_why_says_what_keeps_a_node(ask):
    line = "2 nodes could go, saving 8 cores and 32Gi of memory: elbowroom plan --consolidate"
    assert line in (await ask("status")).out.splitlines()
    kept = await ask("why", "node/n0")
    assert kept.code == 0 and "cannot be removed, because pod default/debug" in kept.out
    assert "It could go" in (await ask("why", "node/n1")).out


async def test_why_explains_the_taint_of_a_candidate_that_cannot_go_yet(ask):
    marked = node("n0", taints=[{"key": CANDIDATE_TAINT, "effect": "PreferNoSchedule"}])
    objects = marked, node("n1"), app("a", "n0", "3"), app("b", "n1", "3")
    said = [(await ask("why", f"node/n{x}", objects=objects)).out for x in range(2)]
    assert [f"It has the taint {CANDIDATE_TAINT}" in each for each in said] == [True, False]


def planned(*manifests):
    snapshot = cluster_of(*manifests)
    snapshot.time = datetime(2027, 1, 4, 12, tzinfo=UTC)
    return plan_consolidation(snapshot)


NIGHTS = [{"cron": f"0 {hour} * * *", "duration": "1h", "timeZone": "CET"} for hour in (3, 22)]
KEEPS = "The operator keeps n1, n2, because"


@pytest.mark.parametrize(
    ("scaling", "automatic", "note"),
    [
        ({}, True, "The operator removes n1, n2 once this has been true for 600 seconds."),
        (
            {"consolidation": {"windows": NIGHTS}},
            True,
            f"{KEEPS} no window of NodeGroup w is open until 2027-01-04T21:00:00Z.",
        ),
        ({"consolidation": {"maxNodes": 0}}, False, f"{KEEPS} maxNodes of NodeGroup w is 0."),
        (
            {"consolidation": None, "by": "ClusterAutoscaler"},
            False,
            f"{KEEPS} NodeGroup w is scaled by cluster-autoscaler.",
        ),
    ],
)
def test_the_plan_says_what_the_operator_does(scaling, automatic, note):
    plan = planned(*nodes(3), *PODS, group("w", range(3), **scaling))
    assert plan.notes == [note]
    assert [each.automatic for each in plan.consolidation.removals] == [automatic] * 2


async def test_an_empty_node_goes_without_consolidation(ask):
    objects = *nodes(3), *PODS[:2], group("w", range(3), consolidation=None)
    removals = planned(*objects).consolidation.removals
    assert {each.name: each.automatic for each in removals} == {"n1": False, "n2": True}
    assert "The operator removes n2 once" in (await ask("why", "node/n2", objects=objects)).out
    assert "The operator keeps n1, because" in (await ask("why", "node/n1", objects=objects)).out


async def test_a_dump_without_the_groups_does_not_leave_their_nodes_to_the_user(ask):
    objects = node("n0"), node("n1", labels={GROUP_LABEL: "w"}), node("n2"), *PODS
    answer = json.loads((await ask("plan", "--consolidate", "-o", "json", objects=objects)).out)
    assert answer["notes"] == [
        "Cannot tell whether the operator removes n1: the file has no NodeGroups.",
        "In no NodeGroup, and so yours to drain and remove: n2.",
    ]
    assert "scaling.min could keep" in answer["notModelled"][-1]


def test_a_missing_hourly_cost_is_named():
    plan = planned(*nodes(3), *PODS, group("v", [2]), group("w", range(2), cost="0.12"))
    assert plan.notes[-1].endswith("because there is no hourlyCost for NodeGroup v.")


def test_a_consolidation_that_is_under_way_is_named():
    busy, time = group("w", range(3)), "2027-01-04T12:00:00Z"
    record = {"began": time, "changed": time, "nodes": ["n1"], "queued": ["n2"]}
    busy["metadata"]["annotations"] = {RECORD: json.dumps(record)}
    notes = planned(*nodes(3), *PODS, busy).notes
    assert notes[-1] == "A consolidation is under way, and removes n1, n2."


def test_the_summary_counts_the_placeholders_that_the_table_lists():
    spare = app("spare", "n1", image="registry.k8s.io/pause:3.10", priority=-1)
    plan = planned(*nodes(2), *PODS[:2], spare)
    assert plan.summary.endswith("and evicts 1 pod and 1 placeholder.")
    assert plan.consolidation.removal_rows() == [["n1", "2", "n0"]]


def test_the_metrics_have_the_waste():
    cluster = *nodes(3), *PODS, group("w", range(3), cost="0.25")
    report = status_report.status(cluster_of(*cluster, queries=status_report.QUERIES))
    families = metrics.families(report, meta.utc_now())
    found = {x.name: x.samples[0].value for x in families if "removable" in x.name}
    assert list(found.values()) == [2, 8, 0.5] and "elbowroom_removable_nodes" in found
