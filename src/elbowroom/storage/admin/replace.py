"""Asks a node's agent to replace a disk, and follows its progress."""

import asyncio
import uuid
from collections.abc import Callable
from functools import partial

from elbowroom.api.nodestorage import NODE_STORAGES, DiskReport, NodeStorage, Replacement
from elbowroom.cluster import wording
from elbowroom.kube.client import Client
from elbowroom.kube.errors import BadInput, Failure
from elbowroom.storage.admin import shared_steps
from elbowroom.storage.admin.plan import CommandPlan, CommandStep
from elbowroom.storage.admin.storage_state import StorageState


def plan(
    client: Client, state: StorageState, node: str, old: str, new: str, show: Callable[[str], None]
) -> CommandPlan:
    storage = state.storage_of(node)
    if not new.startswith("/dev/") or any(each in new for each in "*?[") or new == old:
        raise BadInput(f"NEW must be the path of another disk, under /dev, not {new!r}")
    if request := storage.pending_replacement:
        if request.new != new:
            raise Failure(f"node {node} is still replacing a disk with {request.new}: wait for it")
        text = f"follow the replacement with {new} that is under way"
    else:
        group, disk = _find(storage, old)
        request = Replacement(uuid.uuid4().hex, group, disk.uuid, new)
        text = (
            f"rebuild the mirrors of missing disk {disk.name} on {new}, and drop it from {group}"
            if disk.missing
            else f"move {wording.size(disk.size - disk.free)} from {disk.name} to {new},"
            f" and take {disk.name} out of {group}"
        )
    step = CommandStep(text, partial(_replace, client, storage, request, show))
    return CommandPlan(f"write to {new} on node {node}, if it is empty", [step])


def _find(storage: NodeStorage, old: str) -> tuple[str, DiskReport]:
    disks = [(group.name, disk) for group in storage.status.volume_groups for disk in group.disks]
    named = [each for each in disks if old in (each[1].name, each[1].uuid)]
    # A missing disk has lost its path, which is the name that people know it by.
    missing = [each for each in disks if each[1].missing and old.startswith("/dev/")]
    if len(named or missing) != 1:
        known = [f"{disk.name}{' (missing)' if disk.missing else ''}" for _, disk in disks]
        listed = ", ".join(known) or "none"
        raise BadInput(f"node {storage.name} has no disk {old}: it has {listed}")
    return (named or missing)[0]


async def _replace(
    client: Client, storage: NodeStorage, request: Replacement, show: Callable[[str], None]
) -> None:
    async def has_started() -> bool:
        status = (await client.get(NODE_STORAGES, storage.name)).status.replacement
        return status is not None and status.id == request.id

    await client.patch(NODE_STORAGES, storage, {"spec": {"replace": request}})
    try:
        await shared_steps.until(has_started, shared_steps.agent_timeout_message(storage.name))
    except Failure:
        # Withdraw the request, or the agent would start it later with nobody watching.
        await client.patch(NODE_STORAGES, storage, {"spec": {"replace": None}})
        raise
    last_message = ""
    while status := (await client.get(NODE_STORAGES, storage.name)).status.replacement:
        if status.phase == "Failed":
            raise Failure(status.message)
        if status.message != last_message:
            show(last_message := status.message)
        if status.phase == "Done":
            return
        await asyncio.sleep(0.5)
    raise Failure(f"NodeStorage {storage.name} was recreated: run this again")
