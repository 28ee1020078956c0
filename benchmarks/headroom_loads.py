"""Seeded synthetic loads of several shapes, on which the method of `auto` is chosen."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass

from elbowroom.headroom.model.durations import DAY, HOUR, MINUTE
from elbowroom.headroom.model.replay import RecordedPod

DAYS, SCORED_FROM_DAY = 35, 7
_SECONDS = DAYS * DAY
_MILLICORES = (500, 1000, 1000, 2000, 2000, 4000, 8000)
# No shape's rate is higher, relative to its mean.
_HIGHEST_RATE = 6


def _level(dice):
    return lambda time: 1


def _daily(dice):
    def rate(time):
        weekend = time // DAY % 7 >= 5
        return (1 + 0.9 * math.sin(2 * math.pi * time / DAY)) * (0.4 if weekend else 1.2)

    return rate


def _drifting(dice):
    """A random walk that takes a step each six hours."""
    levels = [0.0]
    while len(levels) <= _SECONDS // (6 * HOUR):
        levels.append(0.98 * levels[-1] + dice.gauss(0, 0.12))
    return lambda time: math.exp(levels[int(time // (6 * HOUR))])


def _rising(dice):
    return lambda time: 0.4 * 6 ** (time / _SECONDS)


def _falling(dice):
    return lambda time: 2.4 / 6 ** (time / _SECONDS)


def _busy_spells(dice):
    """A fifth of all spans of four hours have most of the arrivals."""
    spans = [4 if dice.random() < 0.2 else 0.25 for _ in range(_SECONDS // (4 * HOUR) + 1)]
    return lambda time: spans[int(time // (4 * HOUR))]


@dataclass(frozen=True)
class Shape:
    rate: Callable = _level
    # Workloads that start on an average day, and the mean life of their pods.
    starts: int = 300
    life: int = HOUR
    # A workload's pods follow a Pareto law of this index, up to `most_pods`.
    tail: float = 3
    most_pods: int = 10
    # How many bursts there are in all, at random times, and the median of their pods.
    bursts: int = 0
    burst_pods: int = 0

    def pods(self, seed):
        dice, found = random.Random(seed), []
        rate, time = self.rate(dice), 0.0
        while (time := time + dice.expovariate(_HIGHEST_RATE * self.starts / DAY)) < _SECONDS:
            if dice.random() * _HIGHEST_RATE < rate(time):
                count = min(int(dice.paretovariate(self.tail)), self.most_pods)
                found += self._workload(dice, time, count, MINUTE)
        for _ in range(self.bursts):
            count = int(self.burst_pods * dice.lognormvariate(0, 0.5))
            seconds = dice.uniform(MINUTE, 10 * MINUTE)
            found += self._workload(dice, dice.uniform(0, _SECONDS), count, seconds)
        return found

    def _workload(self, dice, start, count, seconds):
        millicores = dice.choice(_MILLICORES)
        for created in (int(start + dice.uniform(0, seconds)) for _ in range(count)):
            deleted = created + 1 + int(dice.expovariate(1 / self.life))
            yield RecordedPod(created, deleted, millicores)


SHAPES = {
    "level": Shape(),
    "daily rhythm": Shape(_daily),
    "busy spells": Shape(_busy_spells),
    "rising": Shape(_rising),
    "falling": Shape(_falling),
    "drifting services": Shape(_drifting, 150, 2 * DAY, 1.8, 30),
    "drifting services, a burst a day": Shape(_drifting, 150, 2 * DAY, 1.8, 30, 35, 40),
    "drifting services, five large bursts": Shape(_drifting, 150, 2 * DAY, 1.8, 30, 5, 150),
    "daily rhythm, heavy tail": Shape(_daily, 200, HOUR, 1.4, 300),
    "level, one flood": Shape(bursts=1, burst_pods=500),
}
