"""What is free on each node, with everything that is promised counted as spent."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence

from elbowroom.api.diskpool import TOPOLOGY_LABEL
from elbowroom.api.diskvolume import LINEAR, DiskVolume
from elbowroom.api.nodestorage import GroupReport, PoolSpace
from elbowroom.kube.objects.node import Node
from elbowroom.storage.model.node_capacity import NodeCapacity, PoolCapacity, Reservation
from elbowroom.storage.model.pools import Pool
from elbowroom.storage.model.volume_group_space import NodePool, VolumeGroupSpace
from elbowroom.storage.model.volume_requests import VolumeRequest, in_extents


def _promise_of(volume: DiskVolume) -> Reservation | None:
    """An order to remove it frees nothing: the agent may have made it, and not yet reported it."""
    spec, phase = volume.spec, volume.status.phase
    # One that is being adopted is in LVM already, as someone else's.
    if phase not in ("Pending", "Ready", "Removing") or (phase == "Pending" and spec.adopt):
        return None
    change = volume.pending_change
    return Reservation(spec.volume_group, max(spec.size, change.size if change else 0), spec.layout)


class ClusterCapacity:
    def __init__(self) -> None:
        self.pools: dict[str, Pool] = {}
        self._books: dict[str, NodeCapacity] = {}
        self._balances: dict[str, dict[str, PoolCapacity]] = {}
        # By volume. More than one node may have it after a failed create.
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
            for node in list(self._books):
                self._locate_pools(node)

    def set_node(self, name: str, node: Node | None) -> None:
        books = self._open(name)
        old, books.node = books.node, node
        if (old and old.metadata.labels) != (node and node.metadata.labels):
            self._locate_pools(name)

    def set_reports(self, node: str, reports: Iterable[GroupReport]) -> None:
        by_name = {report.name: report for report in reports}
        if by_name != self._open(node).reports:
            self._books[node].reports = by_name
            self._locate_pools(node)

    def set_volume(self, old: DiskVolume | None, new: DiskVolume | None) -> None:
        volume = new or old
        assert volume
        node, former = (each.intended_node if each else "" for each in (new, old))
        if former and former != node:
            self._count_volume(former, volume, present=False)
        if node:
            self._count_volume(node, volume, present=True)

    def _count_volume(self, node: str, volume: DiskVolume, present: bool) -> None:
        if volume.spec.leftover:
            self.suspend(node, volume.name, present)
            return
        recorded = self._open(node).recorded
        promise = _promise_of(volume) if present else None
        if recorded.get(volume.name) != promise:
            if promise:
                recorded[volume.name] = promise
            else:
                del recorded[volume.name]
            self._balance(node)

    def suspend(self, node: str, reason: str, suspended: bool) -> None:
        """A node takes no new volume while any reason stands."""
        reasons = self._open(node).suspended
        (reasons.add if suspended else reasons.discard)(reason)
        self._balance(node)

    def hold(self, node: str, needs: Sequence[VolumeRequest], *, tentative: bool = False) -> None:
        """Counts the needs as spent on this node, and on no other, until they are released."""
        self.release(need.volume for need in needs if self._held_on.get(need.volume) != node)
        books = self._books[node]
        for need in needs:
            site = books.node_pools[need.pool]
            books.held[need.volume] = Reservation(
                site.group, site.rounded(need.size), site.layout, tentative
            )
            self._held_on[need.volume] = node
        self._balance(node)

    def hold_growth(self, volume: DiskVolume, size: int) -> None:
        promise = Reservation(volume.spec.volume_group, size, volume.spec.layout)
        self._open(volume.spec.node).held[volume.name] = promise
        self._held_on[volume.name] = volume.spec.node
        self._balance(volume.spec.node)

    def release(self, volumes: Iterable[str], *, only_tentative: bool = False) -> None:
        for volume in volumes:
            node = self._held_on.get(volume)
            if node and (self._books[node].held[volume].tentative or not only_tentative):
                del self._held_on[volume], self._books[node].held[volume]
                self._balance(node)

    def is_firmly_held(self, volume: str) -> bool:
        node = self._held_on.get(volume)
        return node is not None and not self._books[node].held[volume].tentative

    def held_on(self, volume: str) -> str | None:
        return self._held_on.get(volume)

    def nodes(self) -> Iterator[Node]:
        """The nodes that have at least one pool."""
        return (books.node for books in self._books.values() if books.node_pools and books.node)

    def node_pools(self, node: str) -> dict[str, NodePool]:
        books = self._books.get(node)
        return books.node_pools if books else {}

    def spare(self, node: str, needs: Sequence[VolumeRequest]) -> int | None:
        """What the tightest group would have left; negative if the needs do not fit together.

        None if the node cannot offer one of the pools. What is held for the needs is theirs to use.
        """
        books = self._books.get(node)
        if books is None or books.node is None or books.suspended:
            return None
        spaces: dict[str, VolumeGroupSpace] = {}
        node_pools = []
        for need in needs:
            site = books.node_pools.get(need.pool)
            if site is None or site.obstacle or not need.may_be_on(books.node):
                return None
            cost = max(0, site.rounded(need.size) - books.counted.get(need.volume, 0))
            if len(needs) == 1 and site.layout.legs == 1:
                return books.spaces[site.group].left(site) - cost
            if site.group not in spaces:
                spaces[site.group] = books.spaces[site.group].copy()
            if cost:
                spaces[site.group].take(site.layout, cost)
            node_pools.append(site)
        return min(spaces[site.group].left(site) for site in node_pools)

    def spares(self, nodes: Sequence[str], needs: Sequence[VolumeRequest]) -> list[int | None]:
        """As `spare` for each node, and far quicker for plain claims of one pool."""
        pool = needs[0].pool
        if any(need.pool != pool or need.node or need.storage_class for need in needs):
            return [self.spare(node, needs) for node in nodes]
        cost = functools.cache(lambda extent: sum(in_extents(x.size, extent) for x in needs))
        paid_on = {node for need in needs for node in self._counted_on.get(need.volume, ())}
        return [
            self.spare(node, needs)
            if balance is None or balance.left is None or node in paid_on
            else balance.left - cost(balance.extent)
            for node, balance in zip(nodes, map(self.balances(pool).get, nodes), strict=True)
        ]

    def balances(self, pool: str) -> Mapping[str, PoolCapacity]:
        """By node, for each that has the pool."""
        return self._balances.get(pool, {})

    def fits(self, node: str, needs: Sequence[VolumeRequest]) -> bool:
        spare = self.spare(node, needs)
        return spare is not None and spare >= 0

    def free(self, node: str, pool: str) -> int:
        """The largest new volume that fits, tentative holds apart."""
        return self._balances[pool][node].free

    def offer(self, node: str, pool: str) -> int:
        """What to tell the scheduler, which tests a held claim again and must still let it pass."""
        books = self._books[node]
        group = books.node_pools[pool].group
        held = (
            promise.size
            for volume, promise in books.held.items()
            if promise.group == group and not promise.tentative and volume not in books.recorded
        )
        return (
            0
            if books.suspended or books.node_pools[pool].obstacle
            else max(self.free(node, pool), *held, 0)
        )

    def spaces(self, node: str) -> list[PoolSpace]:
        node_pools = sorted(self.node_pools(node).items())
        return [
            PoolSpace(pool, site.group, site.size, self.free(node, pool), site.obstacle or "")
            for pool, site in node_pools
        ]

    def site_of(self, volume: DiskVolume) -> NodePool | None:
        """Where it is, whatever has become of its pool. None while its group is not reported."""
        spec, books = volume.spec, self._books.get(volume.spec.node)
        if books is None or spec.volume_group not in books.reports:
            return None
        layout = books.placement(volume.name, spec.volume_group, spec.layout).layout
        pool = self.pools.get(spec.pool) or Pool(spec.pool)
        return NodePool.of(books.reports[spec.volume_group], layout, pool.reserve, pool.overcommit)

    def room_beside(self, volume: DiskVolume) -> int:
        """The largest copy of a thin volume that fits."""
        site = self.site_of(volume)
        return self._books[volume.spec.node].spaces[site.group].largest(site) if site else 0

    def growth(self, volume: DiskVolume, size: int) -> tuple[int, int] | None:
        """The size in whole extents, and the largest that the volume can have."""
        if (site := self.site_of(volume)) is None:
            return None
        books = self._books[volume.spec.node]
        disks = books.placement(volume.name, site.group, LINEAR).disks
        more = books.spaces[site.group].largest(site, disks)
        return site.rounded(size), books.counted.get(volume.name, 0) + more

    def whereabouts(self, volume: str) -> tuple[str, str, int] | None:
        """The node, group and size of a logical volume. Slow: for one that has no record."""
        for node, books in self._books.items():
            for report in books.reports.values():
                if volume in report.volumes:
                    return node, report.name, report.volumes[volume]
        return None

    def _open(self, node: str) -> NodeCapacity:
        if node not in self._books:
            self._books[node] = NodeCapacity()
        return self._books[node]

    def _locate_pools(self, node: str) -> None:
        books = self._books[node]
        labels = books.node.metadata.labels if books.node else {}
        for name in books.node_pools:
            del self._balances[name][node]
        books.node_pools = {}
        # The kubelet sets this label once the agent has registered, and volumes are pinned by it.
        for pool in self.pools.values() if TOPOLOGY_LABEL in labels else ():
            if report := books.reports.get(pool.group_for(labels) or ""):
                books.node_pools[pool.name] = NodePool.of(
                    report, pool.layout, pool.reserve, pool.overcommit
                )
        self._balance(node)

    def _balance(self, node: str) -> None:
        books = self._books[node]
        before = books.counted.keys()
        books.balance()
        for volume in before ^ books.counted.keys():
            if nodes := set(self._counted_on.pop(volume, ())) ^ {node}:
                self._counted_on[volume] = tuple(nodes)
        for pool, site in books.node_pools.items():
            self._balances.setdefault(pool, {})[node] = books.balance_of(site)
        self._changed.add(node)
        if not (books.node or books.reports or books.recorded or books.held or books.suspended):
            del self._books[node]
