"""The Controller service's calls for the csi-snapshotter sidecar."""

import contextlib

from grpc import StatusCode

from elbowroom.api.diskvolume import DiskVolume
from elbowroom.kube import errors
from elbowroom.kube.objects.snapshots import SNAPSHOT_CONTENTS
from elbowroom.rpc import csi_pb2 as pb
from elbowroom.rpc import services
from elbowroom.rpc.services import RpcError
from elbowroom.storage.controllers import snapshots
from elbowroom.storage.controllers.capacity_tracker import CapacityTracker
from elbowroom.storage.csi import calls
from elbowroom.storage.model.copies import NoSpaceForCopy, SourceIsMoving
from elbowroom.storage.model.volume_requests import SNAPSHOT_PREFIX


def _snapshot_message(snapshot: DiskVolume) -> pb.Snapshot:
    made = snapshot.status.made
    return pb.Snapshot(
        snapshot_id=snapshot.name,
        source_volume_id=snapshot.spec.source,
        size_bytes=snapshot.status.size,
        creation_time=pb.Time(seconds=int(made.timestamp()) if made else 0),
        ready_to_use=snapshot.status.phase == "Ready",
    )


class SnapshotCalls:
    def __init__(self, tracker: CapacityTracker) -> None:
        self._tracker = tracker
        self._disk_volumes = tracker.listers.disk_volumes

    async def create(self, request: pb.CreateSnapshotRequest) -> pb.CreateSnapshotResponse:
        services.require(request, "name", "source_volume_id")
        name = await self._name_for(request.name)
        handle = self._tracker.listers.current_handle(request.source_volume_id)
        if (snapshot := await calls.find_created(self._tracker, name)) is None:
            source = calls.get_existing(self._tracker, handle)
            try:
                snapshot = await snapshots.take(self._tracker, name, source)
            except NoSpaceForCopy as error:
                raise RpcError(StatusCode.RESOURCE_EXHAUSTED, str(error)) from None
            except SourceIsMoving as error:
                raise RpcError(StatusCode.UNAVAILABLE, str(error)) from None
        if snapshot.spec.source != handle:
            message = f"snapshot {request.name} exists, with source {snapshot.spec.source}"
            raise RpcError(StatusCode.ALREADY_EXISTS, message)
        snapshot = await calls.until_provisioned(self._tracker, name)
        return pb.CreateSnapshotResponse(snapshot=_snapshot_message(snapshot))

    async def _name_for(self, requested: str) -> str:
        """Return the DiskVolume's name, which for a VolumeSnapshotContent is the Snapshotter's.

        Then there is one snapshot even if both csi-snapshotter and the Snapshotter run.
        """
        name = SNAPSHOT_PREFIX + calls.digest(requested)
        if requested.startswith("snapshot-") and not self._disk_volumes.get(name):
            content_name = requested.replace("snapshot-", "snapcontent-", 1)
            with contextlib.suppress(errors.NotFound, errors.Forbidden):
                content = await self._tracker.client.get(SNAPSHOT_CONTENTS, content_name)
                return SNAPSHOT_PREFIX + content.uid
        return name

    async def delete(self, request: pb.DeleteSnapshotRequest) -> None:
        services.require(request, "snapshot_id")
        await calls.remove(self._tracker, request.snapshot_id, snapshot=True)

    async def list(self, request: pb.ListSnapshotsRequest) -> pb.ListSnapshotsResponse:
        name, source = request.snapshot_id, request.source_volume_id
        found = filter(None, [self._disk_volumes.get(name)]) if name else iter(self._disk_volumes)
        matching = (x for x in found if x.spec.snapshot and source in ("", x.spec.source))
        page, token = calls.page_of(matching, request)
        entries = [pb.ListedSnapshot(snapshot=_snapshot_message(x)) for x in page]
        return pb.ListSnapshotsResponse(entries=entries, next_token=token)
