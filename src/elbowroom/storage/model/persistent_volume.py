"""The PersistentVolume of a logical volume. It holds all that is needed to rebuild the record."""

from elbowroom.api.diskpool import DRIVER, TOPOLOGY_LABEL, topology_value
from elbowroom.api.diskvolume import ClaimName, DiskVolume, DiskVolumeSpec
from elbowroom.kube import quantity
from elbowroom.kube.meta import Json
from elbowroom.kube.objects.storage import PersistentVolume
from elbowroom.storage.model import volume_requests
from elbowroom.storage.model.pending_claims import PendingClaim

PROVISIONED_BY = "pv.kubernetes.io/provisioned-by"
# The stock provisioner's own, so that either can finish a deletion that the other began.
FINALIZER = "external-provisioner.volume.kubernetes.io/finalizer"


def attributes(
    spec: DiskVolumeSpec, parameters: volume_requests.ClassParameters | None
) -> dict[str, str]:
    place = {"node": spec.node, "volumeGroup": spec.volume_group, "pool": spec.pool}
    return place | (parameters.volume_attributes if parameters else {})


def location(
    name: str,
    spec: DiskVolumeSpec,
    fs_type: str,
    parameters: volume_requests.ClassParameters | None = None,
) -> Json:
    """The fields of a PersistentVolume's spec that say which volume it is, and where."""
    csi: Json = {"driver": DRIVER, "volumeHandle": name}
    csi |= {"volumeAttributes": attributes(spec, parameters), "fsType": fs_type or None}
    node = {
        "key": TOPOLOGY_LABEL,
        "operator": "In",
        "values": [topology_value(spec.node)],
    }
    return {
        "csi": csi,
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [node]}]}},
    }


def recorded_in(volume: PersistentVolume) -> DiskVolumeSpec | None:
    found = volume.spec.csi.volume_attributes if volume.spec.csi else {}
    if not {"node", "volumeGroup"} <= found.keys():
        return None
    ref = volume.spec.claim_ref
    claim = ClaimName(ref.namespace, ref.name, ref.uid) if ref else None
    place = found["node"], found.get("pool", ""), found["volumeGroup"]
    return DiskVolumeSpec(*place, volume.capacity, claim, provisioned=True)


def persistent_volume(want: PendingClaim, record: DiskVolume) -> Json:
    claim, storage_class = want.claim, want.storage_class
    parameters = volume_requests.parameters_of(storage_class.parameters)
    fs_type = "" if claim.spec.volume_mode == "Block" else parameters.fs_type
    return {
        "metadata": {
            "name": record.name,
            "annotations": {PROVISIONED_BY: DRIVER},
            "finalizers": [FINALIZER] if storage_class.reclaim_policy == "Delete" else [],
        },
        "spec": {
            "capacity": {"storage": quantity.binary(record.status.size)},
            "accessModes": claim.spec.access_modes,
            "volumeMode": claim.spec.volume_mode,
            "storageClassName": storage_class.name,
            "mountOptions": storage_class.mount_options,
            "persistentVolumeReclaimPolicy": storage_class.reclaim_policy,
            "claimRef": {
                "apiVersion": "v1",
                "kind": "PersistentVolumeClaim",
                "namespace": claim.metadata.namespace,
                "name": claim.name,
                "uid": claim.uid,
            },
            **location(record.name, record.spec, fs_type, parameters),
        },
    }
