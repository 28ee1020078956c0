"""Steps that several commands take. Each is safe to repeat."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

import msgspec

from elbowroom.api.diskvolume import DISK_VOLUMES, DISOWNED, Adoption, DiskVolume, DiskVolumeSpec
from elbowroom.kube import errors
from elbowroom.kube.client import Client
from elbowroom.kube.meta import Json, Object
from elbowroom.kube.objects.pod import PODS, Pod
from elbowroom.kube.resource import Query, Resource

T = TypeVar("T")
Kind = TypeVar("Kind", bound=Object)

AGENT_SECONDS = 120
_POLL_SECONDS = 0.2


async def until(probe: Callable[[], Awaitable[T | None]], timeout_message: str) -> T:
    deadline = time.monotonic() + AGENT_SECONDS
    while not (found := await probe()):
        if time.monotonic() > deadline:
            raise errors.Failure(timeout_message)
        await asyncio.sleep(_POLL_SECONDS)
    return found


def agent_timeout_message(node: str) -> str:
    return f"the agent on node {node} does not answer: see that it runs, and run this again"


async def pods_on(client: Client, node: str) -> list[Pod]:
    return (await client.list(Query(PODS, fields=f"spec.nodeName={node}"))).complete()


def in_use(pods: Iterable[Pod], claim_key: str) -> str | None:
    """Return a message if a pod uses the PVC, whose PV then cannot change its driver."""
    for pod in pods:
        if pod.spec.node_name and not pod.status.finished and claim_key in pod.claim_keys:
            node = pod.spec.node_name
            return f"pod {pod.key} uses claim {claim_key}: stop it, as with `kubectl drain {node}`"
    return None


async def create_if_absent(client: Client, resource: Resource[Kind], body: Json) -> None:
    with contextlib.suppress(errors.Conflict):
        await client.create(resource, body)


async def tag_lv(client: Client, name: str, spec: DiskVolumeSpec) -> None:
    """Create the DiskVolume, and wait until the agent has tagged the LV as ours."""
    earlier = await client.find(DISK_VOLUMES, name)
    is_undone = earlier and earlier.spec.adopt and earlier.spec.adopt.undo
    if earlier and (earlier.status.phase == "Failed" or is_undone):
        await client.delete(DISK_VOLUMES, earlier)
    await create_if_absent(client, DISK_VOLUMES, {"metadata": {"name": name}, "spec": spec})
    volume = await _agent_status(client, name, spec.node)
    if volume.status.phase != "Ready":
        if not volume.status.size:
            await client.delete(DISK_VOLUMES, volume)
        raise errors.Failure(f"on node {spec.node}: {volume.message}")


async def untag_lv(client: Client, name: str, spec: DiskVolumeSpec) -> None:
    """Wait until the agent has taken our tags off the LV, and delete the DiskVolume."""
    assert spec.adopt
    change = {"adopt": Adoption(spec.adopt.logical_volume, spec.adopt.volume_mode, undo=True)}
    if volume := await client.find(DISK_VOLUMES, name):
        await client.patch(DISK_VOLUMES, volume, {"spec": change | {"removal": None}})
    else:
        body = {"metadata": {"name": name}, "spec": msgspec.structs.replace(spec, **change)}
        await client.create(DISK_VOLUMES, body)
    volume = await _agent_status(client, name, spec.node)
    if volume.reason != DISOWNED:
        raise errors.Failure(f"on node {spec.node}: {volume.message}")
    await client.delete(DISK_VOLUMES, volume)


async def _agent_status(client: Client, name: str, node: str) -> DiskVolume:
    async def is_current() -> DiskVolume | None:
        volume = await client.get(DISK_VOLUMES, name)
        return volume if volume.status_is_current else None

    return await until(is_current, agent_timeout_message(node))
