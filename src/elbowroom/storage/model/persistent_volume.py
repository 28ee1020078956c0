"""Builds the PV of a logical volume. The PV holds all that is needed to rebuild its DiskVolume."""

from elbowroom.api.diskpool import DRIVER, TOPOLOGY_LABEL, topology_value
from elbowroom.api.diskvolume import ClaimName, DiskVolume, DiskVolumeSpec
from elbowroom.kube import quantity
from elbowroom.kube.meta import Json
from elbowroom.kube.objects.storage import PersistentVolume
from elbowroom.storage.model.pending_claims import PendingClaim
from elbowroom.storage.model.volume_requests import ClassParameters, parameters_of

PROVISIONED_BY = "pv.kubernetes.io/provisioned-by"
# external-provisioner's finalizer, so that it or we can finish a deletion that the other began.
FINALIZER = "external-provisioner.volume.kubernetes.io/finalizer"


def handle_of(pv: PersistentVolume) -> list[str]:
    """Return the name of the PV's DiskVolume as an index key. Empty for another driver's PV."""
    return [pv.spec.csi.volume_handle] if pv.spec.csi and pv.spec.csi.driver == DRIVER else []


def attributes_of(pv: PersistentVolume) -> dict[str, str]:
    return pv.spec.csi.volume_attributes if pv.spec.csi else {}


def attributes(spec: DiskVolumeSpec, parameters: ClassParameters | None) -> dict[str, str]:
    place = {"node": spec.node, "volumeGroup": spec.volume_group, "pool": spec.pool}
    return place | (parameters.volume_attributes if parameters else {})


def location(
    name: str, spec: DiskVolumeSpec, fs_type: str, parameters: ClassParameters | None = None
) -> Json:
    """Return the fields of a PV's spec that identify the LV and its node."""
    csi: Json = {"driver": DRIVER, "volumeHandle": name}
    csi |= {"volumeAttributes": attributes(spec, parameters), "fsType": fs_type or None}
    node = {"key": TOPOLOGY_LABEL, "operator": "In", "values": [topology_value(spec.node)]}
    return {
        "csi": csi,
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [node]}]}},
    }


def relocated(manifest: Json, name: str, spec: DiskVolumeSpec) -> Json:
    """Return the manifest of a PV that is the same as this one, but for its LV and node."""
    old, new = manifest["spec"]["csi"], location(name, spec, "")
    kept = old.get("volumeAttributes", {}) | attributes(spec, None)
    csi = old | {"volumeHandle": name, "volumeAttributes": kept}
    return manifest | {"spec": manifest["spec"] | new | {"csi": csi}}


def recorded_in(pv: PersistentVolume) -> DiskVolumeSpec | None:
    """Return the DiskVolume spec that the PV's attributes describe, if they are complete."""
    found = attributes_of(pv)
    if not {"node", "volumeGroup"} <= found.keys():
        return None
    ref = pv.spec.claim_ref
    claim = ClaimName(ref.namespace, ref.name, ref.uid) if ref else None
    place = found["node"], found.get("pool", ""), found["volumeGroup"]
    named = "" if handle_of(pv) == [pv.name] else pv.name
    return DiskVolumeSpec(*place, pv.capacity, claim, provisioned=True, persistent_volume=named)


def persistent_volume(pending: PendingClaim, volume: DiskVolume) -> Json:
    claim, storage_class = pending.claim, pending.storage_class
    parameters = parameters_of(storage_class.parameters)
    fs_type = "" if claim.spec.volume_mode == "Block" else parameters.fs_type
    return {
        "metadata": {
            "name": volume.name,
            "annotations": {PROVISIONED_BY: DRIVER},
            "finalizers": [FINALIZER] if storage_class.reclaim_policy == "Delete" else [],
        },
        "spec": {
            "capacity": {"storage": quantity.binary(volume.status.size)},
            "accessModes": claim.spec.access_modes,
            "volumeMode": claim.spec.volume_mode,
            "storageClassName": storage_class.name,
            # Kubernetes binds only a PV of the PVC's class, and refuses an empty name.
            "volumeAttributesClassName": claim.spec.volume_attributes_class_name or None,
            "mountOptions": storage_class.mount_options,
            "persistentVolumeReclaimPolicy": storage_class.reclaim_policy,
            "claimRef": {
                "apiVersion": "v1",
                "kind": "PersistentVolumeClaim",
                "namespace": claim.metadata.namespace,
                "name": claim.name,
                "uid": claim.uid,
            },
            **location(volume.name, volume.spec, fs_type, parameters),
        },
    }
