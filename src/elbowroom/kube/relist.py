"""Compares a list with a store page by page, so that no second copy of the objects builds up."""

from collections.abc import Iterator, Mapping
from typing import Generic, TypeVar

from elbowroom.kube.meta import Object
from elbowroom.kube.replies import Listing
from elbowroom.kube.unreadable import Unreadable

T = TypeVar("T", bound=Object)


def is_same(held: Object | None, item: Object | None) -> bool:
    if held is None or item is None:
        return held is item
    ours, theirs = held.metadata, item.metadata
    return ours.resource_version == theirs.resource_version and ours.uid == theirs.uid


class RelistDiff(Generic[T]):
    """With no page added, it stands for an empty list."""

    def __init__(self, held: Mapping[str, T], remembered: set[str]) -> None:
        """`remembered` gains each key that is set in `held` while the list is under way."""
        self.version = 0
        self.unreadable: list[Unreadable] = []
        self._held = held
        self._remembered = remembered
        self._changed: dict[str, T] = {}
        self._unseen = set(held)

    def add(self, page: Listing[T]) -> None:
        self.version = page.version
        self.unreadable += page.unreadable
        for item in page.items:
            key = item.key
            self._unseen.discard(key)
            if key in self._remembered or not is_same(self._held.get(key), item):
                item.compact()
                self._changed[key] = item

    def changes(self) -> Iterator[tuple[str, T | None]]:
        """What to set or remove. What was remembered and is newer than the list stays."""
        unreadable = {each.key for each in self.unreadable}
        yield from (each for each in self._changed.items() if self._is_due(*each))
        yield from ((key, None) for key in self._unseen - unreadable if self._is_due(key, None))
        # A late reply may have brought back what the list no longer has.
        while late := [
            key
            for key in self._remembered - unreadable
            if key not in self._changed and self._is_due(key, None)
        ]:
            yield from ((key, None) for key in late if self._is_due(key, None))

    def _is_due(self, key: str, item: T | None) -> bool:
        held = self._held.get(key)
        newer = key in self._remembered and held is not None and held.version > self.version
        return not newer and not is_same(held, item)
