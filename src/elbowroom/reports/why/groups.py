"""`why` for a NodeGroup: why it is not Ready, does not grow, or does not finish a roll."""

from collections.abc import Iterator
from dataclasses import replace

from elbowroom.api.nodegroup import ALL_NODE_GROUPS, NodeGroup
from elbowroom.api.nodegroup_status import CAN_GROW, IN_PROGRESS_REASONS, MOVING_VOLUMES
from elbowroom.autoscaling.model import explanation
from elbowroom.autoscaling.model.causes.answer import Answer, Explanation
from elbowroom.autoscaling.model.pending_pods import PendingPods
from elbowroom.autoscaling.model.scale_up_limits import ScaleUpLimits, size_of
from elbowroom.cluster import wording
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.cluster.walls import Wall
from elbowroom.kube.meta import Condition, find_condition
from elbowroom.reports.doctor.check import current_condition, not_ready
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
_REMOVE_REPLICAS = (
    "If a manifest or topology sets `replicas`, remove that only while cluster-autoscaler's"
    " min-size and max-size annotations are set. Otherwise Cluster API scales to 1."
)
_TAKE_OVER = (
    "If a manifest or topology sets `replicas`, remove that first. Then remove the two annotations."
)
# For the reasons whose message may not name the next step.
_FIXES = {
    "DrainBlocked": "Let the pod's PodDisruptionBudget allow an eviction, or add a replica.",
    "NodesNotReady": "Run `elbowroom why node/NAME` on the nodes that are not Ready.",
    "ManyNotReady": "Run `elbowroom why node/NAME` on the nodes that are not Ready.",
    "NoNodeAddress": "Free an IP in the nodes' network, or set spec.rollout.maxUnavailable to 1.",
    "RolloutPaused": "Set spec.rollout.paused to false.",
    "RolloutHalted": "Correct the template, since a VM that was made from it failed.",
    "QuotaExceeded": "Raise the account's limit in the cloud, or lower the group's size.",
    "ClusterAPINotInstalled": "Set spec.clusterAPI.kubeconfigSecret for the management cluster.",
    "NoMachineDeployment": "Create the MachineDeployment, or create the group again with its name.",
    "AlreadyManaged": "Delete one of the two NodeGroups.",
    "OtherCluster": "Create the group in the cluster that the MachineDeployment's nodes join.",
    "Paused": "Unpause the MachineDeployment and its Cluster, once the work on them is done.",
    "ReplicasSetByTopology": _REMOVE_REPLICAS,
    "ScaledElsewhere": _REMOVE_REPLICAS,
    "ClusterAutoscalerConflict": _TAKE_OVER,
    "OtherMachineMarked": "Remove the delete-machine annotation from that Machine.",
    "ManagementClusterUnreachable": "Check the kubeconfig's server, and the network path to it.",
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
    if stale or group.status.replicas is None:
        fix = "If this lasts, check that the operator runs with node groups turned on."
        yield WhyReport.of(
            Answer(None, "NotObserved", "the operator has not seen its spec yet", fix)
        )


def _of_condition(
    snapshot: Snapshot, group: NodeGroup, limits: ScaleUpLimits, condition: Condition
) -> WhyReport:
    code, wall = condition.reason, _WALLS.get(condition.reason, "nodes")
    fix = _FIXES.get(code, f"See its Events and VMs: kubectl describe nodegroup {group.name}")
    if code in ("LocalVolumes", "MachineHeld", "UnknownNodeSize") or "Move" in code:
        fix = "Take the step with which the reason ends."
    if code == MOVING_VOLUMES:
        fix = "Nothing is wrong. Follow the moves: kubectl get volumemoves --watch"
    found = WhyReport.of(Answer(wall, code, condition.message, fix))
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
