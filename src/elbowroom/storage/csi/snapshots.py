"""The Controller service's calls for the csi-snapshotter sidecar."""

from typing import Any

from grpc import StatusCode

from elbowroom.api.diskvolume import DiskVolume
from elbowroom.kube.meta import Json
from elbowroom.rpc import services
from elbowroom.rpc.services import RpcError
from elbowroom.storage.controllers import snapshots
from elbowroom.storage.controllers.capacity_tracker import CapacityTracker
from elbowroom.storage.csi import calls
from elbowroom.storage.model.copies import NoSpaceForCopy
from elbowroom.storage.model.volume_requests import SNAPSHOT_PREFIX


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
    def __init__(self, tracker: CapacityTracker) -> None:
        self._tracker = tracker
        self._records = tracker.listers.records

    async def create(self, request: Any) -> Json:
        services.require(request, "name", "source_volume_id")
        name = SNAPSHOT_PREFIX + calls.digest(request.name)
        if (record := await calls.of_earlier_call(self._tracker, name)) is None:
            source = calls.existing(self._tracker, request.source_volume_id)
            try:
                record = await snapshots.take(self._tracker, name, source)
            except NoSpaceForCopy as error:
                raise RpcError(StatusCode.RESOURCE_EXHAUSTED, str(error)) from None
        if record.spec.source != request.source_volume_id:
            raise RpcError(StatusCode.ALREADY_EXISTS, "that name has another source")
        return {"snapshot": _described(await calls.hand_over(self._tracker, name))}

    async def delete(self, request: Any) -> None:
        services.require(request, "snapshot_id")
        await calls.remove(self._tracker, request.snapshot_id, snapshot=True)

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
