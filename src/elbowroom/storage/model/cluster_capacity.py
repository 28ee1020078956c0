"""Tracks the free space of every pool on every node, with all reservations counted as used."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from elbowroom.api.diskpool import TOPOLOGY_LABEL
from elbowroom.api.diskvolume import LINEAR, DiskVolume
from elbowroom.api.nodestorage import GroupReport, PoolSpace
from elbowroom.kube.meta import find_condition
from elbowroom.kube.objects.node import Node
from elbowroom.storage.model.node_capacity import NodeCapacity, PoolCapacity, Reservation
from elbowroom.storage.model.pools import Pool
from elbowroom.storage.model.volume_group_space import NodePool, VolumeGroupSpace
from elbowroom.storage.model.volume_requests import VolumeRequest, in_extents


def _reservation_of(volume: DiskVolume) -> Reservation | None:
    """Return a DiskVolume's space. spec.removal frees none: the LV may exist unreported."""
    spec, phase = volume.spec, volume.status.phase
    # An LV that is being adopted is in the report already, as another driver's.
    if phase not in ("Pending", "Ready", "Removing") or (phase == "Pending" and spec.adopt):
        return None
    change = volume.pending_change
    return Reservation(spec.volume_group, max(spec.size, change.size if change else 0), spec.layout)


def _is_down(node: Node | None) -> bool:
    ready = find_condition(node.status.conditions, "Ready") if node else None
    return ready is not None and ready.status != "True"


class ClusterCapacity:
    def __init__(self) -> None:
        self.pools: dict[str, Pool] = {}
        self._nodes: dict[str, NodeCapacity] = {}
        self._by_pool: dict[str, dict[str, PoolCapacity]] = {}
        # By volume: the nodes that count it. There may be several after a failed create.
        self._counted_on: dict[str, tuple[str, ...]] = {}
        self._held_on: dict[str, str] = {}
        self._changed: set[str] = set()

    def take_changed_nodes(self) -> set[str]:
        changed, self._changed = self._changed, set()
        return changed

    def set_pool(self, name: str, pool: Pool | None) -> None:
        if self.pools.get(name) != pool:
            if pool:
                self.pools[name] = pool
            else:
                del self.pools[name]
            for node in list(self._nodes):
                self._match_pools(node)

    def set_node(self, name: str, node: Node | None) -> None:
        state = self._state_of(name)
        old, state.node = state.node, node
        if (old and old.metadata.labels) != (node and node.metadata.labels):
            self._match_pools(name)
        elif _is_down(old) != _is_down(node):
            self._changed.add(name)

    def set_reports(self, node: str, reports: Iterable[GroupReport]) -> None:
        by_name = {report.name: report for report in reports}
        if by_name != self._state_of(node).reports:
            self._nodes[node].reports = by_name
            self._match_pools(node)

    def set_volume(self, old: DiskVolume | None, new: DiskVolume | None) -> None:
        node, former = (each.intended_node if each else "" for each in (new, old))
        if old and former and former != node:
            self._count_volume(former, new or old, present=False)
        if new and node:
            self._count_volume(node, new, present=True)

    def _count_volume(self, node: str, volume: DiskVolume, present: bool) -> None:
        if volume.spec.leftover:
            self.suspend(node, volume.name, present)
            return
        recorded = self._state_of(node).recorded
        reservation = _reservation_of(volume) if present else None
        if recorded.get(volume.name) != reservation:
            if reservation:
                recorded[volume.name] = reservation
            else:
                del recorded[volume.name]
            self._recompute(node)

    def suspend(self, node: str, reason: str, suspended: bool) -> None:
        """Add or remove a reason for which the node takes no new volume."""
        reasons = self._state_of(node).suspended
        (reasons.add if suspended else reasons.discard)(reason)
        self._recompute(node)

    def hold(self, node: str, requests: Sequence[VolumeRequest], tentative: bool = False) -> None:
        """Reserve the requests' space on this node, and on no other, until `release`."""
        self.release(each.volume for each in requests if self._held_on.get(each.volume) != node)
        state = self._nodes[node]
        for request in requests:
            pool = state.node_pools[request.pool]
            size = pool.rounded(request.size)
            state.held[request.volume] = Reservation(pool.group, size, pool.layout, tentative)
            self._held_on[request.volume] = node
        self._recompute(node)

    def hold_volume(self, volume: DiskVolume, size: int) -> None:
        reservation = Reservation(volume.spec.volume_group, size, volume.spec.layout)
        self._state_of(volume.spec.node).held[volume.name] = reservation
        self._held_on[volume.name] = volume.spec.node
        self._recompute(volume.spec.node)

    def release(self, volumes: Iterable[str], *, only_tentative: bool = False) -> None:
        for volume in volumes:
            node = self._held_on.get(volume)
            if node and (self._nodes[node].held[volume].tentative or not only_tentative):
                del self._held_on[volume], self._nodes[node].held[volume]
                self._recompute(node)

    def is_firmly_held(self, volume: str) -> bool:
        node = self._held_on.get(volume)
        return node is not None and not self._nodes[node].held[volume].tentative

    def held_on(self, volume: str) -> str | None:
        return self._held_on.get(volume)

    def nodes(self) -> Iterator[Node]:
        """Yield the nodes that have at least one pool."""
        return (state.node for state in self._nodes.values() if state.node_pools and state.node)

    def reports(self, node: str) -> list[GroupReport]:
        known = self._nodes.get(node)
        return list(known.reports.values()) if known else []

    def node_pools(self, node: str) -> dict[str, NodePool]:
        state = self._nodes.get(node)
        return state.node_pools if state else {}

    def spare(self, node: str, requests: Sequence[VolumeRequest]) -> int | None:
        """Return the bytes left in the fullest volume group: negative if the requests do not fit.

        None means that the node cannot serve one at any size. Their own holds count as free.
        """
        state = self._nodes.get(node)
        if state is None or state.node is None or state.suspended:
            return None
        spaces: dict[str, VolumeGroupSpace] = {}
        node_pools = []
        for request in requests:
            node_pool = state.node_pools.get(request.pool)
            if node_pool is None or node_pool.obstacle or not request.may_be_on(state.node):
                return None
            cost = max(0, node_pool.rounded(request.size) - state.counted.get(request.volume, 0))
            if len(requests) == 1 and node_pool.layout.legs == 1:
                return state.spaces[node_pool.group].left(node_pool) - cost
            if node_pool.group not in spaces:
                spaces[node_pool.group] = state.spaces[node_pool.group].copy()
            if cost:
                spaces[node_pool.group].take(node_pool.layout, cost)
            node_pools.append(node_pool)
        return min(spaces[node_pool.group].left(node_pool) for node_pool in node_pools)

    def spares(self, nodes: Sequence[str], requests: Sequence[VolumeRequest]) -> list[int | None]:
        """Return `spare` for each node. This is far quicker for plain requests in one pool."""
        pool = requests[0].pool
        if any(x.pool != pool or x.node or x.storage_class for x in requests):
            return [self.spare(node, requests) for node in nodes]
        cost = functools.cache(lambda extent: sum(in_extents(x.size, extent) for x in requests))
        counted_on = {node for x in requests for node in self._counted_on.get(x.volume, ())}
        by_node = self.pool_capacities(pool)
        return [
            self.spare(node, requests)
            if each is None or each.left is None or node in counted_on
            else each.left - cost(each.extent)
            for node, each in zip(nodes, map(by_node.get, nodes), strict=True)
        ]

    def pool_capacities(self, pool: str) -> Mapping[str, PoolCapacity]:
        """Return the pool's figures by node."""
        return self._by_pool.get(pool, {})

    def fits(self, node: str, requests: Sequence[VolumeRequest]) -> bool:
        spare = self.spare(node, requests)
        return spare is not None and spare >= 0

    def free(self, node: str, pool: str) -> int:
        """Return the size of the largest new volume that fits, ignoring tentative holds."""
        return self._by_pool[pool][node].free

    def reported_free(self, node: str, pool: str) -> int:
        """Return the free space for status and metrics. A node that is not Ready has none."""
        return 0 if _is_down(self._nodes[node].node) else self.free(node, pool)

    def published_size(self, node: str, pool: str) -> int:
        """Return the size to publish. The scheduler tests a held PVC again, and it must pass."""
        state = self._nodes[node]
        if state.suspended or state.node_pools[pool].obstacle:
            return 0
        group = state.node_pools[pool].group
        held = (x for name, x in state.held.items() if name not in state.recorded)
        sizes = (x.size for x in held if x.group == group and not x.tentative)
        return max(self.free(node, pool), *sizes, 0)

    def spaces(self, node: str) -> list[PoolSpace]:
        return [
            PoolSpace(name, pool.group, pool.size, self.free(node, name), pool.obstacle or "")
            for name, pool in sorted(self.node_pools(node).items())
        ]

    def reported_spaces(self, node: str) -> list[PoolSpace]:
        return [replace(x, free=self.reported_free(node, x.name)) for x in self.spaces(node)]

    def pool_of(self, volume: DiskVolume) -> NodePool | None:
        """Return the volume's pool, even if the DiskPool is gone. None if its VG is unreported."""
        spec, state = volume.spec, self._nodes.get(volume.spec.node)
        if state is None or spec.volume_group not in state.reports:
            return None
        layout = state.placement(volume.name, spec.volume_group, spec.layout).layout
        pool = self.pools.get(spec.pool) or Pool(spec.pool)
        return NodePool.of(state.reports[spec.volume_group], layout, pool.reserve, pool.overcommit)

    def largest_copy(self, volume: DiskVolume) -> int:
        """Return the size of the largest copy of a thin volume that fits."""
        pool = self.pool_of(volume)
        return self._nodes[volume.spec.node].spaces[pool.group].largest(pool) if pool else 0

    def expansion_limits(self, volume: DiskVolume, size: int) -> tuple[int, int] | None:
        """Return `size` in whole extents, and the largest size that the volume can expand to."""
        if (node_pool := self.pool_of(volume)) is None:
            return None
        state = self._nodes[volume.spec.node]
        disks = state.placement(volume.name, node_pool.group, LINEAR).disks
        more = state.spaces[node_pool.group].largest(node_pool, disks)
        return node_pool.rounded(size), state.counted.get(volume.name, 0) + more

    def locate(self, volume: str) -> tuple[str, str, int] | None:
        """Return an LV's node, volume group and size. This searches every node's report."""
        for node, state in self._nodes.items():
            for report in state.reports.values():
                if volume in report.volumes:
                    return node, report.name, report.volumes[volume]
        return None

    def _state_of(self, node: str) -> NodeCapacity:
        if node not in self._nodes:
            self._nodes[node] = NodeCapacity()
        return self._nodes[node]

    def _match_pools(self, node: str) -> None:
        state = self._nodes[node]
        labels = state.node.metadata.labels if state.node else {}
        for name in state.node_pools:
            del self._by_pool[name][node]
        state.node_pools = {}
        # The kubelet sets this label once the agent has registered, and volumes are pinned by it.
        for pool in self.pools.values() if TOPOLOGY_LABEL in labels else ():
            if report := state.reports.get(pool.group_for(labels) or ""):
                node_pool = NodePool.of(report, pool.layout, pool.reserve, pool.overcommit)
                state.node_pools[pool.name] = node_pool
        self._recompute(node)

    def _recompute(self, node: str) -> None:
        state = self._nodes[node]
        before = state.counted.keys()
        state.recompute()
        for volume in before ^ state.counted.keys():
            if nodes := set(self._counted_on.pop(volume, ())) ^ {node}:
                self._counted_on[volume] = tuple(nodes)
        for pool, node_pool in state.node_pools.items():
            self._by_pool.setdefault(pool, {})[node] = state.capacity_of(node_pool)
        self._changed.add(node)
        if not (state.node or state.reports or state.recorded or state.held or state.suspended):
            del self._nodes[node]
