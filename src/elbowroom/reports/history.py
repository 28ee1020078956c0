"""Reads and writes the daily usage figures that the operator keeps in a ConfigMap."""

import contextlib
from collections.abc import Mapping
from datetime import date, timedelta
from typing import Annotated

import msgspec

from elbowroom.cluster.snapshot import Snapshot
from elbowroom.cluster.trust import EvidenceQuery
from elbowroom.kube.objects.cluster import CONFIG_MAPS

NAME = "elbowroom-history"
# Listed in every namespace, because a command does not know the operator's namespace beforehand.
HISTORIES = EvidenceQuery(CONFIG_MAPS, name=NAME)

KEPT_DAYS = 90
MAX_BYTES = 256 * 1024
_MAX_SERIES = 100
_VERSION_KEY, _VERSION = "version", 1
_MAX_FIGURE = 2**128

_Amount = Annotated[int, msgspec.Meta(ge=0)]
# Used and free, by gauge.
Day = dict[str, tuple[_Amount, _Amount | None]]


class History(msgspec.Struct, frozen=True):
    days: dict[date, Day] = {}
    # Keys that could not be read.
    damaged: tuple[str, ...] = ()
    # Whether a later release wrote the history. This release must neither read nor replace it.
    too_new: bool = False
    # Why there are no days.
    reason: str | None = None

    def used(self, gauge: str) -> dict[date, int]:
        return {day: figures[gauge][0] for day, figures in self.days.items() if gauge in figures}


def of(snapshot: Snapshot) -> History:
    """Return the history. Of several, as after the operator has moved, return the newest."""
    config_maps = sorted(snapshot[HISTORIES], key=lambda each: each.key)
    found = [parse(each.data, snapshot.time.date()) for each in config_maps]
    if found:
        return max(found, key=lambda history: max(history.days, default=date.min))
    return History(reason=snapshot.unknown.get(HISTORIES, "there is no history"))


def parse(data: Mapping[str, str], today: date) -> History:
    """Parse the ConfigMap's data, which has one key for each day. Skip the unreadable days."""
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
    """Return the ConfigMap's data with today's figures, dropping the oldest days to fit."""
    days = history.days | {today: dict(list(figures.items())[:_MAX_SERIES])}
    data, size = {_VERSION_KEY: str(_VERSION)}, 0
    for day in sorted(days, reverse=True):
        text = msgspec.json.encode(days[day])
        size += len(text)
        if size > MAX_BYTES or today - day >= timedelta(KEPT_DAYS):
            break
        data[day.isoformat()] = text.decode()
    return data
