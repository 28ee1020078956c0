"""Our logical volumes, and the rules that keep their data safe. Their state is in LV tags."""

import asyncio
import weakref
from collections.abc import Awaitable, Callable

from elbowroom.api.diskvolume import LINEAR, Layout
from elbowroom.kube.errors import Failure
from elbowroom.storage.agent.host import Host
from elbowroom.storage.agent.lvm import Lvm
from elbowroom.storage.agent.report import LogicalVolume, LvmReport, VolumeHealth
from elbowroom.storage.model import tags, volume_group_space
from elbowroom.storage.model.tags import BLANK, REMOVING, SCRATCH, UNUSED


def _claim_tag(claim: str | None) -> list[str]:
    return [tags.CLAIM + claim] if claim else []


class LogicalVolumeManager:
    """Hold a volume's `lock` around anything that changes it."""

    def __init__(self, host: Host, cluster: str, lvm: Lvm | None = None) -> None:
        self.lvm = lvm or Lvm(host)
        # Held while extents are given out, which keeps others off zeroed ones while they are free.
        self.allocating = asyncio.Lock()
        self._host = host
        self._owner = tags.CLUSTER + cluster
        self._locks = weakref.WeakValueDictionary[str, asyncio.Lock]()
        # One wipe at a time leaves the disk to the pods.
        self._wiping = asyncio.Lock()

    def lock(self, name: str) -> asyncio.Lock:
        return self._locks.setdefault(name, asyncio.Lock())

    def is_ours(self, volume: LogicalVolume) -> bool:
        return self._owner in volume.tags

    def ours(self, report: LvmReport) -> list[LogicalVolume]:
        return list(filter(self.is_ours, report.volumes.values()))

    async def find(
        self, name: str, group: str = "", *, fresh: bool = False
    ) -> LogicalVolume | None:
        named = (await self.lvm.report(fresh=fresh)).by_handle.get(name, ())
        ours = [each for each in named if self.is_ours(each) and group in ("", each.group)]
        if len(ours) > 1:
            raise Failure(f"{' and '.join(each.id for each in ours)} have one name: rename one")
        if ours:
            await self.lvm.restore_device_file(ours[0])
        return ours[0] if ours else None

    async def create(
        self, group: str, name: str, size: int, claim: str | None, layout: Layout = LINEAR
    ) -> None:
        """The tags are set by the same command, so no crash leaves an unmarked volume."""
        async with self.allocating:
            disks = []
            # Named, so that each leg is on one disk, and on the one that the ledger expects.
            if layout.legs > 1 and (found := (await self.lvm.report()).groups.get(group)):
                disks = volume_group_space.emptiest(
                    {each.name: each.free for each in found.disks}, layout.legs
                )
            marks = [self._owner, BLANK, *_claim_tag(claim)]
            await self.lvm.create(group, name, size, marks, layout, disks)

    async def copy(
        self, source_name: str, group: str, name: str, size: int, claim: str | None, snapshot: bool
    ) -> None:
        """Under the source's lock, so that it is neither half formatted nor half removed.

        A copy starts as large as its source, and only `size` is reserved for it.
        """
        async with self.lock(source_name):
            source = await self.find(source_name, group, fresh=True)
            if source is None or REMOVING in source.tags:
                raise Failure(f"its source, {group}/{source_name}, is gone")
            if not source.layout.thin_pool:
                raise Failure(f"its source, {source.id}, is not a thin volume")
            if source.size > size:
                raise Failure(f"its source, {source.id}, has grown since the copy was asked for")
            inherited = source.tags & {BLANK, tags.BLOCK, tags.FILESYSTEM}
            marks = [
                self._owner,
                tags.COPY_OF + source_name,
                *_claim_tag(claim),
                *sorted(inherited),
            ]
            marks.append(tags.SNAPSHOT if snapshot else UNUSED)
            path = self._host.mount_of(source.path) if source.in_use else None
            if path and (mount := self._host.mount_at(path)) and mount.fs_type == "btrfs":
                # LVM's freeze does not reach btrfs, and a copy starts from the last commit.
                await self._host.run("sync", "--file-system", str(path))
            await self.lvm.copy(source, name, marks, writable=not snapshot)

    async def adopt(self, volume: LogicalVolume, name: str, claim: str | None, mode: str) -> None:
        """It gets no blank tag, so it is never formatted."""
        if volume.in_use:
            raise Failure(f"{volume.id} is mounted or open: stop what uses it")
        if not volume.tags.isdisjoint((REMOVING, SCRATCH, tags.SNAPSHOT)):
            raise Failure(f"{volume.id} is a snapshot, or is partly wiped")
        marks = [self._owner, tags.HANDLE + name, tags.MODE + mode, *_claim_tag(claim)]
        await self.lvm.retag(volume, add=marks, drop=tags.ours(volume.tags))

    async def disown(self, volume: LogicalVolume) -> None:
        if REMOVING in volume.tags:
            raise Failure(f"{volume.id} is partly wiped")
        await self.drop_scratch(volume)
        await self.lvm.retag(volume, drop=tags.ours(volume.tags))

    async def grow(self, volume: LogicalVolume, size: int) -> None:
        """A raw volume's pod can read and write new extents at once, so they are zeroed first."""
        await self.drop_scratch(volume)
        if volume.layout.thin_pool or not volume.tags.isdisjoint((BLANK, tags.FILESYSTEM)):
            async with self.allocating:
                await self.lvm.extend(volume, size, volume.legs)
            return
        name, more = f"{volume.name}-scratch", (size - volume.size) * volume.layout.copies
        async with self.allocating:
            layout = Layout(stripes=volume.layout.legs)
            await self.lvm.create(volume.group, name, more, [SCRATCH], layout, volume.legs)
        scratch = (await self.lvm.report()).volumes[f"{volume.group}/{name}"]
        await self.zero(scratch)
        async with self.allocating:
            await self.lvm.remove(scratch)
            await self.lvm.extend(volume, size, scratch.extents)

    async def drop_scratch(self, volume: LogicalVolume) -> None:
        """What a crash in `grow` left behind."""
        scratch = (await self.lvm.report()).volumes.get(f"{volume.id}-scratch")
        if scratch and SCRATCH in scratch.tags:
            await self.lvm.remove(scratch)

    async def prepare(
        self, volume: LogicalVolume, mode: str, first_use: Callable[[], Awaitable[None]]
    ) -> None:
        """Makes the volume usable. `first_use` runs only if it is blank, or an unused copy."""
        if REMOVING in volume.tags:
            raise Failure(f"{volume.id} is being removed")
        if tags.SNAPSHOT in volume.tags:
            raise Failure(f"{volume.id} is a snapshot: restore it to a claim")
        await self.lvm.activate(volume)
        if self.is_unused(volume):
            await first_use()
        # Once raw, always raw: that is the safe guess when it grows.
        mode = tags.BLOCK if tags.BLOCK in volume.tags else mode
        await self.lvm.retag(volume, add=[mode], drop=[BLANK, UNUSED, tags.FILESYSTEM])

    @staticmethod
    def is_unused(volume: LogicalVolume) -> bool:
        return not volume.tags.isdisjoint((BLANK, UNUSED))

    @staticmethod
    def is_prepared(volume: LogicalVolume) -> bool:
        return volume.active and volume.tags.isdisjoint((BLANK, UNUSED, REMOVING, tags.SNAPSHOT))

    async def zero(self, volume: LogicalVolume) -> None:
        # A thin pool zeroes each block as it gives it out, and writing zeros would fill it.
        if not volume.layout.thin_pool:
            await self._host.run("blkdiscard", "--zeroout", volume.path)

    async def remove(self, volume: LogicalVolume) -> None:
        """Zeroes first, so that the next volume on these extents shows nothing of this one."""
        await self.drop_scratch(volume)
        if not (
            BLANK in volume.tags or volume.layout.thin_pool or volume.health == VolumeHealth.BROKEN
        ):
            await self.lvm.retag(volume, add=[REMOVING])
            await self.lvm.activate(volume)
            async with self._wiping:
                await self.zero(volume)
        await self.lvm.remove(volume)
