"""Interning: cached objects share one copy of equal fields, as the pods of a workload can.

This serves the memory targets of the `start` and `soak` benchmarks.
"""

import functools
import hashlib
import sys
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, NoReturn, Protocol, TypeVar

import msgspec

T = TypeVar("T")
Group = TypeVar("Group", bound=tuple[Any, ...])

_MAX_TEXT_LENGTH = 64
_MAX_MAP_ITEMS = 5
_MIN_SWEEP_SIZE = 1024
_LARGE_BYTES = 4096
_LARGE_BYTES_TO_CLEAR = 16 * 2**20
_encode = msgspec.json.Encoder().encode


class _Clearable(Protocol):
    def cache_clear(self) -> None: ...


Clearable = TypeVar("Clearable", bound=_Clearable)

# Each clears one cache. They run in reverse, since a cache may hold values of an earlier one.
after_large_values: list[Callable[[], None]] = []
_large_bytes = 0


def cleared_after_large_values(cache: Clearable) -> Clearable:
    """Register a cache that is bounded by its entries, to be cleared after many large values.

    One value may take a megabyte. Without this, creating and deleting pods would fill our memory,
    whatever the quota on their number.
    """
    after_large_values.append(cache.cache_clear)
    return cache


def count_if_large(size: int) -> None:
    """Count a value that such a cache is about to store. Clear all caches once the limit is hit."""
    global _large_bytes
    if size > _LARGE_BYTES:
        _large_bytes += size
        if _large_bytes > _LARGE_BYTES_TO_CLEAR:
            _large_bytes = 0
            for clear in reversed(after_large_values):
                clear()


class InternPool:
    """An LRU cache of values of one type, keyed by a digest of their JSON."""

    def __init__(self, size: int = 16384) -> None:
        self._size = size
        self._values: OrderedDict[bytes, Any] = OrderedDict()
        cleared_after_large_values(self)

    def cache_clear(self) -> None:
        self._values = OrderedDict()

    def share(self, value: T) -> T:
        """Return an equal value that other objects may hold too. Never change it."""
        shared: T = self.get(value, lambda: with_shared_text(value))
        return shared

    def get(self, inputs: object, compute: Callable[[], T]) -> T:
        """Return the result that was computed earlier for equal inputs, or else compute it."""
        encoded, values = _encode(inputs), self._values
        digest = digest_of(encoded)
        # Each step is atomic, and between them another thread can at worst cause a second copy.
        found: T | None = values.pop(digest, None)
        if found is None:
            count_if_large(len(encoded))
        result = values[digest] = compute() if found is None else found
        if len(values) > self._size:
            values.popitem(last=False)
        return result


class RefCountedPool:
    """Interns each tuple for as long as any object refers to its first item.

    An LRU cache would keep the fields of old revisions, and duplicate those of quiet workloads.
    This serves the `soak` benchmark.
    """

    def __init__(self) -> None:
        self._groups: dict[bytes, Any] = {}
        self._sweep_at = _MIN_SWEEP_SIZE
        cleared_after_large_values(self)

    def __len__(self) -> int:
        return len(self._groups)

    def share(self, group: Group) -> Group:
        encoded = _encode(group)
        digest = digest_of(encoded)
        found: Group | None = self._groups.get(digest)
        if found is None:
            count_if_large(len(encoded))
            if len(self._groups) >= self._sweep_at:
                self.cache_clear()
            found = self._groups[digest] = with_shared_text(group)
        return found

    def cache_clear(self) -> None:
        """Drop the tuples that no object refers to."""
        # Neither a tuple nor a dict can have a weak reference.
        unreferenced = _references(([],))
        groups = self._groups.copy()
        self._groups = {key: x for key, x in groups.items() if _references(x) > unreferenced}
        self._sweep_at = max(_MIN_SWEEP_SIZE, len(self._groups) * 9 // 8)


def _references(group: tuple[Any, ...]) -> int:
    return sys.getrefcount(group[0])


def digest_of(encoded: bytes) -> bytes:
    return hashlib.sha256(encoded).digest()[:15]


@functools.lru_cache(maxsize=16384)
def text(value: str) -> str:
    """Intern a string. Unlike `sys.intern` in Python 3.12, this lets go of old strings."""
    return value


class _SharedMap(dict[str, str]):
    """Refuses changes, which would reach unrelated objects. Any copy of it is a plain dict."""

    __slots__ = ()

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("objects share this map: change a copy")

    __setitem__ = __delitem__ = __ior__ = _refuse
    clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


@functools.lru_cache(maxsize=1024)
def _small_map(items: tuple[tuple[str, str], ...]) -> dict[str, str]:
    return _SharedMap((text(key), with_shared_text(value)) for key, value in items)


def _is_small(mapping: dict[str, Any]) -> bool:
    if len(mapping) > _MAX_MAP_ITEMS:
        return False
    for key, value in mapping.items():
        if type(value) is not str or len(key) + len(value) > 2 * _MAX_TEXT_LENGTH:
            return False
    return True


def with_shared_text(value: Any) -> Any:
    """Return an equal value that shares its short strings and small maps.

    A struct is changed in place.
    """
    kind = type(value)
    if kind is str:
        return text(value) if len(value) <= _MAX_TEXT_LENGTH else value
    if kind is dict:
        # msgspec omits only a plain empty dict as a default, and stored hashes are made from JSON.
        if value and _is_small(value):
            return _small_map(tuple(value.items()))
        return dict(zip(map(text, value), map(with_shared_text, value.values()), strict=True))
    if kind is list or kind is tuple:
        return kind(tuple(map(with_shared_text, value)))
    if isinstance(value, msgspec.Struct) and not value.__struct_config__.frozen:
        for name in value.__struct_fields__:
            if field := getattr(value, name):
                setattr(value, name, with_shared_text(field))
    return value
