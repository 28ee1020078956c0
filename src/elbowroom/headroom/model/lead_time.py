"""Measures the lead time: from when a pod is unschedulable until it is bound to a new node."""

import statistics
from collections.abc import Iterable

from elbowroom.headroom.model.durations import HOUR, MINUTE

ASSUMED_LEAD = 5 * MINUTE
LONGEST_LEAD = HOUR
_SAMPLES = 9


class LeadTime:
    def __init__(self, given: float | None, samples: Iterable[int] = ()) -> None:
        self._given = given
        self.samples: list[int] = []
        for sample in samples:
            self.add(sample)

    def add(self, seconds: float) -> None:
        # A longer wait was for something else, such as a node group at its maximum.
        if 1 <= seconds <= LONGEST_LEAD:
            self.samples = [*self.samples, round(seconds)][-_SAMPLES:]

    @property
    def known(self) -> float | None:
        return self._given or (statistics.median_high(self.samples) if self.samples else None)

    @property
    def seconds(self) -> float:
        return self.known or ASSUMED_LEAD
