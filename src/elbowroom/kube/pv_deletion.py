"""Deletes a PersistentVolume, and keeps its data."""

import asyncio
import contextlib

from elbowroom.kube import errors
from elbowroom.kube.client import Client
from elbowroom.kube.meta import Json, Object
from elbowroom.kube.objects.storage import PERSISTENT_VOLUMES

RETAIN: Json = {"spec": {"persistentVolumeReclaimPolicy": "Retain"}}
_DELETE_TRIES = 100
_POLL_SECONDS = 0.2


async def delete_pv(client: Client, volume: Object) -> None:
    """Delete a PV, bound or not. With policy Retain, no driver removes the data."""
    for tries in range(_DELETE_TRIES):
        current = await client.find(PERSISTENT_VOLUMES, volume.name)
        if current is None or current.uid != volume.uid:
            return
        await asyncio.sleep(_POLL_SECONDS if tries else 0)
        with contextlib.suppress(errors.NotFound, errors.Conflict):
            if current.spec.persistent_volume_reclaim_policy != "Retain":
                await client.patch(PERSISTENT_VOLUMES, current, RETAIN)
            await client.delete(PERSISTENT_VOLUMES, current)
            await client.patch(PERSISTENT_VOLUMES, current, {"metadata": {"finalizers": None}})
    raise errors.Failure(f"PersistentVolume {volume.name} does not go away")
