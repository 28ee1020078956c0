"""The PVCs that a controller would create for a new pod."""

import msgspec

from elbowroom.kube.meta import PLANNED, ObjectMeta
from elbowroom.kube.objects.storage import PersistentVolumeClaim


def unbound_copy(claim: PersistentVolumeClaim, namespace: str, name: str) -> PersistentVolumeClaim:
    spec = msgspec.structs.replace(claim.spec, volume_name="")
    spec.storage_class_name = claim.named_class
    metadata = ObjectMeta(name, namespace, uid=f"{PLANNED}{namespace}/{name}")
    return PersistentVolumeClaim(metadata, spec)
