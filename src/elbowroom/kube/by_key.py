"""A mapping from `namespace/name` to objects that stores no keys (benchmark `memory`)."""

from collections.abc import Iterator, MutableMapping
from itertools import chain
from typing import Any, TypeVar

from elbowroom.kube.meta import Object

T = TypeVar("T", bound=Object)


class ByKey(MutableMapping[str, T]):
    """Has a table for each namespace, whose keys are the names that the objects hold anyway."""

    def __init__(self) -> None:
        # By a key's prefix: `namespace/`, or "" for cluster-scoped objects. None is empty.
        self._tables: dict[str, dict[str, T]] = {}
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[str]:
        return (prefix + name for prefix, table in self._tables.items() for name in table)

    def __getitem__(self, key: str) -> T:
        namespace, slash, name = key.rpartition("/")
        return self._tables[namespace + slash][name]

    def __setitem__(self, key: str, item: T) -> None:
        namespace, slash, name = key.rpartition("/")
        table, meta = self._tables.setdefault(namespace + slash, {}), item.metadata
        if (old := table.get(name)) is None:
            self._count += 1
        elif old.metadata.name == meta.name:
            # The table keeps the first string, so the new object shares that.
            meta.name = old.metadata.name
        table[meta.name if meta.name == name else name] = item

    def __delitem__(self, key: str) -> None:
        namespace, slash, name = key.rpartition("/")
        table = self._tables[namespace + slash]
        del table[name]
        self._count -= 1
        if not table:
            del self._tables[namespace + slash]

    def get(self, key: str, default: Any = None) -> Any:
        """As inherited, but a miss raises no exception on the way, which is quicker."""
        namespace, slash, name = key.rpartition("/")
        table = self._tables.get(namespace + slash)
        return table.get(name, default) if table else default

    def objects(self) -> Iterator[T]:
        return chain.from_iterable(map(dict.values, self._tables.values()))

    def in_namespace(self, namespace: str) -> list[T]:
        return list(self._tables.get(f"{namespace}/", {}).values())

    def copy(self) -> "ByKey[T]":
        copy = ByKey[T]()
        copy._tables = {prefix: table.copy() for prefix, table in self._tables.items()}
        copy._count = self._count
        return copy
