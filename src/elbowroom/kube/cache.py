"""Informer caches: stores that follow the API server by list and watch."""

import asyncio
import contextlib
import random
import time
from collections.abc import Callable, Collection, Iterator
from typing import Any, TypeVar

import msgspec
import prometheus_client
import structlog

from elbowroom.kube import errors, tasks
from elbowroom.kube.backoff import Backoff
from elbowroom.kube.client import PAGE_SIZE, Client
from elbowroom.kube.meta import Object
from elbowroom.kube.relist import RelistDiff
from elbowroom.kube.replies import WatchEvent
from elbowroom.kube.resource import Query
from elbowroom.kube.store import Store
from elbowroom.kube.unreadable import Unreadable, UnreadableObjects

T = TypeVar("T", bound=Object)

# Short, because over HTTP/1.1 only a watch's deadline reveals a peer that has gone silent.
WATCH_SECONDS = (30, 60)
_RETRY = Backoff(0.8, 30)
_RECONNECT = Backoff(0.2, 3)
_MISSING_KIND_SECONDS = 2
_FORBIDDEN_SECONDS = 10
# A larger relist takes many seconds, so it is paged gently to let calls be answered meanwhile.
_LONG_RELIST_OBJECTS = 10_000
# Up to this many objects, a list is one request, and quicker than waiting for a bookmark.
_SHORT_RELIST_OBJECTS = PAGE_SIZE
# The server sends a bookmark about two seconds before a watch's timeout.
_BOOKMARK_WATCH_SECONDS = 3
_CATCH_UP_SECONDS = 10
_CATCH_UP_POLL_SECONDS = 0.02

_LISTS = prometheus_client.Counter(
    "kube_cache_lists", "Full lists made to fill a cache.", ["query"]
)
_FAILURES = prometheus_client.Counter("kube_cache_failures", "Failed lists and watches.", ["query"])

log = structlog.get_logger()


class Cache(Store[T]):
    """The objects of one query. Until its CRD is installed, a cache counts as loaded and empty."""

    def __init__(self, client: Client, query: Query[T], *, optional: bool = False) -> None:
        super().__init__()
        self.query = query
        # Whether a Forbidden list also counts as loaded and empty.
        self.optional = optional
        self.loaded = asyncio.Event()
        self.installed = True
        # The API server's message, if it forbids the list of an optional cache.
        self.forbidden: str | None = None
        # The last error of the list or watch, until the API server answers again.
        self.failure: errors.Failure | None = None
        # An unreadable object's last readable state, if it had one, stays in the cache.
        self.unreadable = UnreadableObjects(str(query))
        self._undecodable: set[str] = set()
        # The cache of the query's gate.
        self.gate: Cache[Any] | None = None
        self._skipped = False
        self._client = client
        self._version = self._listed_version = 0
        self._assumed_during_list: set[str] | None = None
        self._refresh_waiters: list[asyncio.Event] = []
        self._refresh_requested = asyncio.Event()
        self._between_lists = asyncio.Event()
        self._between_lists.set()

    def exists(self, key: str) -> bool:
        """Whether an object with this key exists, even an unreadable one."""
        return key in self._objects or self.unreadable.get(key) is not None

    @property
    def why_unlisted(self) -> str | None:
        """Why the cache may lack objects, although it counts as loaded."""
        late = self._skipped and self._is_wanted()
        return f"{self.query} have not been listed yet" if late else self.forbidden

    def _is_wanted(self) -> bool:
        gate = self.query.gate
        return gate is None or self.gate is None or gate.is_open(self.gate)

    def assume(self, item: T) -> None:
        """Store the result of our own write or read, ahead of the watch."""
        cached = self.get(item.key)
        # Up to our version the watch has delivered the write already, and perhaps a later deletion.
        if item.version > max(self._version, cached.version if cached else 0):
            self._set(item.key, item if self.query.keeps(item) else None)
            if self._assumed_during_list is not None:
                self._assumed_during_list.add(item.key)

    async def reread(self, item: T) -> None:
        """Get one object from the API server and store it, as after a Conflict."""
        resource = self.query.resource
        if fresh := await self._client.find(resource, item.name, item.metadata.namespace):
            self.assume(fresh)

    async def refresh(self) -> None:
        """Relist, and return once the cache holds every write that landed before this call."""
        done = asyncio.Event()
        self._refresh_waiters.append(done)
        self._refresh_requested.set()
        await done.wait()

    async def catch_up(self) -> None:
        """Do as `refresh`, but spare a large cache the relist if its watch proves to be current."""
        if len(self) > _SHORT_RELIST_OBJECTS:
            with contextlib.suppress(errors.Failure, TimeoutError):
                async with asyncio.timeout(_CATCH_UP_SECONDS):
                    if (version := await self._last_write_version()) is not None:
                        while self._version < version:
                            await asyncio.sleep(_CATCH_UP_POLL_SECONDS)
                        return
        await self.refresh()

    async def _last_write_version(self) -> int | None:
        """Return a resourceVersion that covers every write so far, or None after an etcd restore.

        The server's version moves with writes of any kind, so our watch may never reach it. A
        second, short watch shows the writes up to that version, and then a bookmark. The bookmark
        needs an etcd that reports its progress: on request from 3.5.13 on, or at an interval.
        """
        last = self._version
        latest = await self._client.latest_version(self.query)
        if latest <= last:
            return last if latest == last else None
        while True:
            events = self._client.watch(self.query, last, _BOOKMARK_WATCH_SECONDS)
            async with contextlib.aclosing(events):
                async for event in events:
                    if event.object is not None:
                        last = event.version
                    if event.version >= latest:
                        return last
            await asyncio.sleep(_RECONNECT.first)

    async def run(self) -> None:
        try:
            while True:
                await tasks.first(self._list_and_watch(), self._until_relist_due())
        finally:
            self.unreadable.replace(())

    async def _until_relist_due(self) -> None:
        """Wait for a refresh request. A running list finishes first, or it might never end."""
        while not (self._refresh_requested.is_set() and self._between_lists.is_set()):
            await self._refresh_requested.wait()
            await self._between_lists.wait()

    async def _list_and_watch(self) -> None:
        failures = 0
        listed = connected = False
        if self.gate is not None:
            await self.gate.loaded.wait()
        while True:
            began = time.monotonic()
            try:
                listed = listed and self._is_wanted()
                if not listed:
                    listed = connected = await self._list()
                    if not listed:
                        self.failure = None
                        pause = _FORBIDDEN_SECONDS if self.forbidden else _MISSING_KIND_SECONDS
                        await asyncio.sleep(pause)
                        continue
                if not connected and await self._client.latest_version(self.query) < self._version:
                    # After an etcd restore a watch from the future would wait in silence.
                    raise errors.Expired(410, "resourceVersion went back, as after an etcd restore")
                connected = True
                # A Forbidden watch fails again at once, even though the list works.
                if not isinstance(self.failure, errors.Forbidden):
                    self.failure = None
                await self._watch()
                failures, self.failure = 0, None
                await asyncio.sleep(began + _RECONNECT.first - time.monotonic())
            except errors.Failure as error:
                failures = 1 if time.monotonic() - began > _RETRY.limit else failures + 1
                connected = False
                if isinstance(error, errors.Expired | errors.NotFound | errors.Forbidden):
                    listed = False
                await self._back_off(error, failures)

    async def _back_off(self, error: errors.Failure, failures: int) -> None:
        _FAILURES.labels(str(self.query)).inc()
        routine = isinstance(error, errors.Expired | errors.NotFound)
        self.failure = None if routine else error
        report = log.info if routine else log.warning
        report("cannot follow objects", query=str(self.query), error=str(error))
        # Retrying a closed port costs the server nothing, and the cache goes stale meanwhile.
        cheap = not isinstance(error, errors.ApiError) or (routine and failures == 1)
        retry_after = error.retry_after if isinstance(error, errors.ApiError) else None
        await asyncio.sleep(retry_after or (_RECONNECT if cheap else _RETRY).delay(failures))

    async def _list(self) -> bool:
        """List and apply the changes. Return whether the kind can be watched."""
        waiters = list(self._refresh_waiters)
        self._refresh_requested.clear()
        self._between_lists.clear()
        assumed = self._assumed_during_list = set()
        try:
            if wanted := self._is_wanted():
                await self._apply_diff(await self._diff(assumed))
            else:
                self.forbidden = None
                await self._apply_diff(RelistDiff(self._objects, assumed))
            self._skipped = not wanted
        finally:
            self._assumed_during_list = None
            self._between_lists.set()
        self.loaded.set()
        for done in waiters:
            self._refresh_waiters.remove(done)
            done.set()
        return wanted and self.installed and not self.forbidden

    async def _diff(self, assumed: set[str]) -> RelistDiff[T]:
        # If no watch followed the last list, that list may have outlasted the server's history.
        gently = len(self) > _LONG_RELIST_OBJECTS and self._version != self._listed_version
        try:
            pages = self._client.pages(self.query, gently=gently)
            async with contextlib.aclosing(pages):
                async for page in pages:
                    if page.first:
                        diff = RelistDiff(self._objects, assumed)
                    diff.add(page)
            self.installed, self.forbidden = True, None
            _LISTS.labels(str(self.query)).inc()
            return diff
        except errors.NotFound:
            self.installed, self.forbidden = False, None
        except errors.ApiError as error:
            if not (self.optional and errors.leaves_unknown(error, gated=bool(self.query.gate))):
                raise
            if not self.forbidden:
                log.warning("may not read objects", query=str(self.query), error=str(error))
            self.forbidden = str(error)
        return RelistDiff(self._objects, assumed)

    async def _apply_diff(self, diff: RelistDiff[T]) -> None:
        for unreadable in diff.unreadable:
            self._mark_undecodable(unreadable)
        async for key, item in tasks.paced(diff.changes()):
            self._set(key, item)
        for key in self._undecodable - {each.key for each in diff.unreadable}:
            self._clear_undecodable(key)
        self._version = self._listed_version = diff.version

    async def _watch(self) -> None:
        events = self._client.watch(self.query, self._version, random.randint(*WATCH_SECONDS))
        async with contextlib.aclosing(events):
            async for event in events:
                self._apply_event(event)

    def _apply_event(self, event: WatchEvent[T]) -> None:
        self._version = event.version
        item = event.object
        if item is None:
            return
        if isinstance(item, Unreadable):
            if not event.deleted:
                self._mark_undecodable(item)
                return
            self._set(item.key, None)
        else:
            cached = self.get(item.key)
            if cached is None or cached.version < event.version:
                if not event.deleted:
                    item.compact()
                self._set(item.key, None if event.deleted else item)
            elif event.deleted and cached.uid == item.uid:
                self._set(item.key, None)
        if self._undecodable:
            self._clear_undecodable(item.key)

    def _mark_undecodable(self, item: Unreadable) -> None:
        self._undecodable.add(item.key)
        self.unreadable.add(item)

    def _clear_undecodable(self, key: str) -> None:
        self._undecodable.discard(key)
        self._on_accepted(key)

    def _on_rejected(self, item: T, error: Exception) -> None:
        self.unreadable.add(Unreadable.of(msgspec.json.encode(item), repr(error)))

    def _on_accepted(self, key: str) -> None:
        if key not in self._undecodable and not self._is_rejected(key):
            self.unreadable.discard(key)


class Caches:
    """One shared cache for each query. Every cache must be requested before `run`."""

    def __init__(self, client: Client, trusted_namespaces: Collection[str] = ()) -> None:
        # The namespaces that snapshots of these caches trust besides the default ones.
        self.trusted_namespaces = trusted_namespaces
        # Held from taking a snapshot until the work on it ends. Two simulations at once would need
        # twice the memory and end no sooner, and a snapshot that waited its turn would be stale.
        self.snapshot_lock = asyncio.Lock()
        self._client = client
        self._caches: dict[Query[Any], Cache[Any]] = {}
        # Called as soon as a handler of any cache has raised on a change.
        self.on_handler_failure: Callable[[], None] = lambda: None

    def of(self, query: Query[T], *, optional: bool = False) -> Cache[T]:
        if query not in self._caches:
            self._caches[query] = Cache(self._client, query, optional=True)
            self._caches[query].on_handler_failure = lambda: self.on_handler_failure()
            if query.gate:
                self._caches[query].gate = self.of(query.gate.query, optional=True)
        self._caches[query].optional &= optional
        return self._caches[query]

    def __iter__(self) -> Iterator[Cache[Any]]:
        return iter(self._caches.values())

    @property
    def loading(self) -> list[str]:
        return [str(query) for query, cache in self._caches.items() if not cache.loaded.is_set()]

    async def until_loaded(self) -> None:
        for cache in self._caches.values():
            await cache.loaded.wait()

    async def run(self) -> None:
        await tasks.first(*(cache.run() for cache in self._caches.values()))
