"""Hands a volume or class from TopoLVM to us, or back. Each can start from any point of either.

A PersistentVolume's driver cannot change, so it is deleted and made again under its name. Its
claim is `Lost` for that moment, and then binds again. No step can remove a logical volume.
"""

import contextlib

import msgspec

from elbowroom.api.common import GROUP
from elbowroom.api.diskpool import DRIVER
from elbowroom.kube import errors, meta, quantity
from elbowroom.kube.client import Client
from elbowroom.kube.meta import Json, Object
from elbowroom.kube.objects.node import NODES
from elbowroom.kube.objects.pod import Pod
from elbowroom.kube.objects.storage import (
    ASKED_OF,
    CLAIMS,
    PERSISTENT_VOLUMES,
    STORAGE_CLASSES,
    PersistentVolume,
)
from elbowroom.storage.admin import journal, shared_steps, topolvm
from elbowroom.storage.admin.journal import ClassEntry, VolumeEntry
from elbowroom.storage.model import persistent_volume

# On a PersistentVolume whose true state is in the journal, and which is about to be deleted.
IN_TRANSIT = f"{GROUP}/changing-driver"
_CONFLICT_TRIES = 5


class _WholeVolume(Object):
    spec: Json = {}
    status: Json = {}


def has_driver(volume: PersistentVolume | None, driver: str) -> bool:
    """And is not on its way out."""
    return (
        volume is not None
        and volume.spec.csi is not None
        and volume.spec.csi.driver == driver
        and IN_TRANSIT not in volume.metadata.annotations
    )


async def adopt_volume(client: Client, entry: VolumeEntry) -> None:
    node = entry.spec.node
    if not has_driver(await client.find(PERSISTENT_VOLUMES, entry.name), DRIVER):
        # Again, because the plan may be minutes old.
        if why := await topolvm.running(client, node, await _pods_if_unused(client, entry)):
            raise errors.Failure(why)
        entry.phase = "Adopting"
        await journal.write(client, entry)
        await _hide_from_topolvm(client, entry)
        await shared_steps.have_tagged(client, entry.name, entry.spec)
        await _change_driver(client, entry, DRIVER)
    entry.phase, entry.in_transit = "Adopted", None
    await journal.write(client, entry)


async def undo_volume(client: Client, entry: VolumeEntry) -> None:
    if not has_driver(await client.find(PERSISTENT_VOLUMES, entry.name), entry.driver):
        await _pods_if_unused(client, entry)
    entry.phase = "Undoing"
    await journal.write(client, entry)
    await _change_driver(client, entry, entry.driver)
    await shared_steps.have_untagged(client, entry.name, entry.spec)
    await _show_to_topolvm(client, entry)
    await journal.drop(client, entry)


async def _pods_if_unused(client: Client, entry: VolumeEntry) -> list[Pod]:
    """The node's pods. Raises if one has the volume, since only its own driver could unmount it."""
    pods = await shared_steps.pods_on(client, entry.spec.node)
    if entry.spec.claim and (why := shared_steps.in_use(pods, entry.spec.claim.key)):
        raise errors.Failure(why)
    return pods


async def _hide_from_topolvm(client: Client, entry: VolumeEntry) -> None:
    """Its LogicalVolume stays, because TopoLVM finds the logical volume by that object's UID."""
    resource, node = topolvm.logical_volumes(entry.driver), entry.spec.node
    if theirs := await client.find(resource, entry.their_record):
        rest = [x for x in theirs.metadata.finalizers if x != f"{entry.driver}/logicalvolume"]
        patch = {"metadata": {"finalizers": rest}, "spec": {"nodeName": topolvm.PARKED + node}}
        await client.patch(resource, theirs, patch)
    await release_node(client, node)


async def release_node(client: Client, name: str) -> None:
    node = await client.find(NODES, name)
    if node and (patch := topolvm.release_of(node)):
        await client.patch(NODES, node, patch, strategic=True)


async def _show_to_topolvm(client: Client, entry: VolumeEntry) -> None:
    resource = topolvm.logical_volumes(entry.driver)
    if (theirs := await client.find(resource, entry.their_record)) is None:
        return
    spec: Json = {"nodeName": entry.spec.node}
    volume = await client.find(PERSISTENT_VOLUMES, entry.name)
    if volume and volume.capacity > quantity.value(theirs.spec.size):
        spec["size"] = quantity.binary(volume.capacity)
        status = {"status": {"currentSize": spec["size"]}}
        await client.patch(resource, theirs, status, subresource="status")
    finalizers = sorted({*theirs.metadata.finalizers, f"{entry.driver}/logicalvolume"})
    await client.patch(resource, theirs, {"metadata": {"finalizers": finalizers}, "spec": spec})


async def _change_driver(client: Client, entry: VolumeEntry, driver: str) -> None:
    for tries_left in reversed(range(_CONFLICT_TRIES)):
        whole = await client.find(PERSISTENT_VOLUMES.viewed_as(_WholeVolume), entry.name)
        if whole is None or IN_TRANSIT in whole.metadata.annotations:
            break
        volume = meta.convert(msgspec.to_builtins(whole), PersistentVolume)
        if has_driver(volume, driver):
            return
        if volume.terminating or volume.is_to_be_deleted:
            raise errors.Failure(f"PersistentVolume {entry.name} is being deleted")
        entry.in_transit = topolvm.manifest_of(whole)
        entry.original = entry.in_transit if driver == DRIVER else entry.original
        await journal.write(client, entry)
        try:
            mark = shared_steps.RETAIN | {"metadata": {"annotations": {IN_TRANSIT: driver}}}
            await client.patch(PERSISTENT_VOLUMES, whole, mark, if_unchanged=True)
            break
        except errors.Conflict:
            if not tries_left:
                raise
    if entry.in_transit is None:
        # Its user has deleted it.
        return
    if whole:
        await shared_steps.forget_volume(client, whole)
    await client.create(PERSISTENT_VOLUMES, _on_driver(entry, entry.in_transit, driver))
    owner = entry.in_transit["spec"].get("claimRef")
    if owner and (claim := await client.find(CLAIMS, owner["name"], owner["namespace"])):
        # Any change also makes the controller manager bind it now, and not at its next round.
        with contextlib.suppress(errors.NotFound):
            await client.patch(CLAIMS, claim, {"metadata": {"annotations": {ASKED_OF: driver}}})


def _on_driver(entry: VolumeEntry, last: Json, driver: str) -> Json:
    assert entry.original
    place = {key: entry.original["spec"].get(key) for key in ("csi", "nodeAffinity")}
    if driver == DRIVER:
        place = persistent_volume.location(entry.name, entry.spec, place["csi"].get("fsType", ""))
        place["csi"]["readOnly"] = entry.original["spec"]["csi"].get("readOnly")
    annotations = last["metadata"].get("annotations", {}) | {
        persistent_volume.PROVISIONED_BY: driver
    }
    return {
        "metadata": last["metadata"] | {"annotations": annotations},
        "spec": last["spec"] | place,
    }


async def change_class(client: Client, entry: ClassEntry, *, undo: bool) -> None:
    """A class cannot be changed either, and no volume depends on it meanwhile."""
    wanted = entry.original if undo else entry.adopted
    entry.phase = "Undoing" if undo else "Adopting"
    await journal.write(client, entry)
    current = await client.find(STORAGE_CLASSES, entry.name)
    if current is None or current.provisioner != wanted["provisioner"]:
        if current:
            await client.delete(STORAGE_CLASSES, current)
        await client.create(STORAGE_CLASSES, wanted)
    entry.phase = "Adopted"
    await (journal.drop if undo else journal.write)(client, entry)
