"""Keeps a store equal to the API server, by list and watch."""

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
# Such a relist takes many seconds, during which calls must be answered.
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
    """A kind that is not installed counts as loaded and empty, and is picked up when it comes."""

    def __init__(self, client: Client, query: Query[T], *, optional: bool = False) -> None:
        super().__init__()
        self.query = query
        # Whether to count as loaded and empty when we may not read it, too.
        self.optional = optional
        self.loaded = asyncio.Event()
        self.installed = True
        # Why the objects could not be read, for an optional cache.
        self.forbidden: str | None = None
        # Why it has fallen behind, until the server answers again.
        self.failure: errors.Failure | None = None
        # The last readable state of each, if it had one, stays in the cache.
        self.unreadable = UnreadableObjects(str(query))
        self._undecodable: set[str] = set()
        self._client = client
        self._version = self._listed_version = 0
        self._remembered_during_list: set[str] | None = None
        self._refreshes: list[asyncio.Event] = []
        self._refresh_wanted = asyncio.Event()
        self._between_lists = asyncio.Event()
        self._between_lists.set()

    def exists(self, key: str) -> bool:
        """Whether there is such an object, even one that cannot be read."""
        return key in self._objects or self.unreadable.get(key) is not None

    def assume(self, item: T) -> None:
        """Takes in the result of our own write or read, ahead of the watch."""
        held = self.get(item.key)
        # At or below our version the watch has told us already, and perhaps of a deletion since.
        if item.version > max(self._version, held.version if held else 0):
            self._set(item.key, item if self.query.keeps(item) else None)
            if self._remembered_during_list is not None:
                self._remembered_during_list.add(item.key)

    async def reread(self, item: T) -> None:
        """Catches up on one object, as after a Conflict."""
        resource = self.query.resource
        if fresh := await self._client.find(resource, item.name, item.metadata.namespace):
            self.assume(fresh)

    async def refresh(self) -> None:
        """Returns once the cache holds every write that landed before this call."""
        done = asyncio.Event()
        self._refreshes.append(done)
        self._refresh_wanted.set()
        await done.wait()

    async def catch_up(self) -> None:
        """As `refresh`, but a large cache lists only if its watch cannot be shown to be current."""
        if len(self) > _SHORT_RELIST_OBJECTS:
            with contextlib.suppress(errors.Failure, TimeoutError):
                async with asyncio.timeout(_CATCH_UP_SECONDS):
                    if (version := await self._last_write()) is not None:
                        while self._version < version:
                            await asyncio.sleep(_CATCH_UP_POLL_SECONDS)
                        return
        await self.refresh()

    async def _last_write(self) -> int | None:
        """A version at which the cache has every write made so far; None if history went back.

        The server's version moves with writes of any kind, so our watch may never reach it. A
        second, short watch shows the writes up to there, and then a bookmark. The bookmark needs
        an etcd that reports its progress: on request from 3.5.13 on, or else at an interval.
        """
        last = self._version
        latest = await self._client.latest_version(self.query)
        if latest <= last:
            return last if latest == last else None
        while True:
            changes = self._client.watch(self.query, last, _BOOKMARK_WATCH_SECONDS)
            async with contextlib.aclosing(changes):
                async for change in changes:
                    if change.object is not None:
                        last = change.version
                    if change.version >= latest:
                        return last
            await asyncio.sleep(_RECONNECT.first)

    async def run(self) -> None:
        try:
            while True:
                await tasks.first(self._follow(), self._until_a_list_is_due())
        finally:
            self.unreadable.replace(())

    async def _until_a_list_is_due(self) -> None:
        """A list under way is finished first, or frequent requests would never let one end."""
        while not (self._refresh_wanted.is_set() and self._between_lists.is_set()):
            await self._refresh_wanted.wait()
            await self._between_lists.wait()

    async def _follow(self) -> None:
        failures = 0
        listed = connected = False
        while True:
            began = time.monotonic()
            try:
                if not listed:
                    listed = connected = await self._list()
                    if not listed:
                        self.failure = None
                        pause = _FORBIDDEN_SECONDS if self.forbidden else _MISSING_KIND_SECONDS
                        await asyncio.sleep(pause)
                        continue
                if not connected and await self._client.latest_version(self.query) < self._version:
                    # After an etcd restore a watch from the future would wait in silence.
                    raise errors.Expired(410, "the server's history has gone back")
                connected = True
                # A watch that is refused fails again at once, though the list works.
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
        # Knocking at a closed port costs the server nothing, and every second there is stale.
        cheap = not isinstance(error, errors.ApiError) or (routine and failures == 1)
        asked = error.retry_after if isinstance(error, errors.ApiError) else None
        await asyncio.sleep(asked or (_RECONNECT if cheap else _RETRY).delay(failures))

    async def _list(self) -> bool:
        """Whether there is anything to watch."""
        answered = list(self._refreshes)
        self._refresh_wanted.clear()
        self._between_lists.clear()
        remembered = self._remembered_during_list = set()
        try:
            await self._take_in(await self._compare(remembered))
        finally:
            self._remembered_during_list = None
            self._between_lists.set()
        self.loaded.set()
        for done in answered:
            self._refreshes.remove(done)
            done.set()
        return self.installed and not self.forbidden

    async def _compare(self, remembered: set[str]) -> RelistDiff[T]:
        # If no watch followed the last list, that may have outlasted the server's history.
        gently = len(self) > _LONG_RELIST_OBJECTS and self._version != self._listed_version
        try:
            pages = self._client.pages(self.query, gently=gently)
            async with contextlib.aclosing(pages):
                async for page in pages:
                    if page.first:
                        found = RelistDiff(self._objects, remembered)
                    found.add(page)
            self.installed, self.forbidden = True, None
            _LISTS.labels(str(self.query)).inc()
            return found
        except errors.NotFound:
            self.installed, self.forbidden = False, None
        except errors.Forbidden as error:
            if not self.optional:
                raise
            if not self.forbidden:
                log.warning("may not read objects", query=str(self.query), error=str(error))
            self.forbidden = str(error)
        return RelistDiff(self._objects, remembered)

    async def _take_in(self, found: RelistDiff[T]) -> None:
        for unreadable in found.unreadable:
            self._note_undecodable(unreadable)
        async for key, item in tasks.paced(found.changes()):
            self._set(key, item)
        for key in self._undecodable - {each.key for each in found.unreadable}:
            self._clear_undecodable(key)
        self._version = self._listed_version = found.version

    async def _watch(self) -> None:
        changes = self._client.watch(self.query, self._version, random.randint(*WATCH_SECONDS))
        async with contextlib.aclosing(changes):
            async for change in changes:
                self._apply(change)

    def _apply(self, change: WatchEvent[T]) -> None:
        self._version = change.version
        item = change.object
        if item is None:
            return
        if isinstance(item, Unreadable):
            if not change.deleted:
                self._note_undecodable(item)
                return
            self._set(item.key, None)
        else:
            held = self.get(item.key)
            if held is None or held.version < change.version:
                if not change.deleted:
                    item.compact()
                self._set(item.key, None if change.deleted else item)
            elif change.deleted and held.uid == item.uid:
                self._set(item.key, None)
        if self._undecodable:
            self._clear_undecodable(item.key)

    def _note_undecodable(self, item: Unreadable) -> None:
        self._undecodable.add(item.key)
        self.unreadable.add(item)

    def _clear_undecodable(self, key: str) -> None:
        self._undecodable.discard(key)
        self._accepted(key)

    def _rejected(self, item: T, error: Exception) -> None:
        self.unreadable.add(Unreadable.of(msgspec.json.encode(item), repr(error)))

    def _accepted(self, key: str) -> None:
        if key not in self._undecodable and not self._is_rejected(key):
            self.unreadable.discard(key)


class Caches:
    """One cache for each query, however many parts ask for it. Ask before `run`."""

    def __init__(self, client: Client, trusted_namespaces: Collection[str] = ()) -> None:
        # For the snapshots of these caches: the namespaces to trust besides the default ones.
        self.trusted_namespaces = trusted_namespaces
        self._client = client
        self._caches: dict[Query[Any], Cache[Any]] = {}
        # Called as soon as a handler has raised on a change in any of them.
        self.on_handler_failure: Callable[[], None] = lambda: None

    def of(self, query: Query[T], *, optional: bool = False) -> Cache[T]:
        if query not in self._caches:
            self._caches[query] = Cache(self._client, query, optional=True)
            self._caches[query].on_handler_failure = lambda: self.on_handler_failure()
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
