"""The steps that the Controller service's volume calls and snapshot calls share."""

import hashlib
import re
from collections.abc import Iterable

from grpc import StatusCode

from elbowroom.api.diskvolume import DiskVolume
from elbowroom.rpc import csi_pb2 as pb
from elbowroom.rpc.services import RpcError
from elbowroom.storage.controllers.capacity_tracker import CapacityTracker

_PVC_VOLUME_NAME = re.compile(r"pvc-[0-9a-f-]{36}")
_TOKEN = "after:"
_ListRequest = pb.ListVolumesRequest | pb.ListSnapshotsRequest


def volume_id(name: str) -> str:
    """Return an ID that suits both LVM and Kubernetes. The caller's name may be any text."""
    return name if _PVC_VOLUME_NAME.fullmatch(name) else f"csi-{digest(name)}"


def digest(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:36]


def get_existing(tracker: CapacityTracker, name: str, *, snapshot: bool = False) -> DiskVolume:
    found = tracker.listers.disk_volumes.get(name)
    if found is None or found.spec.removal or found.spec.snapshot != snapshot:
        kind = "snapshot" if snapshot else "volume"
        raise RpcError(StatusCode.NOT_FOUND, f"there is no {kind} {name}")
    return found


async def find_created(tracker: CapacityTracker, name: str) -> DiskVolume | None:
    """Return the DiskVolume that an earlier call created, waiting out one that was just deleted."""

    def is_about_to_go(found: DiskVolume | None) -> bool:
        removed = found and found.spec.removal and found.status.phase == "Removed"
        return bool(removed) and not tracker.listers.by_handle[name]

    found = await tracker.volumes.wait_for(name, lambda x: not is_about_to_go(x))
    if found and found.spec.removal:
        raise RpcError(StatusCode.ABORTED, f"{name} is being removed")
    return found


async def until_provisioned(tracker: CapacityTracker, name: str) -> DiskVolume:
    """Wait for the agent to create the LV, and mark it provisioned. Roll back if that fails."""
    found = await tracker.volumes.wait_for(name, lambda x: not x or x.status.phase != "Pending")
    if found is None:
        raise RpcError(StatusCode.ABORTED, f"DiskVolume {name} was deleted during the call")
    if found.status.phase != "Ready":
        if not found.spec.provisioned:
            tracker.suspend(found.spec.node)
            await tracker.volumes.set_removal(
                found, "Always" if found.spec.snapshot else "IfUnused"
            )
        raise RpcError(StatusCode.RESOURCE_EXHAUSTED, found.message)
    if not found.spec.provisioned:
        await tracker.volumes.patch_spec(found, provisioned=True)
    return found


async def remove(tracker: CapacityTracker, name: str, *, snapshot: bool = False) -> None:
    """Ask the agent to remove the LV, and wait. Raise if the agent keeps it."""
    found = await tracker.volumes.recover(name)
    if found is not None and found.spec.snapshot == snapshot:
        await tracker.volumes.set_removal(found, "Always")
        left = await tracker.volumes.wait_for(
            name, lambda x: not x or (x.status_is_current and x.status.phase != "Removing")
        )
        if left and left.status.phase != "Removed":
            raise RpcError(StatusCode.FAILED_PRECONDITION, left.message)


def page_of(items: Iterable[DiskVolume], request: _ListRequest) -> tuple[list[DiskVolume], str]:
    """Return the requested page of the provisioned DiskVolumes, and the next page's token."""
    token = request.starting_token
    if token and not token.startswith(_TOKEN):
        raise RpcError(StatusCode.ABORTED, f"starting_token {token!r} is not from this driver")
    live = (x for x in items if x.spec.provisioned and not x.spec.removal)
    rest = sorted((x for x in live if x.name > token.removeprefix(_TOKEN)), key=lambda x: x.name)
    page = rest[: request.max_entries] if request.max_entries > 0 else rest
    return page, _TOKEN + page[-1].name if len(page) < len(rest) else ""
