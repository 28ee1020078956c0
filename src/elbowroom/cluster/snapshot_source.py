from collections.abc import Iterable
from typing import Any

from elbowroom.cluster.snapshot import Snapshot
from elbowroom.cluster.trust import DEFAULT_TRUST
from elbowroom.kube.cache import Caches
from elbowroom.kube.resource import Query


class SnapshotSource:
    """Takes snapshots of the shared caches. A kind that RBAC forbids is marked unknown."""

    def __init__(self, caches: Caches, queries: Iterable[Query[Any]]) -> None:
        self._caches = [caches.of(query, optional=True) for query in queries]
        self._trust = DEFAULT_TRUST.including(caches.trusted_namespaces)

    def snapshot(self) -> Snapshot:
        return Snapshot.of(self._caches, self._trust)
