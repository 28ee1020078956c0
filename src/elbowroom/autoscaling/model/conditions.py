"""Explains a blocked scale-up: the CanGrow condition of NodeGroups, and the Events of pods."""

from collections import Counter
from collections.abc import Sequence

from elbowroom.api.nodegroup import NodeGroup
from elbowroom.api.nodegroup_status import CAN_GROW
from elbowroom.autoscaling.model.causes.answer import Explanation
from elbowroom.autoscaling.model.causes.nearest import sole_node
from elbowroom.autoscaling.model.explanation import explain_each
from elbowroom.autoscaling.model.scale_up import LACKS_COPY_SOURCE, ScaleUpSimulator
from elbowroom.cluster import walls, wording
from elbowroom.cluster.walls import Blocker, FailureRank
from elbowroom.kube.meta import Condition
from elbowroom.kube.objects.pod import Pod
from elbowroom.nodegroups.providers.traits import traits_of
from elbowroom.scheduling.framework import PendingPod

_REASON_BY_WALL = {"disk": "DiskTooSmall", "placement": "Placement", "nodes": "NodesNotReady"}
NO_WALL = Condition.of(CAN_GROW, True, "NoWall", "no pod waits at a wall of this group")


def blocked(group: NodeGroup, wall: Blocker, effect: str, *, failing: bool = False) -> Condition:
    if wall.wall == "addresses":
        reason = "OutOfAddresses"
    else:
        reason = "VMsFail" if failing or group.status.setback else "AtMaximum"
    return Condition.of(CAN_GROW, False, reason, f"{effect}: {wall.reason}")


def explain(
    simulator: ScaleUpSimulator, groups: Sequence[NodeGroup], left: Sequence[PendingPod]
) -> tuple[dict[str, Condition], list[tuple[Pod, Explanation]]]:
    """Return CanGrow for each blocked group, and each pod for which no node is added."""
    counts = Counter(pending.equivalence_key for pending in left)
    samples = {pending.equivalence_key: pending for pending in reversed(left)}
    conditions, served = {}, set()
    blockers: dict[str, dict[bytes, Blocker | None]] = {group.name: {} for group in groups}
    # Pods are the outer loop, since the scheduler prepares its filters for one pod at a time.
    for key, pending in samples.items():
        for group in () if pending.problem else groups:
            blockers[group.name][key] = simulator.pod_blocker(group, pending)
    for group in groups:
        fitting = [key for key, why in blockers[group.name].items() if why is None]
        if wall := simulator.group_blocker(group) if fitting else None:
            waiting = wording.counted(sum(counts[key] for key in fitting), "waiting pod")
            effect = f"no node is added for {waiting}"
            failing = wall == simulator.single_vm_blocker(group)
            conditions[group.name] = blocked(group, wall, effect, failing=failing)
        else:
            # The cluster-autoscaler will add nodes for these pods.
            served.update(fitting)
    for group in groups:
        for key, why in blockers[group.name].items():
            # A group with a setback has not got as far as its nodes' size, and says why itself.
            looked_up = group.status.new_node or not group.status.setback
            selected = why and why.rank > FailureRank.UNWANTED and looked_up
            if not (why and selected) or any(each[key] is None for each in blockers.values()):
                continue
            # No group is at fault for a pod that a volume ties to one node, as during its move.
            is_tied = why == LACKS_COPY_SOURCE or sole_node(simulator.scheduler, samples[key])
            if group.name not in conditions and not is_tied:
                pod, reason = samples[key].pod, _REASON_BY_WALL.get(why.wall, "NodeTooSmall")
                if why.wall == "addresses" and simulator.limits.ipam.pools:
                    reason = "OutOfAddresses"
                if why == simulator.history.blocker(group.name, pod):
                    reason = "NodeDidNotHelp"
                message = f"a new node would not help {pod.key}: it {why.reason}"
                if why.reason == traits_of(group).why_size_unknown:
                    reason = "UnknownNodeSize"
                    message = f"no node is added for {pod.key}: the group {why.reason}"
                conditions[group.name] = Condition.of(CAN_GROW, False, reason, message)
    unserved = (each for each in left if each.equivalence_key not in served)
    by_name = sorted(groups, key=lambda group: group.name)
    return conditions, [
        (x.pod, why) for x, why in explain_each(simulator, unserved, by_name).items()
    ]


def event_message(found: Explanation) -> str:
    message = f"no node is added, and the wall is {walls.NAMES[found.wall]}: {found.reason}"
    # A group's limit ends with its own remedy.
    if found.blocked_groups or not found.fix:
        return message
    return f"{wording.sentence(message, capital=False)} Fix: {found.fix}"
