"""Swaps a disk of a volume group. Each step is read from LVM, so a new start carries on."""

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
# What LVM keeps at the start of a disk.
_HEADER = 2**20
_MOVE_ROUNDS = 10


class DiskReplacer:
    """It never forces anything, so it removes no volume, and it wipes no disk."""

    def __init__(
        self,
        host: Host,
        lvm: Lvm,
        groups: VolumeGroupManager,
        order: Replacement,
        say: Callable[[str], Awaitable[None]],
    ) -> None:
        self._host = host
        self._lvm = lvm
        self._groups = groups
        self._order = order
        self._say = say

    async def run(self) -> None:
        group = await self._group()
        if old := next((each for each in group.disks if each.uuid == self._order.old), None):
            new = await self._add_new(group, old)
            await (self._rebuild(old, new) if old.missing else self._move(old, new))
        while rebuilding := await self._with_health(VolumeHealth.REBUILDING):
            await self._say(f"copying {wording.listed(rebuilding, most=3)} to the new disk")
            await asyncio.sleep(_POLL_SECONDS)

    async def _add_new(self, group: LvmVolumeGroup, old: DiskReport) -> str:
        device = self._host.devices(self._order.new).get(self._order.new)
        if device is None:
            raise Failure(f"{self._order.new} is not a block device on the node")
        if device in self._host.devices(old.name).values():
            raise Failure(f"{self._order.new} is the disk that is to leave")
        report = await self._lvm.report()
        if group_of(report, device, self._host) == group.name:
            return device
        try:
            room = (
                ((await empty_disk(self._host, device)).size - _HEADER)
                // group.extent
                * group.extent
            )
            if room < (used := group.used[old.uuid]):
                raise Failure(f"it holds {wording.size(room)}, and {wording.size(used)} must move")
            await self._groups.join(group.name, device)
        except Failure as error:
            raise Failure(f"{self._order.new} cannot be used: {error}") from None
        return device

    async def _move(self, old: DiskReport, new: str) -> None:
        if used := (await self._group()).used[old.uuid]:
            await self._say(f"moving {wording.size(used)} from {old.name} to {new}")
        # Again, if a new volume has landed on it meanwhile. pvmove resumes a move that was cut off.
        for rounds in itertools.count():
            if not (await self._group()).used[old.uuid]:
                break
            if rounds == _MOVE_ROUNDS:
                raise Failure(
                    f"{old.name} is not empty after {rounds} runs of pvmove: see `lvs -a`"
                )
            try:
                await self._lvm.change("pvmove", "--interval", "1", old.name, new)
            except CommandFailed:
                # The pvmove of an agent that was killed may have finished first.
                if (await self._group()).used[old.uuid]:
                    raise
        # LVM's label stays on it, so `devices` does not take it back.
        await self._lvm.change("vgreduce", self._order.volume_group, old.name)

    async def _rebuild(self, old: DiskReport, new: str) -> None:
        for array in (await self._lvm.report()).arrays.values():
            if old.uuid in array.disks and array.health == VolumeHealth.DEGRADED:
                await self._say(f"rebuilding {array.id} on {new}")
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
        group = (await self._lvm.report(fresh=True)).groups.get(self._order.volume_group)
        if group is None:
            raise Failure(f"the node has no volume group {self._order.volume_group}")
        return group

    async def _with_health(self, health: VolumeHealth) -> list[str]:
        report = await self._lvm.report(fresh=True)
        return [x.id for x in report.held_by(self._order.volume_group) if x.health == health]
