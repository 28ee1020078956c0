"""Computes how many placeholders each domain keeps."""

import math
from collections.abc import Sequence
from fractions import Fraction

from elbowroom.api.headroom import DomainStatus, MinSize, Size
from elbowroom.api.proportional import Linear
from elbowroom.headroom.model import proportional
from elbowroom.headroom.model.policy import HeadroomPolicy
from elbowroom.headroom.model.recommender import Recommender
from elbowroom.headroom.model.stabilization import StabilizationWindow
from elbowroom.headroom.model.totals import DomainTotals


class Domain:
    """All selected nodes, or under `spreadBy` those with one value of the label."""

    def __init__(self, policy: HeadroomPolicy, past: DomainStatus | None = None) -> None:
        past = past or DomainStatus()
        until = past.shrinks_at.timestamp() if past.shrinks_at else None
        self._policy = policy
        self.totals = DomainTotals()
        self.recommender = Recommender(policy.unit, past.learnt)
        self.settling = StabilizationWindow(policy.settling_seconds, past.wanted or 0, until)
        self.frozen_at = past.frozen_at
        self.runs_away = False

    def wanted(self, sizes: Sequence[MinSize], now: float) -> int:
        """Return the largest count of the sizes, after the settling time."""
        counts = [(size, self._replicas(size, now)) for size in sizes]
        self.runs_away = any(size.linear and self._runs_away(size.linear) for size in sizes)
        by_nodes = [n for size, n in counts if size.linear or size.ladder]
        others = [n for size, n in counts if not (size.linear or size.ladder)]
        most = max(by_nodes, default=0)
        # Each new node would raise the count again, so the count is frozen at its first value.
        if by_nodes and (self.runs_away or self.totals.fits_no_node):
            self.frozen_at = most if self.frozen_at is None else self.frozen_at
            most = min(most, self.frozen_at)
        else:
            self.frozen_at = None
        return self.settling.settle(max([most, *others]), now)

    def _replicas(self, size: MinSize, now: float) -> int:
        if size.replicas is not None:
            return size.replicas
        if size.percent_of_requests is not None:
            share, requests = Fraction(str(size.percent_of_requests)) / 100, self.totals.requests
            return max(math.ceil(share * requests[x] / n) for x, n in self._policy.unit.items())
        if isinstance(size, Size) and (auto := size.auto):
            return max(auto.min_replicas, math.ceil(self.recommender.recommend(auto.hit_rate, now)))
        return proportional.replicas(size, self.totals.size)

    def _runs_away(self, linear: Linear) -> bool:
        """Whether each node raises the count by at least the placeholders that it can hold."""
        can_grow = not linear.max or linear.max > max(linear.min, 1)
        return can_grow and 0 < self.totals.slots <= self.totals.replicas_for(linear)


def active_sizes(policy: HeadroomPolicy, now: float, lead: float) -> tuple[list[MinSize], float]:
    """Return the sizes in effect, and until when. A window opens one lead time early."""
    sizes: list[MinSize] = [policy.spec.size]
    until = math.inf
    for window, size in policy.min_sizes:
        is_open, changes = window.state(now, lead)
        sizes += [size] if is_open else []
        until = min(until, changes)
    return sizes, until


def limit_total(counts: dict[str, int], most: int) -> dict[str, int]:
    """Lower the largest counts first, until their sum is at most `most`."""
    limited = {}
    for index, name in enumerate(sorted(counts, key=lambda name: (counts[name], name))):
        limited[name] = min(counts[name], most // (len(counts) - index))
        most -= limited[name]
    return {name: limited[name] for name in counts}
