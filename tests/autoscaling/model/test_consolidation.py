"""Which nodes the planner removes or replaces, and what it says of the others."""

import itertools
import random
from datetime import timedelta

import pytest

from elbowroom.api.consolidation import KEEP_UNTIL
from elbowroom.autoscaling.model.annotations import SAFE_TO_EVICT, SAFE_VOLUMES, SCALE_DOWN_DISABLED
from elbowroom.autoscaling.model.consolidation import planner
from elbowroom.autoscaling.model.consolidation.planner import Planner
from elbowroom.kube import meta
from elbowroom.kube.objects.pod import DO_NOT_DISRUPT
from tests.support.consolidation import app, cluster_of, group, nodes, pending
from tests.support.outages import budget, with_volume
from tests.support.workloads import HOST, ZONE, deployment, node, placeholder, pod, pod_rule, spread


def plan(*manifests, **options):
    search = Planner(cluster_of(*manifests, **options))
    return search, search.consolidate_all()


def removed(*manifests, **options):
    return sorted(each.name for each in plan(*manifests, **options)[1].leaving)


def kept(name, *manifests):
    search, proposal = plan(*manifests)
    assert name not in [each.name for each in proposal.leaving]
    return search.why_kept(name)


def annotated(manifest, **annotations):
    manifest["metadata"]["annotations"] = annotations
    return manifest


# n0 has room for what n1 runs, and cannot go itself.
ANCHOR = (*nodes(2), pod("anchor", "n0"))


def test_nodes_that_stay_for_one_small_pod_each_go():
    large = [app(f"large-{x}", f"n{x}", "3") for x in range(3)]
    small = [app(f"small-{x}", f"n{x}", "50m") for x in range(3, 7)]
    search, proposal = plan(*nodes(7), *large, *small, group("w", range(7), cost="0.12"))
    assert sorted(each.name for each in proposal.removals) == ["n3", "n4", "n5", "n6"]
    assert str(proposal.saving) == "4 nodes, 16 cores, 64Gi of memory and 0.48 an hour"
    assert search.why_kept("n0").code == "NoRoom"


def test_a_group_that_cannot_be_scaled_is_not_said_to_be_scaling():
    setback = {"reason": "Paused", "message": "", "failures": 0, "time": "2030-01-01T00:00:00Z"}
    status = {"setback": setback | {"generation": 1}}
    keep = kept("n1", *ANCHOR, group("w", range(2), status=status))
    assert keep.reason == "NodeGroup w cannot be scaled for now (Paused)"


def test_a_node_that_cannot_go_does_not_end_the_search():
    pinned = app("pinned", "n0", "10m", nodeSelector={HOST: "n0"})
    others = [app(f"a{x}", f"n{x}", "1") for x in (1, 2, 3)]
    assert removed(*nodes(4), pinned, *others) == ["n1", "n2", "n3"]
    keep = kept("n0", *nodes(2), pinned, pod("anchor", "n1"))
    assert (
        keep.code == "PodDoesNotFit"
        and "pod default/pinned fits nowhere else: for example, n1" in keep.reason
    )


def test_of_two_sets_of_one_size_the_one_with_fewer_evictions_goes():
    many = [app(f"many-{x}", "n0", "100m") for x in range(10)]
    assert removed(*nodes(2), *many, app("one", "n1", "2")) == ["n1"]


def test_the_node_with_the_fewest_pods_stays_if_two_others_can_go_in_its_place():
    # The pod of n0 would take the only gap, which also holds the pods of n1 and n2.
    machines = [node("n0", "3"), node("n1", "2"), node("n2", "2"), node("n3", "8")]
    small = [app(f"s{x}", f"n{1 + x // 2}", "750m", nodeSelector={HOST: "n3"}) for x in range(4)]
    assert removed(*machines, pod("anchor", "n3", cpu="5"), app("big", "n0", "3"), *small) == [
        "n1",
        "n2",
    ]


@pytest.mark.parametrize("seed", range(20))
def test_every_pod_gets_room_and_the_result_is_near_the_lower_bound(seed):
    rng, pods = random.Random(seed), []
    for number in range(20):
        sizes = [rng.choice((100, 250, 500, 1000)) for _ in range(rng.randint(1, 4))]
        pods += [(f"p{number}-{x}", f"n{number}", size) for x, size in enumerate(sizes)]
    search, proposal = plan(*nodes(20), *(app(name, on, f"{size}m") for name, on, size in pods))
    gone = {each.name for each in proposal.leaving}
    staying = [x for x in search.scheduler.node_infos.values() if x.name not in gone]
    placed = itertools.chain.from_iterable(each.pods for each in staying)
    assert sorted(each.pod.name for each in placed) == sorted(name for name, _, _ in pods)
    assert all(each.free["cpu"] >= 0 for each in staying)
    assert len(staying) <= -(-sum(size for _, _, size in pods) // 4000) + 1


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"owner": None}, "NoController"),
        ({"owner": "Job/report"}, "Job"),
        ({"owner": "Workflow/training"}, "CustomController"),
        ({"volumes": [{"name": "cache", "emptyDir": {}}]}, "LocalData"),
        ({"volumes": [{"name": "logs", "hostPath": {"path": "/var/log"}}]}, "LocalData"),
    ],
)
def test_a_pod_that_would_lose_something_keeps_its_node_unless_marked_safe(fields, code):
    assert kept("n1", *ANCHOR, app("p", "n1", **fields)).code == code
    safe = annotated(app("p", "n1", **fields), **{SAFE_TO_EVICT: "true"})
    assert removed(*ANCHOR, safe) == ["n1"]


def test_volumes_in_memory_or_listed_as_safe_and_finished_pods_keep_no_node():
    volumes = [{"name": "shm", "emptyDir": {"medium": "Memory"}}, {"name": "a", "emptyDir": {}}]
    listed = annotated(app("p", "n1", volumes=volumes), **{SAFE_VOLUMES: "b, a"})
    done = pod("done", "n1") | {"status": {"phase": "Succeeded"}}
    daemon = pod("daemon", "n1", owner="DaemonSet/logs", volumes=[{"name": "a", "hostPath": {}}])
    assert removed(*ANCHOR, listed, done, daemon) == ["n1"]


@pytest.mark.parametrize(
    ("key", "value", "keeps"),
    [
        (SAFE_TO_EVICT, "false", True),
        (DO_NOT_DISRUPT, "true", True),
        (DO_NOT_DISRUPT, "false", False),
        (DO_NOT_DISRUPT, "2h", True),
        (DO_NOT_DISRUPT, "30m", False),
        (DO_NOT_DISRUPT, "+1.h.5m", True),
        (DO_NOT_DISRUPT, "-2h", False),
        (DO_NOT_DISRUPT, "True", False),
        ("karpenter.sh/do-not-evict", "true", True),
    ],
)
def test_the_annotations_of_other_autoscalers_on_a_pod(key, value, keeps):
    marked = annotated(app("p", "n1"), **{key: value})
    marked["metadata"]["creationTimestamp"] = meta.timestamp(meta.utc_now() - timedelta(hours=1))
    assert removed(*ANCHOR, marked) == ([] if keeps else ["n1"])


def hours_ago(hours):
    return meta.timestamp(meta.utc_now() - timedelta(hours=hours))


@pytest.mark.parametrize(
    ("status", "keeps"),
    [
        ({"phase": "Running", "startTime": hours_ago(1)}, True),
        ({"phase": "Running", "startTime": hours_ago(5)}, False),
        ({"phase": "Pending"}, True),
    ],
)
def test_a_duration_counts_from_the_start_of_a_pod_that_has_waited_for_a_node(status, keeps):
    marked = annotated(app("p", "n1"), **{DO_NOT_DISRUPT: "4h"}) | {"status": status}
    marked["metadata"]["creationTimestamp"] = hours_ago(9)
    assert removed(*ANCHOR, marked) == ([] if keeps else ["n1"])


def test_a_pod_that_may_take_hours_to_end_keeps_its_node():
    ending = app("p", "n1")
    ending["metadata"]["deletionTimestamp"] = hours_ago(-24)
    assert kept("n1", *ANCHOR, ending).code == "PodEnding"
    ending["metadata"]["deletionTimestamp"] = hours_ago(-0.5)
    assert removed(*ANCHOR, ending) == ["n1"]


@pytest.mark.parametrize(
    ("machine", "code"),
    [
        (annotated(node("n1"), **{SCALE_DOWN_DISABLED: "true"}), "Annotation"),
        (annotated(node("n1"), **{DO_NOT_DISRUPT: "true"}), "Annotation"),
        (annotated(node("n1"), **{KEEP_UNTIL: "2999-01-01T00:00:00Z"}), "GivenBack"),
        (node("n1", unschedulable=True), "Cordoned"),
        (node("n1", ready=False), "NotReady"),
        (node("n1", labels={"node-role.kubernetes.io/control-plane": ""}), "ControlPlane"),
    ],
)
def test_the_state_of_a_node_keeps_it(machine, code):
    assert kept("n1", node("n0"), pod("anchor", "n0"), machine).code == code


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"tolerations": [{"operator": "Exists"}]}, "ToleratesCordon"),
        ({"schedulerName": "volcano"}, "NotSimulated"),
        ({"resourceClaims": [{"name": "gpu"}]}, "NotSimulated"),
    ],
)
def test_a_pod_whose_next_node_cannot_be_predicted_keeps_its_node(fields, code):
    assert kept("n1", *ANCHOR, app("p", "n1", **fields)).code == code


def test_budgets_local_volumes_and_the_minimum_keep_nodes():
    web = [app(f"web-{x}", f"n{x}", app="web") for x in (0, 1)]
    keep = kept("n1", *ANCHOR, *web, budget(minAvailable=2))
    assert (keep.code, "never allows an eviction" in keep.reason) == ("DisruptionBudget", True)
    assert removed(*ANCHOR, *web, budget(minAvailable=1)) == ["n1"]
    _, claim, volume = with_volume("db-0", "n1", HOST, "n1")
    assert kept("n1", *ANCHOR, claim, volume).code == "LocalVolumes"
    assert len(removed(*nodes(4), group("w", range(4), min=3))) == 1
    assert kept("n1", *ANCHOR, group("w", range(2), min=2)).code == "Minimum"


def test_one_replica_with_a_budget_keeps_no_node_if_its_new_pod_can_start_first():
    only = app("web-1", "n1", app="web", owner="ReplicaSet/web-abc")
    only["metadata"]["labels"]["pod-template-hash"] = "abc"
    cluster = *ANCHOR, only, budget(minAvailable=1), group("w", range(2))
    rolling, recreating = deployment(1), deployment(1)
    recreating["spec"]["strategy"] = {"type": "Recreate"}
    rolling["metadata"]["namespace"] = recreating["metadata"]["namespace"] = "default"
    assert removed(*cluster, rolling) == ["n1"]
    assert kept("n1", *cluster, recreating).code == "DisruptionBudget"


def test_placeholders_are_placed_like_any_pod_and_none_is_preempted():
    def spare(on, cpu):
        return placeholder(f"spare-{on}", on, cpu=cpu, owner="ReplicaSet/spare")

    assert removed(*ANCHOR, spare("n1", "3")) == ["n1"]
    assert kept("n1", *ANCHOR, spare("n1", "3500m")).code == "NoRoom"
    elsewhere = node("n2", taints=[{"key": "gpu", "effect": "NoSchedule"}]), pod("x", "n2")
    keep = kept("n1", *ANCHOR, *elsewhere, spare("n0", "3"), app("p", "n1", "2"))
    assert "n0 has room only in place of its placeholders" in keep.reason


def test_waiting_pods_keep_their_room_and_the_node_that_would_be_bought_for_them():
    assert removed(*ANCHOR, app("p", "n1", "2"), pending("new", "2")) == []
    scattered = [app(f"p{x}", f"n{x}", "1") for x in range(2)]
    assert kept("n1", *nodes(2), *scattered, pending("large", "3500m")).code == "PodsWait"
    assert len(removed(*nodes(2), *scattered, pending("huge", "64"))) == 1


@pytest.mark.parametrize("when", ["DoNotSchedule", "ScheduleAnyway"])
def test_a_spread_over_zones_keeps_a_node_in_each(when):
    machines = [node(f"n{x}", labels={ZONE: "abc"[x % 3]}) for x in range(6)]
    rule = spread(ZONE, whenUnsatisfiable=when)
    web = [app(f"web-{x}", f"n{x}", app="web", topologySpreadConstraints=rule) for x in range(6)]
    assert sorted(int(name[1]) % 3 for name in removed(*machines, *web)) == [0, 1, 2]


def test_anti_affinity_keeps_a_node_for_each_replica():
    apart = pod_rule("podAntiAffinity", "web", HOST)
    web = [app(f"web-{x}", f"n{x}", app="web", affinity=apart) for x in range(3)]
    assert removed(*nodes(4), *web) == ["n3"]


def test_one_node_does_not_justify_evicting_very_many_pods():
    tiny = [app(f"tiny-{x}", "n1", "1m") for x in range(90)]
    assert kept("n1", *ANCHOR, *tiny).code == "TooDisruptive"
    assert removed(*ANCHOR, *tiny[:40]) == ["n1"]


def replaced(*manifests, **options):
    found = plan(*manifests, **options)[1].replacements
    return [
        (sorted(x.name for x in each.nodes), each.group.name, len(each.added)) for each in found
    ]


def test_a_node_is_replaced_by_a_cheaper_one_within_the_maximum_and_the_addresses():
    def cluster(**small):
        large = group("large", [0], cpu="16", cost="0.8")
        return node("n0", "16"), app("p", "n0", "3"), large, group("small", cost="0.2", **small)

    assert replaced(*cluster()) == [(["n0"], "small", 1)]
    assert str(plan(*cluster())[1].saving) == "12 cores and 0.6 an hour"
    assert replaced(*cluster(max=0)) == []
    assert replaced(*cluster(), blocks=1) == []
    assert replaced(*cluster(status={"lastFailure": "2030-01-01T00:00:00Z"})) == []


def test_several_nodes_are_replaced_by_fewer_and_one_by_several_cheaper():
    pods = [app(f"p{x}", f"n{x}", "2500m") for x in range(3)]
    groups = group("w", range(3), cost="1"), group("large", cpu="8", cost="2")
    assert replaced(*nodes(3), *pods, *groups) == [(["n0", "n1", "n2"], "large", 1)]
    # With no prices, the sizes decide.
    unpriced = group("w", range(3)), group("large", cpu="8")
    assert replaced(*nodes(3), *pods, *unpriced) == [(["n0", "n1", "n2"], "large", 1)]
    pods = [app(f"p{x}", "n0", "3") for x in range(2)]
    groups = group("large", [0], cpu="32", cost="8"), group("w", cost="1")
    assert replaced(node("n0", "32"), *pods, *groups) == [(["n0"], "w", 2)]


@pytest.mark.parametrize(("cost", "pods", "count"), [("0.97", 1, 0), ("0.8", 30, 0), ("0.8", 5, 1)])
def test_a_replacement_must_save_enough_for_its_pods(cost, pods, count):
    running = [app(f"p{x}", "n0", "10m") for x in range(pods)]
    groups = group("w", [0], cost="1"), group("other", cost=cost)
    assert len(replaced(node("n0"), *running, *groups)) == count


def test_the_operator_plans_only_for_its_groups_and_a_bounded_search_says_so():
    pods = [app(f"p{x}", f"n{x}") for x in range(6)]
    groups = group("on", range(3)), group("off", range(3, 6), consolidation=None)
    snapshot = cluster_of(*nodes(6), *pods, *groups)
    ours = [x for x in snapshot[planner.ALL_NODE_GROUPS] if x.name == "on"]
    assert sorted(x.name for x in Planner(snapshot).consolidate(ours).leaving) == ["n0", "n1", "n2"]
    bounded = Planner(snapshot, most_effort=2).consolidate_all()
    assert not bounded.complete and 0 < len(bounded.leaving) < 5
