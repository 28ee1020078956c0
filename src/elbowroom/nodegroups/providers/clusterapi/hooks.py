"""Holds each Machine that Cluster API deletes, until its node has no local volumes.

Every Machine with a Node has the pre-drain hook, because a volume can land on a node between any
look at it and its Machine's deletion.
"""

from collections.abc import Sequence

from elbowroom.api.nodegroup_status import MACHINE_DELETED, OUTDATED
from elbowroom.cluster import wording
from elbowroom.nodegroups.model import scale_down
from elbowroom.nodegroups.providers.base import GroupPlan
from elbowroom.nodegroups.providers.clusterapi.objects import HELD, HOOK
from elbowroom.nodegroups.providers.clusterapi.plan_input import MachineMember, PlanInput


def review_deleted(inputs: PlanInput, plan: GroupPlan, each: MachineMember) -> None:
    """Put a deleted Machine into the phase Draining if it is held, and else Destroying."""
    member, group = each.member, inputs.group
    cause = OUTDATED if member.revision else MACHINE_DELETED
    notes = each.machine.metadata.annotations
    # A late hook still stops a drain. HELD without the hook means that a user has let it go.
    can_hold = HOOK in notes or bool(each.node and each.node.ready and HELD not in notes)
    blocker = scale_down.deletion_blocker(inputs.cluster, each.name, group) if can_hold else None
    if blocker is None:
        member.phase, member.reason = "Destroying", (each.last and each.last.reason) or cause
        return
    member.phase, member.reason = "Draining", cause
    message = f"the deletion of Machine {each.machine.name} is held for the volumes on {each.name}"
    plan.warn(message, "MachineHeld")
    if not group.moves_volumes:
        # With Move, the evacuation says what the volumes wait for.
        plan.problems.append(blocker)


def warn_if_ignored(inputs: PlanInput, plan: GroupPlan, machines: Sequence[MachineMember]) -> None:
    """Warn if the group has or expects local volumes, and the hook would not guard them."""
    cluster = inputs.state.cluster
    if inputs.state.has_control_plane or cluster is None:
        return
    volumes = (inputs.cluster.local_volumes(each.name) for each in machines)
    if inputs.group.spec.node_template.disks or any(volumes):
        plan.warn(
            f"Cluster {cluster.key} has no controlPlaneRef and no control-plane Machine, so Cluster"
            " API ignores pre-drain hooks: a rollout or remediation destroys local volumes, unless"
            " you first move them with `elbowroom disks drain NODE`",
            "HookIgnored",
        )


def annotations(inputs: PlanInput, each: MachineMember) -> dict[str, str | None]:
    """Return the hook and its explanation, as the Machine should have them."""
    group, cluster = inputs.group, inputs.cluster
    hooked = HOOK in each.machine.metadata.annotations
    if not each.machine.terminating:
        needed = hooked or each.node or cluster.local_volumes(each.name)
        return {HOOK: group.name if needed else None, HELD: None}
    if each.member.phase == "Draining":
        volumes = wording.listed(cluster.local_volumes(each.name), 3)
        moving = f"{each.name} holds local volumes ({volumes}), which are being moved"
        why = scale_down.drain_blocker(cluster, group, each.name) or moving
        return {HOOK: group.name, HELD: f"NodeGroup {group.name} holds the deletion: {why}"}
    # The cordon comes first, so that no volume lands between the last look and the drain.
    is_open = each.node is not None and not each.node.spec.unschedulable
    return {} if is_open or not hooked else {HOOK: None, HELD: None}
