"""Creates, expands and removes our LVs without losing or leaking data. Their state is in tags."""

import asyncio
import secrets
import weakref
from collections.abc import Awaitable, Callable

from elbowroom.api.diskvolume import LINEAR, IoLimits, Layout
from elbowroom.kube.errors import Failure
from elbowroom.storage.agent.host import Host
from elbowroom.storage.agent.io_limits import IoLimiter
from elbowroom.storage.agent.lvm import Lvm
from elbowroom.storage.agent.report import LogicalVolume, LvmReport, VolumeHealth
from elbowroom.storage.model import tags, volume_group_space
from elbowroom.storage.model.tags import BLANK, REMOVING, SCRATCH, UNUSED


def _claim_tag(claim: str | None) -> list[str]:
    return [tags.CLAIM + claim] if claim else []


class LogicalVolumeManager:
    """Changes our LVs. The caller holds a volume's `lock` around anything that changes it."""

    def __init__(self, host: Host, cluster: str, lvm: Lvm | None = None) -> None:
        self.lvm = lvm or Lvm(host)
        self.io_limits = IoLimiter(host, self.lvm)
        # Held while extents are allocated, so that no other LV takes those zeroed for `expand`.
        self.allocating = asyncio.Lock()
        self._host = host
        self._owner = tags.CLUSTER + cluster
        self._locks = weakref.WeakValueDictionary[str, asyncio.Lock]()
        # One wipe at a time leaves the disk to the pods.
        self._wiping = asyncio.Lock()

    def lock(self, name: str) -> asyncio.Lock:
        return self._locks.setdefault(name, asyncio.Lock())

    def is_ours(self, lv: LogicalVolume) -> bool:
        return self._owner in lv.tags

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
        self,
        group: str,
        name: str,
        size: int,
        claim: str | None,
        layout: Layout = LINEAR,
        move: str = "",
    ) -> None:
        """Create a blank LV, or the target of `move`.

        The same command sets the tags, so no crash leaves an unmarked LV.
        """
        async with self.allocating:
            disks = []
            # Name the disks, so that each leg is on the one that VolumeGroupSpace predicts.
            if layout.legs > 1 and (found := (await self.lvm.report()).groups.get(group)):
                free = {each.name: each.free for each in found.disks}
                disks = volume_group_space.emptiest(free, layout.legs)
            lv_tags = [self._owner, tags.INCOMING + move if move else BLANK, *_claim_tag(claim)]
            await self.lvm.create(group, name, size, lv_tags, layout, disks)

    async def copy(
        self, source_name: str, group: str, name: str, size: int, claim: str | None, snapshot: bool
    ) -> None:
        """Snapshot or clone a thin LV, under its lock so that it is not half formatted or removed.

        A copy starts as large as its source, and only `size` is reserved for it.
        """
        async with self.lock(source_name):
            source = await self.find(source_name, group, fresh=True)
            if source is None or REMOVING in source.tags:
                raise Failure(f"its source, {group}/{source_name}, is gone")
            if tags.value(source.tags, tags.INCOMING):
                raise Failure(f"its source, {source.id}, is the target of an unfinished move")
            if not source.layout.thin_pool:
                raise Failure(f"its source, {source.id}, is not a thin volume")
            if source.size > size:
                raise Failure(f"its source, {source.id}, has grown since the copy was asked for")
            inherited = source.tags & {BLANK, tags.BLOCK, tags.FILESYSTEM}
            lv_tags = [self._owner, tags.COPY_OF + source_name, *_claim_tag(claim)]
            lv_tags += [*sorted(inherited), tags.SNAPSHOT if snapshot else UNUSED]
            path = self._host.mount_of(source.path) if source.in_use else None
            if path and (mount := self._host.mount_at(path)) and mount.fs_type == "btrfs":
                # LVM's freeze does not reach btrfs, and a copy starts from the last commit.
                await self._host.run("sync", "--file-system", str(path))
            await self.lvm.copy(source, name, lv_tags, writable=not snapshot)

    async def take_move_snapshot(self, lv: LogicalVolume) -> LogicalVolume:
        """Return a new, active snapshot of a thin LV, for a move to read."""
        name = f"move-{secrets.token_hex(8)}"
        lv_tags = [self._owner, tags.SNAPSHOT, tags.MOVE_SNAPSHOT_OF + lv.handle]
        await self.lvm.copy(lv, name, lv_tags, writable=False)
        await self.lvm.change("lvchange", "-a", "y", "-K", f"{lv.group}/{name}")
        if snapshot := await self.find(name, lv.group):
            return snapshot
        raise Failure(f"the snapshot {lv.group}/{name} is missing")

    async def drop_move_snapshots(self, handle: str, keep: LogicalVolume | None = None) -> None:
        for lv in self.ours(await self.lvm.report()):
            if lv.move_snapshot_of == handle != "" and not (keep and keep.id == lv.id):
                await self.lvm.remove(lv)

    async def adopt(self, lv: LogicalVolume, name: str, claim: str | None, mode: str) -> None:
        """Tag an existing LV as ours. It gets no blank tag, so it is never formatted."""
        if lv.in_use:
            raise Failure(f"{lv.id} is mounted or open: stop what uses it")
        if not lv.tags.isdisjoint((REMOVING, SCRATCH, tags.SNAPSHOT)):
            raise Failure(f"{lv.id} is a snapshot, or is partly wiped")
        if tags.value(lv.tags, tags.INCOMING) and not tags.value(lv.tags, tags.VERIFIED):
            raise Failure(f"{lv.id} is the partial copy of an unfinished move")
        lv_tags = [self._owner, tags.HANDLE + name, tags.MODE + mode, *_claim_tag(claim)]
        await self.lvm.retag(lv, add=lv_tags, drop=tags.ours(lv.tags))

    async def disown(self, lv: LogicalVolume) -> None:
        if REMOVING in lv.tags:
            raise Failure(f"{lv.id} is partly wiped")
        await self.drop_scratch(lv)
        await self.io_limits.reconcile(lv, IoLimits())
        await self.lvm.retag(lv, drop=tags.ours(lv.tags))

    async def expand(self, lv: LogicalVolume, size: int) -> None:
        """Extend the LV. A raw volume's pod sees new extents at once, so they are zeroed first."""
        await self.drop_scratch(lv)
        if lv.layout.thin_pool or not lv.tags.isdisjoint((BLANK, tags.FILESYSTEM)):
            async with self.allocating:
                await self.lvm.extend(lv, size, lv.legs)
            return
        name, more = f"{lv.name}-scratch", (size - lv.size) * lv.layout.copies
        async with self.allocating:
            layout = Layout(stripes=lv.layout.legs)
            await self.lvm.create(lv.group, name, more, [SCRATCH], layout, lv.legs)
        scratch = (await self.lvm.report()).volumes[f"{lv.group}/{name}"]
        await self.zero(scratch)
        async with self.allocating:
            await self.lvm.remove(scratch)
            await self.lvm.extend(lv, size, scratch.extents)

    async def drop_scratch(self, lv: LogicalVolume) -> None:
        """Remove the scratch LV that a crash in `expand` left behind."""
        scratch = (await self.lvm.report()).volumes.get(f"{lv.id}-scratch")
        if scratch and SCRATCH in scratch.tags:
            await self.lvm.remove(scratch)

    async def prepare(
        self, lv: LogicalVolume, mode: str, first_use: Callable[[], Awaitable[None]]
    ) -> None:
        """Activate the LV for use. `first_use` runs only if it is blank, or an unused clone."""
        if REMOVING in lv.tags:
            raise Failure(f"{lv.id} is being removed")
        if tags.value(lv.tags, tags.INCOMING):
            raise Failure(f"{lv.id} is the target of a move that has not switched yet")
        if tags.SNAPSHOT in lv.tags:
            raise Failure(f"{lv.id} is a snapshot: restore it to a claim")
        await self.lvm.activate(lv)
        if self.is_unused(lv):
            await first_use()
        # An LV that was ever raw keeps that tag, so that `expand` zeroes its new extents.
        mode = tags.BLOCK if tags.BLOCK in lv.tags else mode
        await self.lvm.retag(lv, add=[mode], drop=[BLANK, UNUSED, tags.FILESYSTEM])

    @staticmethod
    def is_unused(lv: LogicalVolume) -> bool:
        is_incoming = bool(tags.value(lv.tags, tags.INCOMING))
        return is_incoming or not lv.tags.isdisjoint((BLANK, UNUSED))

    @classmethod
    def is_prepared(cls, lv: LogicalVolume) -> bool:
        return lv.active and not cls.is_unused(lv) and lv.tags.isdisjoint((REMOVING, tags.SNAPSHOT))

    async def zero(self, lv: LogicalVolume) -> None:
        # A thin pool zeroes each block as it gives it out, and writing zeros would fill it.
        if not lv.layout.thin_pool:
            await self._host.run("blkdiscard", "--zeroout", lv.path)

    async def remove(self, lv: LogicalVolume) -> None:
        """Zero and remove the LV, so that the next LV on these extents shows none of its data."""
        await self.drop_scratch(lv)
        await self.drop_move_snapshots(lv.handle)
        await self.io_limits.apply_stored(lv)
        is_broken = lv.health == VolumeHealth.BROKEN
        if not (BLANK in lv.tags or lv.layout.thin_pool or is_broken):
            await self.lvm.retag(lv, add=[REMOVING])
            await self.lvm.activate(lv)
            async with self._wiping:
                await self.zero(lv)
        await self.lvm.remove(lv)
