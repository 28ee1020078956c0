"""Carries out what the node's DiskVolumes ask for, and reports back in their status."""

from elbowroom.api.diskvolume import (
    ADOPTION_FAILED,
    CREATE_FAILED,
    DISOWNED,
    GROWTH_FAILED,
    Adoption,
    DiskVolume,
)
from elbowroom.kube import errors, tasks
from elbowroom.kube.cache import Cache
from elbowroom.kube.client import Client
from elbowroom.kube.controller import Controller
from elbowroom.storage.agent.commands import CommandFailed
from elbowroom.storage.agent.host import Host
from elbowroom.storage.agent.removals import VolumeRemover
from elbowroom.storage.agent.report import LogicalVolume, VolumeHealth
from elbowroom.storage.agent.status_writer import StatusWriter
from elbowroom.storage.agent.volumes import LogicalVolumeManager
from elbowroom.storage.model import tags


class LogicalVolumeReconciler:
    def __init__(
        self, client: Client, records: Cache[DiskVolume], volumes: LogicalVolumeManager, host: Host
    ) -> None:
        self._records = records
        self._volumes = volumes
        self._host = host
        self._answer = StatusWriter(client, records)
        # Apart, so that slow wipes never hold up a new volume.
        self._making = Controller("volumes", self._make, workers=8)
        removals = VolumeRemover(client, records, volumes, host)
        self._removing = Controller("removals", removals.carry_out, workers=4)

    async def run(self) -> None:
        with self._records.subscribed(lambda _, new: self._wake(new)):
            await tasks.first(self._making.run(), self._removing.run())

    def check_all(self) -> None:
        for record in self._records:
            self._wake(record)

    def _wake(self, record: DiskVolume | None) -> None:
        if record:
            (self._removing if record.spec.removal else self._making).queue.add(record.name)

    async def _make(self, name: str) -> None:
        async with self._volumes.lock(name):
            record = self._records.get(name)
            # A failure is final: whoever asked undoes the record, and starts again.
            if not record or record.spec.removal or record.reason == CREATE_FAILED:
                return
            spec = record.spec
            if spec.adopt and spec.adopt.undo:
                await self._disown(record)
                return
            if record.reason == ADOPTION_FAILED:
                return
            volume = await self._volumes.find(name, spec.volume_group)
            if volume is None and not record.status.size and (spec.adopt or not spec.provisioned):
                try:
                    await (self._adopt(record, spec.adopt) if spec.adopt else self._create(record))
                except errors.Failure as error:
                    # The command of an agent that was killed may have got there first.
                    if not await self._volumes.find(name, spec.volume_group, fresh=True):
                        reason = ADOPTION_FAILED if spec.adopt else CREATE_FAILED
                        await self._answer(record, "Failed", reason, str(error))
                        return
                volume = await self._volumes.find(name, spec.volume_group)
            await self._check(record, volume)

    async def _create(self, record: DiskVolume) -> None:
        spec = record.spec
        group, claim = spec.volume_group, spec.claim.key if spec.claim else None
        if spec.source == record.name:
            raise errors.BadInput("it cannot be a copy of itself")
        if spec.source:
            name, size = record.name, spec.size
            await self._volumes.copy(spec.source, group, name, size, claim, spec.snapshot)
        else:
            await self._volumes.create(group, record.name, spec.size, claim, spec.layout)

    async def _adopt(self, record: DiskVolume, adoption: Adoption) -> None:
        wanted = f"{record.spec.volume_group}/{adoption.logical_volume}"
        volume = (await self._volumes.lvm.report(fresh=True)).volumes.get(wanted)
        if volume is None:
            raise errors.Failure(f"node {record.spec.node} has no logical volume {wanted}")
        if self._volumes.is_ours(volume) and self._records.exists(volume.handle):
            raise errors.Failure(f"{wanted} belongs to DiskVolume {volume.handle}")
        claim = record.spec.claim.key if record.spec.claim else None
        await self._volumes.adopt(volume, record.name, claim, adoption.volume_mode)

    async def _disown(self, record: DiskVolume) -> None:
        group = record.spec.volume_group
        try:
            if volume := await self._volumes.find(record.name, group, fresh=True):
                await self._volumes.disown(volume)
            elif group not in (await self._volumes.lvm.report()).groups:
                raise errors.Failure(f"volume group {group} is missing")
        except errors.Failure as error:
            await self._answer(record, "Failed", ADOPTION_FAILED, str(error))
        else:
            await self._answer(record, "Removed", DISOWNED, "it is kept, and is no longer ours")

    async def _check(self, record: DiskVolume, volume: LogicalVolume | None) -> None:
        report, group = await self._volumes.lvm.report(), record.spec.volume_group
        if volume is None and group in report.ambiguous:
            message = (
                f"node {record.spec.node} has two volume groups called {group}. The data is likely"
                " intact: rename the other with vgrename, or hide it with LVM's global_filter"
            )
            await self._answer(record, "Lost", "Lost", message)
        elif volume is None:
            message = (
                f"{record.spec.volume_group}/{record.name} is missing from node {record.spec.node}."
                " No blank volume takes its place: bring back its disk, or delete its claim"
            )
            await self._answer(record, "Lost", "Lost", message)
        elif tags.REMOVING in volume.tags:
            message = "it was partly wiped: set its PersistentVolume's policy to Delete"
            await self._answer(record, "Lost", "PartlyWiped", message, volume)
        elif volume.health == VolumeHealth.BROKEN:
            message = f"{volume.id} cannot be read: bring back its disk, or delete its claim"
            pool, found = volume.layout.thin_pool, report.groups.get(group)
            if pool and found and not found.missing:
                message = (
                    f"{volume.id} cannot be used, since its thin pool has failed. Keep the claim,"
                    f" and repair the pool: lvconvert --repair {group}/{pool}"
                )
            await self._answer(record, "Lost", "DataMissing", message, volume)
        else:
            await self._grow(record, volume)

    async def _grow(self, record: DiskVolume, volume: LogicalVolume) -> None:
        if volume.size < record.spec.size and not record.spec.snapshot:
            if record.answered and record.reason == GROWTH_FAILED:
                return
            try:
                await self._volumes.grow(volume, record.spec.size)
                failure = "LVM did not grow the volume"
            except CommandFailed as error:
                failure = str(error)
            volume = await self._volumes.find(record.name, volume.group) or volume
            if volume.size < record.spec.size:
                if record.spec.provisioned or record.status.size:
                    await self._answer(record, "Ready", GROWTH_FAILED, failure, volume)
                else:
                    await self._answer(record, "Failed", CREATE_FAILED, failure, volume)
                return
        await self._volumes.drop_scratch(volume)
        used = await self._used_percent(volume) if record.spec.watched_size else None
        await self._answer(record, "Ready", "Available", f"it is {volume.id}", volume, used)

    async def _used_percent(self, volume: LogicalVolume) -> int | None:
        """Of the bytes or the inodes, whichever is more."""
        path = self._host.mount_of(volume.path) if volume.active else None
        if path is None:
            return None
        usages = [each for each in await self._host.usage(path) if each.used + each.available]
        return max((x.used * 100 // (x.used + x.available) for x in usages), default=None)
