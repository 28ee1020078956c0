"""Creates, adopts and expands the LV of each DiskVolume on this node, and writes its status."""

from collections.abc import Callable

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
        self,
        client: Client,
        cache: Cache[DiskVolume],
        lvs: LogicalVolumeManager,
        host: Host,
        is_transferring: Callable[[str], bool],
    ) -> None:
        self._cache = cache
        self._lvs = lvs
        self._host = host
        self._set_status = StatusWriter(client, cache)
        # Removals have their own workers, so that slow wipes never hold up a new LV.
        self._controller = Controller("volumes", self._reconcile, workers=8)
        remover = VolumeRemover(client, cache, lvs, host, is_transferring)
        self._removals = Controller("removals", remover.reconcile, workers=4)

    async def run(self) -> None:
        with self._cache.subscribed(lambda _, new: self._enqueue(new)):
            await tasks.first(self._controller.run(), self._removals.run())

    def enqueue_all(self) -> None:
        for volume in self._cache:
            self._enqueue(volume)

    def _enqueue(self, volume: DiskVolume | None) -> None:
        if volume:
            (self._removals if volume.spec.removal else self._controller).queue.add(volume.name)

    async def _reconcile(self, name: str) -> None:
        async with self._lvs.lock(name):
            volume = self._cache.get(name)
            # A failure is final: the provisioner deletes the DiskVolume, and starts again.
            if not volume or volume.spec.removal or volume.reason == CREATE_FAILED:
                return
            spec = volume.spec
            if spec.adopt and spec.adopt.undo:
                await self._disown(volume)
                return
            if volume.reason == ADOPTION_FAILED:
                return
            lv = await self._lvs.find(name, spec.volume_group)
            if lv is None and not volume.status.size and (spec.adopt or not spec.provisioned):
                try:
                    await (self._adopt(volume, spec.adopt) if spec.adopt else self._create(volume))
                except errors.Failure as error:
                    # The command of an agent that was killed may have created the LV meanwhile.
                    if not await self._lvs.find(name, spec.volume_group, fresh=True):
                        reason = ADOPTION_FAILED if spec.adopt else CREATE_FAILED
                        await self._set_status(volume, "Failed", reason, str(error))
                        return
                lv = await self._lvs.find(name, spec.volume_group)
            await self._update_status(volume, lv)

    async def _create(self, volume: DiskVolume) -> None:
        spec = volume.spec
        group, claim = spec.volume_group, spec.claim.key if spec.claim else None
        if spec.source == volume.name:
            raise errors.BadInput(f"DiskVolume {volume.name} cannot be its own source")
        if spec.transfer and spec.transfer.role == "Target":
            await self._lvs.create(
                group, volume.name, spec.size, claim, spec.layout, spec.transfer.move
            )
        elif spec.source:
            name, size = volume.name, spec.size
            await self._lvs.copy(spec.source, group, name, size, claim, spec.snapshot)
        else:
            await self._lvs.create(group, volume.name, spec.size, claim, spec.layout)

    async def _adopt(self, volume: DiskVolume, adoption: Adoption) -> None:
        lv_id = f"{volume.spec.volume_group}/{adoption.logical_volume}"
        lv = (await self._lvs.lvm.report(fresh=True)).volumes.get(lv_id)
        if lv is None:
            raise errors.Failure(f"node {volume.spec.node} has no logical volume {lv_id}")
        if self._lvs.is_ours(lv) and self._cache.exists(lv.handle):
            raise errors.Failure(f"{lv_id} belongs to DiskVolume {lv.handle}")
        claim = volume.spec.claim.key if volume.spec.claim else None
        await self._lvs.adopt(lv, volume.name, claim, adoption.volume_mode)

    async def _disown(self, volume: DiskVolume) -> None:
        group = volume.spec.volume_group
        try:
            if lv := await self._lvs.find(volume.name, group, fresh=True):
                await self._lvs.disown(lv)
            elif group not in (await self._lvs.lvm.report()).groups:
                raise errors.Failure(f"volume group {group} is missing")
        except errors.Failure as error:
            await self._set_status(volume, "Failed", ADOPTION_FAILED, str(error))
        else:
            await self._set_status(volume, "Removed", DISOWNED, "the LV is kept, without our tags")

    async def _update_status(self, volume: DiskVolume, lv: LogicalVolume | None) -> None:
        report, group = await self._lvs.lvm.report(), volume.spec.volume_group
        if lv is None and group in report.ambiguous:
            message = (
                f"node {volume.spec.node} has two volume groups called {group}. The data is likely"
                " intact: rename the other with vgrename, or hide it with LVM's global_filter"
            )
            await self._set_status(volume, "Lost", "Lost", message)
        elif lv is None:
            message = (
                f"{volume.spec.volume_group}/{volume.name} is missing from node {volume.spec.node}."
                " No blank volume takes its place: bring back its disk, or delete its claim"
            )
            await self._set_status(volume, "Lost", "Lost", message)
        elif tags.REMOVING in lv.tags:
            message = f"{lv.id} was partly wiped: set its PersistentVolume's policy to Delete"
            await self._set_status(volume, "Lost", "PartlyWiped", message, lv)
        elif lv.health == VolumeHealth.BROKEN:
            message = f"{lv.id} cannot be read: bring back its disk, or delete its claim"
            pool, found = lv.layout.thin_pool, report.groups.get(group)
            if pool and found and not found.missing:
                message = (
                    f"{lv.id} cannot be used, since its thin pool has failed. Keep the claim,"
                    f" and repair the pool: lvconvert --repair {group}/{pool}"
                )
            await self._set_status(volume, "Lost", "DataMissing", message, lv)
        else:
            await self._expand(volume, lv)

    async def _expand(self, volume: DiskVolume, lv: LogicalVolume) -> None:
        limited = await self._lvs.io_limits.reconcile(lv, volume.spec.io_limits)
        if lv.size < volume.spec.size and not volume.spec.snapshot:
            if volume.status_is_current and volume.reason == GROWTH_FAILED:
                return
            try:
                await self._lvs.expand(lv, volume.spec.size)
                failure = f"lvextend did not expand {lv.id} to {volume.spec.size} bytes"
            except CommandFailed as error:
                failure = str(error)
            lv = await self._lvs.find(volume.name, lv.group) or lv
            if lv.size < volume.spec.size:
                if volume.spec.provisioned or volume.status.size:
                    await self._set_status(
                        volume, "Ready", GROWTH_FAILED, failure, lv, limited=limited
                    )
                else:
                    await self._set_status(volume, "Failed", CREATE_FAILED, failure, lv)
                return
        await self._lvs.drop_scratch(lv)
        used = await self._used_percent(lv) if volume.spec.watched_size else None
        await self._set_status(volume, "Ready", "Available", f"it is {lv.id}", lv, used, limited)

    async def _used_percent(self, lv: LogicalVolume) -> int | None:
        """Return how full the file system is, in bytes or in inodes, whichever is more."""
        path = self._host.mount_of(lv.path) if lv.active else None
        if path is None:
            return None
        usages = [each for each in await self._host.usage(path) if each.used + each.available]
        return max((x.used * 100 // (x.used + x.available) for x in usages), default=None)
