"""Replaces a disk of a VG. Progress is read from LVM, so a restarted agent carries on."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable

from elbowroom.api.nodestorage import DiskReport, Replacement
from elbowroom.cluster import wording
from elbowroom.kube.errors import Failure
from elbowroom.storage.agent.block_devices import empty_disk
from elbowroom.storage.agent.commands import CommandFailed
from elbowroom.storage.agent.host import Host
from elbowroom.storage.agent.lvm import Lvm
from elbowroom.storage.agent.report import LvmVolumeGroup, VolumeHealth
from elbowroom.storage.agent.volume_groups import VolumeGroupManager, group_of

_POLL_SECONDS = 2
# The bytes that LVM keeps at the start of a disk.
_HEADER = 2**20
_MOVE_ROUNDS = 10


class DiskReplacer:
    """Runs one replacement. It never forces a command, so it removes no LV and wipes no disk."""

    def __init__(
        self,
        host: Host,
        lvm: Lvm,
        groups: VolumeGroupManager,
        request: Replacement,
        progress: Callable[[str], Awaitable[None]],
    ) -> None:
        self._host = host
        self._lvm = lvm
        self._groups = groups
        self._request = request
        self._progress = progress

    async def run(self) -> None:
        group = await self._group()
        if old := next((each for each in group.disks if each.uuid == self._request.old), None):
            new = await self._add_new(group, old)
            await (self._rebuild(old, new) if old.missing else self._move(old, new))
        while rebuilding := await self._with_health(VolumeHealth.REBUILDING):
            await self._progress(f"copying {wording.listed(rebuilding, most=3)} to the new disk")
            await asyncio.sleep(_POLL_SECONDS)

    async def _add_new(self, group: LvmVolumeGroup, old: DiskReport) -> str:
        device = self._host.devices(self._request.new).get(self._request.new)
        if device is None:
            raise Failure(f"{self._request.new} is not a block device on the node")
        if device in self._host.devices(old.name).values():
            raise Failure(f"{self._request.new} is the disk that is to leave")
        report = await self._lvm.report()
        if group_of(report, device, self._host) == group.name:
            return device
        try:
            disk = await empty_disk(self._host, device)
            free = (disk.size - _HEADER) // group.extent * group.extent
            if free < (used := group.used[old.uuid]):
                raise Failure(f"it holds {wording.size(free)}, and {wording.size(used)} must move")
            await self._groups.join(group.name, device)
        except Failure as error:
            raise Failure(f"{self._request.new} cannot be used: {error}") from None
        return device

    async def _move(self, old: DiskReport, new: str) -> None:
        if used := (await self._group()).used[old.uuid]:
            await self._progress(f"moving {wording.size(used)} from {old.name} to {new}")
        # Repeat if a new LV has landed on the old disk. pvmove resumes an interrupted move.
        for rounds in itertools.count():
            if not (await self._group()).used[old.uuid]:
                break
            if rounds == _MOVE_ROUNDS:
                raise Failure(f"{old.name} is not empty after {rounds} pvmove runs: see `lvs -a`")
            try:
                await self._lvm.change("pvmove", "--interval", "1", old.name, new)
            except CommandFailed:
                # The pvmove of an agent that was killed may have finished first.
                if (await self._group()).used[old.uuid]:
                    raise
        # The old disk keeps its LVM label, so a DiskPool's `devices` does not take it back.
        await self._lvm.change("vgreduce", self._request.volume_group, old.name)

    async def _rebuild(self, old: DiskReport, new: str) -> None:
        for array in (await self._lvm.report()).arrays.values():
            if old.uuid in array.disks and array.health == VolumeHealth.DEGRADED:
                await self._progress(f"rebuilding {array.id} on {new}")
                await self._lvm.activate(array)
                await self._lvm.change("lvconvert", "--repair", "-y", array.id, new)
        if lost := await self._with_health(VolumeHealth.BROKEN):
            raise Failure(
                f"every mirror that could be is rebuilt, but {wording.listed(lost)} had data only"
                " on a missing disk. Bring that back; or delete their claims, remove with lvremove"
                " what has none, and run this again"
            )
        group = await self._group()
        # LVM drops each missing disk that is empty, but fails if another one is still needed.
        if not any(group.used[each.uuid] for each in group.missing if each.uuid != old.uuid):
            await self._lvm.change("vgreduce", "--removemissing", group.name)

    async def _group(self) -> LvmVolumeGroup:
        group = (await self._lvm.report(fresh=True)).groups.get(self._request.volume_group)
        if group is None:
            raise Failure(f"the node has no volume group {self._request.volume_group}")
        return group

    async def _with_health(self, health: VolumeHealth) -> list[str]:
        report = await self._lvm.report(fresh=True)
        return [x.id for x in report.all_in_group(self._request.volume_group) if x.health == health]
