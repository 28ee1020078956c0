"""The reported space and the reservations of one node.

A volume counts once, at the largest of three sizes: its LV's in the agent's last report, its
DiskVolume's, and the one that is held for it in memory until the DiskVolume is written.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from elbowroom.api.diskvolume import LINEAR, Layout
from elbowroom.api.nodestorage import GroupReport, VolumePlacement
from elbowroom.kube.objects.node import Node
from elbowroom.storage.model.volume_group_space import NodePool, VolumeGroupSpace


@dataclass(frozen=True, slots=True)
class Reservation:
    group: str
    size: int
    layout: Layout
    # A guess at the scheduler's choice, too short-lived to be worth publishing.
    tentative: bool = False


class PoolCapacity(NamedTuple):
    """A pool's figures on one node, precomputed for passes over thousands of nodes."""

    size: int
    # The largest new volume, ignoring tentative holds.
    free: int
    # None unless the pool takes new volumes now, and each costs only its own size.
    left: int | None
    extent: int


@dataclass(slots=True)
class NodeCapacity:
    node: Node | None = None
    reports: dict[str, GroupReport] = field(default_factory=dict)
    recorded: dict[str, Reservation] = field(default_factory=dict)
    held: dict[str, Reservation] = field(default_factory=dict)
    # Each reason for which the node takes no new volume.
    suspended: set[str] = field(default_factory=set)
    # Derived from the above.
    node_pools: dict[str, NodePool] = field(default_factory=dict)
    counted: dict[str, int] = field(default_factory=dict)
    spaces: dict[str, VolumeGroupSpace] = field(default_factory=dict)
    # The same without the tentative holds.
    firm_spaces: dict[str, VolumeGroupSpace] = field(default_factory=dict)

    def recompute(self) -> None:
        self.firm_spaces = {name: VolumeGroupSpace.of(x) for name, x in self.reports.items()}
        self.spaces = self.firm_spaces
        self.counted = {}
        for report in self.reports.values():
            self.counted |= report.volumes
        for name, reservation in (*self.recorded.items(), *self.held.items()):
            if not reservation.tentative:
                self._count(name, reservation)
        for name, reservation in self.held.items():
            if reservation.tentative:
                if self.spaces is self.firm_spaces:
                    self.spaces = {name: space.copy() for name, space in self.spaces.items()}
                self._count(name, reservation)

    def capacity_of(self, pool: NodePool) -> PoolCapacity:
        plain = self.node and not self.suspended and not pool.obstacle and pool.layout.legs == 1
        left = self.spaces[pool.group].left(pool) if plain else None
        free = self.firm_spaces[pool.group].largest(pool)
        return PoolCapacity(pool.size, free, left, pool.extent)

    def placement(self, name: str, group: str, planned: Layout) -> VolumePlacement:
        """Return the LV's layout and disks, or the planned layout if there is no LV yet."""
        report = self.reports[group]
        if name in report.volumes:
            return report.placements.get(name) or VolumePlacement(LINEAR)
        return VolumePlacement(planned)

    def _count(self, name: str, reservation: Reservation) -> None:
        more = reservation.size - self.counted.get(name, 0)
        if more > 0 and reservation.group in self.spaces:
            self.counted[name] = reservation.size
            placement = self.placement(name, reservation.group, reservation.layout)
            self.spaces[reservation.group].take(placement.layout, more, placement.disks)
