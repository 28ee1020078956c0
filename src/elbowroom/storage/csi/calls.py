"""What the Controller service's calls for volumes and for snapshots share."""

import hashlib
import re
from collections.abc import Iterable
from typing import Any

from grpc import StatusCode

from elbowroom.api.diskvolume import DiskVolume
from elbowroom.rpc.services import RpcError
from elbowroom.storage.controllers.capacity_tracker import CapacityTracker

_CLAIM_NAMED = re.compile(r"pvc-[0-9a-f-]{36}")
_TOKEN = "after:"


def volume_id(name: str) -> str:
    """A caller's name may be any text; ours must suit both LVM and Kubernetes."""
    return name if _CLAIM_NAMED.fullmatch(name) else f"csi-{digest(name)}"


def digest(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:36]


def existing(tracker: CapacityTracker, name: str, *, snapshot: bool = False) -> DiskVolume:
    record = tracker.listers.records.get(name)
    if record is None or record.spec.removal or record.spec.snapshot != snapshot:
        kind = "snapshot" if snapshot else "volume"
        raise RpcError(StatusCode.NOT_FOUND, f"there is no {kind} {name}")
    return record


async def of_earlier_call(tracker: CapacityTracker, name: str) -> DiskVolume | None:
    """The record that a repeated create finds. A name is free once its delete has been answered."""

    def is_about_to_go(record: DiskVolume | None) -> bool:
        removed = record and record.spec.removal and record.status.phase == "Removed"
        return bool(removed) and not tracker.listers.by_handle[name]

    record = await tracker.until(name, lambda it: not is_about_to_go(it))
    if record and record.spec.removal:
        raise RpcError(StatusCode.ABORTED, f"{name} is being removed")
    return record


async def hand_over(tracker: CapacityTracker, name: str) -> DiskVolume:
    """Waits until the agent has made it, and undoes it if the agent could not."""
    made = await tracker.until(name, lambda it: not it or it.status.phase != "Pending")
    if made is None:
        raise RpcError(StatusCode.ABORTED, "the volume's record was deleted")
    if made.status.phase != "Ready":
        if not made.spec.provisioned:
            tracker.suspend(made.spec.node)
            await tracker.order_removal(made, "Always" if made.spec.snapshot else "IfUnused")
        raise RpcError(StatusCode.RESOURCE_EXHAUSTED, made.message)
    if not made.spec.provisioned:
        await tracker.amend(made, provisioned=True)
    return made


async def remove(tracker: CapacityTracker, name: str, *, snapshot: bool = False) -> None:
    record = await tracker.recover(name)
    if record is not None and record.spec.snapshot == snapshot:
        await tracker.order_removal(record, "Always")
        left = await tracker.until(
            name, lambda it: not it or (it.answered and it.status.phase != "Removing")
        )
        if left and left.status.phase != "Removed":
            raise RpcError(StatusCode.FAILED_PRECONDITION, left.message)


def page_of(records: Iterable[DiskVolume], request: Any) -> tuple[list[DiskVolume], str]:
    """The live ones that the request asks for, and the token of the next page."""
    token = request.starting_token
    if token and not token.startswith(_TOKEN):
        raise RpcError(StatusCode.ABORTED, "starting_token is not one of ours")
    live = (x for x in records if x.spec.provisioned and not x.spec.removal)
    rest = sorted((x for x in live if x.name > token.removeprefix(_TOKEN)), key=lambda x: x.name)
    page = rest[: request.max_entries] if request.max_entries > 0 else rest
    return page, _TOKEN + page[-1].name if len(page) < len(rest) else ""
