"""Drives the operator's own sizing with a recorded load."""

import itertools
import math
from collections.abc import Iterable, Iterator

from elbowroom.headroom.model import sizing
from elbowroom.headroom.model.durations import MINUTE
from elbowroom.headroom.model.policy import HeadroomPolicy
from elbowroom.headroom.model.proportional import ClusterSize
from elbowroom.headroom.model.recommender import Recommender
from elbowroom.headroom.model.replay import Replay, ReplayEvent, Steps
from elbowroom.headroom.model.sizing import Domain
from elbowroom.headroom.model.totals import DomainTotals
from elbowroom.headroom.model.tracker import MAX_PLACEHOLDERS


def whole_placeholders(replay: Replay, policy: HeadroomPolicy, node_millicores: int) -> Steps:
    """The buffer that a Headroom keeps. The nodes that `linear` and `ladder` count are all full."""
    spec, unit = policy.spec, policy.unit["cpu"]
    most = MAX_PLACEHOLDERS if spec.max_replicas is None else spec.max_replicas
    domain = Domain(policy)
    buffer: Steps = []
    now = replay.events[0].time - replay.lead
    sizes, until = sizing.open_sizes(policy, now, replay.lead)
    demand = held = 0
    for time, events in itertools.groupby(replay.events, key=lambda event: event.time):
        while now < time:
            if now >= until:
                sizes, until = sizing.open_sizes(policy, now, replay.lead)
            _fill(domain.totals, demand, held, unit, node_millicores)
            before, held = held, unit * min(most, domain.wanted(sizes, now))
            if held != before:
                buffer.append((now, held))
            due = min(time, until, domain.settling.falls_at or math.inf)
            if held != before or (spec.size.auto and domain.learner.record(now)[1]):
                due = min(due, _next_minute(now))
            now = max(now + 1, math.ceil(due))
        demand = _teach(domain.learner, events, replay)
    return buffer


def fluid_auto(replay: Replay, hit_rate: float) -> Steps:
    """`auto` with no rounding, least size or settling, set at each whole minute from the past."""
    learner = Recommender({"cpu": 1})
    buffer: Steps = []
    minutes = _minutes(replay.events[0].time)
    now = next(minutes)
    for event in replay.events:
        while now <= event.time:
            buffer.append((now, learner.room(hit_rate, now)))
            now = next(minutes)
        _teach(learner, [event], replay)
    return buffer


def _teach(learner: Recommender, events: Iterable[ReplayEvent], replay: Replay) -> int:
    """Returns the demand after them."""
    for event in events:
        learner.growth.observe(event.time, {"cpu": event.demand})
        if event.time == replay.events[0].time:
            # What runs when the recording starts is not growth.
            learner.growth.restart({"cpu": event.demand})
        elif event.arrival:
            learner.arrive(event.time, replay.lead)
    return event.demand


def _fill(totals: DomainTotals, demand: int, held: int, unit: int, node_millicores: int) -> None:
    nodes = max(1, math.ceil((demand + held) / node_millicores))
    totals.requests["cpu"] = demand
    totals.size = totals.fitting = ClusterSize(*(nodes, nodes * node_millicores) * 2)
    totals.measured, totals.slots = nodes, nodes * (node_millicores // unit)


def _next_minute(now: int) -> int:
    return (now // MINUTE + 1) * MINUTE


def _minutes(after: int) -> Iterator[int]:
    return itertools.count(_next_minute(after), MINUTE)
