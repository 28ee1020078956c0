"""`why` for a NodeGroup: why it is not Ready, does not grow, or does not finish a roll."""

from collections.abc import Iterator
from dataclasses import replace

from elbowroom.api.nodegroup import ALL_NODE_GROUPS, NodeGroup
from elbowroom.api.nodegroup_status import CAN_GROW, IN_PROGRESS_REASONS
from elbowroom.autoscaling.model import explanation
from elbowroom.autoscaling.model.causes.answer import Answer, Explanation
from elbowroom.autoscaling.model.pending_pods import PendingPods
from elbowroom.autoscaling.model.scale_up_limits import ScaleUpLimits, size_of
from elbowroom.cluster import wording
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.cluster.walls import Wall
from elbowroom.kube.meta import Condition, find_condition
from elbowroom.reports.doctor.check import current_condition, not_ready
from elbowroom.reports.group_fixes import fix_for
from elbowroom.reports.plan import remedies
from elbowroom.reports.why.why_report import GroupResult, WhyReport

_MOST_NOTES = 5
# The warnings that stop a roll or a scale-up.
_WARNINGS = ("Rollout", "MachineHeld", "UnknownNodeSize")
_WALLS: dict[str, Wall] = {
    "AwaitingPodBlock": "addresses",
    "NoPodBlock": "addresses",
    "NoNodeAddress": "addresses",
    "OutOfAddresses": "addresses",
    "LocalVolumes": "disk",
    "MachineHeld": "disk",
    "VolumeMoveBlocked": "disk",
    "VolumeMoveFailed": "disk",
    "MovedPodNotReady": "disk",
    "NoDiskPool": "disk",
    "DiskTooSmall": "disk",
    "Placement": "placement",
}


def report(snapshot: Snapshot, group: NodeGroup) -> WhyReport:
    simulation, limits = PendingPods(snapshot), ScaleUpLimits(snapshot)
    reports = list(_waits(snapshot, group, simulation, limits))
    found = reports[0] if reports else WhyReport.not_waiting("Ready", _state(group, limits))
    found.notes = [wording.sentence(f"also, {each.reason}") for each in reports[1:]]
    found.notes += _unserved(group, simulation, found.pod)
    found.groups = [GroupResult(group.name, found.reason)]
    return found


def held_notes(snapshot: Snapshot, node: str) -> list[str]:
    """Say that the node's Machine is to go. One that waits for its volumes need not be cordoned."""
    return [
        f"Its Machine {member.machine} waits to be deleted: see `elbowroom why nodegroup/{x.name}`."
        for x in snapshot[ALL_NODE_GROUPS]
        for member in x.status.members
        if member.name == node and member.machine and member.phase == "Draining"
    ]


def _waits(
    snapshot: Snapshot, group: NodeGroup, simulation: PendingPods, limits: ScaleUpLimits
) -> Iterator[WhyReport]:
    """Yield all that the group waits for, the most serious first."""
    conditions = group.status.conditions
    ready = not_ready(group, conditions)
    if ready and ready.reason not in IN_PROGRESS_REASONS:
        yield _of_condition(snapshot, group, limits, ready)
    warning = current_condition(group, conditions, "Warning")
    if warning and warning.status == "True" and warning.reason.startswith(_WARNINGS):
        yield _of_condition(snapshot, group, limits, warning)
    blocked = current_condition(group, conditions, CAN_GROW)
    if found := _for_pods(snapshot, group, simulation):
        yield found
    elif blocked and blocked.status == "False" and _still_holds(blocked, group, limits):
        yield _of_condition(snapshot, group, limits, blocked)
    if ready and ready.reason in IN_PROGRESS_REASONS:
        yield WhyReport.of(Answer(None, ready.reason, f"work is in progress: {ready.message}"))
    stale = find_condition(conditions, "Ready") and not current_condition(
        group, conditions, "Ready"
    )
    # A group that fails before its nodes are counted has been seen.
    if stale or (group.status.replicas is None and not ready):
        fix = "If this lasts, check that the operator runs with node groups turned on."
        yield WhyReport.of(
            Answer(None, "NotObserved", "the operator has not seen its spec yet", fix)
        )


def _of_condition(
    snapshot: Snapshot, group: NodeGroup, limits: ScaleUpLimits, condition: Condition
) -> WhyReport:
    code, wall = condition.reason, _WALLS.get(condition.reason, "nodes")
    found = WhyReport.of(Answer(wall, code, condition.message, fix_for(group, code)))
    if code == "AwaitingPodBlock":
        return found.fixed_by(remedies.for_waiting_nodes(snapshot, limits))
    if code in ("NoPodBlock", "OutOfAddresses", "AtMaximum"):
        # A surge node does not count against the maximum.
        counted = None if code == "NoPodBlock" else group
        template = limits.templates[group.name]
        remedy = remedies.for_more_nodes(snapshot, limits, template, counted, 1, wall)
        return found.fixed_by(remedy) if remedy.fix else found
    return found


def _still_holds(condition: Condition, group: NodeGroup, limits: ScaleUpLimits) -> bool:
    return condition.reason not in ("AtMaximum", "OutOfAddresses") or bool(limits.blocker(group))


def _for_pods(snapshot: Snapshot, group: NodeGroup, simulation: PendingPods) -> WhyReport | None:
    """Report the limit that keeps the group from adding a node for waiting pods."""
    for alike in simulation.left_by_kind():
        answer = simulation.answer(alike[0].pod)
        if isinstance(answer, Explanation) and group in answer.blocked_groups:
            own = explanation.explain(simulation.simulator, alike[0], [group])
            # A spread over zones needs the other groups to grow too.
            others = (each for each in answer.blocked_groups if each is not group)
            own = replace(own, blocked_groups=(group, *others))
            remedy = remedies.remedy(snapshot, simulation.simulator, iter(alike), len(alike), own)
            found = WhyReport.of(own).fixed_by(remedy)
            waiting = f"{wording.counted(len(alike), 'pod')} like {alike[0].pod.key}"
            found.reason, found.pod = (
                f"it adds no node for {waiting}: {own.reason}",
                alike[0].pod.key,
            )
            return found
    return None


def _state(group: NodeGroup, limits: ScaleUpLimits) -> str:
    size = f"it has {wording.counted(size_of(group), 'node')}"
    if not group.spec.scaling:
        return f"{size}, and adds none by itself, since it has no spec.scaling"
    remaining = limits.remaining_in(group)
    if remaining.count == 0 and remaining.limit:
        return f"{size}, and no pod waits for another. It could add none: {remaining.limit.reason}"
    return f"{size}, and can add {remaining.count:,} more"


def _unserved(group: NodeGroup, simulation: PendingPods, reported: str | None) -> list[str]:
    """Say why the group adds no node for each kind of pod that fits nowhere."""
    notes = []
    for alike in simulation.left_by_kind()[:_MOST_NOTES]:
        reason = explanation.group_reason(simulation.simulator, group, alike[0])
        if reason and alike[0].pod.key != reported:
            more = f" and {len(alike) - 1:,} more" if alike[1:] else ""
            notes.append(wording.sentence(f"For pod {alike[0].pod.key}{more}, {reason}"))
    return notes
