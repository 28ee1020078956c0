"""The operator's controller that exports the walls as metrics, and records their daily history.

It starts no cache, so it uses little memory and cannot delay readiness. It reads the caches of the
running parts, and periodically lists the other kinds that `status` needs. It never lists pods,
which could exceed the memory limit of an operator that runs only IPAM. A wall whose kinds are
forbidden is left out. The history needs get, create and patch on the ConfigMap elbowroom-history in
the operator's namespace.
"""

import asyncio
import math
import time
from collections.abc import Callable
from datetime import date, datetime
from functools import partial
from typing import Any

import structlog

from elbowroom.cluster import wording
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.cluster.trust import DEFAULT_TRUST
from elbowroom.kube import controller, errors, meta, tasks
from elbowroom.kube.cache import Caches
from elbowroom.kube.client import Client
from elbowroom.kube.events import Recorder
from elbowroom.kube.objects.cluster import CONFIG_MAPS, ConfigMap
from elbowroom.kube.objects.pod import ALL_PODS
from elbowroom.kube.resource import Query
from elbowroom.kube.term import Term
from elbowroom.kube.unreadable import UnreadableObjects
from elbowroom.reports import history, metrics, sources
from elbowroom.reports.status.status_report import (
    QUERIES,
    WAITING_POD_QUERIES,
    StatusReport,
    status,
)

_PAUSE_SECONDS = 5.0
# A report visits every pod, so in a large cluster the pause grows with the report's cost.
_PAUSE_PER_BUSY_SECOND = 50
_PAUSES_PER_LIST, _PAUSES_PER_RETRY = 60, 6
# For how many pauses a report is put off while the other controllers are busy.
_PAUSES_OF_WAITING = 12
_NEVER_LISTED = (ALL_PODS, history.HISTORIES)

log = structlog.get_logger()


class CapacityMonitor:
    def __init__(
        self,
        caches: Caches,
        namespace: str,
        *,
        clock: Callable[[], datetime] = meta.utc_now,
        pause: float = _PAUSE_SECONDS,
    ) -> None:
        self._caches = caches
        self._namespace = namespace
        self._clock = clock
        self._pause = pause
        self._unreadable = {query: UnreadableObjects(str(query)) for query in QUERIES}

    async def lead(self, client: Client, events: Recorder, term: Term) -> None:
        store = _HistoryStore(client, events, self._namespace)
        collector = metrics.CapacityCollector()
        listed: dict[Query[Any], Snapshot] = {}
        next_list = -math.inf
        with collector.published():
            while True:
                busy = 0.0
                await controller.until_calm(self._pause / 10, self._pause * _PAUSES_OF_WAITING)
                try:
                    if time.monotonic() >= next_list:
                        complete = await self._list(client, listed) & await store.open()
                        pauses = _PAUSES_PER_LIST if complete else _PAUSES_PER_RETRY
                        next_list = time.monotonic() + self._pause * pauses
                    async with self._caches.snapshot_lock:
                        snapshot = self._snapshot(listed, store)
                        report, busy = await tasks.timed_in_thread(partial(status, snapshot))
                    collector.update(report, snapshot.time)
                    await store.record(report, snapshot.time.date())
                    # Otherwise the snapshot keeps alive every pod that changes during the pause.
                    del snapshot
                except errors.Failure as error:
                    log.warning("cannot read the walls", error=str(error))
                except Exception:
                    # A bug in a report must not stop the other controllers.
                    log.exception("cannot read the walls")
                await asyncio.sleep(max(self._pause, busy * _PAUSE_PER_BUSY_SECOND))

    async def _list(self, client: Client, listed: dict[Query[Any], Snapshot]) -> bool:
        """List the uncached kinds, and return whether all succeeded. A failure skips one kind."""
        cached, complete = {cache.query for cache in self._caches}, True
        skipped = {*cached, *_NEVER_LISTED, *(() if ALL_PODS in cached else WAITING_POD_QUERIES)}
        for query in (each for each in QUERIES if each not in skipped):
            try:
                listed[query] = await sources.from_cluster(client, [query])
                self._unreadable[query].replace(listed[query].unreadable.get(query, ()))
            except errors.Failure as error:
                log.warning("cannot list objects", query=str(query), error=str(error))
                listed[query] = Snapshot(self._clock(), unknown={query: str(error)})
                complete = False
        return complete

    def _snapshot(self, listed: dict[Query[Any], Snapshot], store: "_HistoryStore") -> Snapshot:
        caches = {cache.query: cache for cache in self._caches if cache.query in QUERIES}
        trust = DEFAULT_TRUST.including([self._namespace, *self._caches.trusted_namespaces])
        snapshot = Snapshot.of(caches.values(), trust)
        snapshot.time = self._clock()
        for query, listing in listed.items():
            snapshot[query] = listing.unfiltered(query)
            snapshot.unknown |= listing.unknown
        if ALL_PODS not in caches:
            snapshot.unknown[ALL_PODS] = "no part of this operator watches pods"
        snapshot[history.HISTORIES] = [store.stored] if store.stored else []
        return snapshot


class _HistoryStore:
    """The history's ConfigMap. After a refused request, nothing is written until `open`."""

    def __init__(self, client: Client, events: Recorder, namespace: str) -> None:
        self.stored: ConfigMap | None = None
        self._client = client
        self._events = events
        self._namespace = namespace
        self._open = False
        self._last_error = ""

    async def open(self) -> bool:
        """Read the ConfigMap. Return False after an error that is worth an early retry."""
        try:
            self.stored = await self._client.find(CONFIG_MAPS, history.NAME, self._namespace)
            self._open = True
        except errors.Failure as error:
            self._suspend(str(error))
            return isinstance(error, errors.Forbidden)
        return True

    async def record(self, report: StatusReport, today: date) -> None:
        figures = {x.key: (x.used, x.free) for x in report.walls if x.used is not None}
        if not (self._open and report.nodes and figures) or today in self._parsed(today).days:
            return
        # Someone may have edited or deleted it since, or our last write has landed after all.
        await self.open()
        past = self._parsed(today)
        if past.too_new:
            self._suspend(str(past.reason))
        elif self._open and today not in past.days:
            try:
                self.stored = await self._write(history.with_day(past, today, figures))
            except errors.Conflict:
                return
            except errors.Refused as error:
                self._suspend(str(error))
                return
            if past.damaged:
                message = f"dropped the history's unreadable keys: {wording.listed(past.damaged)}"
                self._events.warning(CONFIG_MAPS, self.stored, "HistoryDamaged", message)

    def _parsed(self, today: date) -> history.History:
        return history.parse(self.stored.data if self.stored else {}, today)

    async def _write(self, data: dict[str, str]) -> ConfigMap:
        if self.stored is None:
            # Unlike a POST, an apply lets a Role allow the creation of one name only.
            names = {"name": history.NAME, "namespace": self._namespace}
            return await self._client.apply(CONFIG_MAPS, {"metadata": names, "data": data})
        patch = {"data": dict.fromkeys(self.stored.data) | data}
        return await self._client.patch(CONFIG_MAPS, self.stored, patch, if_unchanged=True)

    def _suspend(self, why: str) -> None:
        if why != self._last_error:
            log.warning("cannot keep the history", error=why)
        self._open, self._last_error = False, why
