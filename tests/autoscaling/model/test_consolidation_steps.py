"""The steps of a consolidation, each from the record that the one before has left."""

from datetime import timedelta

import msgspec
import pytest

from elbowroom.api.consolidation import RECORD, ConsolidationRecord, Growth
from elbowroom.api.nodegroup import ALL_NODE_GROUPS, REMOVE_NODES
from elbowroom.autoscaling.model import decision
from elbowroom.autoscaling.model.consolidation import settings, steps
from elbowroom.autoscaling.model.consolidation.planner import Planner
from elbowroom.autoscaling.model.consolidation.settling import Settling
from elbowroom.autoscaling.model.groups import ScaleDownCandidates
from elbowroom.kube import meta
from elbowroom.kube.objects.pod import DO_NOT_DISRUPT
from elbowroom.nodegroups.cluster_cache import CORDONED
from elbowroom.scheduling import surge
from tests.support.consolidation import app, cluster_of, group, nodes, pending
from tests.support.outages import budget
from tests.support.workloads import node, pod

SETBACK = {"reason": "NoCapacity", "message": "the zone is full", "failures": 1, "generation": 1}


def ago(**delta):
    return (meta.utc_now() - timedelta(**delta)).replace(microsecond=0)


def consolidating(count, scaling=None, changed=None, **fields):
    """Group `w`, with the nodes of the record marked and Draining."""
    record = ConsolidationRecord(ago(hours=1), changed or ago(seconds=1), **fields)
    body = group("w", range(count), **scaling or {})
    text = msgspec.json.encode(record).decode()
    body["metadata"]["annotations"] = {RECORD: text, REMOVE_NODES: ",".join(record.nodes)}
    body["spec"]["replicas"] -= len(record.nodes)
    for member in body["status"]["members"]:
        member |= (
            {"phase": "Draining", "reason": "ScaleDown"} if member["name"] in record.nodes else {}
        )
    return body


def created(manifest, **delta):
    manifest["metadata"]["creationTimestamp"] = meta.timestamp(ago(**delta))
    return manifest


def cordoned(name):
    made = node(name, unschedulable=True)
    made["metadata"]["annotations"] = {CORDONED: "true"}
    return made


def step(*manifests, **options):
    changes = steps.advance(cluster_of(*manifests, **options))
    return changes.groups["w"], changes


def assert_given_back(change, replicas, because):
    assert (change.replicas, change.remove, change.record) == (replicas, set(), None)
    [event] = change.events
    assert event.reason == "ConsolidationCancelled" and because in event.message


@pytest.mark.parametrize(("most", "count"), [("10%", 1), ("30%", 2), (3, 3)])
def test_max_nodes_are_marked_at_once_and_the_others_wait(most, count):
    queued = ["n1", "n2", "n3", "n4"]
    plan = consolidating(5, {"consolidation": {"maxNodes": most}}, queued=queued)
    change, _ = step(*nodes(5), *(app(name, name) for name in queued), plan)
    assert (change.replicas, change.remove) == (5 - count, set(queued[:count]))
    assert (change.record.nodes, change.record.queued) == (queued[:count], queued[count:])
    assert change.record.evict == []


def test_the_node_with_the_largest_pod_is_drained_first():
    pods = app("small", "n1"), app("large", "n2", "2")
    assert step(*nodes(3), *pods, consolidating(3, queued=["n1", "n2"]))[0].record.nodes == ["n2"]


def test_no_pod_is_evicted_until_every_marked_node_is_cordoned():
    rest = node("n0"), app("a", "n1"), app("b", "n2"), consolidating(3, nodes=["n1", "n2"])
    assert step(cordoned("n1"), node("n2"), *rest)[0].is_empty
    assert step(cordoned("n1"), cordoned("n2"), *rest)[0].record.evict == ["a", "b"]


@pytest.mark.parametrize(
    ("arrived", "because"),
    [
        (pod("debug", "n1"), "pod default/debug has no controller"),
        (app("filler", "n0", "3500m"), "pod default/a no longer fits"),
        (pending("new", "4500m"), None),
        (created(pending("new", "3500m"), seconds=30), "pod default/new waits for a node"),
    ],
)
def test_the_check_after_the_cordon(arrived, because):
    plan = consolidating(2, nodes=["n1"])
    change, changes = step(node("n0"), cordoned("n1"), app("a", "n1", "1"), arrived, plan)
    if because is None:
        assert change.record.evict == ["a"]
    else:
        assert_given_back(change, 2, because)
        assert not changes.keep_until


def test_a_pod_that_waits_gets_the_node_back_and_none_is_bought():
    cluster = node("n0"), cordoned("n1"), app("full", "n0", "3"), pending("a-2", "2", app="a")
    plan = consolidating(2, nodes=["n1"], evict=["a"], scheduled={"owner-a": 1})
    change, changes = step(*cluster, plan)
    assert_given_back(change, 2, "pod default/a-2 waits for a node")
    assert list(changes.keep_until) == ["n1"]
    for state in (plan, group("w", range(2))):
        snapshot = cluster_of(*cluster, state, queries=decision.QUERIES)
        assert (
            decision.decide(
                snapshot, ScaleDownCandidates(occupied={"n1"} if state is plan else set())
            ).resizes
            == {}
        )


def test_no_node_is_bought_for_the_pod_that_waits_in_place_of_a_released_one():
    released = app("a", "n1", "3", owner="Deployment/a")
    released["metadata"]["annotations"] = {surge.RELEASED: "{}"}
    cluster = node("n0"), cordoned("n1"), app("full", "n0", "3"), released, pending("a-2", "3")
    for state in (consolidating(2, nodes=["n1"], evict=["a"]), group("w", range(2))):
        snapshot = cluster_of(*cluster, state, queries=decision.QUERIES)
        assert decision.decide(snapshot, ScaleDownCandidates()).resizes == {}


def test_a_large_pod_goes_before_those_that_could_take_its_room():
    fixed = node("n0"), node("n1"), app("x", "n0", "1600m"), app("y", "n1", "2600m")
    moving = app("a", "n2", "600m"), app("large", "n2", "2200m")
    plan = consolidating(3, nodes=["n2"])
    assert step(*fixed, cordoned("n2"), *moving, plan)[0].record.evict == ["large"]


@pytest.mark.parametrize(("guard", "count"), [((), 2), ((budget(maxUnavailable=1),), 1)])
def test_a_wave_leaves_half_the_replicas_and_what_a_budget_needs(guard, count):
    web = [app(f"web-{x}", "n1", app="web") for x in range(4)]
    change, _ = step(node("n0"), cordoned("n1"), *web, *guard, consolidating(2, nodes=["n1"]))
    assert len(change.record.evict) == count and change.record.scheduled == {"owner-web": 4}


def test_a_node_goes_only_once_its_evicted_pods_have_new_nodes():
    cluster = node("n0"), cordoned("n1")
    plan = consolidating(
        2, nodes=["n1"], evict=["a"], scheduled={"owner-a": 1}, cordoned=ago(days=1)
    )
    assert step(*cluster, plan)[0].is_empty
    assert step(*cluster, app("a-2", "", app="a"), plan)[0].is_empty
    change, _ = step(*cluster, app("a-2", "n0", app="a"), plan)
    assert (change.replicas, change.remove, change.record) == (1, {"n1"}, None)
    assert "saves 1 node, 4 cores and 16Gi of memory" in change.events[0].message


def test_a_drain_that_stalls_or_whose_pod_comes_back_ends():
    cluster = node("n0"), cordoned("n1")
    stalled = consolidating(2, changed=ago(minutes=11), nodes=["n1"], evict=["a"])
    change, changes = step(*cluster, app("a", "n1"), stalled)
    assert_given_back(change, 2, "waited too long for the eviction of pod default/a")
    assert list(changes.keep_until) == ["n1"]
    back = created(app("a-2", "n1", app="a"), seconds=1)
    change, _ = step(*cluster, back, consolidating(2, nodes=["n1"], cordoned=ago(seconds=9)))
    assert_given_back(change, 2, "in spite of the cordon")


def test_an_annotation_keeps_a_pod_that_is_about_to_be_evicted():
    late = app("a", "n1")
    late["metadata"]["annotations"] = {DO_NOT_DISRUPT: "true"}
    change, _ = step(node("n0"), cordoned("n1"), late, consolidating(2, nodes=["n1"], evict=["a"]))
    assert_given_back(change, 2, DO_NOT_DISRUPT)


@pytest.mark.parametrize("minutes", [65, 75])
def test_no_tenant_holds_a_plan_for_ever(minutes):
    ending = app("a", "n1")
    ending["metadata"]["deletionTimestamp"] = meta.timestamp(ago(days=-365))
    churning = app("a", "n1"), created(app("a-9", "n0", app="a"), seconds=1)
    fields = {"nodes": ["n1"], "cordoned": ago(days=1), "changed": ago(minutes=minutes)}
    for pods, plan in (
        ([ending], consolidating(2, **fields)),
        (churning, consolidating(2, evict=["a"], scheduled={"owner-a": 1}, **fields)),
    ):
        change, _ = step(node("n0"), cordoned("n1"), *pods, plan)
        if minutes < 70:
            assert change.is_empty
        else:
            assert_given_back(change, 2, "waited too long")


@pytest.mark.parametrize(
    ("consolidation", "because"),
    [
        (None, "has no spec.scaling.consolidation"),
        ({"maxNodes": 0}, "maxNodes of NodeGroup w is 0"),
        ({"windows": [{"cron": "0 0 29 2 *", "duration": "1s"}]}, "no window"),
        ({"windows": [{"cron": "61 * * * *", "duration": "1h"}]}, "windows[0]: '61 * * * *'"),
    ],
)
def test_new_settings_give_the_nodes_back(consolidation, because):
    plan = consolidating(2, {"consolidation": consolidation}, nodes=["n1"])
    assert_given_back(step(node("n0"), cordoned("n1"), app("a", "n1"), plan)[0], 2, because)


def test_nothing_is_evicted_while_the_budgets_cannot_be_read():
    cluster = node("n0"), cordoned("n1"), app("a", "n1"), consolidating(2, nodes=["n1"])
    change, _ = step(*cluster, forbidden=["poddisruptionbudgets"])
    assert_given_back(change, 2, "PodDisruptionBudgets are unknown")


def test_a_window_is_open_in_its_own_time_zone():
    window = {"cron": "0 22 * * *", "duration": "8h", "timeZone": "Europe/Berlin"}
    [nightly] = cluster_of(group("w", consolidation={"windows": [window]}))[ALL_NODE_GROUPS]
    january = meta.utc_now().replace(month=1, day=10, minute=30)
    opened = [x for x in range(24) if not settings.why_paused(nightly, january.replace(hour=x))]
    assert opened == [0, 1, 2, 3, 4, 21, 22, 23]


def test_old_nodes_wait_for_the_new_ones_and_stay_if_those_fail():
    plan = consolidating(1, queued=["n0"], grows={"small": Growth(0, 1)})
    small = group("small")
    small["spec"]["replicas"] = 1
    assert not step(node("n0"), app("a", "n0"), plan, small)[1].writes
    small["status"]["setback"] = SETBACK | {"time": meta.timestamp(ago(seconds=1))}
    change, changes = step(node("n0"), app("a", "n0"), plan, small)
    assert_given_back(change, 1, "the zone is full")
    assert changes.groups["small"].replicas == 0 and list(changes.keep_until) == ["n0"]


def test_a_group_shrinks_to_the_largest_size_that_it_needed_while_it_settled():
    settling = Settling()

    def settled(now, needed):
        pods = [app(f"p{x}-{now}", f"n{(x + now) % 5}", "3") for x in range(needed)]
        snapshot = cluster_of(*nodes(5), *pods, group("w", range(5), settleSeconds=60))
        groups = snapshot[ALL_NODE_GROUPS]
        found, _ = settling.settled(groups, set(), Planner(snapshot).consolidate(groups), now)
        return len(found.removals)

    assert [settled(*each) for each in ((0, 1), (31, 3), (59, 1), (62, 1), (118, 1))] == [
        0,
        0,
        0,
        2,
        2,
    ]
    assert settled(119, 1) == 4
