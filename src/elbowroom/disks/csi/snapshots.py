"""The Controller service's calls for the csi-snapshotter sidecar."""

import contextlib
from typing import Any

from grpc import StatusCode

from elbowroom.api.diskvolume import DiskVolume
from elbowroom.disks import snapshots
from elbowroom.disks.books import Books
from elbowroom.disks.csi import calls, rpc
from elbowroom.disks.csi.rpc import RpcError
from elbowroom.kube import errors
from elbowroom.kube.meta import Json
from elbowroom.kube.objects.snapshots import SNAPSHOT_CONTENTS
from elbowroom.model.disks.copies import NoRoom
from elbowroom.model.disks.needs import SNAPSHOT_PREFIX


def _described(record: DiskVolume) -> Json:
    made = record.status.made
    return {
        "snapshot_id": record.name,
        "source_volume_id": record.spec.source,
        "size_bytes": record.status.size,
        "creation_time": {"seconds": int(made.timestamp()) if made else 0},
        "ready_to_use": record.status.phase == "Ready",
    }


class SnapshotCalls:
    def __init__(self, books: Books) -> None:
        self._books = books
        self._records = books.inventory.records

    async def create(self, request: Any) -> Json:
        rpc.require(request, "name", "source_volume_id")
        name = await self._name_for(request.name)
        if (record := await calls.of_earlier_call(self._books, name)) is None:
            source = calls.existing(self._books, request.source_volume_id)
            try:
                record = await snapshots.take(self._books, name, source)
            except NoRoom as error:
                raise RpcError(StatusCode.RESOURCE_EXHAUSTED, str(error)) from None
        if record.spec.source != request.source_volume_id:
            raise RpcError(StatusCode.ALREADY_EXISTS, "that name has another source")
        return {"snapshot": _described(await calls.hand_over(self._books, name))}

    async def _name_for(self, requested: str) -> str:
        """Return the DiskVolume's name, which for a VolumeSnapshotContent is the Snapshotter's.

        Then there is one snapshot even if both csi-snapshotter and the Snapshotter run.
        """
        name = SNAPSHOT_PREFIX + calls.digest(requested)
        if requested.startswith("snapshot-") and not self._records.get(name):
            content_name = requested.replace("snapshot-", "snapcontent-", 1)
            with contextlib.suppress(errors.NotFound, errors.Forbidden):
                content = await self._books.client.get(SNAPSHOT_CONTENTS, content_name)
                return SNAPSHOT_PREFIX + content.uid
        return name

    async def delete(self, request: Any) -> None:
        rpc.require(request, "snapshot_id")
        await calls.remove(self._books, request.snapshot_id, snapshot=True)

    async def list(self, request: Any) -> Json:
        named = request.snapshot_id
        records = filter(None, [self._records.get(named)]) if named else iter(self._records)
        wanted = (
            record
            for record in records
            if record.spec.snapshot and request.source_volume_id in ("", record.spec.source)
        )
        page, token = calls.page_of(wanted, request)
        return {"entries": [{"snapshot": _described(x)} for x in page], "next_token": token}
