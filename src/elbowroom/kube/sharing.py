"""Lets objects that have equal parts hold one copy of them, as the pods of a workload can."""

import functools
import hashlib
import sys
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")
Group = TypeVar("Group", bound=tuple[Any, ...])

_LONGEST_TEXT = 64
_FEWEST_TO_SWEEP = 1024
_encode = msgspec.json.Encoder().encode


class Pool:
    """Holds values of one type, and forgets those that were not asked for in a long time."""

    def __init__(self, size: int = 16384) -> None:
        self._size = size
        self._values: OrderedDict[bytes, Any] = OrderedDict()

    def share(self, value: T) -> T:
        """An equal value, which others may hold too. It must never be changed."""
        shared: T = self.get(value, lambda: with_shared_text(value))
        return shared

    def get(self, inputs: object, compute: Callable[[], T]) -> T:
        """What was computed earlier for equal inputs, or else a new result."""
        digest = _digest(inputs)
        # Each step is atomic, and between them another thread can at worst cause a second copy.
        found: T | None = self._values.pop(digest, None)
        result = self._values[digest] = compute() if found is None else found
        if len(self._values) > self._size:
            self._values.popitem(last=False)
        return result


class HeldPool:
    """Shares tuples for as long as anyone holds their first item, however many there are.

    A pool of one size would keep the parts of old revisions, and split those of quiet workloads.
    """

    def __init__(self) -> None:
        self._groups: dict[bytes, Any] = {}
        self._sweep_at = _FEWEST_TO_SWEEP

    def __len__(self) -> int:
        return len(self._groups)

    def share(self, group: Group) -> Group:
        digest = _digest(group)
        found: Group | None = self._groups.get(digest)
        if found is None:
            if len(self._groups) >= self._sweep_at:
                self._sweep()
            found = self._groups[digest] = with_shared_text(group)
        return found

    def _sweep(self) -> None:
        # Neither a tuple nor a dict can have a weak reference.
        unheld = _references(([],))
        self._groups = {key: x for key, x in self._groups.items() if _references(x) > unheld}
        self._sweep_at = max(_FEWEST_TO_SWEEP, len(self._groups) * 9 // 8)


def _references(group: tuple[Any, ...]) -> int:
    return sys.getrefcount(group[0])


def _digest(value: object) -> bytes:
    return hashlib.sha256(_encode(value)).digest()[:15]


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
