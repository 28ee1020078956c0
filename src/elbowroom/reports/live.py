"""Computes the status from watch caches, for `status --watch`."""

import asyncio
import contextlib
import dataclasses
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from elbowroom.cluster.snapshot import Snapshot
from elbowroom.cluster.trust import Trust
from elbowroom.kube import tasks
from elbowroom.kube.cache import Caches
from elbowroom.kube.client import Client
from elbowroom.kube.errors import Forbidden
from elbowroom.kube.objects.node import ALL_NODES
from elbowroom.reports.status import notices, status_report
from elbowroom.reports.status.notices import Notice

_TICK_SECONDS = 0.5
# Schedules and days left change with the time alone.
_OLDEST_SECONDS = 30
_PAUSE_PER_BUSY_SECOND = 3


@dataclass(frozen=True)
class LiveStatus:
    status: status_report.StatusReport
    notices: list[Notice]
    # Why the status may be out of date.
    outage: str | None = None


async def follow(
    client: Client, trust: Trust, show: Callable[[LiveStatus], None], by: str | None = None
) -> None:
    """Call `show` with the latest status twice a second, until cancelled."""
    # A cache retries for ever, but a wrong address or token should end the command.
    with contextlib.suppress(Forbidden):
        await client.latest_version(ALL_NODES)
    caches = Caches(client)
    for query in status_report.QUERIES:
        caches.of(query, optional=True)
    await tasks.first(caches.run(), _show_changes(caches, trust, show, by))


async def _show_changes(
    caches: Caches, trust: Trust, show: Callable[[LiveStatus], None], by: str | None
) -> None:
    while caches.loading:
        for cache in caches:
            if cache.failure and not cache.loaded.is_set():
                raise cache.failure
        await asyncio.sleep(_TICK_SECONDS / 10)
    changed = asyncio.Event()
    with contextlib.ExitStack() as stack:
        for cache in caches:
            stack.enter_context(cache.subscribed(lambda *_: changed.set(), replay=False))
        while True:
            changed.clear()
            began = time.monotonic()
            reading, busy = await tasks.timed_in_thread(
                partial(_read, _snapshot(caches, trust), by)
            )
            earliest = began + busy * _PAUSE_PER_BUSY_SECOND
            while True:
                outage = next((str(cache.failure) for cache in caches if cache.failure), None)
                show(dataclasses.replace(reading, outage=outage))
                await asyncio.sleep(_TICK_SECONDS)
                now = time.monotonic()
                if now >= earliest and (changed.is_set() or now - began > _OLDEST_SECONDS):
                    break


def _snapshot(caches: Caches, trust: Trust) -> Snapshot:
    snapshot = Snapshot.of(caches, trust)
    for cache in caches:
        snapshot.note_unreadable(cache.query, cache.unreadable)
    return snapshot


def _read(snapshot: Snapshot, by: str | None) -> LiveStatus:
    report = status_report.status(snapshot, by)
    return LiveStatus(report, notices.of(report, snapshot))
