"""Where the planner expects an evicted pod to run."""

from elbowroom.api.consolidation import CANDIDATE_TAINT
from elbowroom.autoscaling.model.consolidation.planner import Planner
from tests.support.consolidation import app, cluster_of, group, nodes
from tests.support.workloads import ZONE, deployment, node, pod, pod_rule

TAINT = {"key": CANDIDATE_TAINT, "effect": "PreferNoSchedule"}


def test_a_pod_that_runs_until_its_new_one_is_ready_keeps_that_out_of_its_zone():
    only = app("web-1", "n1", app="web", owner="ReplicaSet/web-abc")
    only["metadata"]["labels"]["pod-template-hash"] = "abc"
    only["spec"]["affinity"] = pod_rule("podAntiAffinity", "web", ZONE)
    rolling = deployment(1, "default/web")

    def leaving(zone):
        machines = node("n0", labels={ZONE: zone}), node("n1", labels={ZONE: "a"})
        planner = Planner(
            cluster_of(*machines, pod("bare", "n0"), only, rolling, group("w", (0, 1)))
        )
        names = [each.name for each in planner.consolidate_all().leaving]
        return names or planner.why_kept("n1").reason

    assert leaving("b") == ["n1"]
    assert "anti-affinity" in leaving("a")


def test_an_evicted_pod_is_expected_on_a_tainted_node_only_if_no_other_has_room():
    def target(cpu):
        machines = nodes(3)
        machines[0]["spec"]["taints"] = [TAINT]
        fixed = pod("emptier", "n0", cpu="1"), pod("fuller", "n1", cpu="3")
        planner = Planner(cluster_of(*machines, *fixed, app("moved", "n2", cpu)))
        planner.consolidate_all()
        return [name for name in ("n0", "n1") if len(planner.candidates[name].node_info.pods) > 1]

    assert (target("1"), target("2")) == (["n1"], ["n0"])
