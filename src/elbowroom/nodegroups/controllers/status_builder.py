"""Turns a plan into the status that users read."""

from collections.abc import Iterator
from datetime import datetime, timedelta

import msgspec

from elbowroom.api.nodegroup import NodeGroup
from elbowroom.api.nodegroup_status import (
    CAN_GROW,
    MACHINE_DELETED,
    OUTDATED,
    UNREADY,
    LaunchBackoff,
    NodeGroupStatus,
)
from elbowroom.cluster import wording
from elbowroom.kube import meta
from elbowroom.kube.errors import ConditionError, Failure
from elbowroom.kube.meta import Condition
from elbowroom.nodegroups.model import launch_backoff, template
from elbowroom.nodegroups.model.scale_down import HoldsVolumes
from elbowroom.nodegroups.model.state import ClusterState, cni_ignores_pod_cidrs
from elbowroom.nodegroups.providers.base import GroupPlan, Progress
from elbowroom.nodegroups.providers.traits import traits_of

_FAILURE_REMEMBERED = timedelta(days=1)


def status_of(
    group: NodeGroup, plan: GroupPlan, cluster: ClusterState, progress: Progress, now: datetime
) -> NodeGroupStatus:
    own = plan.own
    staying = {each.name: cluster.node(each.name) for each in own if each.phase == "Joined"}
    # The operator may run outside a managed cluster, and then sees none of its Nodes.
    unseen = traits_of(group).manages_cluster and not any(staying.values())
    unready = [name for name, node in staying.items() if not (unseen or (node and node.ready))]
    no_cidr = [name for name in unready if (node := staying[name]) and not node.has_pod_cidr]
    if cni_ignores_pod_cidrs([node for node in staying.values() if node]):
        no_cidr = []
    coming = [member.name for member in own if member.launching]
    going = [member.name for member in own if not member.is_replica]
    problems = [*plan.problems, *_failed_steps(plan, progress)]
    if no_cidr:
        text = f"{wording.listed(no_cidr, 3)}: registered, but with no pod block"
        problems.append(ConditionError(f"{text}: see `elbowroom status`", "AwaitingPodBlock"))
    problems += filter(None, [plan.rollout])
    for names, reason, text in (
        (coming, "ScalingUp", "on the way"),
        (going, "ScalingDown", "leaving"),
        (sorted({*unready} - {*no_cidr}), "NodesNotReady", "not Ready"),
    ):
        if names:
            problems.append(ConditionError(f"{wording.listed(names, 3)}: {text}", reason))
    if not problems and not plan.rules_pending and (plan.steps or progress.running):
        problems.append(ConditionError("the nodes' tags and labels are being updated", "Changing"))
    if plan.rules_pending:
        problems.append(ConditionError("the SSH rules are being updated", "UpdatingSSH"))
    ready = len(staying) - len(unready)
    if problems:
        conditions = [_condition("Ready", False, problems)]
    else:
        conditions = [Condition.of("Ready", True, "Ready", wording.counted(ready, "node"))]
    if plan.warnings:
        conditions.append(_condition("Warning", True, plan.warnings))
    revision = template.revision(group)
    return NodeGroupStatus(
        observed_generation=group.metadata.generation,
        conditions=_stamp(group, conditions, now),
        replicas=len(own) if plan.size_known else None,
        ready_replicas=ready,
        updated_replicas=sum(member.revision == revision for member in own),
        external_nodes=len(plan.members) - len(own),
        ssh=plan.ssh_address,
        new_node=plan.new_node,
        free_addresses=plan.free_addresses,
        setback=plan.setback or _blocked_setback(group, plan.launch_blocked, now),
        members=plan.members,
        machine_deployment=plan.machine_deployment,
        given_up=plan.given_up,
        last_failure=_last_failure(group, plan, now),
        purchases=group.status.purchases,
    )


def status_after_error(group: NodeGroup, error: Failure, now: datetime) -> NodeGroupStatus:
    """Return the status after a reconcile that failed before it could store a plan."""
    problem = launch_backoff.with_reason(error)
    problems = [problem]
    traits = traits_of(group)
    if problem.reason == "BadCredentials" and (secret := traits.credentials_secret):
        text = f"check the keys in Secret {secret}, and the operator's clock"
        if traits.machine_deployment:
            text = "give its kubeconfig a valid token or client certificate"
        problems.append(ConditionError(text, problem.reason))
    deleting = group.terminating and group.spec.deletion_policy == "Delete"
    if deleting and isinstance(error, ConditionError):
        text = "the deletion waits for the cloud: to leave the VMs, set deletionPolicy to Retain"
        problems.append(ConditionError(text, problem.reason))
    return msgspec.structs.replace(
        group.status,
        conditions=_stamp(group, [_condition("Ready", False, problems)], now),
        observed_generation=group.metadata.generation,
        setback=launch_backoff.stored(group) or _blocked_setback(group, problem, now),
    )


def _last_failure(group: NodeGroup, plan: GroupPlan, now: datetime) -> datetime | None:
    """Return when a launch last failed. Unlike `setback`, this outlasts a change of the spec."""
    if plan.setback:
        return plan.setback.time
    last = group.status.last_failure
    known = {member.name for member in group.status.members if not member.launching}
    joined = any(x.phase == "Joined" and x.name not in known for x in plan.members)
    return last if last and not joined and now - last < _FAILURE_REMEMBERED else None


def _blocked_setback(
    group: NodeGroup, problem: ConditionError | None, now: datetime
) -> LaunchBackoff | None:
    """Return a setback with no failures, which makes the autoscaler prefer other groups."""
    if problem is None:
        return None
    last = group.status.setback
    blocked = last if last and not last.failures else None
    if problem.reason == launch_backoff.CLUSTER_ERROR:
        # The error is not this group's, and another group would fare no better.
        return blocked
    since = blocked.time if blocked else now
    return LaunchBackoff(problem.reason, str(problem), 0, since, group.metadata.generation)


def _stamp(group: NodeGroup, ours: list[Condition], now: datetime) -> list[Condition]:
    """Return the conditions with their times set, and with the autoscaler's CanGrow kept."""
    present = group.status.conditions
    theirs = [each for each in present if each.type == CAN_GROW]
    return meta.stamp_conditions(ours, present, group.metadata.generation, now) + theirs


def member_events(before: NodeGroupStatus, after: NodeGroupStatus) -> Iterator[tuple[str, str]]:
    """Yield an Event's reason and message for each kind of change to the members."""
    # A Machine's member changes its name when its Node registers.
    old, new = ({x.machine or x.name: x for x in status.members} for status in (before, after))
    moved = [x for key, x in new.items() if key not in old or old[key].phase != x.phase]
    draining = [x for x in moved if x.phase == "Draining" and x.vm_id]
    # A held Machine's node is not drained, and MachineHeld tells of it.
    draining = [x for x in draining if not (x.machine and x.reason in (OUTDATED, MACHINE_DELETED))]
    gone = [member for key, member in old.items() if key not in new]
    unlisted = [member for member in gone if member.external]
    for reason, members, text in (
        ("Deploying", [x for x in moved if x.phase == "Deploying"], "deploying"),
        ("Draining", draining, "draining"),
        ("Repairing", [x for x in draining if x.reason == UNREADY], "not Ready for too long:"),
        ("Removed", [x for x in gone if x.vm_id and not x.external], "removed"),
        ("Unlisted", unlisted, "no longer external nodes; VMs and Nodes stay:"),
    ):
        if members:
            yield reason, f"{text} {wording.listed([member.name for member in members])}"


def _failed_steps(plan: GroupPlan, progress: Progress) -> list[ConditionError]:
    """Return the errors of the steps that are being retried."""
    again = {step.key: step.action for step in plan.steps}
    return [
        launch_backoff.with_reason(result.error)
        for key, result in sorted(progress.results.items())
        if result.error and (key in progress.running or again.get(key) == result.action)
    ]


def _condition(type: str, holds: bool, problems: list[ConditionError]) -> Condition:
    texts = (x.finding if isinstance(x, HoldsVolumes) else str(x) for x in problems)
    messages = list(dict.fromkeys(texts))
    more = f"; and {len(messages) - 3} more" if len(messages) > 3 else ""
    advice = next((f". {x.advice}" for x in problems[:3] if isinstance(x, HoldsVolumes)), "")
    return Condition.of(type, holds, problems[0].reason, "; ".join(messages[:3]) + more + advice)
