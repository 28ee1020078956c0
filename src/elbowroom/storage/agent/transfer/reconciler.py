"""Starts and stops each DiskVolume's transfer, seals and releases its LV, and writes its status."""

import asyncio
import contextlib
import secrets

import msgspec

from elbowroom.api.diskvolume import DISK_VOLUMES, DiskVolume, Transfer, TransferStatus
from elbowroom.kube import errors, tasks
from elbowroom.kube.cache import Cache
from elbowroom.kube.client import Client
from elbowroom.kube.controller import Controller
from elbowroom.kube.objects.storage import PERSISTENT_VOLUMES
from elbowroom.kube.status import patch_status, replacing
from elbowroom.storage.agent.host import Host
from elbowroom.storage.agent.report import LogicalVolume
from elbowroom.storage.agent.transfer.listener import Listener
from elbowroom.storage.agent.transfer.source import Source
from elbowroom.storage.agent.transfer.target import Target
from elbowroom.storage.agent.transfer.thin_metadata import ThinMetadata
from elbowroom.storage.agent.transfer.transfer_end import Shared, TransferEnd
from elbowroom.storage.agent.volumes import LogicalVolumeManager
from elbowroom.storage.model import tags
from elbowroom.storage.model.persistent_volume import handle_of

_PROGRESS_SECONDS = 2
_DISABLED = "moves are not enabled on the agent of node {}: start it with --move-address"
# The queue's key for the search for what a killed agent or a cancelled move has left in LVM.
_RESCAN = "/rescan"


def _is_in_a_move(lv: LogicalVolume) -> bool:
    return any(tags.value(lv.tags, x) for x in (tags.SEALED, tags.INCOMING, tags.MOVE_SNAPSHOT_OF))


def _is_for(end: TransferEnd, volume: DiskVolume | None) -> bool:
    spec = volume.spec.transfer if volume and not volume.spec.removal else None
    if volume is None or spec is None or volume.uid != end.uid:
        return False
    return (spec.move, spec.role, spec.peer) == (end.spec.move, end.spec.role, end.spec.peer)


class TransferReconciler:
    def __init__(
        self,
        client: Client,
        cache: Cache[DiskVolume],
        lvs: LogicalVolumeManager,
        host: Host,
        address: tuple[str, int],
        concurrency: int,
    ) -> None:
        """With no IP address, transfers fail. Earlier ones are still cleaned up."""
        self._client = client
        self._cache = cache
        self._lvs = lvs
        self._enabled = bool(address[0])
        self._controller = Controller("transfers", self._reconcile, workers=4)
        self._enqueue = self._controller.queue.add
        self._metadata = ThinMetadata(host)
        listener, first_passes = Listener(*address), asyncio.Semaphore(concurrency)
        self._shared = Shared(host, lvs, self._metadata, listener, first_passes, self._enqueue)
        self._ends: dict[str, TransferEnd] = {}
        self._has_started = False

    async def run(self) -> None:
        self.rescan()
        try:
            with self._cache.subscribed(self._on_volume):
                await self._controller.run()
        finally:
            await tasks.cancel([each.task for each in self._ends.values()])

    def rescan(self) -> None:
        self._enqueue(_RESCAN)

    def is_running(self, name: str) -> bool:
        return name in self._ends

    def _on_volume(self, old: DiskVolume | None, new: DiskVolume | None) -> None:
        if old and new and (old.uid, old.spec, old.reason) == (new.uid, new.spec, new.reason):
            return
        for each in (old, new):
            if each and (each.spec.transfer or each.status.transfer):
                self._enqueue(each.name)

    async def _in_moves(self) -> list[LogicalVolume]:
        return list(filter(_is_in_a_move, self._lvs.ours(await self._lvs.lvm.report())))

    async def _reconcile(self, name: str) -> float | None:
        if not self._has_started:
            # Before any tag goes, since the tags show in which pools an agent was at work.
            for lv in await self._in_moves():
                if lv.layout.thin_pool and not self._has_started:
                    self._metadata.may_have_left_snapshot(lv)
            self._has_started = True
        if name == _RESCAN:
            for lv in await self._in_moves():
                self._enqueue(lv.move_snapshot_of or lv.handle)
            await self._metadata.release_left_snapshots()
            return None
        volume, end = self._cache.get(name), self._ends.get(name)
        if end and (end.is_stopping or not _is_for(end, volume)):
            end.stop()
            if not end.task.done():
                return None
            if not _is_for(end, volume) or end.status().phase != "Failed":
                del self._ends[name]
                end = None
        if volume and not volume.spec.removal:
            if (volume := await self._undo_other_move(volume)) is None:
                return _PROGRESS_SECONDS
            if volume.spec.transfer:
                await self._advance(volume, volume.spec.transfer)
                end = self._ends.get(name)
        if end and not end.task.done():
            return _PROGRESS_SECONDS
        await self._lvs.drop_move_snapshots(name)
        if volume and not volume.spec.transfer:
            await self._write(volume, None)
        return None

    async def _advance(self, volume: DiskVolume, spec: Transfer) -> None:
        end, old = self._ends.get(volume.name), volume.transfer_status
        if old and old.phase == "Failed":
            return
        if not self._enabled:
            message = _DISABLED.format(volume.spec.node)
            await self._write(volume, TransferStatus(spec.move, "Failed", message))
            return
        if end is None:
            if volume.status.phase == "Pending":
                return
            kind = Source if spec.role == "Source" else Target
            end = self._ends[volume.name] = kind(self._shared, volume, spec)
        seal = await self._seal(volume, spec) if spec.role == "Source" else ""
        end.update(spec)
        status = end.status()
        if spec.role == "Target" and not status.address and status.phase != "Failed":
            # It has yet to read its LV's tags, which may show that it is verified.
            return
        if seal:
            status.seal = seal
            if status.phase in ("Waiting", "Copying", "Synced"):
                status.phase = "Sealed"
        await self._write(volume, status)

    async def _seal(self, volume: DiskVolume, spec: Transfer) -> str:
        """Return the source's seal, making one if it is asked for."""
        name, group = volume.name, volume.spec.volume_group
        lv = await self._lvs.find(name, group)
        seal = tags.value(lv.tags, tags.SEALED) if lv else ""
        if lv and spec.final and not seal:
            # Under the lock, so that a mount is either complete by now or is refused.
            async with self._lvs.lock(name):
                lv = await self._lvs.find(name, group, fresh=True) or lv
                if not (seal := tags.value(lv.tags, tags.SEALED)):
                    seal = f"{spec.move}.{secrets.token_hex(8)}"
                    await self._lvs.lvm.retag(lv, add=[tags.SEALED + seal])
        return seal

    async def _undo_other_move(self, volume: DiskVolume) -> DiskVolume | None:
        """Unseal a source, or release a verified target, whose move is no longer in the spec.

        Return None if the cache is behind.
        """
        lv = await self._lvs.find(volume.name, volume.spec.volume_group)
        if lv is None or not (ended := _ended_tags(lv, volume)):
            return volume
        stored = await self._client.find(DISK_VOLUMES, volume.name)
        if stored is None or (stored.uid, stored.spec) != (volume.uid, volume.spec):
            return None
        volume = stored
        if tags.value(ended, tags.SEALED):
            pv = await self._client.find(
                PERSISTENT_VOLUMES, volume.spec.persistent_volume or volume.name
            )
            if pv and handle_of(pv) != [volume.name]:
                raise errors.Failure(f"{lv.id} stays sealed: its claim now has another volume")
            # First, so that no crash leaves a status that vouches for an unsealed volume.
            if status := volume.status.transfer:
                unsealed = msgspec.structs.replace(status, phase="Waiting", seal="")
                volume = await self._write(volume, unsealed)
        async with self._lvs.lock(volume.name):
            await self._lvs.lvm.retag(lv, drop=ended)
        return volume

    async def _write(self, volume: DiskVolume, status: TransferStatus | None) -> DiskVolume:
        old = volume.status.transfer
        if status != old:
            fields = {"transfer": replacing(old, status) if old and status else status}
            with contextlib.suppress(errors.NotFound):
                return await patch_status(
                    self._client, self._cache, volume, fields, if_unchanged=True
                )
        return volume


def _ended_tags(lv: LogicalVolume, volume: DiskVolume) -> list[str]:
    """Return the LV's tags that refuse mounts for a move that has ended."""
    move = volume.spec.transfer.move if volume.spec.transfer else None
    seal, verified = tags.value(lv.tags, tags.SEALED), tags.value(lv.tags, tags.VERIFIED)
    incoming = tags.value(lv.tags, tags.INCOMING)
    ended = [tags.SEALED + seal] if seal and seal.rpartition(".")[0] != move else []
    if verified and incoming != move:
        ended += [tags.INCOMING + incoming, tags.VERIFIED + verified]
    return ended
