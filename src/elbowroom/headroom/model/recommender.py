"""`auto`: the room that would have been enough for a given share of the last week's pods.

Each pod needs room for all that requests have grown within one lead time before it. That need is
recorded relative to how busy the cluster was when the room had to be ordered, so that one
quantile serves both night and day. A quantile of the past lags behind a growing load, so it is
corrected by the misses that it has really given.
"""

import base64
import math
import zlib
from collections import Counter
from collections.abc import Mapping
from typing import Annotated

import msgspec

from elbowroom.headroom.model.activity import DAYS, Activity, Arrivals
from elbowroom.headroom.model.durations import DAY, MINUTE
from elbowroom.headroom.model.lead_time import LONGEST_LEAD
from elbowroom.headroom.model.request_increase import RequestIncrease

# Needs are rounded up to powers of this, which bounds what is stored.
_GRID = 1.02
# For each miss beyond the share that was allowed, the quantile allows this many fewer.
_CORRECTION = 2
_MAX_PACKED_BYTES = 2**20
# A pod that preempts is bound within a second or two. No autoscaler is as quick as this.
_PROMPT_SECONDS = 10

_Power = Annotated[int, msgspec.Meta(ge=-5000, le=5000)]


class _Day(msgspec.Struct, array_like=True):
    pods: int = 0
    hits: int = 0
    largest: float = 0
    # Pods by the power of the grid that covers their need. Those that needed nothing are left out.
    needs: dict[_Power, int] = {}
    # Needs above the room that `auto` had asked for, less the number that its hit rate allows.
    excess_misses: float = 0


class _Memory(msgspec.Struct, array_like=True):
    unit: dict[str, int]
    days: dict[int, _Day] = {}
    arrivals: Arrivals = msgspec.field(default_factory=Arrivals)


class Recommender:
    def __init__(self, unit: Mapping[str, int], packed: str = "") -> None:
        """`unit` is what one placeholder requests."""
        self._memory = _in_unit(_unpack(packed), dict(unit))
        self._activity = Activity(self._memory.arrivals)
        self._quantiles: dict[float, float] = {}
        self._packed: str | None = None
        # By minute, the last room that was asked for, and for which hit rate.
        self._orders: dict[int, tuple[float, float]] = {}
        self.growth = RequestIncrease(unit)

    def arrive(self, now: float, lead: float, waited: float = 0) -> None:
        """A pod has started to run, and `growth` has seen its requests."""
        # Had there been room, a pod that waited would have been counted that much earlier.
        ordered = now - lead - min(waited, lead)
        need = self.growth.since(ordered)
        day = self._week(now).setdefault(int(now // DAY), _Day())
        day.pods += 1
        day.hits += waited <= min(_PROMPT_SECONDS, lead / 2)
        if need > 0:
            power = math.ceil(math.log(need / self._activity.factor(ordered), _GRID))
            day.needs[power] = day.needs.get(power, 0) + 1
            day.largest = max(day.largest, need)
        if order := self._orders.get(int(ordered // MINUTE)):
            room, hit_rate = order
            day.excess_misses += (need > room) - (100 - hit_rate) / 100
        self._activity.count(now)
        self._changed()

    def room(self, hit_rate: float, now: float) -> float:
        """In placeholders. Never more than any pod has needed."""
        days = self._week(now).values()
        if not days:
            return 0
        if hit_rate not in self._quantiles:
            self._quantiles[hit_rate] = self._quantile(hit_rate)
        largest = max(day.largest for day in days)
        room = min(self._quantiles[hit_rate] * self._activity.factor(now), largest)
        self._orders[int(now // MINUTE)] = room, hit_rate
        if len(self._orders) > 2 * LONGEST_LEAD // MINUTE + 1:
            del self._orders[next(iter(self._orders))]
        return room

    def record(self, now: float) -> tuple[int, int]:
        """The week's pods that waited for no node, and all its pods."""
        days = self._week(now).values()
        return sum(day.hits for day in days), sum(day.pods for day in days)

    def packed(self) -> str:
        if self._packed is None:
            data = zlib.compress(msgspec.msgpack.encode(self._memory))
            self._packed = base64.b64encode(data).decode() if self._memory.days else ""
        return self._packed

    def _quantile(self, hit_rate: float) -> float:
        days, needs = self._memory.days.values(), Counter[int]()
        for day in days:
            needs.update(day.needs)
        allowed = sum(day.pods for day in days) * (100 - hit_rate) / 100
        corrected = allowed - _CORRECTION * sum(day.excess_misses for day in days)
        # One freak burst must not buy the largest size for a week.
        may_miss = min(max(corrected, allowed / 2), allowed * 1.5)
        for power in sorted(needs, reverse=True):
            may_miss -= needs[power]
            if may_miss < 0:
                return _GRID**power
        return 0

    def _week(self, now: float) -> dict[int, _Day]:
        days = self._memory.days
        for number in [number for number in days if number < now // DAY - DAYS]:
            del days[number]
            self._changed()
        return days

    def _changed(self) -> None:
        self._quantiles.clear()
        self._packed = None


def _unpack(packed: str) -> _Memory | None:
    try:
        data = zlib.decompressobj().decompress(base64.b64decode(packed), _MAX_PACKED_BYTES)
        return msgspec.msgpack.decode(data, type=_Memory)
    except (ValueError, zlib.error, msgspec.DecodeError):
        return None


def _in_unit(memory: _Memory | None, unit: dict[str, int]) -> _Memory:
    """Carries what was learnt over to a placeholder of another size, erring towards more room."""
    scale = (
        max((memory.unit.get(name, 0) / unit[name] for name in unit), default=0) if memory else 0
    )
    if memory is None or scale <= 0:
        return _Memory(unit)
    shift = math.ceil(math.log(scale, _GRID))
    for day in memory.days.values():
        day.largest *= scale
        day.needs = {power + shift: pods for power, pods in day.needs.items()}
    memory.unit = unit
    return memory
