"""Lets objects that have equal parts hold one copy of them, as the pods of a workload can."""

import functools
import hashlib
import sys
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import msgspec

T = TypeVar("T")
Group = TypeVar("Group", bound=tuple[Any, ...])

_LONGEST_TEXT = 64
_FEWEST_TO_SWEEP = 1024
_LARGE_BYTES = 4096
_LARGE_BYTES_TO_CLEAR = 16 * 2**20
_encode = msgspec.json.Encoder().encode


class _Clearable(Protocol):
    def cache_clear(self) -> None: ...


Clearable = TypeVar("Clearable", bound=_Clearable)

# Each clears one cache. The last runs first, since a cache may hold parts of an earlier one.
after_large_values: list[Callable[[], None]] = []
_large_bytes = 0


def cleared_after_large_values(cache: Clearable) -> Clearable:
    """For a cache of parts of objects that is bounded by its number of entries.

    One part may take a megabyte. Without this, creating and deleting pods would fill our memory,
    whatever the quota on their number.
    """
    after_large_values.append(cache.cache_clear)
    return cache


def count_if_large(size: int) -> None:
    """Call it before such a cache takes a new entry."""
    global _large_bytes
    if size > _LARGE_BYTES:
        _large_bytes += size
        if _large_bytes > _LARGE_BYTES_TO_CLEAR:
            _large_bytes = 0
            for clear in reversed(after_large_values):
                clear()


class InternPool:
    """Holds values of one type, and forgets those that were not asked for in a long time."""

    def __init__(self, size: int = 16384) -> None:
        self._size = size
        self._values: OrderedDict[bytes, Any] = OrderedDict()
        cleared_after_large_values(self)

    def cache_clear(self) -> None:
        self._values = OrderedDict()

    def share(self, value: T) -> T:
        """An equal value, which others may hold too. It must never be changed."""
        shared: T = self.get(value, lambda: with_shared_text(value))
        return shared

    def get(self, inputs: object, compute: Callable[[], T]) -> T:
        """What was computed earlier for equal inputs, or else a new result."""
        encoded, values = _encode(inputs), self._values
        digest = _digest(encoded)
        # Each step is atomic, and between them another thread can at worst cause a second copy.
        found: T | None = values.pop(digest, None)
        if found is None:
            count_if_large(len(encoded))
        result = values[digest] = compute() if found is None else found
        if len(values) > self._size:
            values.popitem(last=False)
        return result


class RefCountedPool:
    """Shares tuples for as long as anyone holds their first item, however many there are.

    A pool of one size would keep the parts of old revisions, and split those of quiet workloads.
    """

    def __init__(self) -> None:
        self._groups: dict[bytes, Any] = {}
        self._sweep_at = _FEWEST_TO_SWEEP
        cleared_after_large_values(self)

    def __len__(self) -> int:
        return len(self._groups)

    def share(self, group: Group) -> Group:
        encoded = _encode(group)
        digest = _digest(encoded)
        found: Group | None = self._groups.get(digest)
        if found is None:
            count_if_large(len(encoded))
            if len(self._groups) >= self._sweep_at:
                self.cache_clear()
            found = self._groups[digest] = with_shared_text(group)
        return found

    def cache_clear(self) -> None:
        """Drops the tuples that nobody holds."""
        # Neither a tuple nor a dict can have a weak reference.
        unheld = _references(([],))
        groups = self._groups.copy()
        self._groups = {key: x for key, x in groups.items() if _references(x) > unheld}
        self._sweep_at = max(_FEWEST_TO_SWEEP, len(self._groups) * 9 // 8)


def _references(group: tuple[Any, ...]) -> int:
    return sys.getrefcount(group[0])


def _digest(encoded: bytes) -> bytes:
    return hashlib.sha256(encoded).digest()[:15]


@functools.lru_cache(maxsize=16384)
def text(value: str) -> str:
    """As `sys.intern`, which in Python 3.12 never lets go of a string."""
    return value


def with_shared_text(value: Any) -> Any:
    """An equal value whose short strings are shared. A struct is changed in place."""
    kind = type(value)
    if kind is str:
        return text(value) if len(value) <= _LONGEST_TEXT else value
    if kind is dict:
        return dict(zip(map(text, value), map(with_shared_text, value.values()), strict=True))
    if kind is list or kind is tuple:
        return kind(tuple(map(with_shared_text, value)))
    if isinstance(value, msgspec.Struct) and not value.__struct_config__.frozen:
        for name in value.__struct_fields__:
            if field := getattr(value, name):
                setattr(value, name, with_shared_text(field))
    return value
