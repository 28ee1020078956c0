"""Creates and extends VGs from empty disks, and the thin pools in them."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from elbowroom.api.diskpool import Thin
from elbowroom.api.nodestorage import SkippedDisk
from elbowroom.kube.errors import Failure
from elbowroom.storage.agent.block_devices import BlockDevice, empty_disk
from elbowroom.storage.agent.host import Host
from elbowroom.storage.agent.report import LvmReport
from elbowroom.storage.agent.volumes import LogicalVolumeManager
from elbowroom.storage.model import tags, thin

# Raises if the disk, which the pattern has matched, may be another driver's.
DiskCheck = Callable[[BlockDevice, str | None], Awaitable[None]]


def group_of(report: LvmReport, device: str, host: Host) -> str | None:
    """Return the name of the VG that has the device, which LVM may know by another path."""
    for group in report.groups.values():
        for disk in group.disks:
            if disk.name == device or device in host.devices(disk.name).values():
                return group.name
    return None


class VolumeGroupManager:
    def __init__(self, host: Host, volumes: LogicalVolumeManager, check: DiskCheck) -> None:
        self._host = host
        self._volumes = volumes
        self._lvm = volumes.lvm
        self._check = check
        self._joining = asyncio.Lock()

    async def build(self, group: str, patterns: Sequence[str]) -> list[SkippedDisk]:
        """Add each matching empty disk to the VG. Return the skipped disks, with the reasons."""
        skipped: dict[str, SkippedDisk] = {}
        for pattern in patterns:
            for device, path in {y: x for x, y in self._host.devices(pattern).items()}.items():
                # A narrower pattern may take what a broad one has left.
                skipped.pop(device, None)
                report = await self._lvm.report()
                if group_of(report, device, self._host) == group:
                    continue
                try:
                    if group in report.groups and report.groups[group].missing:
                        raise Failure(f"{group} lacks a disk: run `elbowroom disks replace`")
                    await self.join(group, device, pattern)
                except Failure as error:
                    skipped[device] = SkippedDisk(path, group, str(error))
        return list(skipped.values())

    async def join(self, group: str, device: str, pattern: str | None = None) -> None:
        async with self._joining:
            report = await self._lvm.report()
            if holder := group_of(report, device, self._host):
                raise Failure(f"it is in volume group {holder}")
            disk = await empty_disk(self._host, device)

            async def final_check() -> None:
                await self._check(disk, pattern)
                # A disk that was detached during the check may have left its name to another.
                if await empty_disk(self._host, device) != disk:
                    raise Failure("another disk has just taken its name")

            await self._lvm.join(group, device, group not in report.groups, final_check)

    async def activate_thin_pool(self, group: str, name: str) -> None:
        """Activate the pool. Not every host does, and LVM reports only an active pool's usage."""
        found = (await self._lvm.report()).groups.get(group)
        pool = found.thin_pools.get(name) if found else None
        if pool and pool.data_used is None:
            await self._lvm.change("lvchange", "-a", "y", f"{group}/{name}")

    async def ensure_thin_pool(self, name: str, spec: Thin) -> None:
        """Create the pool if the VG has no foreign LVs, or extend one that the agent created."""
        report = await self._lvm.report()
        group, path = report.groups.get(name), f"{name}/{spec.pool}"
        if group is None or group.missing:
            return
        data, metadata = thin.planned_sizes(group.size, spec.size_percent, group.extent)
        if path not in report.thin_pools:
            data = min(data, group.free - 2 * metadata)
            if data > 0 and all(tags.ours(x.tags) for x in report.all_in_group(name)):
                sizes = ("-L", f"{data}b", "--poolmetadatasize", f"{metadata}b")
                options = ("--type", "thin-pool", "-Z", "y", "-y", "--addtag", tags.THIN_POOL)
                await self._allocate("lvcreate", "-n", spec.pool, *sizes, *options, name)
        elif tags.THIN_POOL in report.thin_pools[path].tags:
            pool, free = group.thin_pools[spec.pool], group.free
            if 0 < 2 * (metadata - pool.metadata_size) <= free:
                await self._allocate("lvextend", "--poolmetadatasize", f"{metadata}b", path)
                free = (await self._lvm.report()).groups[name].free
            if (data := min(data, pool.size + free)) > pool.size:
                await self._allocate("lvextend", "-L", f"{data}b", path)

    async def _allocate(self, *command: str) -> None:
        async with self._volumes.allocating:
            await self._lvm.change(*command)
