"""Computes the SVG points of the charts, in a box of 100 by 100 with its origin at the top left."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, timedelta

from elbowroom.reports.history import History
from elbowroom.reports.status import display
from elbowroom.reports.status.display import Row

_MOST_STEPS = 200
# The height of the highest value. It is below 100 so that the line is not clipped.
_TOP = 96


@dataclass(frozen=True)
class TrendChart:
    row: Row
    first: date
    last: date
    top: str
    used: str
    area: str
    capacity: str
    forecast: str
    rate: str


def trend(row: Row, history: History, today: date) -> TrendChart | None:
    """Chart the history and today's figure, with a forecast no longer than the history."""
    gauge = row.gauge
    days = {day: each[gauge.key] for day, each in history.days.items() if gauge.key in each}
    if not days or min(days) == today:
        return None
    if gauge.used is not None:
        days[today] = gauge.used, gauge.free
    first, latest = min(days), max(days)
    used = [(day, float(amount)) for day, (amount, _) in sorted(days.items())]
    capacity = [(x, float(y + free)) for x, (y, free) in sorted(days.items()) if free is not None]
    forecast, last = [], today
    if gauge.growth_per_day and gauge.days_left and gauge.used is not None:
        ahead = min(gauge.days_left, (today - first).days)
        last = today + timedelta(ahead)
        forecast = [(today, float(gauge.used)), (last, gauge.used + gauge.growth_per_day * ahead)]
        capacity.append((last, capacity[-1][1]))
    top = max(amount for _, amount in (*used, *capacity))

    def points(series: Iterable[tuple[date, float]]) -> str:
        span = (last - first).days
        return _path(((day - first).days / span, y / (top or 1)) for day, y in series)

    rate = gauge.growth_per_day
    return TrendChart(
        row=row,
        first=first,
        last=last,
        top=display.amount(gauge.wall, round(top)),
        used=points(used),
        area=points([(first, 0), *used, (latest, 0)]),
        capacity=points(capacity),
        forecast=points(forecast),
        rate=f"+{_rate(row, rate)} a day" if rate else gauge.days_left_reason or "",
    )


def _rate(row: Row, rate: float) -> str:
    """Format the rate to two significant figures, because it is an estimate."""
    wall = row.gauge.wall
    is_size = wall in ("memory", "disk")
    unit = 1024 ** max(0, int(math.log(rate, 1024))) if is_size else 1
    rounded = float(f"{rate / unit:.2g}") * unit
    is_fraction = rounded < 10 and not is_size and wall != "cpu"
    return f"{rounded:g}" if is_fraction else display.amount(wall, math.ceil(rounded))


def staircase(shares: Iterable[float]) -> str:
    """Return the outline of a bar chart, highest first. A bar for several shows their highest."""
    ordered = sorted(shares, reverse=True)
    steps = min(len(ordered), _MOST_STEPS)
    corners = [(0.0, 0.0)]
    for step in range(steps):
        height = ordered[step * len(ordered) // steps]
        corners += [(step / steps, height), ((step + 1) / steps, height)]
    return _path([*corners, (1, 0)])


def _path(shares: Iterable[tuple[float, float]]) -> str:
    return " ".join(f"{x * 100:.1f},{100 - y * _TOP:.1f}" for x, y in shares)
