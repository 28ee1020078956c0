"""One node's page of the ledger.

A volume counts once, at the largest of three sizes: what the agent last saw in LVM, what its
record asks for, and what is held for it before it has a record.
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
    """A pool on one node, for passes over thousands: one look-up in place of many."""

    size: int
    # The largest new volume, tentative holds apart.
    free: int
    # None unless it takes new volumes now, each of which costs only its size.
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
    firm_rooms: dict[str, VolumeGroupSpace] = field(default_factory=dict)

    def balance(self) -> None:
        self.spaces = self.firm_rooms = {
            name: VolumeGroupSpace.of(x) for name, x in self.reports.items()
        }
        self.counted = {}
        for report in self.reports.values():
            self.counted |= report.volumes
        for volume, promise in (*self.recorded.items(), *self.held.items()):
            if not promise.tentative:
                self._count(volume, promise)
        for volume, promise in self.held.items():
            if promise.tentative:
                if self.spaces is self.firm_rooms:
                    self.spaces = {name: room.copy() for name, room in self.spaces.items()}
                self._count(volume, promise)

    def balance_of(self, site: NodePool) -> PoolCapacity:
        plain = self.node and not self.suspended and not site.obstacle and site.layout.legs == 1
        left = self.spaces[site.group].left(site) if plain else None
        free = self.firm_rooms[site.group].largest(site)
        return PoolCapacity(site.size, free, left, site.extent)

    def placement(self, volume: str, group: str, planned: Layout) -> VolumePlacement:
        """As LVM has it, if the volume exists."""
        report = self.reports[group]
        if volume in report.volumes:
            return report.placements.get(volume) or VolumePlacement(LINEAR)
        return VolumePlacement(planned)

    def _count(self, volume: str, promise: Reservation) -> None:
        more = promise.size - self.counted.get(volume, 0)
        if more > 0 and promise.group in self.spaces:
            self.counted[volume] = promise.size
            placement = self.placement(volume, promise.group, promise.layout)
            self.spaces[promise.group].take(placement.layout, more, placement.disks)
