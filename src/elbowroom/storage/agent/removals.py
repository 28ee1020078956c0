"""Carries out an order to remove a volume, once nothing speaks against it."""

from elbowroom.api.diskvolume import DISK_VOLUMES, HOLDS_DATA, DiskVolume
from elbowroom.kube.cache import Cache
from elbowroom.kube.client import Client
from elbowroom.kube.objects.storage import PERSISTENT_VOLUMES
from elbowroom.storage.agent.commands import CommandFailed
from elbowroom.storage.agent.host import Host
from elbowroom.storage.agent.report import LogicalVolume
from elbowroom.storage.agent.status_writer import StatusWriter
from elbowroom.storage.agent.volumes import LogicalVolumeManager

_RETRY_SECONDS = 5


def _awaits_copy_of(name: str, record: DiskVolume) -> bool:
    return (
        record.spec.source == name and record.status.phase == "Pending" and not record.spec.removal
    )


class VolumeRemover:
    def __init__(
        self, client: Client, records: Cache[DiskVolume], volumes: LogicalVolumeManager, host: Host
    ) -> None:
        self._host = host
        self._client = client
        self._records = records
        self._volumes = volumes
        self._answer = StatusWriter(client, records)

    async def carry_out(self, name: str) -> float | None:
        cached = self._records.get(name)
        if cached is None or not cached.spec.removal or cached.status.phase == "Removed":
            return None
        async with self._volumes.lock(cached.spec.leftover or name):
            # A second witness: after a lost connection the cache may hold a withdrawn order.
            record = await self._client.find(DISK_VOLUMES, name)
            if record is None or record.uid != cached.uid or not record.spec.removal:
                return None
            group = record.spec.volume_group
            volume = await self._volumes.find(record.spec.leftover or name, group, fresh=True)
            # The policy may have changed since the order, with no operator running to withdraw it.
            owner = await self._client.find(PERSISTENT_VOLUMES, name)
            if volume and owner and not owner.is_to_be_deleted:
                message = "it is kept: its PersistentVolume is not Released with policy Delete"
                await self._answer(record, "Ready", "NotReleased", message, volume)
                return _RETRY_SECONDS
            if volume and record.spec.removal == "IfUnused" and not self._volumes.is_unused(volume):
                await self._answer(
                    record, "Ready", HOLDS_DATA, "it has been used, and is kept", volume
                )
                return None
            if record.spec.provisioned and group not in (await self._volumes.lvm.report()).groups:
                # Its disk may only be away, and come back with the data on it.
                await self._answer(record, "Lost", "Lost", f"volume group {group} is missing")
                return _RETRY_SECONDS
            if volume and volume.in_use:
                await self._answer(record, "Ready", "InUse", self._why_open(volume), volume)
                return _RETRY_SECONDS
            if volume and any(_awaits_copy_of(name, each) for each in self._records):
                return 1
            if volume:
                if record.reason != "RemovalFailed":
                    record = await self._answer(
                        record, "Removing", "Wiping", "it is being zeroed", volume
                    )
                try:
                    await self._volumes.remove(volume)
                except CommandFailed as error:
                    await self._answer(record, "Failed", "RemovalFailed", str(error), volume)
                    return _RETRY_SECONDS
            await self._answer(record, "Removed", "Removed", "the logical volume is gone")
            return None

    def _why_open(self, volume: LogicalVolume) -> str:
        holders = self._host.holders(volume.path)
        message = "it is still mounted or open" + (f", by {', '.join(holders)}" if holders else "")
        if any(each.startswith("loop") for each in holders):
            message += (
                ". If its pod is gone, the host's LVM may have activated a volume group inside it:"
                " deactivate that with vgchange, and reject /dev/loop in the host's global_filter"
            )
        return message
