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
from elbowroom.kube.objects.storage import PERSISTENT_VOLUMES
from elbowroom.kube.resource import Query, Resource

T = TypeVar("T")
Kind = TypeVar("Kind", bound=Object)

AGENT_SECONDS = 120
RETAIN: Json = {"spec": {"persistentVolumeReclaimPolicy": "Retain"}}
_POLL_SECONDS = 0.2


async def until(probe: Callable[[], Awaitable[T | None]], otherwise: str) -> T:
    deadline = time.monotonic() + AGENT_SECONDS
    while not (found := await probe()):
        if time.monotonic() > deadline:
            raise errors.Failure(otherwise)
        await asyncio.sleep(_POLL_SECONDS)
    return found


def silent_agent(node: str) -> str:
    return f"the agent on node {node} does not answer: see that it runs, and run this again"


async def pods_on(client: Client, node: str) -> list[Pod]:
    return (await client.list(Query(PODS, fields=f"spec.nodeName={node}"))).complete()


def in_use(pods: Iterable[Pod], claim_key: str) -> str | None:
    """Why the claim's volume cannot change hands now."""
    for pod in pods:
        if pod.spec.node_name and not pod.status.finished and claim_key in pod.claim_keys:
            node = pod.spec.node_name
            return f"pod {pod.key} uses claim {claim_key}: stop it, as with `kubectl drain {node}`"
    return None


async def create_once(client: Client, resource: Resource[Kind], body: Json) -> None:
    with contextlib.suppress(errors.Conflict):
        await client.create(resource, body)


async def forget_volume(client: Client, volume: Object) -> None:
    """Deletes a PersistentVolume, bound or not. With policy Retain, no driver acts on that."""

    async def gone() -> bool:
        current = await client.find(PERSISTENT_VOLUMES, volume.name)
        if current is None or current.uid != volume.uid:
            return True
        with contextlib.suppress(errors.NotFound, errors.Conflict):
            if current.spec.persistent_volume_reclaim_policy != "Retain":
                await client.patch(PERSISTENT_VOLUMES, current, RETAIN)
            await client.delete(PERSISTENT_VOLUMES, current)
            await client.patch(PERSISTENT_VOLUMES, current, {"metadata": {"finalizers": None}})
        return False

    await until(gone, f"PersistentVolume {volume.name} does not go away")


async def have_tagged(client: Client, name: str, spec: DiskVolumeSpec) -> None:
    """Returns once the agent has marked the logical volume as ours."""
    earlier = await client.find(DISK_VOLUMES, name)
    if earlier and (
        earlier.status.phase == "Failed" or (earlier.spec.adopt and earlier.spec.adopt.undo)
    ):
        await client.delete(DISK_VOLUMES, earlier)
    await create_once(client, DISK_VOLUMES, {"metadata": {"name": name}, "spec": spec})
    record = await _answer(client, name, spec.node)
    if record.status.phase != "Ready":
        if not record.status.size:
            await client.delete(DISK_VOLUMES, record)
        raise errors.Failure(f"on node {spec.node}: {record.message}")


async def have_untagged(client: Client, name: str, spec: DiskVolumeSpec) -> None:
    """Returns once the logical volume is no longer ours, and its record is gone."""
    assert spec.adopt
    order = {"adopt": Adoption(spec.adopt.logical_volume, spec.adopt.volume_mode, undo=True)}
    if record := await client.find(DISK_VOLUMES, name):
        await client.patch(DISK_VOLUMES, record, {"spec": order | {"removal": None}})
    else:
        body = {"metadata": {"name": name}, "spec": msgspec.structs.replace(spec, **order)}
        await client.create(DISK_VOLUMES, body)
    record = await _answer(client, name, spec.node)
    if record.reason != DISOWNED:
        raise errors.Failure(f"on node {spec.node}: {record.message}")
    await client.delete(DISK_VOLUMES, record)


async def _answer(client: Client, name: str, node: str) -> DiskVolume:
    async def answered() -> DiskVolume | None:
        record = await client.get(DISK_VOLUMES, name)
        return record if record.answered else None

    return await until(answered, silent_agent(node))
