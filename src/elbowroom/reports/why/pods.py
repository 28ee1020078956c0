"""`why` for a pod."""

from collections.abc import Iterator

from elbowroom.autoscaling.model import explanation
from elbowroom.autoscaling.model.causes import volumes
from elbowroom.autoscaling.model.causes.answer import Answer, Explanation
from elbowroom.autoscaling.model.pending_pods import PendingPods
from elbowroom.cluster import walls, wording
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube.objects.pod import PODS, Pod
from elbowroom.reports.plan import caveats, remedies
from elbowroom.reports.why import bound_pods, events, moves
from elbowroom.reports.why.why_report import (
    ClaimResult,
    GroupResult,
    NodeFailure,
    NodeResult,
    WhyReport,
)
from elbowroom.scheduling import fit_error, surge
from elbowroom.scheduling.failures import Code, FilterFailure
from elbowroom.scheduling.framework import PendingPod
from elbowroom.scheduling.pods import is_pending, is_placeholder
from elbowroom.storage.model.pod_claims import ClaimState, PodVolumeClaim
from elbowroom.storage.model.volume_binding import claims_of

_STARTING = NodeFailure("NodeStarting", "is starting")


def waits(pod: Pod) -> bool:
    """Whether the pod has yet to get a node, or to start there."""
    return is_pending(pod) or (pod.status.phase == "Pending" and not pod.terminating)


def is_unready(pod: Pod) -> bool:
    return any(each.type == "Ready" and each.status != "True" for each in pod.status.conditions)


def report(snapshot: Snapshot, pod: Pod, simulation: PendingPods | None = None) -> WhyReport:
    """`simulation` must have the pod as a subject. It gives no right answers afterwards."""
    if not waits(pod):
        found = _not_waiting(pod)
        found.notes += moves.notes(snapshot, pod.claim_keys)
        return found
    simulation = simulation or PendingPods(snapshot, [pod])
    if pod.spec.node_name:
        found = bound_pods.report(snapshot, pod, simulation)
    else:
        found = _without_node(snapshot, pod, simulation)
    found.pod, found.events = pod.key, list(map(str, events.about(snapshot, PODS.kind, pod)))
    if pod.spec.volumes:
        claims = claims_of(simulation.simulator.scheduler.pending_pod(pod))
        found.claims = list(map(claim_result, claims))
        found.notes += moves.notes(snapshot, pod.claim_keys)
    return found


def with_remedy(snapshot: Snapshot, pod: Pod, simulation: PendingPods) -> WhyReport:
    """Report the answer for a pod without a node, with the fix for all the pods of its kind."""
    answer = simulation.answer(pod)
    if not isinstance(answer, Explanation):
        return WhyReport.of(answer)
    alike = simulation.left_like(pod)
    remedy = remedies.remedy(snapshot, simulation.simulator, iter(alike), len(alike), answer)
    return WhyReport.of(answer).fixed_by(remedy)


def claim_result(each: PodVolumeClaim) -> ClaimResult:
    claim, node = each.claim, volumes.node_of(each)
    wanted = f"{wording.size(claim.requested)} of class {claim.class_name or '(none)'}"
    where = f", on node {node}" if node else ""
    volume = f"volume {each.volume.name}{where}" if each.volume else "an existing volume"
    messages = {
        ClaimState.Bound: volume,
        ClaimState.Binding: f"is being bound to {volume}",
        ClaimState.Provisioning: f"{wanted}, being provisioned{where}",
        ClaimState.WaitingForConsumer: f"{wanted}, bound once the pod has a node",
    }
    message = messages.get(each.state) or each.problem or each.assumption or ""
    return ClaimResult(claim.name, each.state.name, message)


def _not_waiting(pod: Pod) -> WhyReport:
    if pod.terminating and surge.FINALIZER in pod.metadata.finalizers:
        reason = f"it is being deleted, and stays until the operator removes {surge.FINALIZER}"
        fix = "If it stays, check that the operator runs, and read the pod's SurgeFailed Events."
        return WhyReport.of(Answer(None, "Terminating", reason, fix), waiting=False)
    if pod.terminating:
        return WhyReport.not_waiting("Terminating", "it is being deleted")
    if pod.status.finished:
        return WhyReport.not_waiting("Finished", f"it has ended, in phase {pod.status.phase}")
    but = ", though it is not Ready: see its log" if is_unready(pod) else ""
    return WhyReport.not_waiting("Running", f"it runs on node {pod.spec.node_name}{but}")


def _without_node(snapshot: Snapshot, pod: Pod, simulation: PendingPods) -> WhyReport:
    answer, found = simulation.answer(pod), with_remedy(snapshot, pod, simulation)
    if (condition := pod.unschedulable_condition) and condition.message:
        found.scheduler_message = condition.message
    if simulation.unknown:
        return found
    pending = simulation.simulator.scheduler.pending_pod(pod)
    found.groups = list(_groups(simulation, pending))
    simulation.withdraw(pod)
    found.nodes = list(_nodes(simulation, pending))
    found.notes = list(_notes(snapshot, simulation, pending, answer))
    return found


def _groups(simulation: PendingPods, pending: PendingPod) -> Iterator[GroupResult]:
    simulator = simulation.simulator
    node = simulator.placed_on.get(pending.pod.key)
    for name, group in simulator.limits.groups.items():
        if node and node.added_by == name:
            reason = "it adds a node for the pod"
        elif node and not node.added_by:
            reason = f"no new node is needed: {node.name} has room"
        else:
            chosen = f", but NodeGroup {node.added_by} does" if node else ""
            reason = explanation.group_reason(simulator, group, pending) or ""
            reason = reason or f"it could add a node for the pod{chosen}"
        yield GroupResult(name, reason)


def _nodes(simulation: PendingPods, pending: PendingPod) -> Iterator[NodeResult]:
    scheduler = simulation.simulator.scheduler
    everywhere = [_failure(pending.cause)] if pending.cause else []
    for name, node in scheduler.node_infos.items():
        if not node.added_by:
            found = scheduler.failures(pending, node)
            if any(each.code is Code.NoDiskInPool for each in found):
                found = [each for each in found if each.code is not Code.InsufficientPoolSpace]
            failures = [*everywhere, *map(_failure, found)]
            yield NodeResult(name, failures if simulation.is_real(node) else [_STARTING, *failures])


def _failure(failure: FilterFailure) -> NodeFailure:
    return NodeFailure(failure.code.name, failure.reason, dict(failure.details))


def _notes(
    snapshot: Snapshot, simulation: PendingPods, pending: PendingPod, answer: Answer
) -> Iterator[str]:
    pod, simulator = pending.pod, simulation.simulator
    if is_placeholder(pod, snapshot.trust):
        yield "The pod is a placeholder, which is meant to wait until a node is added."
    condition = pod.unschedulable_condition
    theirs = fit_error.wall_in(condition.message) if condition else None
    limited = isinstance(answer, Explanation) and answer.blocked_groups
    if theirs and theirs != answer.wall and not limited:
        yield (
            f"kube-scheduler's message is about {walls.NAMES[theirs]}. It dates from its last"
            " attempt, and counts nodes that the pod cannot use."
        )
    if not isinstance(answer, Explanation):
        return
    if others := len(simulation.left_like(pod)) - 1:
        yield f"The fix is also for {wording.counted(others, 'other pod')} of the same kind."
    if (first := len(simulator.placed_on)) and answer.wall not in ("placement", "volumes"):
        yield f"Placed first: {wording.counted(first, 'pending pod')}."
    if not pending.cause and caveats.would_evict([pending], simulator.scheduler):
        yield "kube-scheduler may make room by preempting pods of lower priority."
