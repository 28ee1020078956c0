"""Computes what a volume takes from its volume group's disks, or from a thin pool."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from elbowroom.api.diskvolume import Layout
from elbowroom.api.nodestorage import GroupReport
from elbowroom.cluster import wording
from elbowroom.storage.model import thin
from elbowroom.storage.model.volume_requests import in_extents


def rounded(size: int, layout: Layout, extent: int) -> int:
    return in_extents(size, extent * layout.stripes)


def emptiest(free: Mapping[str, int], count: int) -> list[str]:
    """Return the disks for a new volume's legs. The operator and the agent choose alike."""
    return sorted(free, key=lambda disk: (-free[disk], disk))[:count]


def obstacle(report: GroupReport, layout: Layout) -> str | None:
    """Return why the volume group now takes no volume with this layout, of any size."""
    group = f"volume group {report.name}"
    if any(disk.missing for disk in report.disks):
        return f"{group} lacks a disk: run `elbowroom disks replace`"
    if layout.legs > (disks := max(1, len(report.disks))):
        has = wording.counted(disks, "disk")
        return f"{group} has {has}, and a volume needs {layout.legs}: add a disk"
    if not layout.thin_pool:
        return None
    pool = next((each for each in report.thin_pools if each.name == layout.thin_pool), None)
    if pool is None:
        return f"{group} has no thin pool {layout.thin_pool}: make it with lvcreate"
    if full := thin.near_full(pool):
        return f"{full}: add a disk, extend the thin pool, or delete volumes or snapshots"
    return pool.fault or None


@dataclass(frozen=True, slots=True)
class NodePool:
    """A DiskPool on one node."""

    group: str
    # What its volumes could add up to.
    size: int
    extent: int
    reserve: int
    layout: Layout
    obstacle: str | None

    @classmethod
    def of(cls, report: GroupReport, layout: Layout, reserve: int, overcommit: float) -> "NodePool":
        size = report.size // layout.copies
        if layout.thin_pool:
            real = sum(each.size for each in report.thin_pools if each.name == layout.thin_pool)
            size = int(real * overcommit)
        return cls(report.name, size, report.extent_size, reserve, layout, obstacle(report, layout))

    def rounded(self, size: int) -> int:
        return rounded(size, self.layout, self.extent)


@dataclass(slots=True)
class VolumeGroupSpace:
    """The free space of one volume group. Any figure may go below zero."""

    extent: int
    free: int
    # Empty for a group of one disk.
    disks: dict[str, int]
    # By thin pool: what its volumes add up to.
    virtual: dict[str, int]

    @classmethod
    def of(cls, report: GroupReport) -> "VolumeGroupSpace":
        disks = {disk.name: disk.free for disk in report.disks} if len(report.disks) > 1 else {}
        virtual = {pool.name: pool.virtual_size for pool in report.thin_pools}
        return cls(report.extent_size, report.free, disks, virtual)

    def copy(self) -> "VolumeGroupSpace":
        return VolumeGroupSpace(self.extent, self.free, self.disks.copy(), self.virtual.copy())

    def take(self, layout: Layout, amount: int, on: Sequence[str] = ()) -> None:
        """Subtract a new volume, or with `on` the expansion of a volume on those disks."""
        if layout.thin_pool:
            self.virtual[layout.thin_pool] = self.virtual.get(layout.thin_pool, 0) + amount
        elif layout.legs == 1:
            self.free -= amount
            for disk in emptiest(self.disks, len(self.disks)):
                part = max(0, min(amount, self.disks[disk]))
                self.disks[disk] -= part
                amount -= part
        else:
            each = amount // layout.stripes + (0 if on else self._leg_overhead(layout))
            self.free -= each * layout.legs
            for disk in on or emptiest(self.disks, layout.legs):
                self.disks[disk] = self.disks.get(disk, 0) - each

    def left(self, pool: NodePool) -> int:
        """Return the pool's free bytes: negative if more was taken than the pool has."""
        if pool.layout.thin_pool:
            return pool.size - self.virtual.get(pool.layout.thin_pool, 0) - pool.reserve
        left = self.free - pool.reserve
        tightest = min(self.disks.values(), default=0) if pool.layout.legs > 1 else 0
        return min(left, tightest) if tightest < 0 else left

    def largest(self, pool: NodePool, on: Sequence[str] = ()) -> int:
        """Return the largest amount for which `take` leaves the pool at zero or above."""
        layout = pool.layout
        if pool.obstacle:
            return 0
        each = self.left(pool) // layout.legs
        if layout.legs > 1:
            disks = on or emptiest(self.disks, layout.legs)
            each = min(each, *(self.disks.get(disk, 0) for disk in disks))
            each -= 0 if on else self._leg_overhead(layout)
        return max(0, each // self.extent * self.extent) * layout.stripes

    def _leg_overhead(self, layout: Layout) -> int:
        """Return the RAID metadata of one leg: an extent for each copy of a mirror."""
        return self.extent if layout.copies > 1 else 0
