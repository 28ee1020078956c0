"""The objects of one query in memory, with indexes and change handlers."""

import contextlib
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Hashable, Iterable, Iterator
from typing import Generic, TypeVar

import prometheus_client
import structlog

from elbowroom.kube import tasks
from elbowroom.kube.by_key import ByKey
from elbowroom.kube.meta import Object

T = TypeVar("T", bound=Object)

# Called with (None, new), (old, new) or (old, None). Old and new always share a UID.
Handler = Callable[[T | None, T | None], None]

_HANDLER_FAILURES = prometheus_client.Counter(
    "kube_handler_failures", "Changes of objects on which a handler raised an exception."
)

log = structlog.get_logger()


class Index(Generic[T]):
    def __init__(self, values_of: Callable[[T], Iterable[Hashable]]) -> None:
        self._values_of = values_of
        # Keyed by UID to save memory: unlike the key, the object holds that string anyway.
        self._objects: dict[Hashable, dict[str, T]] = defaultdict(dict)
        # The keys of the objects on which `values_of` raises. They are not indexed.
        self.rejected: set[str] = set()

    def __getitem__(self, value: Hashable) -> list[T]:
        return list(self._objects.get(value, {}).values())

    def update(self, old: T | None, new: T | None) -> None:
        """Replace `old` by `new`. If `values_of` raises on `new`, only `old` has been removed."""
        if old is not None and not (self.rejected and old.key in self.rejected):
            for value in set(self._values_of(old)):
                by_uid = self._objects[value]
                del by_uid[old.metadata.uid]
                if not by_uid:
                    del self._objects[value]
        if new is not None:
            for value in [*self._values_of(new)]:
                self._objects[value][new.metadata.uid] = new


class _Subscription(Generic[T]):
    def __init__(self, handler: Handler[T]) -> None:
        self.handler = handler
        # The keys of the objects on whose replay the handler has raised.
        self.rejected: set[str] = set()
        # By UID, what `subscribed_async` has yet to replay. None if it has been removed since.
        self.unreplayed: dict[str, T | None] = {}


class Store(Generic[T]):
    """Objects by key. Every reader shares them, so never change one in place.

    A handler that raises on a change may have left its totals wrong, so `on_handler_failure` is
    called to rebuild them. If a handler raises on the replay of an existing object, a rebuild would
    only fail again, so that handler goes on without that object.
    """

    def __init__(self) -> None:
        self._objects = ByKey[T]()
        self._indexes: dict[object, Index[T]] = {}
        self._subscriptions: list[_Subscription[T]] = []
        self.on_handler_failure: Callable[[], None] = lambda: None

    def __len__(self) -> int:
        return len(self._objects)

    def __iter__(self) -> Iterator[T]:
        return self._objects.objects()

    def get(self, key: str) -> T | None:
        found: T | None = self._objects.get(key)
        return found

    def in_namespace(self, namespace: str) -> list[T]:
        return self._objects.in_namespace(namespace)

    def index(self, values_of: Callable[[T], Iterable[Hashable]]) -> Index[T]:
        """Return the index by the values that the function gives. Each function gets one index."""
        if values_of not in self._indexes:
            index = self._indexes[values_of] = Index(values_of)
            for item in self:
                try:
                    index.update(None, item)
                except Exception as error:
                    self._reject(index, item, error)
        return self._indexes[values_of]

    @contextlib.contextmanager
    def subscribed(self, handler: Handler[T], *, replay: bool = True) -> Iterator[None]:
        """Call the handler for every existing object, then for each change. It must be quick."""
        with self._subscription(handler) as subscription:
            for item in list(self) if replay else ():
                self._replay(subscription, item)
            yield

    @contextlib.asynccontextmanager
    async def subscribed_async(self, handler: Handler[T]) -> AsyncIterator[None]:
        """Do as `subscribed`, but let other tasks run during the replay of a large store."""
        with self._subscription(handler) as subscription:
            subscription.unreplayed = {each.metadata.uid: each for each in self}
            async for uid in tasks.paced(list(subscription.unreplayed)):
                if item := subscription.unreplayed.pop(uid):
                    self._replay(subscription, item)
            # An emptied dict keeps its size until it is cleared.
            subscription.unreplayed.clear()
            yield

    @contextlib.contextmanager
    def _subscription(self, handler: Handler[T]) -> Iterator[_Subscription[T]]:
        subscription = _Subscription[T](handler)
        self._subscriptions.append(subscription)
        try:
            yield subscription
        finally:
            self._subscriptions.remove(subscription)
            for key in subscription.rejected:
                self._on_accepted(key)

    def _replay(self, subscription: _Subscription[T], item: T) -> None:
        try:
            subscription.handler(None, item)
        except Exception as error:
            self._reject(subscription, item, error)
        else:
            if subscription.rejected:
                self._readmit(subscription, item.key)

    def _reject(self, by: Index[T] | _Subscription[T], item: T, error: Exception) -> None:
        _HANDLER_FAILURES.inc()
        if item.key not in by.rejected:
            log.exception("handler failed", key=item.key)
            by.rejected.add(item.key)
        self._on_rejected(item, error)

    def _readmit(self, by: Index[T] | _Subscription[T], key: str) -> None:
        if key in by.rejected:
            by.rejected.remove(key)
            self._on_accepted(key)

    def _is_rejected(self, key: str) -> bool:
        readers = self._subscriptions, self._indexes.values()
        return any(key in each.rejected for group in readers for each in group)

    def _on_rejected(self, item: T, error: Exception) -> None:
        """Tell a subclass that a handler or an index goes on without the object."""

    def _on_accepted(self, key: str) -> None:
        """Tell a subclass that a handler or an index no longer rejects the object."""

    def _set(self, key: str, new: T | None) -> None:
        old = self._objects.get(key)
        if old is not None and new is not None and old.metadata.uid != new.metadata.uid:
            self._set(key, None)
            old = None
        if new is not None:
            self._objects[key] = new
        elif old is not None:
            del self._objects[key]
        if (changed := new or old) is None:
            return
        for index in self._indexes.values():
            try:
                index.update(old, new)
            except Exception as error:
                assert new is not None
                self._reject(index, new, error)
            else:
                if index.rejected:
                    self._readmit(index, key)
        for subscription in self._subscriptions:
            if changed.metadata.uid in subscription.unreplayed:
                subscription.unreplayed[changed.metadata.uid] = new
            elif key not in subscription.rejected:
                try:
                    subscription.handler(old, new)
                except Exception:
                    _HANDLER_FAILURES.inc()
                    log.exception("handler failed", key=key)
                    self.on_handler_failure()
            elif new is None:
                self._readmit(subscription, key)
            else:
                self._replay(subscription, new)
