"""Drives the operator's own sizing with a recorded load."""

import itertools
import math
from collections.abc import Iterable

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
    """Return the buffer that a Headroom keeps. `linear` and `ladder` count only full nodes."""
    spec, unit = policy.spec, policy.unit["cpu"]
    most = MAX_PLACEHOLDERS if spec.max_replicas is None else spec.max_replicas
    domain = Domain(policy)
    buffer: Steps = []
    now = replay.events[0].time - replay.lead
    sizes, until = sizing.active_sizes(policy, now, replay.lead)
    demand = held = 0
    for time, events in itertools.groupby(replay.events, key=lambda event: event.time):
        while now < time:
            if now >= until:
                sizes, until = sizing.active_sizes(policy, now, replay.lead)
            _set_totals(domain.totals, demand, held, unit, node_millicores)
            before, held = held, unit * min(most, domain.wanted(sizes, now))
            if held != before:
                buffer.append((now, held))
            due = min(time, until, domain.settling.falls_at or math.inf)
            if held != before or (spec.size.auto and domain.recommender.hits_and_pods(now)[1]):
                due = min(due, (now // MINUTE + 1) * MINUTE)
            now = max(now + 1, math.ceil(due))
        demand = learn(domain.recommender, events, replay)
    return buffer


def learn(recommender: Recommender, events: Iterable[ReplayEvent], replay: Replay) -> int:
    """Pass the events to the recommender, and return the demand after the last one."""
    for event in events:
        recommender.increase.observe(event.time, {"cpu": event.demand})
        if event.time == replay.events[0].time:
            # What already runs when the recording starts is not new demand.
            recommender.increase.restart({"cpu": event.demand})
        elif event.arrival:
            recommender.record_pod(event.time, replay.lead)
    return event.demand


def _set_totals(totals: DomainTotals, demand: int, held: int, unit: int, per_node: int) -> None:
    nodes = max(1, math.ceil((demand + held) / per_node))
    totals.requests["cpu"] = demand
    totals.size = totals.fitting = ClusterSize(*(nodes, nodes * per_node) * 2)
    totals.measured, totals.slots = nodes, nodes * (per_node // unit)
