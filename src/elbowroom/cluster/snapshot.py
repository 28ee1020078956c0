from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypeVar

from elbowroom.cluster import leases
from elbowroom.cluster.trust import DEFAULT_TRUST, OPERATOR_NAMESPACE_QUERIES, EvidenceQuery, Trust
from elbowroom.kube.meta import Object, utc_now
from elbowroom.kube.objects.cluster import Lease
from elbowroom.kube.resource import Query

if TYPE_CHECKING:
    from elbowroom.kube.cache import Cache
    from elbowroom.kube.unreadable import Unreadable

T = TypeVar("T", bound=Object)

# The prefix in `Snapshot.unknown` for a query that lacks only its unreadable objects.
UNREADABLE = "cannot read "


@dataclass
class Snapshot:
    """The results of some queries at one moment, from the API server, the caches or a file."""

    time: datetime
    # False for a file, which may lack objects that exist, unless it is an untouched snapshot.
    live: bool = True
    # For each query that could not be read, why not.
    unknown: dict[Query[Any], str] = field(default_factory=dict)
    # The queries that `elbowroom snapshot` answered in full, if one of the files came from it.
    recorded: frozenset[Query[Any]] = frozenset()
    # Gains the operator's namespace when an object with status.operatorNamespace is added.
    trust: Trust = DEFAULT_TRUST
    # The keys of the Leases that are being renewed, if the reader has been watching them.
    renewed_leases: frozenset[str] | None = None
    # For each query, the objects that are left out of it because they cannot be read.
    unreadable: dict[Query[Any], list["Unreadable"]] = field(default_factory=dict)
    # The queries that other files answer, even if with no object.
    answered: frozenset[Query[Any]] = frozenset()
    # The kubeconfig context, or the files, that a command read it from.
    source: str = ""
    _objects: dict[Query[Any], Sequence[Any]] = field(default_factory=dict)

    @classmethod
    def of(cls, caches: Iterable["Cache[Any]"], trust: Trust = DEFAULT_TRUST) -> "Snapshot":
        """Copy the caches' references. Later changes leave it alone, so a thread may read it."""
        snapshot = cls(utc_now(), trust=trust)
        for cache in caches:
            snapshot[cache.query] = cache
            if why := cache.why_unlisted:
                snapshot.unknown[cache.query] = why
        return snapshot

    def note_unreadable(self, query: Query[Any], items: Iterable["Unreadable"]) -> None:
        """Record unreadable objects, and mark the query unknown so they do not count as absent."""
        if found := sorted(items, key=lambda item: item.key):
            self.unreadable[query] = found
            self.unknown[query] = _cannot_read(found[0])

    def __getitem__(self, query: Query[T]) -> Sequence[T]:
        found = self.unfiltered(query)
        return list(filter(self.trust.covers, found)) if isinstance(query, EvidenceQuery) else found

    def unfiltered(self, query: Query[T]) -> Sequence[T]:
        """Return the query's objects in every namespace, trusted or not."""
        return self._objects.get(query, ())

    def untrusted(self, query: Query[T]) -> list[T]:
        return [item for item in self.unfiltered(query) if not self.trust.covers(item)]

    def is_renewed(self, lease: Lease) -> bool:
        if self.renewed_leases is None:
            return leases.looks_renewed(lease, self.time)
        return lease.key in self.renewed_leases

    def copy(self) -> "Snapshot":
        """Return a shallow copy, which shares the objects themselves."""
        return replace(self, unknown=dict(self.unknown), _objects=dict(self._objects))

    def is_complete(self, query: Query[Any]) -> bool:
        """Whether the query's result is complete. A file with one object of a kind has them all."""
        listed = self.live or query in self.recorded or query in self.answered
        return (listed or bool(self.unfiltered(query))) and query not in self.unknown

    def why_unknown(self, query: Query[Any]) -> str | None:
        """Say why the query may lack objects, or return None if it is complete.

        The kind may be forbidden, missing from a file, or have an object that cannot be read.
        """
        if self.is_complete(query):
            return None
        return self.unknown.get(query) or f"the file has no {_plural(query)}"

    def why_unlisted(self, query: Query[Any]) -> str | None:
        """As `why_unknown`, but None if the query lacks only the objects in `unreadable`."""
        why = self.why_unknown(query)
        return None if why and why.startswith(UNREADABLE) else why

    def why_unknown_on(self, query: Query[Any], node: str) -> str | None:
        """As `why_unknown`, for the pods, PVCs or DiskVolumes of one node."""
        here = (each for each in self.unreadable.get(query, ()) if each.node in (node, None))
        return self.why_unlisted(query) or next(map(_cannot_read, here), None)

    def is_preview(self, item: Object) -> bool:
        """Whether the object is a manifest that no API server has checked yet."""
        return not self.live and not item.metadata.resource_version

    def __setitem__(self, query: Query[T], objects: Iterable[T]) -> None:
        self._objects[query] = list(objects)
        if query in OPERATOR_NAMESPACE_QUERIES:
            self.trust = self.trust.including_operators_of(self._objects[query])


def _cannot_read(item: "Unreadable") -> str:
    return f"{UNREADABLE}{item.key}: {item.problem}"


def _plural(query: Query[Any]) -> str:
    """Spell the query with its kind's capitals: `StorageClasses`, or `ConfigMap kube-proxy`."""
    kind, plural = query.resource.kind, query.resource.plural
    name = f"{kind} {query.name}" if query.name else kind[:-1] + plural[len(kind) - 1 :]
    return f"{name} in {query.namespace}" if query.namespace else name
