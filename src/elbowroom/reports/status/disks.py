"""The disk section of `status`: DiskPools, and the StorageClasses of other CSI drivers."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from elbowroom.api.diskpool import ALL_DISK_POOLS, DRIVER
from elbowroom.api.diskvolume import ALL_DISK_VOLUMES
from elbowroom.api.nodestorage import ALL_NODE_STORAGES, NodeStorage, ThinPoolReport
from elbowroom.cluster import wording
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube.meta import naming_object
from elbowroom.kube.objects.node import ALL_NODES
from elbowroom.kube.objects.storage import ALL_PERSISTENT_VOLUMES
from elbowroom.kube.resource import Query
from elbowroom.reports.status import node_states
from elbowroom.reports.status.node_states import NodeState, Unavailable
from elbowroom.storage.model import capacity_segments, volume_binding
from elbowroom.storage.model.cluster_capacity import ClusterCapacity

_OURS: tuple[Query[Any], ...] = (ALL_NODES, ALL_DISK_POOLS, ALL_NODE_STORAGES, ALL_DISK_VOLUMES)
QUERIES = (*_OURS, *capacity_segments.QUERIES)

THIN_SUFFIX = ":thin"


class ThinUsage(msgspec.Struct, rename="camel"):
    """The physical space of a thin pool, summed over the nodes that have measured it."""

    nodes: int = 0
    size: int = 0
    written: int = 0
    fullest_share: float = 0


class PoolReport(msgspec.Struct, rename="camel"):
    name: str
    driver: str = DRIVER
    nodes: int | None = None
    size: int | None = None
    # Without the reserve, which comes with each new disk and is no sign of rising usage.
    used: int | None = None
    # On the nodes that accept any pod, like `largest_free`.
    free: int | None = None
    largest_free: int | None = None
    # Why a figure is null.
    reason: str | None = None
    thin: ThinUsage | None = None
    # By node name: why its disks are degraded, and why it takes no new volume.
    degraded: dict[str, str] = {}
    obstacles: dict[str, str] = {}
    unavailable: Unavailable | None = None

    @property
    def key(self) -> str:
        """A unique name. Another driver's StorageClass may have the name of a DiskPool."""
        return self.name if self.driver == DRIVER else f"{self.driver}/{self.name}"

    @property
    def thin_key(self) -> str:
        return self.name + THIN_SUFFIX


class NodeFreeSpace(NamedTuple):
    free: int
    name: str
    state: NodeState
    # Other drivers publish neither.
    size: int | None = None
    used: int | None = None
    remark: str = ""

    @property
    def share(self) -> float | None:
        total = (self.used or 0) + self.free
        return self.used / total if self.used is not None and total else None


def report(snapshot: Snapshot) -> list[PoolReport] | None:
    found = [pool for pool, _ in _pools(snapshot)]
    return None if not found and ALL_DISK_POOLS in snapshot.unknown else found


def by_node(snapshot: Snapshot) -> dict[str, list[NodeFreeSpace]]:
    """Return each node's free space, by the pool's key. The fullest node comes first."""
    return {pool.key: sorted(spaces) for pool, spaces in _pools(snapshot)}


def _pools(snapshot: Snapshot) -> Iterator[tuple[PoolReport, list[NodeFreeSpace]]]:
    capacity = volume_binding.cluster_capacity_of(snapshot)
    unknown = (
        snapshot.why_unknown(ALL_NODES)
        or snapshot.why_unknown(ALL_NODE_STORAGES)
        or snapshot.unknown.get(ALL_DISK_VOLUMES)
    )
    storages = {each.name: each for each in snapshot[ALL_NODE_STORAGES]}
    for name, pool in sorted(capacity.pools.items()):
        if reason := pool.problem or unknown:
            yield PoolReport(name, reason=reason), []
        else:
            yield _disk_pool(name, capacity, storages)
    yield from _foreign_pools(snapshot)


def _disk_pool(
    name: str, capacity: ClusterCapacity, storages: dict[str, NodeStorage]
) -> tuple[PoolReport, list[NodeFreeSpace]]:
    found, spaces = PoolReport(name), []
    states = node_states.states_of(
        x for x in capacity.nodes() if name in capacity.node_pools(x.name)
    )
    for node, state in sorted(states.items()):
        node_pool, used = capacity.node_pools(node)[name], 0
        group = next(x for x in storages[node].status.volume_groups if x.name == node_pool.group)
        remarks = []
        if not node_pool.layout.thin_pool:
            used += max(0, group.size - group.free) // node_pool.layout.copies
        for thin in (x for x in group.thin_pools if x.name == node_pool.layout.thin_pool):
            used += thin.virtual_size
            remarks += _count_written(found, thin)
        if condition := storages[node].degraded:
            found.degraded[node] = condition.message
            remarks.append("degraded")
        if node_pool.obstacle:
            found.obstacles[node] = node_pool.obstacle
            remarks.append("takes no volume")
        free = capacity.free(node, name)
        spaces.append(NodeFreeSpace(free, node, state, node_pool.size, used, ", ".join(remarks)))
    found.size, found.used = sum(x.size or 0 for x in spaces), sum(x.used or 0 for x in spaces)
    _count_free(found, spaces)
    return found, spaces


def _count_free(pool: PoolReport, spaces: list[NodeFreeSpace]) -> None:
    free = [each.free for each in spaces if each.state == "ready"]
    pool.nodes, pool.free, pool.largest_free = len(spaces), sum(free), max(free, default=0)
    pool.unavailable = Unavailable()
    for each in spaces:
        if each.state != "ready":
            pool.unavailable.add(each.state, each.used or 0, each.free)


def _count_written(pool: PoolReport, thin: ThinPoolReport) -> list[str]:
    """Add a node's thin pool to the total. LVM measures only active ones; an unused one is 0."""
    written = thin.data_used if thin.virtual_size else thin.data_used or 0
    if written is None or thin.size <= 0:
        return []
    total = pool.thin = pool.thin or ThinUsage()
    total.nodes += 1
    total.size += thin.size
    total.written += written
    total.fullest_share = max(total.fullest_share, round(written / thin.size, 4))
    return [f"{wording.percent(written / thin.size)} written"]


def _foreign_pools(snapshot: Snapshot) -> Iterator[tuple[PoolReport, list[NodeFreeSpace]]]:
    """Report other drivers' classes. They publish only free space, so sum their PVs for usage."""
    pools = capacity_segments.pools(snapshot)
    used = Counter[str]()
    for volume in snapshot[ALL_PERSISTENT_VOLUMES] if pools else ():
        with naming_object(volume):
            used[volume.spec.storage_class_name] += volume.capacity if volume.spec.claim_ref else 0
    why_no_free = snapshot.why_unknown(ALL_NODES)
    reason = why_no_free or snapshot.why_unknown(ALL_PERSISTENT_VOLUMES)
    for pool in pools:
        found = PoolReport(pool.storage_class, pool.driver, reason=reason)
        by_node = pool.free_by_node
        states = node_states.states_of(x for x in snapshot[ALL_NODES] if x.name in by_node)
        spaces = [NodeFreeSpace(free, node, states[node]) for node, free in by_node.items()]
        if not why_no_free:
            _count_free(found, spaces)
            found.largest_free = min(pool.largest_free, found.largest_free or 0)
            if sum(by_node.values()) > pool.free:
                # Nodes share this storage, and each shows all of it.
                found.free, found.unavailable = min(pool.free, found.free or 0), None
        if not reason:
            found.used = used[pool.storage_class]
            found.size = found.used + pool.free
        yield found, spaces
