"""Explains a pod that its claims keep from every node."""

import shlex
from collections.abc import Collection, Mapping

from elbowroom.api.diskpool import is_ours
from elbowroom.autoscaling.model.causes.answer import Explanation
from elbowroom.cluster import wording
from elbowroom.cluster.changes import Change, patch_command
from elbowroom.kube.objects.node import Node
from elbowroom.kube.objects.storage import CLAIMS, SELECTED_NODE, PersistentVolumeClaim
from elbowroom.scheduling import volume_affinity
from elbowroom.scheduling.failures import Code, FilterFailure
from elbowroom.storage.model.pod_claims import PodVolumeClaim

PENDING = "VolumePending"

# Each missing claim is compared with these, and a tenant can make any number of both.
_MOST_NAMES = 200
_FIXES = {
    Code.ClaimNotFound: "Create claim {claim}, or correct the pod's claimName.",
    Code.ClaimTerminating: "Wait until claim {claim} is gone, and then recreate it and the pod.",
    Code.ClaimNotOwned: "Rename the pod or its ephemeral volume, so that it needs no {claim}.",
    Code.ClaimInvalid: "Correct that, recreating claim {claim} if needed: it holds no data yet.",
    Code.ClassNotFound: "Create StorageClass {class}, or recreate claim {claim} with another.",
    Code.VolumeNotFound: "Restore PersistentVolume {volume}, or recreate claim {claim} empty.",
    Code.VolumeMoving: "Wait for the move to end: kubectl get volumemoves",
    Code.VolumeMismatch: "Recreate claim {claim} so that it matches its volume, or names another.",
    Code.ClaimHasNoClass: "Give claim {claim} a storageClassName, or create a PV that matches it.",
    Code.ClaimUnbound: "Create a PersistentVolume of class {class} that matches claim {claim}.",
}


def unusable_claim(
    cause: FilterFailure, claims: Mapping[str, Collection[str]], classes: Collection[str]
) -> Explanation:
    """Explain a `PendingPod.cause`. `claims` holds the names of the PVCs, by namespace."""
    hint, details = "", cause.details
    if cause.code is Code.ClaimNotFound:
        names = claims.get(str(details["namespace"]), ())
        hint = wording.did_you_mean(
            str(details["claim"]), names if len(names) <= _MOST_NAMES else ()
        )
    elif cause.code is Code.ClassNotFound:
        hint = wording.did_you_mean(str(details["class"]), classes)
    fix = _FIXES.get(cause.code, "Correct claim {claim}.").format_map(details)
    return Explanation(cause.wall, cause.code.name, cause.reason + hint, fix)


def unbound(claim: PersistentVolumeClaim) -> Explanation:
    """Explain a pod that has room, and lacks only the claim's volume."""
    reason = f"the pod waits for claim {claim.name} to be bound"
    fix = f"elbowroom why pvc/{claim.name} -n {claim.metadata.namespace}"
    return Explanation("volumes", PENDING, reason, fix)


def unreachable(claims: Collection[PodVolumeClaim], nodes: Collection[Node]) -> Explanation:
    """Explain why no node reaches all the volumes."""
    places = []
    for each in (x for x in claims if x.node_affinity):
        if not (reaching := [node.name for node in nodes if each.reaches(node)]):
            return _out_of_reach(each, {node.name for node in nodes})
        places.append(f"claim {each.claim.name} on {wording.listed(reaching, 2)}")
    reason = f"the pod's volumes are on different nodes: {wording.listed(places, 4)}"
    fix = (
        "Move the volumes to one node, or use them from separate pods."
        " To move an Elbowroom volume: elbowroom disks move PVC -n NAMESPACE --to NODE"
    )
    return Explanation("volumes", "VolumesOnDifferentNodes", reason, fix)


def _out_of_reach(each: PodVolumeClaim, nodes: Collection[str]) -> Explanation:
    claim, node = each.claim, node_of(each)
    subject = f"the volume of claim {claim.name}"
    if not node:
        where = each.node_affinity
        terms = [] if where is None or isinstance(where, str) else where.node_selector_terms
        reason = (
            f"{subject} needs a node with {' or '.join(map(str, terms[:3]))}, and none has that"
        )
        fix = "Add a node with those labels."
        return Explanation("volumes", Code.VolumeNodeConflict.name, reason, fix)
    if node in nodes:
        reason = f"{subject} is on node {node}, which lacks the label that its PV selects"
        fix = f"Start the volume's CSI driver on node {node}: it sets the label when it registers."
        return Explanation("volumes", "DriverNotRegistered", reason, fix)
    if each.volume is None and claim.selected_node == node:
        body = {"metadata": {"annotations": {SELECTED_NODE: None}}}
        change = Change("patch", CLAIMS.kind, claim.name, body, claim.metadata.namespace)
        reason = f"claim {claim.name} has no volume yet, and its selected node {node} is gone"
        return Explanation("volumes", "SelectedNodeGone", reason, patch_command(change), (change,))
    discard = f"delete claim {claim.name} and the pod"
    if each.volume is None or is_ours(each.volume):
        discard = f"run `elbowroom disks retire {shlex.quote(node)}`"
    fix = (
        f"Bring node {node} back under that name. Or, to lose the data and start again, {discard}."
    )
    return Explanation("disk", "VolumeNodeGone", f"{subject} is on node {node}, which is gone", fix)


def node_of(each: PodVolumeClaim) -> str:
    """Return the node that holds the claim's volume. Empty if the volume is not on one node."""
    if isinstance(each.node_affinity, str):
        return each.node_affinity
    terms = volume_affinity.local_labels(each.volume) if each.volume else []
    names = {value for term in terms for key, value in term if volume_affinity.names_a_node(key)}
    return names.pop() if len(names) == 1 else ""
