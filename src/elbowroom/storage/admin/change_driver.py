"""Moves a PV or StorageClass from TopoLVM to our driver, or back. Both resume from any point.

A PV's driver is immutable, so the PV is replaced. No step can remove an LV.
"""

import contextlib

from elbowroom.api.common import GROUP
from elbowroom.api.diskpool import DRIVER
from elbowroom.api.diskvolume import DISK_VOLUMES, DiskVolume
from elbowroom.kube import errors, quantity
from elbowroom.kube.client import Client
from elbowroom.kube.meta import Json
from elbowroom.kube.objects import storage
from elbowroom.kube.objects.node import NODES
from elbowroom.kube.objects.pod import Pod
from elbowroom.storage import pv_replacement
from elbowroom.storage.admin import journal, shared_steps, topolvm
from elbowroom.storage.admin.journal import ClassEntry, VolumeEntry
from elbowroom.storage.model import persistent_volume

# Marks a PV whose true state is in the journal, and which is about to be deleted.
IN_TRANSIT = f"{GROUP}/changing-driver"


def has_driver(pv: storage.PersistentVolume | None, driver: str) -> bool:
    """Whether the PV has this driver, and is not about to be recreated."""
    if pv is None or pv.spec.csi is None:
        return False
    return pv.spec.csi.driver == driver and IN_TRANSIT not in pv.metadata.annotations


async def adopt_volume(client: Client, entry: VolumeEntry) -> None:
    node = entry.spec.node
    if not has_driver(await client.find(storage.PERSISTENT_VOLUMES, entry.name), DRIVER):
        # Check again, because the plan may be minutes old.
        if reason := await topolvm.running(client, node, await _pods_if_unused(client, entry)):
            raise errors.Failure(reason)
        entry.phase = "Adopting"
        await journal.write(client, entry)
        await _hide_from_topolvm(client, entry)
        await shared_steps.tag_lv(client, entry.name, entry.spec)
        await _change_driver(client, entry, DRIVER)
    entry.phase, entry.in_transit = "Adopted", None
    await journal.write(client, entry)


def why_not_undone(
    entry: VolumeEntry, pv: storage.PersistentVolume | None, volume: DiskVolume | None
) -> str | None:
    """Return a message if the data is not, or may soon not be, in the LV that TopoLVM knows."""
    if pv and persistent_volume.handle_of(pv) not in ([], [entry.name]):
        return f"{entry.name} has moved to another node, so TopoLVM cannot take it back"
    if volume and volume.spec.transfer:
        return f"{entry.name} is being moved to another node: delete its VolumeMove first"
    return None


async def undo_volume(client: Client, entry: VolumeEntry) -> None:
    pv = await client.find(storage.PERSISTENT_VOLUMES, entry.name)
    if reason := why_not_undone(entry, pv, await client.find(DISK_VOLUMES, entry.name)):
        raise errors.Failure(reason)
    if not has_driver(pv, entry.driver):
        await _pods_if_unused(client, entry)
    entry.phase = "Undoing"
    await journal.write(client, entry)
    await _change_driver(client, entry, entry.driver)
    await shared_steps.untag_lv(client, entry.name, entry.spec)
    await _show_to_topolvm(client, entry)
    await journal.drop(client, entry)


async def _pods_if_unused(client: Client, entry: VolumeEntry) -> list[Pod]:
    """Return the node's pods. Raise if one uses the PVC: only its own driver could unmount it."""
    pods = await shared_steps.pods_on(client, entry.spec.node)
    if entry.spec.claim and (reason := shared_steps.in_use(pods, entry.spec.claim.key)):
        raise errors.Failure(reason)
    return pods


async def _hide_from_topolvm(client: Client, entry: VolumeEntry) -> None:
    """Park the LogicalVolume. It must stay, because TopoLVM finds the LV by that object's UID."""
    resource, node = topolvm.logical_volumes(entry.driver), entry.spec.node
    if topolvm_lv := await client.find(resource, entry.their_record):
        rest = [x for x in topolvm_lv.metadata.finalizers if x != f"{entry.driver}/logicalvolume"]
        patch = {"metadata": {"finalizers": rest}, "spec": {"nodeName": topolvm.PARKED + node}}
        await client.patch(resource, topolvm_lv, patch)
    await clean_up_node(client, node)


async def clean_up_node(client: Client, name: str) -> None:
    node = await client.find(NODES, name)
    if node and (patch := topolvm.node_cleanup_patch(node)):
        await client.patch(NODES, node, patch, strategic=True)


async def _show_to_topolvm(client: Client, entry: VolumeEntry) -> None:
    resource = topolvm.logical_volumes(entry.driver)
    if (topolvm_lv := await client.find(resource, entry.their_record)) is None:
        return
    spec: Json = {"nodeName": entry.spec.node}
    pv = await client.find(storage.PERSISTENT_VOLUMES, entry.name)
    if pv and pv.capacity > quantity.value(topolvm_lv.spec.size):
        spec["size"] = quantity.binary(pv.capacity)
        status = {"status": {"currentSize": spec["size"]}}
        await client.patch(resource, topolvm_lv, status, subresource="status")
    finalizers = sorted({*topolvm_lv.metadata.finalizers, f"{entry.driver}/logicalvolume"})
    await client.patch(resource, topolvm_lv, {"metadata": {"finalizers": finalizers}, "spec": spec})


async def _change_driver(client: Client, entry: VolumeEntry, driver: str) -> None:
    async def store(pv: storage.PersistentVolume, manifest: Json) -> None:
        if pv.terminating or pv.is_to_be_deleted:
            raise errors.Failure(f"PersistentVolume {entry.name} is being deleted")
        entry.in_transit = manifest
        entry.original = manifest if driver == DRIVER else entry.original
        await journal.write(client, entry)

    new = await pv_replacement.replace_pv(
        client,
        entry.name,
        mark=(IN_TRANSIT, driver),
        is_replaced=lambda pv: has_driver(pv, driver),
        stored=entry.in_transit,
        store=store,
        successor=lambda old: _pv_manifest(entry, old, driver),
    )
    # Without a new PV, a user has deleted the old one.
    ref = new.spec.claim_ref if new else None
    if ref and (claim := await client.find(storage.CLAIMS, ref.name, ref.namespace)):
        # Any change also makes kube-controller-manager bind the PVC now, not at its next resync.
        with contextlib.suppress(errors.NotFound):
            await client.patch(
                storage.CLAIMS,
                claim,
                {"metadata": {"annotations": {storage.STORAGE_PROVISIONER: driver}}},
            )


def _pv_manifest(entry: VolumeEntry, last: Json, driver: str) -> Json:
    assert entry.original
    source = {key: entry.original["spec"].get(key) for key in ("csi", "nodeAffinity")}
    if driver == DRIVER:
        source = persistent_volume.location(entry.name, entry.spec, source["csi"].get("fsType", ""))
        source["csi"]["readOnly"] = entry.original["spec"]["csi"].get("readOnly")
    metadata = last["metadata"]
    annotations = metadata.get("annotations", {}) | {persistent_volume.PROVISIONED_BY: driver}
    return {"metadata": metadata | {"annotations": annotations}, "spec": last["spec"] | source}


async def change_class(client: Client, entry: ClassEntry, *, undo: bool) -> None:
    """Recreate the StorageClass, which is immutable too. No volume depends on it meanwhile."""
    desired = entry.original if undo else entry.adopted
    entry.phase = "Undoing" if undo else "Adopting"
    await journal.write(client, entry)
    current = await client.find(storage.STORAGE_CLASSES, entry.name)
    if current is None or current.provisioner != desired["provisioner"]:
        if current:
            await client.delete(storage.STORAGE_CLASSES, current)
        await client.create(storage.STORAGE_CLASSES, desired)
    entry.phase = "Adopted"
    await (journal.drop if undo else journal.write)(client, entry)
