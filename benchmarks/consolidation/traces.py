"""The loads that are replayed: Deployments whose replicas change, on nodes of one size."""

import math
import random
from dataclasses import dataclass
from typing import NamedTuple

from elbowroom.headroom.model.durations import DAY
from elbowroom.reports import trace as recorded

HOUR = 3600
# In seconds of the trace: how long a node is unneeded before it goes, and how long it boots.
WAIT, BOOT = 600, 120
POD_SLOTS = 110
# How often a synthetic Deployment is resized, as an HPA might.
_RESIZE_SECONDS = 300


class Size(NamedTuple):
    millicores: int
    mebibytes: int


class Workload(NamedTuple):
    name: str
    size: Size
    # Of its PodDisruptionBudget. 0 for none.
    min_available: int = 0


class Step(NamedTuple):
    time: float
    workload: Workload
    replicas: int


@dataclass(frozen=True)
class Trace:
    name: str
    node: Size
    seconds: float
    # In order of time. Those at 0 are running before the measurement begins.
    steps: list[Step]

    @property
    def workloads(self):
        return list(dict.fromkeys(step.workload for step in self.steps))

    @property
    def steady_from(self):
        """The time of the last change of the load."""
        return self.steps[-1].time


def with_peaks(seed, seconds, services=18, node_cores=8):
    """Services that follow two peaks, and are steady for the last fifth of the time.

    A third have one replica throughout. Half of the others have a budget that lets one pod go
    at their smallest size.
    """
    dice, steps = random.Random(seed), []
    peaks = [(dice.uniform(0.15, 0.22), 0.14), (dice.uniform(0.58, 0.65), 0.14)]
    for number in range(services):
        cpu = dice.choice((100, 250, 250, 500, 500, 750, 1000, 1500, 2000))
        size = Size(cpu, cpu * dice.choice((1, 2, 4, 6)))
        least = 1 if number % 3 == 0 else dice.randint(2, 12)
        workload = Workload(f"service-{number}", size, least - 1 if number % 3 == 1 else 0)
        heights = [dice.uniform(0, 2) * (least > 1) for _ in peaks]
        steps.append(Step(0, workload, least))
        for time in range(dice.randrange(1, _RESIZE_SECONDS), int(seconds), _RESIZE_SECONDS):
            shares = (_bell((time / seconds - middle) / width) for middle, width in peaks)
            rise = sum(x * height for x, height in zip(shares, heights, strict=True))
            if (replicas := round(least * (1 + rise))) != steps[-1].replicas:
                steps.append(Step(time, workload, replicas))
    node = Size(node_cores * 1000, node_cores * 4096)
    return Trace(f"peaks, seed {seed}", node, seconds, sorted(steps))


def _bell(distance):
    return (1 + math.cos(math.pi * distance)) / 2 if abs(distance) < 1 else 0


def from_file(path, seconds, from_day, days, node_cores=96):
    """The same hours of several days of a recorded load, laid over each other.

    Each pod is a Deployment of one replica that requests its CPU. One that no node could hold
    is left out.
    """
    pods, steps = recorded.read(path).pods, []
    node = Size(node_cores * 1000, node_cores * 4096)
    first = min(pod.created for pod in pods)
    for day in range(days):
        start = first + (from_day + day) * DAY
        for number, pod in enumerate(pods):
            created = pod.created - start
            deleted = math.inf if pod.deleted is None else pod.deleted - start
            if created < seconds and deleted > 0 and pod.millicores <= node.millicores:
                workload = Workload(f"pod-{day}-{number}", Size(pod.millicores, 0))
                steps.append(Step(max(created, 0), workload, 1))
                steps += [Step(deleted, workload, 0)] * (deleted < seconds)
    return Trace(f"{path.name}, {days} days from day {from_day:g}", node, seconds, sorted(steps))
