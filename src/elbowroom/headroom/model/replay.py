"""Replays recorded pods against a buffer, with capacity as a fluid. CPU only, in millicores.

The cluster's target is demand plus buffer. Capacity is removed at once and added one lead time
late, so it is the lowest target of the last lead time. A pod hits if demand, including the pod, is
within capacity.
"""

import bisect
import heapq
import itertools
import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from elbowroom.headroom.model.durations import HOUR

# A value over time: each pair holds from its second until the next pair's. Before the first, 0.
Steps = list[tuple[int, float]]


class RecordedPod(NamedTuple):
    created: int
    # None for a pod that outlives the trace.
    deleted: int | None
    millicores: int


class ReplayEvent(NamedTuple):
    time: int
    arrival: bool
    # The total requests just after the event.
    demand: int


@dataclass(frozen=True)
class Score:
    pods: int
    hits: int
    idle_core_hours: float

    @property
    def hit_rate(self) -> float:
        return 100 * self.hits / self.pods


class Replay:
    def __init__(self, pods: Iterable[RecordedPod], lead: int, start: int) -> None:
        """Pods from the second `start` on are scored. Earlier pods are only history."""
        self.lead = lead
        self.start = start
        events = _events(pods)
        self.end = max(each.time for each in events if each.arrival)
        self.events = [each for each in events if each.time <= self.end]
        self.demand: Steps = list({each.time: each.demand for each in self.events}.items())
        self.scored = [each for each in self.events if each.arrival and each.time >= start]

    def capacity(self, buffer: Steps) -> Steps:
        target = [(time, one + other) for time, one, other in _merged(self.demand, buffer)]
        return _lowest_before(target, self.lead)

    def score(self, buffer: Steps) -> Score:
        capacity = self.capacity(buffer)
        hits = sum(each.demand <= value_at(capacity, each.time) for each in self.scored)
        idle = area(self.idle(capacity), self.start, self.end)
        return Score(len(self.scored), hits, idle / HOUR / 1000)

    def idle(self, capacity: Steps) -> Steps:
        return [(time, max(0, has - uses)) for time, has, uses in _merged(capacity, self.demand)]

    def fixed(self, millicores: float) -> Steps:
        return [(self.events[0].time - self.lead, millicores)]

    def least_fixed(self, hits: int) -> float:
        """Return the smallest fixed buffer that gives this many hits, known only in hindsight."""
        bare = self.capacity([])
        needs = sorted(each.demand - value_at(bare, each.time) for each in self.scored)
        return max(0, needs[hits - 1]) if hits else 0


def value_at(steps: Steps, time: int) -> float:
    index = bisect.bisect(steps, (time, math.inf))
    return steps[index - 1][1] if index else 0


def area(steps: Steps, start: int, end: int) -> float:
    inside = steps[bisect.bisect(steps, (start, math.inf)) : bisect.bisect(steps, (end, -math.inf))]
    edges = [(start, value_at(steps, start)), *inside, (end, 0)]
    return sum(value * (after - time) for (time, value), (after, _) in itertools.pairwise(edges))


def _events(pods: Iterable[RecordedPod]) -> list[ReplayEvent]:
    """Sort the changes. Within a second, departures come first, then arrivals as given."""
    changes = []
    for pod in pods:
        changes.append((pod.created, True, pod.millicores))
        if pod.deleted is not None:
            changes.append((pod.deleted, False, -pod.millicores))
    changes.sort(key=lambda change: change[:2])
    demands = itertools.accumulate(change[2] for change in changes)
    return [ReplayEvent(*x[:2], demand) for x, demand in zip(changes, demands, strict=True)]


def _merged(one: Steps, other: Steps) -> Iterator[tuple[int, float, float]]:
    values = [0.0, 0.0]
    changes = heapq.merge(((t, 0, x) for t, x in one), ((t, 1, x) for t, x in other))
    for time, group in itertools.groupby(changes, key=lambda change: change[0]):
        for _, side, value in group:
            values[side] = value
        yield time, values[0], values[1]


def _lowest_before(steps: Steps, seconds: int) -> Steps:
    """Return, for each second t, the least value from t - seconds to t - 1."""
    ends = [time + seconds for time, _ in steps]
    # Each value that may yet be the least, with the second from which it no longer counts.
    window: deque[tuple[float, float]] = deque([(0, ends[0])])
    lowest: Steps = []
    entered = 0
    for now in sorted({*ends, *(time + 1 for time, _ in steps)}):
        while entered < len(steps) and steps[entered][0] < now:
            value = steps[entered][1]
            entered += 1
            while window and window[-1][0] >= value:
                window.pop()
            window.append((value, ends[entered] if entered < len(ends) else math.inf))
        while window[0][1] <= now:
            window.popleft()
        if not lowest or lowest[-1][1] != window[0][0]:
            lowest.append((now, window[0][0]))
    return lowest
