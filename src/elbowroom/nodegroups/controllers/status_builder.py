"""Turns a plan into the status that users read."""

from collections.abc import Iterator
from datetime import datetime, timedelta

import msgspec

from elbowroom.api.nodegroup import NodeGroup
from elbowroom.api.nodegroup_status import CAN_GROW, UNREADY, LaunchBackoff, NodeGroupStatus
from elbowroom.cloudstack.errors import BadCredentials
from elbowroom.cluster import wording
from elbowroom.kube import meta
from elbowroom.kube.errors import ConditionError, Failure
from elbowroom.kube.meta import Condition
from elbowroom.nodegroups.model import template
from elbowroom.nodegroups.model.state import ClusterState, Progress, need_no_blocks
from elbowroom.nodegroups.providers.cloudstack.plan_input import (
    CLUSTER_ERROR,
    GroupPlan,
    last_setback,
)

_FAILURE_REMEMBERED = timedelta(days=1)


def status_of(
    group: NodeGroup, plan: GroupPlan, cluster: ClusterState, progress: Progress, now: datetime
) -> NodeGroupStatus:
    own = plan.own
    staying = {each.name: cluster.node(each.name) for each in own if each.phase == "Joined"}
    # The operator may run outside a CKS cluster, and see none of its nodes.
    unseen = group.spec.cks is not None and not any(staying.values())
    unready = [name for name, node in staying.items() if not (unseen or (node and node.ready))]
    blockless = [name for name in unready if (node := staying[name]) and not node.has_block]
    if need_no_blocks(filter(None, staying.values())):
        blockless = []
    coming = [member.name for member in own if member.coming]
    going = [member.name for member in own if not member.counted]
    problems = [*plan.problems, *_failed_steps(plan, progress)]
    if blockless:
        text = "registered, but with no pod block: see `elbowroom status`"
        problems.append(
            ConditionError(f"{wording.listed(blockless, 3)}: {text}", "AwaitingPodBlock")
        )
    problems += filter(None, [plan.roll])
    for names, reason, text in (
        (coming, "ScalingUp", "on the way"),
        (going, "ScalingDown", "leaving"),
        (sorted({*unready} - {*blockless}), "NodesNotReady", "not Ready"),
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
    revision = template.revision(group) if group.spec.cloudstack else ""
    generation = group.metadata.generation
    return NodeGroupStatus(
        observed_generation=generation,
        conditions=stamped(group, conditions, now),
        replicas=len(own),
        ready_replicas=ready,
        updated_replicas=sum(member.revision == revision for member in own),
        external_nodes=len(plan.members) - len(own),
        ssh=plan.address,
        new_node=plan.new_node,
        free_addresses=plan.free_addresses,
        setback=plan.setback or _standstill(group, plan.cannot_deploy, now),
        members=plan.members,
        last_failure=_last_failure(group, plan, now),
        purchases=group.status.purchases,
    )


def status_after_error(group: NodeGroup, error: Failure, now: datetime) -> NodeGroupStatus:
    """For a pass that failed before it had a plan, or before it could store it."""
    problem = as_problem(error)
    problems = [problem]
    if isinstance(error, BadCredentials) and (spec := group.spec.cloudstack or group.spec.cks):
        text = f"check the keys in Secret {spec.credentials_secret}, and the operator's clock"
        problems.append(ConditionError(text, problem.reason))
    if (
        group.terminating
        and group.spec.deletion_policy == "Delete"
        and isinstance(error, ConditionError)
    ):
        text = "the deletion waits for the cloud: to leave the VMs, set deletionPolicy to Retain"
        problems.append(ConditionError(text, problem.reason))
    return msgspec.structs.replace(
        group.status,
        conditions=stamped(group, [_condition("Ready", False, problems)], now),
        observed_generation=group.metadata.generation,
        setback=last_setback(group) or _standstill(group, problem, now),
    )


def _last_failure(group: NodeGroup, plan: GroupPlan, now: datetime) -> datetime | None:
    """Outlasts `setback`, which ends when the group gives up its VMs or its spec changes."""
    if plan.setback:
        return plan.setback.time
    last = group.status.last_failure
    known = {member.name for member in group.status.members if not member.coming}
    joined = any(x.phase == "Joined" and x.name not in known for x in plan.members)
    return last if last and not joined and now - last < _FAILURE_REMEMBERED else None


def _standstill(
    group: NodeGroup, problem: ConditionError | None, now: datetime
) -> LaunchBackoff | None:
    """Tells growth to look elsewhere, though no VM has failed."""
    if problem is None:
        return None
    last = group.status.setback
    standing = last if last and not last.failures else None
    if problem.reason == CLUSTER_ERROR:
        # It says nothing about this group's cloud, and another group would fare no better.
        return standing
    since = standing.time if standing else now
    return LaunchBackoff(problem.reason, str(problem), 0, since, group.metadata.generation)


def stamped(group: NodeGroup, ours: list[Condition], now: datetime) -> list[Condition]:
    """With the condition that growth keeps."""
    present = group.status.conditions
    theirs = [each for each in present if each.type == CAN_GROW]
    return meta.stamp_conditions(ours, present, group.metadata.generation, now) + theirs


def changes(before: NodeGroupStatus, after: NodeGroupStatus) -> Iterator[tuple[str, str]]:
    """An Event's reason and message for each sort of coming and going."""
    old, new = ({each.name: each for each in status.members} for status in (before, after))
    moved = [x for x in new.values() if x.name not in old or old[x.name].phase != x.phase]
    draining = [x for x in moved if x.phase == "Draining" and x.vm_id]
    gone = [member for member in old.values() if member.name not in new]
    for reason, members, text in (
        ("Deploying", [x for x in moved if x.phase == "Deploying"], "deploying"),
        ("Draining", draining, "draining"),
        ("Repairing", [x for x in draining if x.reason == UNREADY], "not Ready for too long:"),
        ("Removed", [x for x in gone if x.vm_id and not x.external], "removed"),
        (
            "Unlisted",
            [x for x in gone if x.external],
            "no longer external nodes; VMs and Nodes stay:",
        ),
    ):
        if members:
            yield reason, f"{text} {wording.listed([member.name for member in members])}"


def as_problem(error: Failure) -> ConditionError:
    return error if isinstance(error, ConditionError) else ConditionError(str(error), CLUSTER_ERROR)


def _failed_steps(plan: GroupPlan, progress: Progress) -> list[ConditionError]:
    """Those that are being tried again."""
    again = {step.key: step.action for step in plan.steps}
    return [
        as_problem(outcome.error)
        for key, outcome in sorted(progress.outcomes.items())
        if outcome.error and (key in progress.running or again.get(key) == outcome.action)
    ]


def _condition(type: str, holds: bool, problems: list[ConditionError]) -> Condition:
    messages = list(dict.fromkeys(map(str, problems)))
    more = f"; and {len(messages) - 3} more" if len(messages) > 3 else ""
    return Condition.of(type, holds, problems[0].reason, "; ".join(messages[:3]) + more)
