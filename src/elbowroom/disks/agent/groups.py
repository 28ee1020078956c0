"""Builds and extends volume groups from empty disks, and the thin pools in them."""

import asyncio
from collections.abc import Sequence

import msgspec

from elbowroom.api.diskpool import Thin
from elbowroom.api.nodestorage import SkippedDisk
from elbowroom.disks.agent.host import Host
from elbowroom.disks.agent.report import Report
from elbowroom.disks.agent.volumes import Volumes
from elbowroom.kube.errors import Failure
from elbowroom.model.disks import tags, thin

# Not a partition, a loop device or a logical volume: an unsigned one may well be somebody's.
_WHOLE_DISKS = ("disk", "mpath")
_SMALLEST = 16 * 2**20


class _Device(msgspec.Struct):
    name: str
    type: str
    size: int
    ro: bool
    mountpoint: str | None = None
    children: list["_Device"] = []


class _Listing(msgspec.Struct):
    blockdevices: list[_Device]


def group_of(report: Report, device: str, host: Host) -> str | None:
    """LVM may know a device by another of its names."""
    for group in report.groups.values():
        for disk in group.disks:
            if disk.name == device or device in host.devices(disk.name).values():
                return group.name
    return None


class Groups:
    def __init__(self, host: Host, volumes: Volumes) -> None:
        self._host = host
        self._volumes = volumes
        self._lvm = volumes.lvm
        self._joining = asyncio.Lock()

    async def build(self, group: str, patterns: Sequence[str]) -> list[SkippedDisk]:
        """Takes each matching disk that is empty, and says why it leaves the others."""
        paths = {device: path for x in patterns for path, device in self._host.devices(x).items()}
        skipped = []
        for device, path in paths.items():
            report = await self._lvm.report()
            if group_of(report, device, self._host) == group:
                continue
            try:
                if group in report.groups and report.groups[group].missing:
                    raise Failure("the group lacks a disk: run `elbowroom disks replace`")
                await self.join(group, device)
            except Failure as error:
                skipped.append(SkippedDisk(path, group, str(error)))
        return skipped

    async def join(self, group: str, device: str) -> None:
        async with self._joining:
            report = await self._lvm.report()
            if holder := group_of(report, device, self._host):
                raise Failure(f"it is in volume group {holder}")
            await self.empty_size(device)
            # With neither --yes nor --force, LVM too refuses a disk that is signed or open.
            await self._lvm.change(
                "vgextend" if group in report.groups else "vgcreate", group, device
            )

    async def empty_size(self, device: str) -> int:
        """Raises unless the disk is empty."""
        columns = "NAME,TYPE,SIZE,RO,MOUNTPOINT"
        output = await self._host.run("lsblk", "--json", "--bytes", "--output", columns, device)
        try:
            disk = msgspec.json.decode(output, type=_Listing, strict=False).blockdevices[0]
        except (msgspec.DecodeError, IndexError) as error:
            raise Failure(f"cannot read the answer of lsblk: {error!r}") from None
        if disk.type not in _WHOLE_DISKS or disk.name.startswith(("zram", "ram", "nbd", "rbd")):
            raise Failure(f"it is not a whole local disk (lsblk: {disk.type} {disk.name})")
        if disk.mountpoint:
            raise Failure(f"it is mounted at {disk.mountpoint}")
        if holders := self._host.holders(device):
            raise Failure(f"it is held by another device ({', '.join(holders)})")
        if disk.children:
            raise Failure(f"it has partition {disk.children[0].name}")
        if disk.ro:
            raise Failure("it is read-only")
        if disk.size < _SMALLEST:
            raise Failure("it is too small")
        found = await self._host.run("wipefs", "--no-act", "--noheadings", "-O", "TYPE", device)
        if signatures := sorted(set(found.split())):
            raise Failure(
                f"it has a signature ({', '.join(signatures)}):"
                " if its data is not needed, clear it with `wipefs --all`"
            )
        return disk.size

    async def keep_thin_pool(self, name: str, wanted: Thin) -> None:
        """Makes it in a group that holds nothing of others', and extends only one that it made."""
        report = await self._lvm.report()
        group, path = report.groups.get(name), f"{name}/{wanted.pool}"
        if group is None or group.missing:
            return
        data, metadata = thin.planned_sizes(group.size, wanted.size_percent, group.extent)
        if path not in report.thin_pools:
            data = min(data, group.free - 2 * metadata)
            if data > 0 and all(tags.ours(x.tags) for x in report.held_by(name)):
                sizes = ("-L", f"{data}b", "--poolmetadatasize", f"{metadata}b")
                options = ("--type", "thin-pool", "-Z", "y", "-y", "--addtag", tags.THIN_POOL)
                await self._allocate("lvcreate", "-n", wanted.pool, *sizes, *options, name)
        elif tags.THIN_POOL in report.thin_pools[path].tags:
            pool, free = group.thin_pools[wanted.pool], group.free
            if 0 < 2 * (metadata - pool.metadata_size) <= free:
                await self._allocate("lvextend", "--poolmetadatasize", f"{metadata}b", path)
                free = (await self._lvm.report()).groups[name].free
            if (data := min(data, pool.size + free)) > pool.size:
                await self._allocate("lvextend", "-L", f"{data}b", path)

    async def _allocate(self, *command: str) -> None:
        async with self._volumes.allocating:
            await self._lvm.change(*command)
