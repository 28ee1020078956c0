"""Estimates how fast usage rises, with the Theil-Sen estimator, which is robust to outliers."""

import itertools
import math
import statistics
from collections import Counter
from collections.abc import Mapping
from datetime import date
from typing import NamedTuple

WINDOW_DAYS = 30
MIN_DAYS = 7
_STALE_DAYS = 7
# One-sided 95% of the normal distribution.
_CONFIDENCE = 1.645

NOT_RISING = "usage is not rising"


class Trend(NamedTuple):
    per_day: float | None
    # Why there is no rate.
    reason: str | None = None


def of(used: Mapping[date, int], today: date) -> Trend:
    """Estimate the daily rise. It follows usage, not free capacity, so new capacity is no trend."""
    offsets = (((day - today).days, amount) for day, amount in used.items())
    points = sorted(point for point in offsets if -WINDOW_DAYS < point[0] <= 0)
    if used and (today - max(used)).days > _STALE_DAYS:
        return Trend(None, f"the history ends on {max(used)}")
    if len(points) < MIN_DAYS:
        return Trend(None, f"the history has {len(points)} of the {MIN_DAYS} days that it needs")
    slopes = [(y2 - y1) / (x2 - x1) for (x1, y1), (x2, y2) in itertools.combinations(points, 2)]
    rate = statistics.median(slopes)
    if rate > 0 and _is_significant(slopes, [amount for _, amount in points]):
        return Trend(rate)
    return Trend(None, NOT_RISING)


def _is_significant(slopes: list[float], amounts: list[int]) -> bool:
    """Whether the rise passes the Mann-Kendall test. Otherwise half of all flat series would."""

    def spread(count: int) -> int:
        return count * (count - 1) * (2 * count + 5)

    variance = (spread(len(amounts)) - sum(map(spread, Counter(amounts).values()))) / 18
    balance = sum((slope > 0) - (slope < 0) for slope in slopes)
    return balance - 1 > _CONFIDENCE * math.sqrt(variance)
