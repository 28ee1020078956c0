"""What a volume really takes from its group: of each disk, or of a thin pool."""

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
    """The disks for a new volume's legs. The ledger and the agent choose alike."""
    return sorted(free, key=lambda disk: (-free[disk], disk))[:count]


def obstacle(report: GroupReport, layout: Layout) -> str | None:
    """Why the group takes no such volume now, of whatever size."""
    if any(disk.missing for disk in report.disks):
        return f"volume group {report.name} lacks a disk: run `elbowroom disks replace`"
    if layout.legs > (disks := max(1, len(report.disks))):
        has = wording.counted(disks, "disk")
        return f"volume group {report.name} has {has}, and a volume needs {layout.legs}: add a disk"
    if not layout.thin_pool:
        return None
    pool = next((each for each in report.thin_pools if each.name == layout.thin_pool), None)
    if pool is None:
        return (
            f"volume group {report.name} has no thin pool {layout.thin_pool}: make it with lvcreate"
        )
    if full := thin.near_full(pool):
        return f"{full}: add a disk, extend the thin pool, or delete volumes or snapshots"
    return pool.fault or None


@dataclass(frozen=True, slots=True)
class NodePool:
    """A pool on one node."""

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
    """What is left of one group. Any figure may go below zero."""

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
        """For a new volume, or with `on` for the growth of one that is on those disks."""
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

    def left(self, site: NodePool) -> int:
        """Negative if more was taken than the site has."""
        if site.layout.thin_pool:
            return site.size - self.virtual.get(site.layout.thin_pool, 0) - site.reserve
        left = self.free - site.reserve
        tightest = min(self.disks.values(), default=0) if site.layout.legs > 1 else 0
        return min(left, tightest) if tightest < 0 else left

    def largest(self, site: NodePool, on: Sequence[str] = ()) -> int:
        """The most that `take` can be given."""
        layout = site.layout
        if site.obstacle:
            return 0
        each = self.left(site) // layout.legs
        if layout.legs > 1:
            disks = on or emptiest(self.disks, layout.legs)
            each = min(each, *(self.disks.get(disk, 0) for disk in disks))
            each -= 0 if on else self._leg_overhead(layout)
        return max(0, each // self.extent * self.extent) * layout.stripes

    def _leg_overhead(self, layout: Layout) -> int:
        """Each copy of a mirror has one extent of RAID metadata."""
        return self.extent if layout.copies > 1 else 0
