"""Computes `auto`: the headroom that would have been enough for a share of the last weeks' pods.

A pod's need is how far total requests rose within one lead time before it. The need is recorded
relative to how busy the cluster was at the start of that time, so that one quantile serves both
night and day. A quantile of the past lags behind a rising load, so it is corrected by the misses
that it has really given. No size is held for a burst that has come on one day only.
"""

import base64
import math
import zlib
from collections import Counter
from collections.abc import Mapping
from typing import Annotated, NamedTuple

import msgspec

from elbowroom.headroom.model.activity import DAYS, Activity, Arrivals
from elbowroom.headroom.model.durations import DAY, MINUTE
from elbowroom.headroom.model.lead_time import LONGEST_LEAD
from elbowroom.headroom.model.request_increase import RequestIncrease

# Longer than the gaps between rare bursts, or each would come just after the last was forgotten.
_DAYS_KEPT = 28
# Needs are rounded up to powers of this, which bounds what is stored.
_GRID = 1.02
# For each miss beyond the share that was allowed, the quantile allows this many fewer.
_CORRECTION = 2
_MAX_PACKED_BYTES = 2**20
# A pod that preempts is bound within a second or two. No autoscaler is as quick as this.
_PROMPT_SECONDS = 10
# A week's hit rate falls short if it is this share, and this many pods, below what was asked.
_SHORTFALL, _SHORTFALL_PODS = 0.005, 20
# With no more days than this, a burst has had no time to come again.
_FIRST_DAYS = 2

_Power = Annotated[int, msgspec.Meta(ge=-5000, le=5000)]


class _DayHistory(msgspec.Struct, array_like=True):
    pods: int = 0
    hits: int = 0
    largest: float = 0
    # Pods by the power of the grid that covers their need. Those that needed nothing are left out.
    needs: dict[_Power, int] = {}
    # Needs above what `auto` had recommended, less the number that its hit rate allows.
    excess_misses: float = 0


class _DemandSamples(msgspec.Struct, array_like=True):
    unit: dict[str, int]
    days: dict[int, _DayHistory] = {}
    arrivals: Arrivals = msgspec.field(default_factory=Arrivals)


class Shortfall(NamedTuple):
    # In percent.
    reached: float
    # In placeholders, the most that requests rose within one lead time.
    largest_need: int


class Recommender:
    def __init__(self, unit: Mapping[str, int], packed: str = "") -> None:
        """`unit` is what one placeholder requests."""
        self._history = _in_unit(_unpack(packed), dict(unit))
        self._activity = Activity(self._history.arrivals)
        self._quantiles: dict[float, float] = {}
        self._packed: str | None = None
        # By minute, the last recommendation and the hit rate that it was for.
        self._recommended: dict[int, tuple[float, float]] = {}
        self.increase = RequestIncrease(unit)

    def record_pod(self, now: float, lead: float, waited: float = 0) -> None:
        """Record a pod that has started to run. `increase` must have observed its requests."""
        # With enough headroom, a pod that waited would have been counted that much earlier.
        start = now - lead - min(waited, lead)
        need = self.increase.since(start)
        day = self._days(now).setdefault(int(now // DAY), _DayHistory())
        day.pods += 1
        day.hits += waited <= min(_PROMPT_SECONDS, lead / 2)
        if need > 0:
            power = math.ceil(math.log(need / self._activity.factor(start), _GRID))
            day.needs[power] = day.needs.get(power, 0) + 1
            day.largest = max(day.largest, need)
        if earlier := self._recommended.get(int(start // MINUTE)):
            size, hit_rate = earlier
            day.excess_misses += (need > size) - (100 - hit_rate) / 100
        self._activity.count(now)
        self._changed()

    def recommend(self, hit_rate: float, now: float) -> float:
        """Return the headroom to keep, in placeholders."""
        days = self._days(now).values()
        if not days:
            return 0
        if hit_rate not in self._quantiles:
            self._quantiles[hit_rate] = self._quantile(hit_rate)
        largest = sorted(day.largest for day in days)
        most = largest[-2] if len(days) > _FIRST_DAYS else largest[-1]
        size = min(self._quantiles[hit_rate] * self._activity.factor(now), most)
        self._recommended[int(now // MINUTE)] = size, hit_rate
        if len(self._recommended) > 2 * LONGEST_LEAD // MINUTE + 1:
            del self._recommended[next(iter(self._recommended))]
        return size

    def hits_and_pods(self, now: float) -> tuple[int, int]:
        """Count the week's pods that waited for no node, and all the week's pods."""
        days = self._week(now)
        return sum(day.hits for day in days), sum(day.pods for day in days)

    def shortfall(self, hit_rate: float, now: float) -> Shortfall | None:
        """Tell if the week's pods have waited too often because they needed more than was held."""
        days, (hits, pods) = self._week(now), self.hits_and_pods(now)
        # Pods that a schedule has served, or that waited for another cause, do not count.
        beyond = min(sum(day.excess_misses for day in days), pods * hit_rate / 100 - hits)
        if len(days) <= _FIRST_DAYS or beyond < max(_SHORTFALL * pods, _SHORTFALL_PODS):
            return None
        return Shortfall(100 * hits / pods, math.ceil(max(day.largest for day in days)))

    def packed(self) -> str:
        if self._packed is None:
            data = zlib.compress(msgspec.msgpack.encode(self._history))
            self._packed = base64.b64encode(data).decode() if self._history.days else ""
        return self._packed

    def _quantile(self, hit_rate: float) -> float:
        days, needs = self._history.days.values(), Counter[int]()
        for day in days:
            needs.update(day.needs)
        allowed = sum(day.pods for day in days) * (100 - hit_rate) / 100
        corrected = allowed - _CORRECTION * sum(day.excess_misses for day in days)
        # One unusual burst must not keep the largest size for weeks.
        may_miss = min(max(corrected, allowed / 2), allowed * 1.5)
        for power in sorted(needs, reverse=True):
            may_miss -= needs[power]
            if may_miss < 0:
                return _GRID**power
        return 0

    def _week(self, now: float) -> list[_DayHistory]:
        return [day for number, day in self._days(now).items() if number >= now // DAY - DAYS]

    def _days(self, now: float) -> dict[int, _DayHistory]:
        days = self._history.days
        for number in [number for number in days if number < now // DAY - _DAYS_KEPT]:
            del days[number]
            self._changed()
        return days

    def _changed(self) -> None:
        self._quantiles.clear()
        self._packed = None


def _unpack(packed: str) -> _DemandSamples | None:
    try:
        data = zlib.decompressobj().decompress(base64.b64decode(packed), _MAX_PACKED_BYTES)
        return msgspec.msgpack.decode(data, type=_DemandSamples)
    except (ValueError, zlib.error, msgspec.DecodeError):
        return None


def _in_unit(history: _DemandSamples | None, unit: dict[str, int]) -> _DemandSamples:
    """Convert what was learnt to a placeholder of another size, erring towards more headroom."""
    old = history.unit if history else {}
    scale = max((old.get(name, 0) / unit[name] for name in unit), default=0)
    if history is None or scale <= 0:
        return _DemandSamples(unit)
    shift = math.ceil(math.log(scale, _GRID))
    for day in history.days.values():
        day.largest *= scale
        day.needs = {power + shift: pods for power, pods in day.needs.items()}
    history.unit = unit
    return history
