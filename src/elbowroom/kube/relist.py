"""Compares a list with a store page by page, so that no second copy of the objects builds up."""

from collections.abc import Iterator
from typing import Generic, TypeVar

from elbowroom.kube.by_key import ByKey
from elbowroom.kube.meta import Object
from elbowroom.kube.replies import Listing
from elbowroom.kube.unreadable import Unreadable

T = TypeVar("T", bound=Object)


def _is_same_version(cached: Object | None, item: Object | None) -> bool:
    if cached is None or item is None:
        return cached is item
    ours, theirs = cached.metadata, item.metadata
    return ours.resource_version == theirs.resource_version and ours.uid == theirs.uid


class RelistDiff(Generic[T]):
    """The changes that make a store equal to a list. With no page added, the list is empty."""

    def __init__(self, cached: ByKey[T], assumed: set[str]) -> None:
        """The cache adds to `assumed` each key that it sets in `cached` during the list."""
        self.version = 0
        self.unreadable: list[Unreadable] = []
        self._cached = cached
        self._assumed = assumed
        self._changed = ByKey[T]()
        self._unseen = cached.copy()

    def add(self, page: Listing[T]) -> None:
        self.version = page.version
        self.unreadable += page.unreadable
        for item in page.items:
            key = item.key
            if self._unseen.get(key):
                del self._unseen[key]
            if key in self._assumed or not _is_same_version(self._cached.get(key), item):
                item.compact()
                self._changed[key] = item

    def changes(self) -> Iterator[tuple[str, T | None]]:
        """Yield what to set, or None to remove. An assumed object newer than the list stays."""
        unreadable = {each.key for each in self.unreadable}
        yield from ((key, x) for x in self._changed.objects() if self._differs(key := x.key, x))
        gone = (key for key in self._unseen if key not in unreadable)
        yield from ((key, None) for key in gone if self._differs(key, None))
        # A late reply may have brought back what the list no longer has.
        while late := [
            key
            for key in self._assumed - unreadable
            if key not in self._changed and self._differs(key, None)
        ]:
            yield from ((key, None) for key in late if self._differs(key, None))

    def _differs(self, key: str, item: T | None) -> bool:
        cached = self._cached.get(key)
        newer = key in self._assumed and cached is not None and cached.version > self.version
        return not newer and not _is_same_version(cached, item)
