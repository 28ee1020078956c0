"""Adopts logical volumes that no PersistentVolume names: a plain one, or our own orphans."""

import hashlib
import re
from collections import Counter
from dataclasses import dataclass
from functools import partial

from elbowroom.api.diskpool import DRIVER, POOL_PARAMETER
from elbowroom.api.diskvolume import Adoption, ClaimName, DiskVolumeSpec
from elbowroom.api.nodestorage import UnmanagedVolume
from elbowroom.cluster import wording
from elbowroom.kube import quantity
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
from elbowroom.storage.admin.plan import CommandPlan, CommandStep
from elbowroom.storage.admin.storage_state import StorageState
from elbowroom.storage.model import persistent_volume, tags

_CLAIM = re.compile(r"([a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)/([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?)")


@dataclass(frozen=True)
class _Stray:
    node: str
    volume: UnmanagedVolume
    handle: str

    def __str__(self) -> str:
        place = f"{self.volume.volume_group}/{self.volume.name}"
        return f"{place} ({wording.size(self.volume.size)}) on node {self.node}"


def orphans(
    client: Client, survey: StorageState, node: str | None, class_name: str | None
) -> CommandPlan:
    """Each gets a PersistentVolume that waits for the claim that it was made for."""
    storages = [survey.storage_of(node)] if node else survey.storages.values()
    found = [
        _Stray(storage.name, each, tags.value(each.tags, tags.HANDLE) or each.name)
        for storage in storages
        for each in storage.status.unmanaged
        if f"{each.volume_group}/{each.name}" in storage.status.orphans
    ]
    twins = [each for each in found if _is_elsewhere(survey, each.handle, each.node)]
    found = [each for each in found if each.handle not in survey.volumes]
    claimed = Counter(tags.value(each.volume.tags, tags.CLAIM) for each in found)
    plan = CommandPlan("make a PersistentVolume for each of these")
    for twin in twins:
        plan.notes.append(_left(twin, "a newer volume on another node has its name"))
    for stray in found:
        key = tags.value(stray.volume.tags, tags.CLAIM)
        if tags.SNAPSHOT in stray.volume.tags:
            plan.notes.append(f"{stray} is a snapshot: a VolumeSnapshotContent can name it")
            continue
        try:
            if not key or claimed[key] > 1:
                raise BadInput(
                    f"another orphan is of claim {key} too" if key else "it names no claim"
                )
            _, volume = _manifest(survey, stray, _claim_name(key), class_name, block=False)
        except BadInput as error:
            plan.notes.append(_left(stray, str(error)))
            continue
        # The operator makes the record from this, so there is no second step to be cut off from.
        act = partial(shared_steps.create_once, client, PERSISTENT_VOLUMES, volume)
        plan.steps.append(CommandStep(f"keep {stray} for claim {key}", act))
        if key not in survey.claims:
            plan.notes.append(f"Claim {key} must ask for ReadWriteOnce, or else be made first.")
    return plan


def _left(stray: _Stray, why: str) -> str:
    advice = f"--node {stray.node} --lv {stray.volume.volume_group}/{stray.volume.name}"
    return f"{stray} is left: {why}. See `disks adopt {advice} --claim ...`"


def _is_elsewhere(survey: StorageState, handle: str, node: str) -> bool:
    """After an etcd restore, a claim may have got a second volume under the same name."""
    volume = survey.volumes.get(handle)
    place = persistent_volume.recorded_in(volume) if volume else None
    return place is not None and place.node != node


async def plain(
    client: Client,
    survey: StorageState,
    node: str,
    path: str,
    key: str,
    class_name: str | None,
    block: bool,
) -> CommandPlan:
    stray, claim = _find(survey, node, path), _claim_name(key)
    if not await client.find(NAMESPACES, claim.namespace):
        raise BadInput(f"namespace {claim.namespace} does not exist")
    for each in survey.volumes.values():
        handle, owner = each.spec.csi and each.spec.csi.volume_handle, each.spec.claim_ref
        resumes = each.name == stray.handle and owner and owner.key == key
        if (
            handle in (stray.handle, stray.volume.name)
            and not resumes
            and not _is_elsewhere(survey, each.name, node)
        ):
            raise BadInput(f"{stray} belongs to PersistentVolume {each.name}")
    spec, volume = _manifest(survey, stray, claim, class_name, block)
    plan = CommandPlan(f"hand {stray} to claim {key}")
    plan.steps += [
        CommandStep(
            f"tag {stray} as ours", partial(shared_steps.have_tagged, client, stray.handle, spec)
        ),
        CommandStep(
            f"make PersistentVolume {stray.handle}, with policy Retain",
            partial(shared_steps.create_once, client, PERSISTENT_VOLUMES, volume),
        ),
    ]
    if key not in survey.claims:
        wanted = {x: volume["spec"][x] for x in ("accessModes", "volumeMode", "storageClassName")}
        wanted |= {
            "volumeName": stray.handle,
            "resources": {"requests": volume["spec"]["capacity"]},
        }
        body = {"metadata": {"namespace": claim.namespace, "name": claim.name}, "spec": wanted}
        text = f"make claim {key}, of class {wanted['storageClassName']}"
        plan.steps.append(
            CommandStep(text, partial(shared_steps.create_once, client, CLAIMS, body))
        )
    if (
        tags.value(stray.volume.tags, tags.CLUSTER)
        and path not in survey.storages[node].status.orphans
    ):
        plan.notes.append(f"{path} has another cluster's tag, which is replaced")
    return plan


def undo_plain(client: Client, survey: StorageState, node: str, path: str) -> CommandPlan:
    stray = _find(survey, node, path)
    plan = CommandPlan(f"give {stray} back, with its data")
    if stray.handle not in survey.records:
        return plan
    if volume := survey.volumes.get(stray.handle):
        if claim := survey.claim_on(volume):
            plan.blockers += filter(None, [survey.in_use(claim.key)])
            act = partial(_delete_claim, client, node, claim, volume)
            plan.steps.append(CommandStep(f"delete claim {claim.key}", act))
        forget = partial(shared_steps.forget_volume, client, volume)
        plan.steps.append(CommandStep(f"delete PersistentVolume {volume.name}", forget))
    group, adoption = stray.volume.volume_group, Adoption(stray.volume.name)
    spec = DiskVolumeSpec(node, "", group, stray.volume.size, provisioned=True, adopt=adoption)
    untag = partial(shared_steps.have_untagged, client, stray.handle, spec)
    plan.steps.append(CommandStep(f"take our tags off {stray}", untag))
    return plan


async def _delete_claim(
    client: Client, node: str, claim: PersistentVolumeClaim, volume: PersistentVolume
) -> None:
    if why := shared_steps.in_use(await shared_steps.pods_on(client, node), claim.key):
        raise Failure(why)
    await client.patch(PERSISTENT_VOLUMES, volume, shared_steps.RETAIN)
    await client.delete(CLAIMS, claim)


def _claim_name(key: str) -> ClaimName:
    if not (match := _CLAIM.fullmatch(key)):
        raise BadInput(f"a claim is NAMESPACE/NAME, not {key!r}")
    return ClaimName(match[1], match[3])


def _find(survey: StorageState, node: str, path: str) -> _Stray:
    """Also one that has a record, as after a run that was cut off."""
    status = survey.storage_of(node).status
    group, _, name = path.removeprefix("/dev/").partition("/")
    made_up = "lv-" + hashlib.sha256(f"{node}/{group}/{name}".encode()).hexdigest()[:32]
    for handle in (made_up, name):
        record = survey.records.get(handle)
        if record and (record.spec.node, record.spec.volume_group) == (node, group):
            site = survey.capacity.site_of(record)
            if site and record.status.size and not (record.spec.snapshot or record.spec.removal):
                found = UnmanagedVolume(group, name, record.status.size, site.layout.thin_pool)
                return _Stray(node, found, handle)
    for each in status.unmanaged:
        if (each.volume_group, each.name) == (group, name):
            is_ours = f"{group}/{name}" in status.orphans
            own = tags.value(each.tags, tags.HANDLE) or name
            usable = is_ours and not _is_elsewhere(survey, own, node)
            return _Stray(node, each, own if usable else made_up)
    known = wording.listed([f"{x.volume_group}/{x.name}" for x in status.unmanaged]) or "none"
    raise BadInput(f"node {node} has no logical volume {path} to adopt: it has {known}")


def _class_for(survey: StorageState, stray: _Stray, name: str | None) -> StorageClass:
    pools = survey.pools_for(stray.node, stray.volume)
    for each in survey.classes.values():
        suits = each.provisioner == DRIVER and each.parameters.get(POOL_PARAMETER) in pools
        if suits and name in (None, each.name):
            return each
    called = f" called {name}" if name else ""
    raise BadInput(f"no StorageClass{called} uses DiskPool {' or '.join(pools)}")


def _manifest(
    survey: StorageState, stray: _Stray, name: ClaimName, class_name: str | None, block: bool
) -> tuple[DiskVolumeSpec, Json]:
    volume, claim = stray.volume, survey.claims.get(name.key)
    if not {tags.REMOVING, tags.SNAPSHOT}.isdisjoint(volume.tags):
        raise BadInput("it is a snapshot, or is partly wiped")
    known_mode = "Block" if block else tags.value(volume.tags, tags.MODE)
    mode = known_mode or (claim.spec.volume_mode if claim else "Filesystem")
    if claim and (claim.terminating or claim.spec.volume_name not in ("", stray.handle)):
        raise BadInput(f"claim {name.key} has another volume, or is being deleted")
    if claim and (claim.requested > volume.size or claim.spec.volume_mode != mode):
        has = f"{wording.size(volume.size)} of volumeMode {mode}"
        raise BadInput(f"claim {name.key} asks for something else than {has}")
    storage_class = _class_for(survey, stray, claim.class_name if claim else class_name)
    place = stray.node, storage_class.parameters[POOL_PARAMETER], volume.volume_group
    spec = DiskVolumeSpec(*place, volume.size, name, True, adopt=Adoption(volume.name, mode))
    return spec, {
        "metadata": {
            "name": stray.handle,
            "annotations": {persistent_volume.PROVISIONED_BY: DRIVER},
        },
        "spec": {
            "capacity": {"storage": quantity.binary(volume.size)},
            "accessModes": claim.spec.access_modes if claim else ["ReadWriteOnce"],
            "volumeMode": mode,
            "storageClassName": storage_class.name,
            "mountOptions": storage_class.mount_options,
            "persistentVolumeReclaimPolicy": "Retain",
            "claimRef": {
                "namespace": name.namespace,
                "name": name.name,
                "uid": claim and claim.uid,
            },
            # With no fsType, the agent mounts the file system that it finds.
            **persistent_volume.location(stray.handle, spec, ""),
        },
    }
