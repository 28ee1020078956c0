"""Names the pods and budgets that an outage affects, and says why.

Call these while the scheduler still has the outage's changes.
"""

from collections import Counter
from collections.abc import Iterator, Mapping

from elbowroom.autoscaling.model.causes.answer import Explanation
from elbowroom.autoscaling.model.relocation import UNREACHABLE, Relocation, Relocator
from elbowroom.cluster import wording
from elbowroom.kube.objects.node import Node
from elbowroom.kube.objects.pod import Pod
from elbowroom.reports.plan.outages.results import (
    AffectedBudget,
    DelayCause,
    DelayedPod,
    StrandedPod,
)
from elbowroom.scheduling import pod_topology
from elbowroom.scheduling.eviction import BudgetCount, is_healthy
from elbowroom.scheduling.framework import PendingPod, VolumeAffinity
from elbowroom.scheduling.scheduler import Scheduler
from elbowroom.storage.model.volume_binding import claims_of


def stranded(
    result: Relocation, scheduler: Scheduler, explained: Mapping[PendingPod, Explanation]
) -> list[StrandedPod]:
    """A pod that is not `explained` gets the failure of its nearest node."""
    found, origins = [], result.origins
    for pod, count, why in result.refused:
        key = count.budget.key
        reason = f"PodDisruptionBudget {key} {why}"
        found.append(
            StrandedPod(pod.key, origins[pod.key].node, "DisruptionBudget", reason, budget=key)
        )
    drained = set(result.outage.drained)
    for pending in result.unplaced:
        found.append(
            _unplaced(pending, origins[pending.pod.key].node, drained, scheduler, explained)
        )
    for pod in result.bare:
        reason = "it has no controller, so nothing would create it again"
        if origins[pod.key].node in drained:
            reason += ", and kubectl drain refuses it without --force"
        found.append(StrandedPod(pod.key, origins[pod.key].node, "NoController", reason))
    return found


def _unplaced(
    pending: PendingPod,
    node: str,
    drained: set[str],
    scheduler: Scheduler,
    explained: Mapping[PendingPod, Explanation],
) -> StrandedPod:
    pod, volumes = pending.pod, pending.volume_affinities
    namespace = pod.metadata.namespace
    if volume := unreachable_volume(pending, drained, scheduler):
        gone = "drained" if node in drained else "lost"
        reason = f"the volume of claim {volume.claim} can be used only on {node}, which is {gone}"
        if scheduler.count_reaching(volume) > 1:
            reason = f"every node that can use the volume of claim {volume.claim} is {gone}"
        return StrandedPod(pod.key, node, "Volume", reason, "disk", f"{namespace}/{volume.claim}")
    claim = f"{namespace}/{volumes[0].claim}" if volumes else None
    result = StrandedPod(pod.key, node, "Unschedulable", "no other node is left", "nodes", claim)
    if node in drained and not scheduler.filter(pending, scheduler.node_infos[node]):
        result.wall = "placement"
        result.reason = (
            f"it tolerates the cordon, and would return to {node}: no other node takes it"
        )
    elif explanation := explained.get(pending):
        result.wall, result.reason = explanation.wall, explanation.reason
    elif pending.cause:
        result.wall, result.reason = pending.cause.wall, pending.cause.reason
    elif nearest := scheduler.nearest_failure(pending):
        among = f" that can use the volume of claim {volumes[0].claim}" if volumes else ""
        node_info, failure = nearest
        result.wall = failure.wall
        result.reason = f"no node{among} takes it; for example, {node_info.name} {failure.reason}"
    return result


def unreachable_volume(
    pending: PendingPod, drained: set[str], scheduler: Scheduler
) -> VolumeAffinity | None:
    """Return a volume of the pod that only lost and drained nodes can use."""
    for volume in pending.volume_affinities:
        if all(each.name in drained for each in scheduler.nodes_reaching(volume)):
            return volume
    return None


def delayed(result: Relocation, scheduler: Scheduler) -> list[DelayedPod]:
    """Return the pods that fit elsewhere, but that wait while the old pod exists.

    No kubelet confirms the end of a pod on a lost node, so it stays until it is deleted by force.
    """
    found, lost = [], set(result.outage.lost)
    moved = ((pending.pod, pending, node_info.node) for pending, node_info in result.moved.items())
    for pod, pending, new in (*moved, *((pod, None, None) for pod in result.sure)):
        if (name := result.origins[pod.key].node) not in lost:
            continue
        cause = _stays_itself(pod)
        if not cause and pending and new:
            cause = _in_the_way(pending, scheduler.node_infos[name].node, new, scheduler)
        if cause:
            found.append(DelayedPod(pod.key, name, *cause))
    return sorted(found, key=lambda each: each.pod)


def _stays_itself(pod: Pod) -> tuple[DelayCause, str] | None:
    """Say why the pod's controller creates no replacement."""
    for each in pod.spec.tolerations:
        # The taint eviction controller goes by the first toleration that matches.
        if each.tolerates(UNREACHABLE):
            if each.toleration_seconds is None:
                return "ToleratesUnreachable", "it tolerates an unreachable node with no time limit"
            break
    if (owner := pod.controller) and owner.kind == "StatefulSet":
        return "StatefulSet", "a StatefulSet creates no pod while the old one exists"
    return None


def _in_the_way(
    pending: PendingPod, old: Node, new: Node, scheduler: Scheduler
) -> tuple[DelayCause, str] | None:
    """Say how the old pod keeps its replacement from starting on the new node."""
    for claim in (each.claim for each in claims_of(pending)):
        shared = any(mode.endswith("Many") for mode in claim.spec.access_modes)
        if claim.spec.volume_name and claim.spec.access_modes and not shared:
            return "VolumeAttached", f"the volume of claim {claim.name} stays in use on {old.name}"
    for rule in pod_topology.anti_affinity_rules(pending.pod):
        domain = old.metadata.labels.get(rule.key)
        same = domain is not None and domain == new.metadata.labels.get(rule.key)
        if same and rule.matches(pending.pod, scheduler.namespace_labels):
            return "AntiAffinity", f"the old pod counts in its anti-affinity over {rule.key}"
    return None


def budgets(result: Relocation, relocator: Relocator) -> list[AffectedBudget]:
    """Return the budgets that hold up the drain, and then those that the loss breaks."""
    reasons = {count: why for _, count, why in reversed(result.refused)}
    reasons = dict(_stalled(result, relocator)) | reasons
    found = [
        AffectedBudget(count.budget.key, "BlocksDrain", count.healthy, count.desired, why)
        for count, why in sorted(reasons.items(), key=lambda pair: pair[0].budget.key)
    ]
    for count, lost in sorted(result.lost_by_budget.items(), key=lambda pair: pair[0].budget.key):
        if (left := count.healthy - lost) < count.desired:
            why = f"needs {wording.counted(count.desired, 'healthy pod')}, and would have {left:,}"
            found.append(AffectedBudget(count.budget.key, "Broken", left, count.desired, why))
    return found


def _stalled(result: Relocation, relocator: Relocator) -> Iterator[tuple[BudgetCount, str]]:
    """Yield the budgets that pods with no replacement use up before the drain is done."""
    drained = set(result.outage.drained)
    if not (drained and result.stranded):
        return
    to_evict, gone_by_loss, gone_by_drain = (Counter[BudgetCount]() for _ in range(3))
    unreplaced = {pod.key for pod in (*result.bare, *(each.pod for each in result.unplaced))}
    for key, (pod, node) in result.origins.items():
        counts = relocator.budgets.of(pod) if is_healthy(pod) else []
        if node in drained:
            to_evict.update(counts)
        if key in unreplaced:
            (gone_by_drain if node in drained else gone_by_loss).update(counts)
    for count in to_evict:
        # At best, the pods that get a replacement are evicted first.
        gone = gone_by_loss[count] + gone_by_drain[count]
        if gone and count.allowed(-gone_by_loss[count]) < max(gone_by_drain[count], 1):
            needs = f"needs {wording.counted(count.desired, 'healthy pod')} of {count.expected:,}"
            yield count, f"{needs}, and {wording.counted(gone, 'pod')} would not run again"
