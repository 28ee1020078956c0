"""The daily figures that the operator keeps in one ConfigMap, one key for each day."""

import contextlib
from collections.abc import Mapping
from datetime import date, timedelta
from typing import Annotated

import msgspec

from elbowroom.cluster.snapshot import Snapshot
from elbowroom.cluster.trust import EvidenceQuery
from elbowroom.kube.objects.cluster import CONFIG_MAPS, ConfigMap

NAME = "elbowroom-history"
# In every namespace, because a reader learns the operator's only from what it reads.
HISTORIES = EvidenceQuery(CONFIG_MAPS, name=NAME)

KEPT_DAYS = 90
MAX_BYTES = 256 * 1024
_MAX_SERIES = 100
_VERSION_KEY, _VERSION = "version", 1
_MAX_FIGURE = 2**128

_Figure = Annotated[int, msgspec.Meta(ge=0)]
# Used and free, by gauge.
Day = dict[str, tuple[_Figure, _Figure | None]]


class History(msgspec.Struct, frozen=True):
    days: dict[date, Day] = {}
    # Keys that could not be read.
    damaged: tuple[str, ...] = ()
    # Written by a later release, in a form that this one must neither read nor replace.
    too_new: bool = False
    # Why there are no days.
    reason: str | None = None

    def used(self, gauge: str) -> dict[date, int]:
        return {day: figures[gauge][0] for day, figures in self.days.items() if gauge in figures}


def of(snapshot: Snapshot) -> History:
    """Of several, as after the operator has moved, the one that was written last."""
    found = [parse(each.data, snapshot.time.date()) for each in _by_key(snapshot)]
    if found:
        return max(found, key=lambda history: max(history.days, default=date.min))
    return History(reason=snapshot.unknown.get(HISTORIES, "there is no history"))


def _by_key(snapshot: Snapshot) -> list[ConfigMap]:
    return sorted(snapshot[HISTORIES], key=lambda each: each.key)


def parse(data: Mapping[str, str], today: date) -> History:
    """Damage costs only the days that it touches."""
    version = data.get(_VERSION_KEY, "").strip()
    if version.isdecimal() and len(version) < 10 and int(version) > _VERSION:
        return History(too_new=True, reason=f"the history has format {version}: upgrade Elbowroom")
    days, damaged = {}, []
    for key, text in sorted(data.items()):
        if key == _VERSION_KEY:
            continue
        day, figures = _day(key), _figures(text)
        if day is None or figures is None:
            damaged.append(key)
        elif day <= today:
            days[day] = figures
    return History(days, tuple(damaged), reason=None if days else "the history has no readable day")


def _day(key: str) -> date | None:
    with contextlib.suppress(ValueError):
        if (day := date.fromisoformat(key)).isoformat() == key:
            return day
    return None


def _figures(text: str) -> Day | None:
    try:
        figures = msgspec.json.decode(text, type=Day)
    except (msgspec.DecodeError, UnicodeError):
        return None
    sane = all(used + (free or 0) <= _MAX_FIGURE for used, free in figures.values())
    return figures if sane else None


def with_day(history: History, today: date, figures: Day) -> dict[str, str]:
    """The ConfigMap's new data. The oldest days give way."""
    days = history.days | {today: dict(list(figures.items())[:_MAX_SERIES])}
    data, size = {_VERSION_KEY: str(_VERSION)}, 0
    for day in sorted(days, reverse=True):
        text = msgspec.json.encode(days[day])
        size += len(text)
        if size > MAX_BYTES or today - day >= timedelta(KEPT_DAYS):
            break
        data[day.isoformat()] = text.decode()
    return data
