"""Estimates how busy a moment is, compared with the whole week."""

import math

import msgspec

from elbowroom.headroom.model.durations import DAY, HOUR, MINUTE
from elbowroom.headroom.model.lead_time import LONGEST_LEAD

DAYS = 7
_SLOT = 10 * MINUTE
_MINUTES_KEPT = (HOUR + 2 * LONGEST_LEAD) // MINUTE


class Arrivals(msgspec.Struct, array_like=True):
    """Pod arrivals by minute and by ten-minute slot, both numbered from 1970."""

    first: float | None = None
    minutes: dict[int, int] = {}
    slots: dict[int, int] = {}


class Activity:
    def __init__(self, arrivals: Arrivals) -> None:
        self.arrivals = arrivals
        self._factors: dict[int, float] = {}
        self._rates: dict[int, tuple[float, float]] = {}

    def count(self, now: float) -> None:
        seen, minute, slot = self.arrivals, int(now // MINUTE), int(now // _SLOT)
        if seen.first is None:
            seen.first = now
        if minute not in seen.minutes:
            seen.minutes = {at: n for at, n in seen.minutes.items() if at >= minute - _MINUTES_KEPT}
        if slot not in seen.slots:
            oldest = slot - (DAYS * DAY + HOUR) // _SLOT
            seen.slots = {at: n for at, n in seen.slots.items() if at >= oldest}
        seen.minutes[minute] = seen.minutes.get(minute, 0) + 1
        seen.slots[slot] = seen.slots.get(slot, 0) + 1

    def factor(self, moment: float) -> float:
        """Return how busy the moment is, 1 being average, from the arrivals before its minute.

        The expected rate is the mean of three: the last hour's, this time of day's and the week's.
        The deviation of a sum of independent arrivals grows with the root of their rate.
        """
        minute = int(moment // MINUTE)
        if minute not in self._factors:
            if len(self._factors) > _MINUTES_KEPT:
                self._factors.clear()
                self._rates.clear()
            slot = int(moment // _SLOT)
            if slot not in self._rates:
                self._rates[slot] = self._hourly_rates(slot)
            weekly, usual = self._rates[slot]
            recent = sum(n for at, n in self.arrivals.minutes.items() if minute - 60 <= at < minute)
            ratio = (recent + usual + weekly) / (3 * weekly) if weekly else 1
            self._factors[minute] = math.sqrt(ratio)
        return self._factors[minute]

    def _hourly_rates(self, slot: int) -> tuple[float, float]:
        """Return the arrivals per hour over the week, and within an hour of this time of day."""
        first, slots = self.arrivals.first, self.arrivals.slots
        if first is None:
            return 0, 0
        known = min(DAYS * DAY, max(HOUR, slot * _SLOT - first))
        oldest = slot - DAYS * DAY // _SLOT
        weekly = sum(n for at, n in slots.items() if oldest <= at < slot) * HOUR / known
        days, hour = int(known // DAY), HOUR // _SLOT
        same_time = (slot - day * DAY // _SLOT for day in range(1, days + 1))
        around = sum(slots.get(at + offset, 0) for at in same_time for offset in range(-hour, hour))
        return weekly, around / (2 * days) if days else weekly
