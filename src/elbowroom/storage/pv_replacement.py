"""Deletes a PV and creates it again under its name, to change a field that is immutable.

Its PVC keeps its name and UID: it is `Lost` for that moment, and then binds again. The old PV's
manifest is stored before the PV is touched, so a replacement resumes from any point. No step can
remove an LV.
"""

from collections.abc import Awaitable, Callable

import msgspec

from elbowroom.kube import errors, meta
from elbowroom.kube.client import Client
from elbowroom.kube.meta import Json, Object
from elbowroom.kube.objects.storage import PERSISTENT_VOLUMES, PersistentVolume
from elbowroom.kube.pv_deletion import RETAIN, delete_pv

_CONFLICT_TRIES = 5


class _RawPv(Object):
    spec: Json = {}
    status: Json = {}


def manifest_of(item: Object) -> Json:
    """Return a manifest that creates the object again."""
    body: Json = msgspec.to_builtins(item)
    kept = ("name", "labels", "annotations", "finalizers", "ownerReferences")
    body.pop("status", None)
    return body | {"metadata": {x: value for x, value in body["metadata"].items() if x in kept}}


async def read_pv(client: Client, name: str) -> tuple[PersistentVolume, Json] | None:
    """Return the PV, and a manifest with all of its spec."""
    raw = await client.find(PERSISTENT_VOLUMES.viewed_as(_RawPv), name)
    if raw is None:
        return None
    return meta.convert(msgspec.to_builtins(raw), PersistentVolume), manifest_of(raw)


async def replace_pv(
    client: Client,
    name: str,
    *,
    mark: tuple[str, str],
    is_replaced: Callable[[PersistentVolume], bool],
    stored: Json | None,
    store: Callable[[PersistentVolume, Json], Awaitable[None]],
    successor: Callable[[Json], Json],
) -> PersistentVolume | None:
    """Replace the PV, and return the new one. Return None if there is no PV, and none is stored.

    `store` must keep the old PV's manifest durably, and `stored` is the last that it kept. `mark`
    is an annotation for the old PV, to show that its policy Retain is ours, and not the user's.
    """
    for tries_left in reversed(range(_CONFLICT_TRIES)):
        found = await read_pv(client, name)
        if found is None or mark[0] in found[0].metadata.annotations:
            break
        old, stored = found
        if is_replaced(old):
            return old
        await store(old, stored)
        try:
            patch = RETAIN | {"metadata": {"annotations": dict([mark])}}
            await client.patch(PERSISTENT_VOLUMES, old, patch, if_unchanged=True)
            break
        except errors.Conflict:
            if not tries_left:
                raise
    if stored is None:
        return None
    if found:
        await delete_pv(client, found[0])
    return await client.create(PERSISTENT_VOLUMES, successor(stored))
