"""Tells each group and each pod that is left over which wall stands in its way."""

from collections import Counter
from collections.abc import Mapping, Sequence

from elbowroom.api.nodegroup import CAN_GROW, NodeGroup
from elbowroom.autoscaling.controllers.group_writer import scaling_of
from elbowroom.autoscaling.model.scale_up import Expansion, would_not_help
from elbowroom.cluster import walls, wording
from elbowroom.cluster.walls import Nearness, Refusal
from elbowroom.kube.meta import Condition
from elbowroom.kube.objects.pod import Pod
from elbowroom.scheduling.scheduler import Ask

_UNSUITED = {"disk": "DiskTooSmall", "placement": "Placement", "nodes": "NodesNotReady"}
NO_WALL = Condition.of(CAN_GROW, True, "NoWall", "no pod waits at a wall of this group")


def blocked(group: NodeGroup, wall: Refusal, who: str, *, failing: bool = False) -> Condition:
    if wall.wall == "addresses":
        reason = "OutOfAddresses"
    else:
        reason = "VMsFail" if failing or group.status.setback else "AtMaximum"
    return Condition.of(CAN_GROW, False, reason, f"{who}: {wall.reason}")


def judge(
    expansion: Expansion, groups: Sequence[NodeGroup], left: Mapping[Ask, Refusal]
) -> tuple[dict[str, Condition], list[tuple[Pod, str]]]:
    """A condition for each group that a wall stops, and a message for each pod."""
    counts = Counter(ask.shape for ask in left)
    samples = {ask.shape: ask for ask in reversed(list(left))}
    reasons = {shape: left[ask] for shape, ask in samples.items()}
    verdicts, served = {}, set()
    unsuited: dict[str, dict[bytes, Refusal | None]] = {group.name: {} for group in groups}
    # Shape by shape, since the floor prepares itself for one at a time.
    for shape, ask in samples.items():
        for group in () if ask.problem else groups:
            unsuited[group.name][shape] = expansion.unsuited(group, ask)
    for group in groups:
        suited = [shape for shape, why in unsuited[group.name].items() if why is None]
        if wall := expansion.obstacle(group) if suited else None:
            waiting = wording.counted(sum(counts[shape] for shape in suited), "waiting pod")
            who, failing = f"no node is added for {waiting}", wall == expansion.one_at_a_time(group)
            verdicts[group.name] = blocked(group, wall, who, failing=failing)
            if not scaling_of(group, "Elbowroom"):
                reasons |= dict.fromkeys(suited, wall)
        else:
            # The cluster-autoscaler will see to these.
            served.update(suited)
    for group in groups:
        for shape, why in unsuited[group.name].items():
            wanted = why and why.nearness > Nearness.UNWANTED and group.status.new_node
            helped = any(each[shape] is None for each in unsuited.values())
            if not (why and wanted) or helped:
                continue
            if not scaling_of(group, "Elbowroom"):
                reasons[shape] = Refusal(why.wall, would_not_help(group.name, why))
            if group.name not in verdicts:
                message = f"a new node would not help {samples[shape].pod.key}: it {why.reason}"
                reason = _UNSUITED.get(why.wall, "NodeTooSmall")
                if why == expansion.purchases.refusal(group.name, samples[shape].pod):
                    reason = "NodeDidNotHelp"
                verdicts[group.name] = Condition.of(CAN_GROW, False, reason, message)
    told = [(ask.pod, _said(reasons[ask.shape])) for ask in left if ask.shape not in served]
    return verdicts, told


def _said(wall: Refusal) -> str:
    return f"no node is added, and the wall is {walls.NAMES[wall.wall]}: {wall.reason}"
