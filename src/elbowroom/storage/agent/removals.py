"""Removes the LV of a DiskVolume that has `spec.removal`, after checking that this is safe."""

from collections.abc import Callable

from elbowroom.api.diskvolume import DISK_VOLUMES, HOLDS_DATA, DiskVolume
from elbowroom.kube.cache import Cache
from elbowroom.kube.client import Client
from elbowroom.kube.objects.storage import PERSISTENT_VOLUMES
from elbowroom.storage.agent.commands import CommandFailed
from elbowroom.storage.agent.host import Host
from elbowroom.storage.agent.report import LogicalVolume
from elbowroom.storage.agent.status_writer import StatusWriter
from elbowroom.storage.agent.volumes import LogicalVolumeManager
from elbowroom.storage.model.persistent_volume import handle_of

_RETRY_SECONDS = 5


def _is_pending_clone_of(name: str, volume: DiskVolume) -> bool:
    spec = volume.spec
    return spec.source == name and volume.status.phase == "Pending" and not spec.removal


class VolumeRemover:
    def __init__(
        self,
        client: Client,
        cache: Cache[DiskVolume],
        lvs: LogicalVolumeManager,
        host: Host,
        is_transferring: Callable[[str], bool],
    ) -> None:
        self._is_transferring = is_transferring
        self._host = host
        self._client = client
        self._cache = cache
        self._lvs = lvs
        self._set_status = StatusWriter(client, cache)

    async def reconcile(self, name: str) -> float | None:
        cached = self._cache.get(name)
        if cached is None or not cached.spec.removal or cached.status.phase == "Removed":
            return None
        if self._is_transferring(name):
            # The removal also stops the transfer, which then closes the LV.
            return 0.2
        async with self._lvs.lock(cached.spec.leftover or name):
            # Read it again: after a lost connection the cache may hold a cancelled removal.
            volume = await self._client.find(DISK_VOLUMES, name)
            if volume is None or volume.uid != cached.uid or not volume.spec.removal:
                return None
            group = volume.spec.volume_group
            lv = await self._lvs.find(volume.spec.leftover or name, group, fresh=True)
            # The PV's reclaim policy may have changed, with no operator running to cancel removal.
            pv = await self._client.find(PERSISTENT_VOLUMES, volume.spec.persistent_volume or name)
            # After a move, the PV keeps its name and has another volume.
            if lv and pv and handle_of(pv) == [name] and not pv.is_to_be_deleted:
                message = "the LV is kept: its PersistentVolume is not Released with policy Delete"
                await self._set_status(volume, "Ready", "NotReleased", message, lv)
                return _RETRY_SECONDS
            if lv and volume.spec.removal == "IfUnused" and not self._lvs.is_unused(lv):
                await self._set_status(volume, "Ready", HOLDS_DATA, "the used LV is kept", lv)
                return None
            if volume.spec.provisioned and group not in (await self._lvs.lvm.report()).groups:
                # The VG's disk may only be unplugged, and come back with the data on it.
                await self._set_status(volume, "Lost", "Lost", f"volume group {group} is missing")
                return _RETRY_SECONDS
            if lv and lv.in_use:
                await self._set_status(volume, "Ready", "InUse", self._in_use_message(lv), lv)
                return _RETRY_SECONDS
            if lv and any(_is_pending_clone_of(name, each) for each in self._cache):
                return 1
            if lv:
                if volume.reason != "RemovalFailed":
                    await self._set_status(volume, "Removing", "Wiping", "zeroing the LV", lv)
                try:
                    await self._lvs.remove(lv)
                except CommandFailed as error:
                    await self._set_status(volume, "Failed", "RemovalFailed", str(error), lv)
                    return _RETRY_SECONDS
            await self._set_status(volume, "Removed", "Removed", "the logical volume is gone")
            return None

    def _in_use_message(self, lv: LogicalVolume) -> str:
        holders = self._host.holders(lv.path)
        message = "it is still mounted or open" + (f", by {', '.join(holders)}" if holders else "")
        if any(each.startswith("loop") for each in holders):
            message += (
                ". If its pod is gone, the host's LVM may have activated a volume group inside it:"
                " deactivate that with vgchange, and reject /dev/loop in the host's global_filter"
            )
        return message
