from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from elbowroom.api.diskpool import DRIVER, POOL_PARAMETER
from elbowroom.headroom.model import sizing, spare_disk, status_conditions
from elbowroom.headroom.model.stabilization import StabilizationWindow
from elbowroom.kube.meta import Condition
from elbowroom.kube.objects.storage import StorageClass
from tests.support.headroom import ZONE, SizingModel, headroom, machine, pod

EACH_NODE = {"linear": {"nodesPerReplica": 1}}


def at(text):
    return datetime.fromisoformat(text).timestamp()


def reason(model):
    return status_conditions.conditions(model.tracker, model.tracker.decide(0), None)[0].reason


@pytest.mark.parametrize(
    ("size", "nodes", "cpu", "replicas"),
    [
        ({"linear": {"coresPerReplica": 256, "nodesPerReplica": 16}}, 17, "4", 2),
        ({"linear": {"coresPerReplica": 1}}, 3, "1500m", 5),
        ({"linear": {"nodesPerReplica": 0.7}}, 21, "4", 31),
        ({"linear": {"nodesPerReplica": 1}}, 0, "4", 1),
        ({"linear": {"nodesPerReplica": 1, "min": 5}}, 2, "4", 5),
        (
            {"linear": {"nodesPerReplica": 1, "max": 1, "preventSinglePointFailure": True}},
            3,
            "4",
            2,
        ),
        ({"linear": {"nodesPerReplica": 9, "preventSinglePointFailure": True}}, 1, "4", 1),
        ({"linear": {"coresPerReplica": 5e-324}}, 1, "4", 150_000),
        ({"ladder": {"coresToReplicas": [[64, 3], [1, 1]]}}, 16, "4", 3),
        ({"ladder": {"coresToReplicas": [[64, 3], [1, 1]]}}, 15, "4", 1),
        ({"ladder": {"nodesToReplicas": [[5, 2], [9, 4]]}}, 1, "4", 2),
        ({"ladder": {"nodesToReplicas": [[1, 5], [2, 0]], "coresToReplicas": []}}, 2, "4", 0),
    ],
)
def test_linear_and_ladder_give_the_results_of_cluster_proportional_autoscaler(
    size, nodes, cpu, replicas
):
    assert SizingModel(headroom(size), [machine(n, cpu) for n in range(nodes)]).wanted() == replicas


@pytest.mark.parametrize(("include", "replicas"), [(False, 2), (True, 4)])
def test_taints_are_ignored_but_not_cordons(include, replicas):
    tainted = machine(2, taints=[{"key": "x", "effect": "NoSchedule"}])
    nodes = [machine(1), tainted, machine(3, unschedulable=True), machine(4, ready=False)]
    size = {"linear": {"nodesPerReplica": 1, "includeUnschedulableNodes": include}}
    assert SizingModel(headroom(size), nodes).wanted() == replicas


def test_percent_follows_real_workloads_only_and_the_scarcest_resource():
    large = machine(1, "999")
    large["status"]["allocatable"]["memory"] = "999Gi"
    model = SizingModel(headroom({"percentOfRequests": 10}, settlingTime="0"), [large])
    model.pod(pod("real", "60", "n1"))
    model.pod(pod("daemon", "99", "n1", owner="DaemonSet"))
    model.pod(pod("failed", "99", "n1", phase="Failed"))
    model.pod(pod("hopeless", "9999"))
    model.pod(pod("pause", "99", "n1", image="registry.k8s.io/pause:3.10", priority=-1))
    assert model.wanted() == 3
    hungry = pod("hungry", node="n1")
    hungry["spec"]["containers"][0]["resources"]["requests"] = {"memory": "81Gi"}
    model.pod(hungry)
    assert model.wanted() == 5
    for name in ("real", "hungry"):
        model.remove_pod(name)
    assert model.wanted() == 0


@pytest.mark.parametrize("cpu", ["5000", "9e15", "1e999"])
@pytest.mark.parametrize("node_first", [True, False])
def test_pods_count_for_at_most_their_node(cpu, node_first):
    body = headroom({"percentOfRequests": 100}, settlingTime="0")
    model = SizingModel(body, [machine(1, "8")] * node_first)
    for name in "abc":
        model.pod(pod(name, cpu, "n1"))
    model.pod(pod("nowhere", cpu, "no-such-node"))
    model.node(machine(1, "8"))
    assert model.wanted() == 4
    assert model.usage.load("n1").workloads == {"cpu": 8000, "pods": 3}
    model.pod(pod("real", "2", "n1"))
    for name in "abc":
        model.remove_pod(name)
    assert model.wanted() == 1


NUMBER = st.integers(0, 3)


@given(st.lists(st.tuples(st.booleans(), NUMBER, NUMBER, NUMBER), max_size=30))
def test_running_totals_equal_a_fresh_count(changes):
    body = headroom(EACH_NODE, spreadBy=ZONE, disk={"pool": "ssd", "size": 2})
    running, fresh, nodes, pods = SizingModel(body), SizingModel(body), {}, {}
    for is_node, number, place, amount in changes:
        store, name = (nodes, f"n{number}") if is_node else (pods, f"p{number}")
        if not amount:
            store.pop(name, None)
            running.usage.set_node(name, None) if is_node else running.remove_pod(name)
        elif is_node:
            free = {"capacity.elbowroom.dev/ssd": str(amount)}
            nodes[name] = machine(number, str(amount), {ZONE: str(place % 2)}, free)
            running.node(nodes[name])
        else:
            pods[name] = pod(name, str(amount), f"n{place}", "DaemonSet" if number == 0 else None)
            running.pod(pods[name])
    for each in pods.values():
        fresh.pod(each)
    for each in nodes.values():
        fresh.node(each)

    def totals(model):
        return {name: x.totals for name, x in model.tracker.domains.items() if x.totals.size.nodes}

    assert totals(running) == totals(fresh)


@given(st.lists(st.tuples(st.integers(1, 8), st.integers(0, 9)), max_size=40))
def test_settling_is_the_largest_count_of_the_window(steps):
    settling, now, history = StabilizationWindow(10), 0, []
    for gap, count in steps:
        now += gap
        history.append((now, count))
        ends = [time for time, _ in history[1:]] + [now]
        expected = max(n for (_, n), end in zip(history, ends, strict=True) if end > now - 10)
        assert settling.settle(count, now) == expected


def test_the_limit_is_shared_fairly_among_zones():
    assert sizing.limit_total({"a": 9, "b": 1, "c": 9}, 8) == {"a": 3, "b": 1, "c": 4}
    nodes = [machine(n, labels={ZONE: str(n)}) for n in range(3)]
    model = SizingModel(headroom({"replicas": 5}, spreadBy=ZONE, maxReplicas=6), nodes)
    decision = model.tracker.decide(0)
    assert decision.wanted == {"0": 2, "1": 2, "2": 2}
    assert status_conditions.conditions(model.tracker, decision, None)[1].reason == "AtMaxReplicas"


def test_a_zone_that_loses_its_last_node_is_given_up_after_settling():
    model = SizingModel(headroom({"replicas": 2}, spreadBy=ZONE), [machine(1, labels={ZONE: "a"})])
    assert model.wanted(0) == 2
    model.usage.set_node("n1", None)
    assert [model.wanted(now) for now in (1, 300, 301)] == [2, 2, 0]
    assert reason(model) == "NoDomains"


@pytest.mark.parametrize(
    ("size", "cpu", "daemon", "expected"),
    [
        (EACH_NODE, "4", "0", "Holding"),
        (EACH_NODE, "4", "100m", "Runaway"),
        ({"linear": {"coresPerReplica": 2}}, "8", "0", "Runaway"),
        ({"linear": {"coresPerReplica": 2.5}}, "8", "0", "Holding"),
        (EACH_NODE, "2", "100m", "FitsNoNode"),
    ],
)
def test_new_nodes_raise_the_count_only_under_a_sound_rule(size, cpu, daemon, expected):
    model, counts = SizingModel(headroom(size)), []
    for number in range(5):
        model.node(machine(number, cpu))
        model.pod(pod(f"d{number}", daemon, f"n{number}", "DaemonSet"))
        counts.append(model.wanted())
    assert reason(model) == expected
    assert len(set(counts)) == (5 if expected == "Holding" else 1)


@pytest.mark.parametrize(
    ("cron", "duration", "moment", "is_open"),
    [
        ("0 8 * * 1-5", "10h", "2026-03-27T06:59:59Z", False),
        ("0 8 * * 1-5", "10h", "2026-03-27T07:00:00Z", True),
        ("0 8 * * 1-5", "10h", "2026-03-27T17:00:00Z", False),
        ("0 8 * * 1-5", "10h", "2026-03-28T12:00:00Z", False),
        ("0 8 * * 1-5", "10h", "2026-03-30T06:00:00Z", True),
        # 02:30 does not exist on this day, and the window opens at 03:00.
        ("30 2 * * *", "20m", "2026-03-29T00:59:00Z", False),
        ("30 2 * * *", "20m", "2026-03-29T01:10:00Z", True),
        # On this day it comes twice, and the window opens once.
        ("30 2 * * *", "20m", "2026-10-25T00:40:00Z", True),
        ("30 2 * * *", "20m", "2026-10-25T01:40:00Z", False),
        ("@daily", "4h", "2026-10-25T01:59:00Z", True),
        ("@daily", "4h", "2026-10-25T02:00:00Z", False),
    ],
)
def test_a_window_follows_the_clock_of_its_zone(cron, duration, moment, is_open):
    window = {
        "cron": cron,
        "duration": duration,
        "timeZone": "Europe/Berlin",
        "minSize": {"replicas": 9},
    }
    assert SizingModel(headroom({"replicas": 2}, schedules=[window])).wanted(at(moment)) == (
        9 if is_open else 2
    )


def test_a_window_opens_one_lead_time_early():
    window = {"cron": "0 8 * * *", "duration": "1h", "minSize": {"replicas": 9}}
    model = SizingModel(headroom({"replicas": 2}, schedules=[window], leadTime="3m"))
    opens = model.tracker.decide(at("2026-01-05T07:00:00Z")).until
    assert (opens, model.wanted(opens - 1), model.wanted(opens)) == (
        at("2026-01-05T07:57:00Z"),
        2,
        9,
    )


def test_new_nodes_whose_disks_are_too_small_stop_the_probe():
    model = SizingModel(headroom({"replicas": 0}, disk={"pool": "ssd", "size": 100}))
    began = datetime.fromisoformat("2026-01-01T00:00:00Z")
    model.headroom.status.conditions = [
        Condition("DiskAvailable", "False", last_transition_time=began)
    ]
    usable = StorageClass(
        provisioner=DRIVER,
        parameters={POOL_PARAMETER: "ssd"},
        volume_binding_mode="WaitForFirstConsumer",
    )
    usable.metadata.name = "ssd"
    plans = []
    for number, year in enumerate([2025, 2025, 2027, 2027]):
        body = machine(number, annotations={"capacity.elbowroom.dev/ssd": "99"})
        body["metadata"]["creationTimestamp"] = f"{year}-01-01T00:00:00Z"
        model.node(body)
        plans.append(
            spare_disk.plan(model.headroom, model.tracker, model.tracker.decide(0), [usable])
        )
    assert [bool(each.probes) for each in plans] == [True, True, True, False]
    assert plans[-1].condition.reason == "NewNodesTooSmall"


def test_a_tracker_that_is_attached_in_steps_misses_no_change():
    body = headroom({"percentOfRequests": 50})
    model = SizingModel(body, [machine(number) for number in range(3)])
    late = SizingModel(body).tracker
    for step, _ in enumerate(model.usage.attaching(late)):
        if not step:
            model.pod(pod("seen", "1", "n0"))
            model.pod(pod("unseen", "2", "n1"))
            model.usage.set_node("n2", None)
            model.node(machine(3))
    assert late.domains[""].totals == model.tracker.domains[""].totals
    assert late.domains[""].totals.requests["cpu"] == 3000
