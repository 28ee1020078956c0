"""Marks the pods that may need our volumes, so that only those reach the extender."""

import base64

import msgspec

from elbowroom.api.common import GROUP
from elbowroom.kube.meta import Json, Struct
from elbowroom.kube.objects.pod import ClaimSource
from elbowroom.storage.controllers.listers import Listers

# The scheduler looks only for the name. With a quantity of zero, no node needs the resource.
MARK = f"{GROUP}/disks"


class _AdmittedContainer(Struct):
    # Whole, since the patch replaces it.
    resources: Json = {}


class _ClaimTemplateSpec(Struct):
    storage_class_name: str = ""


class _ClaimTemplate(Struct):
    spec: _ClaimTemplateSpec = msgspec.field(default_factory=_ClaimTemplateSpec)


class _EphemeralSource(Struct):
    volume_claim_template: _ClaimTemplate = msgspec.field(default_factory=_ClaimTemplate)


class _AdmittedVolume(Struct):
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: _EphemeralSource | None = None


class _AdmittedPodSpec(Struct):
    node_name: str = ""
    containers: tuple[_AdmittedContainer, ...] = ()
    volumes: tuple[_AdmittedVolume, ...] = ()


class _AdmittedPod(Struct):
    spec: _AdmittedPodSpec = msgspec.field(default_factory=_AdmittedPodSpec)


class _AdmissionRequest(Struct):
    uid: str
    namespace: str = ""
    operation: str = ""
    object: _AdmittedPod = msgspec.field(default_factory=_AdmittedPod)


class AdmissionReview(Struct):
    request: _AdmissionRequest


def respond(listers: Listers, review: AdmissionReview) -> Json:
    """Allow the pod, and mark it if one of its PVCs may be of our driver."""
    request = review.request
    response: Json = {"uid": request.uid, "allowed": True}
    spec = request.object.spec
    creates = request.operation == "CREATE" and spec.containers and not spec.node_name
    if creates and any(_may_be_ours(listers, request.namespace, x) for x in spec.volumes):
        resources = spec.containers[0].resources
        marked = {side: _marked(resources.get(side)) for side in ("requests", "limits")}
        patch = [{"op": "add", "path": "/spec/containers/0/resources", "value": resources | marked}]
        encoded = base64.b64encode(msgspec.json.encode(patch)).decode()
        response |= {"patchType": "JSONPatch", "patch": encoded}
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}


def _marked(amounts: object) -> Json:
    return (amounts if isinstance(amounts, dict) else {}) | {MARK: "0"}


def _may_be_ours(listers: Listers, namespace: str, volume: _AdmittedVolume) -> bool:
    """Whether the volume is ours, or not known yet: a needless mark costs only a call."""
    if source := volume.persistent_volume_claim:
        claim = listers.claims.get(f"{namespace}/{source.claim_name}")
        if claim is None or claim.spec.volume_name:
            return claim is None
        class_name = claim.class_name
    elif volume.ephemeral:
        class_name = volume.ephemeral.volume_claim_template.spec.storage_class_name
    else:
        return False
    return not listers.classes.get(class_name) or bool(listers.our_class(class_name))
