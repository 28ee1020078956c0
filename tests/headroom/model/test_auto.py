import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from elbowroom.headroom.model import status_conditions
from elbowroom.headroom.model.durations import DAY, HOUR
from elbowroom.headroom.model.recommender import Recommender
from elbowroom.headroom.model.replay import RecordedPod, Replay, value_at
from tests.support.headroom import SizingModel, fluid_auto, headroom, machine, pod


def invented_load(seed, days=14, swing=0.8, batch=1):
    """Arrivals that follow the time of day, in batches of up to `batch` pods."""
    chance, now, pods = random.Random(seed), 0, []
    while now < days * DAY:
        now += chance.expovariate(40 / HOUR / batch)
        if chance.random() < (1 + swing * math.sin(2 * math.pi * now / DAY)) / 2:
            size, life = chance.choice([250, 500, 1000, 4000]), 30 + chance.expovariate(1 / 1800)
            pods += [RecordedPod(int(now), int(now + life), size)] * chance.randint(
                1, 2 * batch - 1
            )
    return pods


def trained(unit=1000):
    recommender = Recommender({"cpu": unit})
    recommender.increase.observe(DAY, {"cpu": 6000})
    recommender.record_pod(DAY, 300)
    return recommender


@pytest.mark.e2e
@pytest.mark.parametrize("target", [90, 95, 99])
@pytest.mark.parametrize("shape", [{}, {"swing": 0}, {"batch": 3}])
def test_auto_reaches_the_target_hit_rate(shape, target):
    replay = Replay(invented_load(1, **shape), 300, 3 * DAY)
    assert replay.score(fluid_auto(replay, target)).hit_rate == pytest.approx(target, abs=1)


@pytest.mark.api
def test_auto_keeps_up_with_a_load_that_grows_tenfold():
    chance = random.Random(6)
    pods = [
        x for x in invented_load(6, batch=2) if chance.random() < 0.1 + 0.9 * x.created / (14 * DAY)
    ]
    replay = Replay(pods, 300, 3 * DAY)
    assert replay.score(fluid_auto(replay, 95)).hit_rate == pytest.approx(95, abs=1.5)


def test_auto_does_not_see_the_future():
    pods = invented_load(2, days=2)
    whole = fluid_auto(Replay(pods, 300, 0), 95)
    part = fluid_auto(Replay([x for x in pods if x.created < DAY], 300, 0), 95)
    assert whole[: len(part)] == part
    assert len({size for _, size in part}) > 100


def test_auto_remembers_for_four_weeks_and_in_any_unit():
    packed = trained().packed()
    assert Recommender({"cpu": 1000}, packed).recommend(100, DAY) == 6
    assert Recommender({"cpu": 2000}, packed).recommend(100, DAY) == 3
    assert Recommender({"cpu": 1000}, packed).recommend(100, 29 * DAY) > 0
    assert Recommender({"cpu": 1000}, packed).recommend(100, 30 * DAY) == 0
    assert Recommender({"memory": 1}, packed).recommend(100, DAY) == 0


def with_floods(recommender, *days, waited=0):
    """Five days of single pods, with 100 pods at once on some. Return the time after them."""
    demand = 0
    for hour in range(5 * 24):
        now, count = hour * HOUR, 100 if hour / 24 in days else 1
        recommender.recommend(99, now - 300 - waited)
        recommender.recommend(99, now - 300)
        for _ in range(count):
            demand += 1000
            recommender.increase.observe(now, {"cpu": demand})
            recommender.record_pod(now, 300, waited * (count > 1))
    return 5 * DAY


def test_a_flood_is_held_for_only_if_it_has_come_on_two_days():
    once, twice = Recommender({"cpu": 1000}), Recommender({"cpu": 1000})
    assert once.recommend(99, with_floods(once, 3)) == 1
    assert twice.recommend(99, with_floods(twice, 1, 3)) > 50


@pytest.mark.parametrize(
    ("days", "waited", "warns"), [([3], 120, True), ([3], 0, False), ([], 0, False)]
)
def test_a_headroom_says_if_bursts_keep_it_from_its_hit_rate(days, waited, warns):
    model = SizingModel(headroom({"auto": {}}), [machine(1)])
    domain = model.tracker.domains[""]
    domain.recommender = Recommender({"cpu": 1000})
    now = with_floods(domain.recommender, *days, waited=waited)

    def warnings(at):
        found = status_conditions.conditions(model.tracker, model.tracker.decide(at), None)
        return [(x.reason, x.message.split(":")[0]) for x in found if x.type == "Warning"]

    said = (
        "54.3% of the last week's pods waited for no node, which is below hitRate. They came in"
        " bursts that earlier days did not foretell, of up to 100 placeholders"
    )
    assert warnings(now) == [("HitRateUnreachable", said)] * warns
    assert warnings(now + 7 * DAY) == []


@pytest.mark.parametrize("packed", ["?", "AAAA", trained().packed()[:24]])
def test_a_damaged_history_is_an_empty_one(packed):
    assert Recommender({"cpu": 1000}, packed).hits_and_pods(DAY) == (0, 0)


def test_a_burst_that_had_to_wait_is_learnt_whole_and_times_the_node():
    model = SizingModel(headroom({"auto": {}}), [machine(1)])
    model.pod(pod("lucky", node="n1"), now=1000)
    refused = {
        "type": "PodScheduled",
        "reason": "Unschedulable",
        "lastTransitionTime": "1970-01-01T00:16:40Z",
    }
    for name in "abc":
        model.pod(pod(name) | {"status": {"conditions": [refused]}}, now=1000)
    new = machine(2, "8")
    new["metadata"]["creationTimestamp"] = "1970-01-01T00:18:00Z"
    model.node(new)
    for name in "abc":
        model.pod(pod(name, node="n2"), now=1120)
    assert model.tracker.lead.samples == [120]
    assert (model.wanted(1120), model.tracker.hit_rate(1120)) == (4, 25)


@pytest.mark.parametrize(
    ("cpu", "phases"),
    [
        ("5000", ["Pending", "Failed"]),
        ("60", ["Pending", "Failed"]),
        ("60", ["Pending"]),
        # No kubelet starts a pod that is larger than its node.
        ("5000", ["Pending", "Running", "Failed"]),
        ("1e999", ["Running"]),
    ],
)
def test_a_pod_that_never_ran_teaches_nothing(cpu, phases):
    model = SizingModel(headroom({"auto": {}}), [machine(1, "64")])
    for phase in phases:
        model.pod(pod("blip", cpu, "n1", phase=phase), now=1000)
    assert (model.wanted(1000), model.tracker.hit_rate(1000)) == (1, None)
    # Nor does it add to what a real pod teaches.
    model.pod(pod("real", "4", "n1", phase="Running"), now=1001)
    assert model.wanted(1001) == 2
    for name in ("blip", "real"):
        model.remove_pod(name)
    assert model.tracker.domains[""].totals.started["cpu"] == 0


def test_a_slow_start_is_neither_a_miss_nor_part_of_the_lead_time():
    model = SizingModel(headroom({"auto": {}}), [machine(1)])
    refused = {"type": "PodScheduled", "reason": "Unschedulable"}
    refused["lastTransitionTime"] = "1970-01-01T00:16:40Z"
    model.pod(pod("a", "4") | {"status": {"conditions": [refused]}}, now=1000)
    new = machine(2)
    new["metadata"]["creationTimestamp"] = "1970-01-01T00:16:42Z"
    model.node(new)
    model.pod(pod("a", "4", "n2", phase="Pending"), now=1005)
    assert model.tracker.hit_rate(1005) is None
    model.pod(pod("a", "4", "n2", phase="Running"), now=1090)
    assert model.tracker.lead.samples == [5]
    model.pod(pod("b", "4", "n1", phase="Pending"), now=2000)
    model.pod(pod("b", "4", "n1", phase="Running"), now=2090)
    assert (model.wanted(2090), model.tracker.hit_rate(2090)) == (2, 50)


def test_a_busy_node_that_joins_the_selection_is_not_new_demand():
    model = SizingModel(
        headroom({"auto": {}}, nodeSelector={"matchLabels": {"a": "b"}}), [machine(1, "99")]
    )
    model.pod(pod("old", "80", "n1"), now=1)
    model.node(machine(1, "99", {"a": "b"}))
    model.pod(pod("new", "4", "n1"), now=2)
    assert model.wanted(2) == 2


SECOND = st.integers(0, 30)


@given(
    st.lists(st.tuples(SECOND, st.integers(1, 9), st.integers(1, 5)), min_size=1, max_size=12),
    st.dictionaries(SECOND, st.integers(0, 6), max_size=6),
    st.integers(1, 6),
)
def test_the_replay_equals_a_count_of_each_second(rows, changes, lead):
    pods = [RecordedPod(start, start + life, size) for start, life, size in rows]
    buffer, replay = sorted(changes.items()), Replay(pods, lead, 0)

    def demand(t):
        return sum(each.millicores for each in pods if each.created <= t < each.deleted)

    def capacity(t):
        return min(demand(u) + value_at(buffer, u) for u in range(t - lead, t))

    hits = 0
    for index, each in enumerate(pods):
        later = sum(x.millicores for x in pods[index + 1 :] if x.created == each.created)
        hits += demand(each.created) - later <= capacity(each.created)
    idle = sum(max(0, capacity(t) - demand(t)) for t in range(replay.end))
    score = replay.score(buffer)
    assert (score.hits, score.idle_core_hours) == (hits, pytest.approx(idle / 3_600_000))
