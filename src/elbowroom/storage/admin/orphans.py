"""Adopts LVs that no PV refers to: any LV that the user names, or our own orphans."""

import hashlib
import re
from collections import Counter
from dataclasses import dataclass

from elbowroom.api.diskpool import DRIVER, POOL_PARAMETER
from elbowroom.api.diskvolume import Adoption, ClaimName, DiskVolumeSpec
from elbowroom.api.nodestorage import UnmanagedVolume
from elbowroom.cluster import wording
from elbowroom.kube import pv_deletion, quantity
from elbowroom.kube.client import Client
from elbowroom.kube.errors import BadInput, Failure
from elbowroom.kube.meta import Json
from elbowroom.kube.objects.cluster import NAMESPACES
from elbowroom.kube.objects.storage import (
    CLAIMS,
    PERSISTENT_VOLUMES,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
)
from elbowroom.storage.admin import shared_steps
from elbowroom.storage.admin.plan import CommandPlan
from elbowroom.storage.admin.storage_state import StorageState
from elbowroom.storage.model import persistent_volume, tags

_CLAIM = re.compile(r"([a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)/([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?)")


@dataclass(frozen=True)
class _AdoptableLv:
    node: str
    volume: UnmanagedVolume
    handle: str

    def __str__(self) -> str:
        place = f"{self.volume.volume_group}/{self.volume.name}"
        return f"{place} ({wording.size(self.volume.size)}) on node {self.node}"


def plan_orphans(
    client: Client, state: StorageState, node: str | None, class_name: str | None
) -> CommandPlan:
    """Plan a PV for each orphan, reserved for the PVC that the LV was created for."""
    storages = [state.storage_of(node)] if node else state.storages.values()
    found = [
        _AdoptableLv(storage.name, each, tags.value(each.tags, tags.HANDLE) or each.name)
        for storage in storages
        for each in storage.status.unmanaged
        if f"{each.volume_group}/{each.name}" in storage.status.orphans
    ]
    superseded = [each for each in found if _is_elsewhere(state, each.handle, each.node)]
    found = [
        each for each in found if not (each.handle in state.volumes or state.pv_of(each.handle))
    ]
    claimed = Counter(tags.value(each.volume.tags, tags.CLAIM) for each in found)
    plan = CommandPlan("make a PersistentVolume for each of these")
    for lv in superseded:
        plan.notes.append(_skip_note(lv, "a newer volume on another node has its name"))
    for lv in found:
        key = tags.value(lv.volume.tags, tags.CLAIM)
        if tags.SNAPSHOT in lv.volume.tags:
            plan.notes.append(f"{lv} is a snapshot: a VolumeSnapshotContent can name it")
            continue
        try:
            if not key or claimed[key] > 1:
                raise BadInput(f"claim {key} has several orphans" if key else "it has no claim tag")
            _, pv = _manifest(state, lv, _claim_name(key), class_name, block=False)
        except BadInput as error:
            plan.notes.append(_skip_note(lv, str(error)))
            continue
        # The operator creates the DiskVolume from the PV, so no second step can be interrupted.
        text = f"keep {lv} for claim {key}"
        plan.add(text, shared_steps.create_if_absent, client, PERSISTENT_VOLUMES, pv)
        if key not in state.claims:
            plan.notes.append(f"Claim {key} must ask for ReadWriteOnce, or else be made first.")
    return plan


def _skip_note(lv: _AdoptableLv, reason: str) -> str:
    advice = f"--node {lv.node} --lv {lv.volume.volume_group}/{lv.volume.name}"
    return f"{lv} is left: {reason}. See `disks adopt {advice} --claim ...`"


def _is_elsewhere(state: StorageState, handle: str, node: str) -> bool:
    """Whether this handle's PV has another LV, as after an etcd restore or a move."""
    volume = state.pv_of(handle) or state.volumes.get(handle)
    place = persistent_volume.recorded_in(volume) if volume else None
    has_moved = volume is not None and persistent_volume.handle_of(volume) not in ([], [handle])
    return has_moved or (place is not None and place.node != node)


def _pv_name(state: StorageState, handle: str, claim: PersistentVolumeClaim | None) -> str:
    """Return the handle, or for a moved volume whose PV is lost, the name that its PVC asks for."""
    wanted = claim.spec.volume_name if claim and handle.startswith(f"pvc-{claim.uid}-") else ""
    return wanted if wanted and wanted not in state.volumes else handle


async def plan_adoption(
    client: Client,
    state: StorageState,
    node: str,
    path: str,
    key: str,
    class_name: str | None,
    block: bool,
) -> CommandPlan:
    lv, claim = _find(state, node, path), _claim_name(key)
    if (known := state.disk_volumes.get(lv.handle)) and known.spec.transfer:
        raise BadInput(f"{lv} is being moved: wait for its VolumeMove, or delete that")
    if not await client.find(NAMESPACES, claim.namespace):
        raise BadInput(f"namespace {claim.namespace} does not exist")
    for each in state.volumes.values():
        handle, ref = each.spec.csi and each.spec.csi.volume_handle, each.spec.claim_ref
        resumes = each.name == lv.handle and ref and ref.key == key
        is_taken = handle in (lv.handle, lv.volume.name) and not resumes
        if is_taken and not _is_elsewhere(state, handle or each.name, node):
            raise BadInput(f"{lv} belongs to PersistentVolume {each.name}")
    spec, pv = _manifest(state, lv, claim, class_name, block)
    plan = CommandPlan(f"hand {lv} to claim {key}")
    plan.add(f"tag {lv} as ours", shared_steps.tag_lv, client, lv.handle, spec)
    text = f"make PersistentVolume {pv['metadata']['name']}, with policy Retain"
    plan.add(text, shared_steps.create_if_absent, client, PERSISTENT_VOLUMES, pv)
    if key not in state.claims:
        pvc_spec = {x: pv["spec"][x] for x in ("accessModes", "volumeMode", "storageClassName")}
        pvc_spec["volumeName"] = lv.handle
        pvc_spec["resources"] = {"requests": pv["spec"]["capacity"]}
        body = {"metadata": {"namespace": claim.namespace, "name": claim.name}, "spec": pvc_spec}
        text = f"make claim {key}, of class {pvc_spec['storageClassName']}"
        plan.add(text, shared_steps.create_if_absent, client, CLAIMS, body)
    is_orphan = path in state.storages[node].status.orphans
    if tags.value(lv.volume.tags, tags.CLUSTER) and not is_orphan:
        plan.notes.append(f"{path} has another cluster's tag, which is replaced")
    return plan


def plan_undo(client: Client, state: StorageState, node: str, path: str) -> CommandPlan:
    lv = _find(state, node, path)
    plan = CommandPlan(f"give {lv} back, with its data")
    if lv.handle not in state.disk_volumes:
        return plan
    if state.disk_volumes[lv.handle].spec.transfer:
        raise BadInput(f"{lv} is being moved: wait for its VolumeMove, or delete that")
    if volume := state.pv_of(lv.handle):
        if claim := state.claim_on(volume):
            plan.blockers += filter(None, [state.in_use(claim.key)])
            plan.add(f"delete claim {claim.key}", _delete_claim, client, node, claim, volume)
        plan.add(f"delete PersistentVolume {volume.name}", pv_deletion.delete_pv, client, volume)
    group, adoption = lv.volume.volume_group, Adoption(lv.volume.name)
    spec = DiskVolumeSpec(node, "", group, lv.volume.size, provisioned=True, adopt=adoption)
    plan.add(f"take our tags off {lv}", shared_steps.untag_lv, client, lv.handle, spec)
    return plan


async def _delete_claim(
    client: Client, node: str, claim: PersistentVolumeClaim, volume: PersistentVolume
) -> None:
    if reason := shared_steps.in_use(await shared_steps.pods_on(client, node), claim.key):
        raise Failure(reason)
    await client.patch(PERSISTENT_VOLUMES, volume, pv_deletion.RETAIN)
    await client.delete(CLAIMS, claim)


def _claim_name(key: str) -> ClaimName:
    if not (match := _CLAIM.fullmatch(key)):
        raise BadInput(f"a claim is NAMESPACE/NAME, not {key!r}")
    return ClaimName(match[1], match[3])


def _find(state: StorageState, node: str, path: str) -> _AdoptableLv:
    """Find the LV, even if it already has a DiskVolume from an interrupted run."""
    status = state.storage_of(node).status
    group, _, name = path.removeprefix("/dev/").partition("/")
    generated = "lv-" + hashlib.sha256(f"{node}/{group}/{name}".encode()).hexdigest()[:32]
    for handle in (generated, name):
        existing = state.disk_volumes.get(handle)
        if existing and (existing.spec.node, existing.spec.volume_group) == (node, group):
            pool = state.capacity.pool_of(existing)
            is_live = not (existing.spec.snapshot or existing.spec.removal)
            if pool and existing.status.size and is_live:
                found = UnmanagedVolume(group, name, existing.status.size, pool.layout.thin_pool)
                return _AdoptableLv(node, found, handle)
    for each in status.unmanaged:
        if (each.volume_group, each.name) == (group, name):
            is_ours = f"{group}/{name}" in status.orphans
            own = tags.value(each.tags, tags.HANDLE) or name
            usable = is_ours and not _is_elsewhere(state, own, node)
            return _AdoptableLv(node, each, own if usable else generated)
    known = wording.listed([f"{x.volume_group}/{x.name}" for x in status.unmanaged]) or "none"
    raise BadInput(f"node {node} has no logical volume {path} to adopt: it has {known}")


def _class_for(state: StorageState, lv: _AdoptableLv, name: str | None) -> StorageClass:
    pools = state.pools_for(lv.node, lv.volume)
    for each in state.classes.values():
        matches = each.provisioner == DRIVER and each.parameters.get(POOL_PARAMETER) in pools
        if matches and name in (None, each.name):
            return each
    called = f" called {name}" if name else ""
    raise BadInput(f"no StorageClass{called} uses DiskPool {' or '.join(pools)}")


def _manifest(
    state: StorageState, lv: _AdoptableLv, name: ClaimName, class_name: str | None, block: bool
) -> tuple[DiskVolumeSpec, Json]:
    volume, claim = lv.volume, state.claims.get(name.key)
    if not {tags.REMOVING, tags.SNAPSHOT}.isdisjoint(volume.tags):
        raise BadInput("it is a snapshot, or is partly wiped")
    known_mode = "Block" if block else tags.value(volume.tags, tags.MODE)
    mode = known_mode or (claim.spec.volume_mode if claim else "Filesystem")
    if tags.value(volume.tags, tags.INCOMING) and not tags.value(volume.tags, tags.VERIFIED):
        raise BadInput("it is the unfinished copy of a move")
    pv_name = _pv_name(state, lv.handle, claim)
    if claim and (claim.terminating or claim.spec.volume_name not in ("", pv_name)):
        raise BadInput(f"claim {name.key} has another volume, or is being deleted")
    if claim and (claim.requested > volume.size or claim.spec.volume_mode != mode):
        has = f"{wording.size(volume.size)} of volumeMode {mode}"
        raise BadInput(f"claim {name.key} does not match the logical volume, which is {has}")
    storage_class = _class_for(state, lv, claim.class_name if claim else class_name)
    place = lv.node, storage_class.parameters[POOL_PARAMETER], volume.volume_group
    spec = DiskVolumeSpec(*place, volume.size, name, True, adopt=Adoption(volume.name, mode))
    spec.persistent_volume = "" if pv_name == lv.handle else pv_name
    ref = {"namespace": name.namespace, "name": name.name, "uid": claim and claim.uid}
    annotations = {persistent_volume.PROVISIONED_BY: DRIVER}
    return spec, {
        "metadata": {"name": pv_name, "annotations": annotations},
        "spec": {
            "capacity": {"storage": quantity.binary(volume.size)},
            "accessModes": claim.spec.access_modes if claim else ["ReadWriteOnce"],
            "volumeMode": mode,
            "storageClassName": storage_class.name,
            "mountOptions": storage_class.mount_options,
            "persistentVolumeReclaimPolicy": "Retain",
            "claimRef": ref,
            # With no fsType, the agent mounts the file system that it finds.
            **persistent_volume.location(lv.handle, spec, ""),
        },
    }
