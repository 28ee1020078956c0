"""Tells each group and each pod that is left over which wall stands in its way."""

from collections import Counter
from collections.abc import Mapping, Sequence

from elbowroom.api.nodegroup import NodeGroup
from elbowroom.api.nodegroup_status import CAN_GROW
from elbowroom.autoscaling.model.groups import scaling_of
from elbowroom.autoscaling.model.scale_up import ScaleUpSimulator, would_not_help
from elbowroom.cluster import walls, wording
from elbowroom.cluster.walls import Blocker, FailureRank
from elbowroom.kube.meta import Condition
from elbowroom.kube.objects.pod import Pod
from elbowroom.scheduling.framework import PendingPod

_UNSUITED = {"disk": "DiskTooSmall", "placement": "Placement", "nodes": "NodesNotReady"}
NO_WALL = Condition.of(CAN_GROW, True, "NoWall", "no pod waits at a wall of this group")


def blocked(group: NodeGroup, wall: Blocker, who: str, *, failing: bool = False) -> Condition:
    if wall.wall == "addresses":
        reason = "OutOfAddresses"
    else:
        reason = "VMsFail" if failing or group.status.setback else "AtMaximum"
    return Condition.of(CAN_GROW, False, reason, f"{who}: {wall.reason}")


def judge(
    simulator: ScaleUpSimulator,
    groups: Sequence[NodeGroup],
    left: Mapping[PendingPod, Blocker],
) -> tuple[dict[str, Condition], list[tuple[Pod, str]]]:
    """A condition for each group that a wall stops, and a message for each pod."""
    counts = Counter(pending.equivalence_key for pending in left)
    samples = {pending.equivalence_key: pending for pending in reversed(list(left))}
    reasons = {equivalence_key: left[pending] for equivalence_key, pending in samples.items()}
    verdicts, served = {}, set()
    unsuited: dict[str, dict[bytes, Blocker | None]] = {group.name: {} for group in groups}
    # Shape by shape, since the floor prepares itself for one at a time.
    for equivalence_key, pending in samples.items():
        for group in () if pending.problem else groups:
            unsuited[group.name][equivalence_key] = simulator.unsuited(group, pending)
    for group in groups:
        suited = [
            equivalence_key for equivalence_key, why in unsuited[group.name].items() if why is None
        ]
        if wall := simulator.obstacle(group) if suited else None:
            waiting = wording.counted(
                sum(counts[equivalence_key] for equivalence_key in suited), "waiting pod"
            )
            who, failing = f"no node is added for {waiting}", wall == simulator.one_at_a_time(group)
            verdicts[group.name] = blocked(group, wall, who, failing=failing)
            if not scaling_of(group, "Elbowroom"):
                reasons |= dict.fromkeys(suited, wall)
        else:
            # The cluster-autoscaler will see to these.
            served.update(suited)
    for group in groups:
        for equivalence_key, why in unsuited[group.name].items():
            wanted = why and why.rank > FailureRank.UNWANTED and group.status.new_node
            helped = any(each[equivalence_key] is None for each in unsuited.values())
            if not (why and wanted) or helped:
                continue
            if not scaling_of(group, "Elbowroom"):
                reasons[equivalence_key] = Blocker(why.wall, would_not_help(group.name, why))
            if group.name not in verdicts:
                message = (
                    f"a new node would not help {samples[equivalence_key].pod.key}: it {why.reason}"
                )
                reason = _UNSUITED.get(why.wall, "NodeTooSmall")
                if why == simulator.purchases.refusal(group.name, samples[equivalence_key].pod):
                    reason = "NodeDidNotHelp"
                verdicts[group.name] = Condition.of(CAN_GROW, False, reason, message)
    told = [
        (pending.pod, _said(reasons[pending.equivalence_key]))
        for pending in left
        if pending.equivalence_key not in served
    ]
    return verdicts, told


def _said(wall: Blocker) -> str:
    return f"no node is added, and the wall is {walls.NAMES[wall.wall]}: {wall.reason}"
