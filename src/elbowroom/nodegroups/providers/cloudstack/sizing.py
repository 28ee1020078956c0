"""Adds and removes members, to match `spec.replicas` and any rolling update."""

from datetime import datetime, timedelta

from elbowroom.api.nodegroup_status import OUTDATED, SCALED_DOWN, LaunchBackoff, Member
from elbowroom.kube import meta
from elbowroom.nodegroups.model import launch_backoff, scale_down, template
from elbowroom.nodegroups.providers.base import GroupPlan
from elbowroom.nodegroups.providers.cloudstack import repair
from elbowroom.nodegroups.providers.cloudstack.plan_input import PlanInput
from elbowroom.nodegroups.providers.cloudstack.rollout import RollingUpdate, replace_surge_first

# These failures can leave a VM, which keeps its address until it is expunged a day or two later.
_LEAVE_A_VM = ("NoCapacity", "CloudError", "DeployFailed", "NeverJoined")


def resize(inputs: PlanInput, plan: GroupPlan) -> None:
    wanted = 0 if inputs.group.terminating else inputs.group.spec.replicas
    missing = 0
    if wanted is not None:
        surge = RollingUpdate(inputs, plan, wanted).surge
        _scale_down(inputs, plan, len(plan.counted) - wanted - surge)
        repair.replace_unready(inputs, plan)
        _readopt(inputs, plan, wanted - len(plan.counted))
        replace_surge_first(inputs, plan)
        missing = RollingUpdate(inputs, plan, wanted).advance()
    refusal = scale_down.marked_external(inputs.cluster, plan.members)
    if refusal and not any(problem.reason == refusal.reason for problem in plan.problems):
        plan.warnings.append(refusal)
    if missing > 0:
        _scale_up(inputs, plan, missing)
    elif all(member.phase == "Joined" for member in plan.counted):
        plan.setback = None
    if plan.setback:
        due = meta.timestamp(_retry_time(plan.setback))
        again = f"; attempt {plan.setback.failures} failed, and another follows from {due}"
        plan.report(plan.setback.message + again, plan.setback.reason)
    if inputs.launch_blocked and not inputs.group.terminating:
        plan.problems.insert(0, inputs.launch_blocked)


def _retry_time(setback: LaunchBackoff) -> datetime:
    longest = timedelta(hours=2) if setback.reason in _LEAVE_A_VM else launch_backoff.MAX_DELAY
    return launch_backoff.retry_time(setback, longest)


def _scale_down(inputs: PlanInput, plan: GroupPlan, surplus: int) -> None:
    # These go even if `replicas` has risen again: the cluster-autoscaler has written them off.
    named = inputs.group.nodes_to_remove
    surplus = max(surplus, sum(member.name in named for member in plan.counted))
    if surplus <= 0:
        return
    cluster, revision = inputs.cluster, inputs.revision
    chosen, problems = scale_down.choose(
        cluster, plan.members, surplus, named, revision, inputs.group
    )
    plan.problems += problems
    for member in chosen:
        member.phase, member.reason = "Draining", SCALED_DOWN


def _readopt(inputs: PlanInput, plan: GroupPlan, most: int) -> None:
    """Make up to `most` nodes members again: draining ones first, then orphans with a Node."""
    taken, named = 0, inputs.group.nodes_to_remove
    for member in plan.own:
        node = inputs.cluster.node(member.name)
        current = member.revision == inputs.revision
        reusable = member.reason == SCALED_DOWN or (member.reason == OUTDATED and current)
        must_go = (node and node.marked_for_deletion) or member.name in named
        if taken < most and member.phase == "Draining" and reusable and node and not must_go:
            member.phase, member.reason = "Joined", ""
            taken += 1
    listed = {member.name for member in plan.members}
    for name in inputs.orphans(plan):
        node = inputs.cluster.node(name)
        if taken < most and name not in listed and node and not node.awaits_report(inputs.now):
            revision, vm_id = node.revision or inputs.revision, inputs.cloud.vms[name].id
            plan.members.append(Member(name, "Joined", revision=revision, vm_id=vm_id))
            taken += 1


def _scale_up(inputs: PlanInput, plan: GroupPlan, count: int) -> None:
    if inputs.launch_blocked:
        return
    if plan.setback:
        due = _retry_time(plan.setback)
        if inputs.now < due:
            plan.deadlines.append(due)
            return
        # After a failure, launch one VM at a time until one joins.
        since = plan.setback.time
        coming = (x for x in plan.members if x.launching)
        probes = (x for x in coming if x.created and x.created > since)
        count = 0 if any(probes) else 1
    taken = {*inputs.cloud.vms, *(member.name for member in plan.members)}
    prefix = template.name_prefix(inputs.group)
    while count:
        name = prefix + inputs.suffix()
        if name not in taken and inputs.cluster.node(name) is None:
            taken.add(name)
            plan.members.append(Member(name, "Deploying", "", inputs.now, inputs.revision))
            count -= 1
