"""The operator's own `ClusterState` over a snapshot, so that a plan sees what a roll would."""

from typing import cast

from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube.cache import Caches
from elbowroom.kube.resource import Query
from elbowroom.kube.store import Store, T
from elbowroom.kube.unreadable import UnreadableObjects
from elbowroom.nodegroups.cluster_cache import CachedClusterState


class _FixedCache(Store[T]):
    def __init__(self, snapshot: Snapshot, query: Query[T]) -> None:
        super().__init__()
        self.query, self.unreadable = query, UnreadableObjects(str(query))
        self.installed, self.forbidden = True, None
        for item in snapshot[query]:
            self._set(item.key, item)


class _FixedCaches:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    def of(self, query: Query[T], *, optional: bool = False) -> _FixedCache[T]:
        return _FixedCache(self._snapshot, query)


def cluster_state_of(snapshot: Snapshot) -> CachedClusterState:
    # The methods of ClusterState only read the caches' objects and indexes.
    return CachedClusterState(cast("Caches", _FixedCaches(snapshot)))
