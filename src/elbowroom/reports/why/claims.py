"""`why` for a PersistentVolumeClaim."""

from dataclasses import replace

from elbowroom.autoscaling.model import explanation, pending_pods
from elbowroom.autoscaling.model.causes import volumes
from elbowroom.autoscaling.model.causes.answer import Answer
from elbowroom.autoscaling.model.pending_pods import PendingPods
from elbowroom.cluster import wording
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube.meta import ObjectMeta
from elbowroom.kube.objects.node import ALL_NODES
from elbowroom.kube.objects.pod import ALL_PODS, ClaimSource, Pod, PodSpec, Volume
from elbowroom.kube.objects.storage import (
    ALL_STORAGE_CLASSES,
    CLAIMS,
    ModifyVolumeStatus,
    PersistentVolumeClaim,
)
from elbowroom.kube.taints import Toleration
from elbowroom.reports.why import bound_pods, events, moves, pods
from elbowroom.reports.why.why_report import WhyReport
from elbowroom.scheduling.framework import PendingPod
from elbowroom.scheduling.pods import is_pending
from elbowroom.storage.model import resizing
from elbowroom.storage.model.pod_claims import ClaimState, PodVolumeClaim
from elbowroom.storage.model.volume_binding import claims_of

# Neither is true of a bound PVC. Every move causes ClaimLost, whose text says that data is lost.
_ENDED_BY_BINDING = ("ProvisioningFailed", "ClaimLost")


def report(snapshot: Snapshot, claim: PersistentVolumeClaim) -> WhyReport:
    users = [x for x in snapshot[ALL_PODS] if x.spec.volumes and claim.key in x.claim_keys]
    users = [pod for pod in users if not pod.status.finished]
    simulation = PendingPods(snapshot, users)
    alone = simulation.simulator.scheduler.pending_pod(_any_pod(claim))
    [own] = claims_of(alone)
    if claim.terminating:
        found = WhyReport.of(_terminating(claim, users))
    elif own.cause:
        found = WhyReport.of(explanation.explain(simulation.simulator, alone))
    elif claim.spec.volume_name:
        found = _bound(snapshot, own)
    else:
        found = _unbound(snapshot, simulation, alone, users)
    found.claims = found.claims or [pods.claim_result(own)]
    bound = claim.status.phase == "Bound" or found.code == "VolumeMoving"
    past: tuple[str, ...] = _ENDED_BY_BINDING if bound else ()
    past += () if claim.status.modify_volume_status else ("VolumeModifyFailed",)
    warnings = events.about(snapshot, CLAIMS.kind, claim, past)
    found.events = [*map(str, warnings), *found.events]
    found.notes += [x for x in moves.notes(snapshot, [claim.key]) if x not in found.notes]
    return found


def _any_pod(claim: PersistentVolumeClaim) -> Pod:
    """Return a pod that asks for nothing but the claim."""
    volume = Volume("claim", ClaimSource(claim.name))
    spec = PodSpec(
        host_network=True, tolerations=(Toleration(operator="Exists"),), volumes=(volume,)
    )
    return Pod(ObjectMeta("(any)", claim.metadata.namespace), spec)


def _terminating(claim: PersistentVolumeClaim, users: list[Pod]) -> Answer:
    if holding := [pod.name for pod in users if pod.spec.node_name]:
        reason = f"it is being deleted, and is still used by pod {wording.listed(holding, 3)}"
        return Answer(None, "InUse", reason, "Delete those pods, if the data is no longer needed.")
    finalizers = wording.listed(claim.metadata.finalizers) or "none"
    return Answer(None, "Terminating", f"it is being deleted; its finalizers are {finalizers}")


def _bound(snapshot: Snapshot, own: PodVolumeClaim) -> WhyReport:
    claim, nodes = own.claim, snapshot[ALL_NODES]
    if snapshot.is_complete(ALL_NODES) and own.node_affinity and not any(map(own.reaches, nodes)):
        return WhyReport.of(volumes.unreachable([own], nodes))
    if fault := next(bound_pods.faults_of(snapshot, own), None):
        return WhyReport.of(fault)
    if claim.status.phase == "Pending":
        reason = f"it names volume {claim.spec.volume_name}, and is not bound to it yet"
        return WhyReport.of(Answer("volumes", "VolumePending", reason))
    if 0 < claim.capacity < claim.requested:
        return WhyReport.of(_growing(snapshot, claim))
    if claim.status.modify_volume_status:
        return WhyReport.of(_modifying(claim, claim.status.modify_volume_status))
    where = f", on node {node}" if (node := volumes.node_of(own)) else ""
    return WhyReport.not_waiting("Bound", f"it is bound to volume {claim.spec.volume_name}{where}")


def _modifying(claim: PersistentVolumeClaim, change: ModifyVolumeStatus) -> Answer:
    wanted = f"VolumeAttributesClass {change.target_volume_attributes_class_name}"
    if change.status == "InProgress":
        return Answer(None, "Modifying", f"its driver has yet to apply {wanted}")
    errors = [x.message for x in claim.status.conditions if "Modify" in x.type and x.message]
    reason = ": ".join([f"it cannot change to {wanted}", *errors[:1]])
    return Answer("volumes", "CannotModify", reason, "Name a class that exists and is valid.")


def _growing(snapshot: Snapshot, claim: PersistentVolumeClaim) -> Answer:
    state = resizing.state_of(claim)
    sizes = f"from {wording.size(claim.capacity)} to {wording.size(claim.requested)}"
    grow = f"grow {sizes}"
    errors = [x.message for x in claim.status.conditions if x.type.endswith("Error") and x.message]
    errors += [
        x.message for x in events.about(snapshot, CLAIMS.kind, claim) if "Resize" in x.reason
    ]
    if state == resizing.NODE_PENDING:
        reason = f"its file system will {grow} when a pod mounts it"
        return Answer(None, "ResizePending", reason)
    for move in moves.unfinished(snapshot, [claim.key]):
        if move.status.stage:
            fix = f"Wait for the move, or cancel it: kubectl delete volumemove {move.name}"
            return Answer(None, "Resizing", f"it can {grow} once VolumeMove {move.name} ends", fix)
    if not (errors or state.endswith("Infeasible")):
        return Answer(None, "Resizing", f"it waits for its driver to let it {grow}")
    fix = resizing.with_undo_advice("Free or add disk space where the volume is", claim)
    reason = ": ".join([f"it cannot {grow}", *errors[:1]])
    if errors and sizes in errors[0]:
        reason = errors[0]
    return Answer("disk", "CannotGrow", reason, f"{fix}.")


def _unbound(
    snapshot: Snapshot, simulation: PendingPods, alone: PendingPod, users: list[Pod]
) -> WhyReport:
    [own], simulator = claims_of(alone), simulation.simulator
    waiting = next(filter(is_pending, users), None) or next(filter(pods.waits, users), None)
    found = pods.report(snapshot, waiting, simulation) if waiting else None
    needs_pod = own.state is ClaimState.WaitingForConsumer
    if found and found.code != volumes.PENDING and (needs_pod or found.wall in ("disk", "volumes")):
        found.reason = f"it needs a node for pod {found.pod}, and {found.reason}"
        return found
    if not (waiting or simulation.unknown or simulator.place(alone)):
        why = explanation.explain(simulator, alone)
        return WhyReport.of(replace(why, reason=why.reason.replace("the pod", "the claim")))
    if own.state is ClaimState.Unknown:
        return WhyReport.of(pending_pods.cannot_tell(own.assumption))
    if own.state is ClaimState.WaitingForConsumer and not users:
        unread = snapshot.why_unknown(ALL_PODS)
        reason = f"its class binds it only with a pod, and {unread or 'no pod uses it'}"
        return WhyReport.of(Answer(None, "NoConsumer", reason, "Start a pod that uses the claim."))
    return WhyReport.of(_provisioning(snapshot, own))


def _provisioning(snapshot: Snapshot, own: PodVolumeClaim) -> Answer:
    if own.state is ClaimState.Binding:
        reason = "a free PV matches it, and kube-controller-manager has yet to bind them"
        return Answer("volumes", volumes.PENDING, reason)
    classes = (x for x in snapshot[ALL_STORAGE_CLASSES] if x.name == own.claim.class_name)
    driver = next((each.provisioner for each in classes), "its driver")
    where = f" on node {node}" if (node := volumes.node_of(own)) else ""
    fix = f"If this lasts, check that {driver} runs, and read its log."
    for event in events.about(snapshot, CLAIMS.kind, own.claim):
        reason = f"{driver} fails to provision its volume{where}: {event.message}"
        return Answer("volumes", event.reason, wording.shortened(reason, 500), fix)
    return Answer(
        "volumes", volumes.PENDING, f"{driver} has yet to provision its volume{where}", fix
    )
