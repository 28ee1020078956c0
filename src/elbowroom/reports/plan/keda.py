"""Turns KEDA's ScaledObject into the HorizontalPodAutoscaler that KEDA creates for it."""

from collections.abc import Iterable
from dataclasses import replace

import msgspec

from elbowroom.kube.manifests import Manifest
from elbowroom.kube.meta import Object, Struct
from elbowroom.kube.objects.workloads import AUTOSCALERS

# KEDA's default name for the HPA is this, and then the ScaledObject's name.
HPA_PREFIX = "keda-hpa-"
_PAUSED = "autoscaling.keda.sh/paused"


class _Target(Struct):
    kind: str = "Deployment"
    name: str = ""


class _Spec(Struct):
    scale_target_ref: _Target = msgspec.field(default_factory=_Target)
    min_replica_count: int = 0
    max_replica_count: int = 100


class _ScaledObject(Object):
    spec: _Spec = msgspec.field(default_factory=_Spec)


def autoscaler(
    manifest: Manifest, workloads: Iterable[Manifest], namespace: str
) -> Manifest | None:
    """Return the HPA of a ScaledObject that scales one of the workloads, and is not paused."""
    if (manifest.group, manifest.kind) != ("keda.sh", "ScaledObject"):
        return None
    scaled = manifest.decode(_ScaledObject)
    spec, target = scaled.spec, scaled.spec.scale_target_ref
    where = manifest.namespace or namespace, target.kind, target.name
    if where not in ((x.namespace or namespace, x.kind, x.name) for x in workloads):
        return None
    if any(key.startswith(_PAUSED) for key in scaled.metadata.annotations):
        return None
    if max(spec.min_replica_count, 1) > spec.max_replica_count:
        raise manifest.error("spec.maxReplicaCount must be above 0, and at least minReplicaCount")
    name = HPA_PREFIX + manifest.name
    bounds = {"minReplicas": max(spec.min_replica_count, 1), "maxReplicas": spec.max_replica_count}
    reference = {"kind": target.kind, "name": target.name}
    body = {"metadata": {"name": name}, "spec": {"scaleTargetRef": reference, **bounds}}
    return replace(
        manifest,
        api_version=AUTOSCALERS.api_version,
        kind=AUTOSCALERS.kind,
        name=name,
        json=msgspec.Raw(msgspec.json.encode(body)),
    )
