"""Brings the number of members to what the spec and a roll ask for."""

from elbowroom.api.nodegroup_status import OUTDATED, SCALED_DOWN, Member
from elbowroom.kube import meta
from elbowroom.kube.errors import ConditionError
from elbowroom.nodegroups.model import scale_down, template
from elbowroom.nodegroups.providers.cloudstack import repair
from elbowroom.nodegroups.providers.cloudstack.plan_input import (
    GroupPlan,
    PlanInput,
    orphans_of,
    retry_time,
)
from elbowroom.nodegroups.providers.cloudstack.rollout import RollingUpdate


def resize(it: PlanInput, plan: GroupPlan) -> None:
    wanted = 0 if it.group.terminating else it.group.spec.replicas
    missing = 0
    if wanted is not None:
        _shed(it, plan, len(plan.counted) - wanted - RollingUpdate(it, plan, wanted).surge)
        repair.replace_unready(it, plan)
        _reclaim(it, plan, wanted - len(plan.counted))
        missing = RollingUpdate(it, plan, wanted).advance()
    refusal = scale_down.marked_external(it.cluster, plan.members)
    if refusal and not any(problem.reason == refusal.reason for problem in plan.problems):
        plan.warnings.append(refusal)
    if missing > 0:
        _buy(it, plan, missing)
    elif all(member.phase == "Joined" for member in plan.counted):
        plan.setback = None
    if plan.setback:
        due = meta.timestamp(retry_time(plan.setback, own_vms=True))
        again = f"; attempt {plan.setback.failures} failed, and another follows from {due}"
        plan.problems.append(ConditionError(plan.setback.message + again, plan.setback.reason))
    if it.cannot_deploy and not it.group.terminating:
        plan.problems.insert(0, it.cannot_deploy)


def _shed(it: PlanInput, plan: GroupPlan, surplus: int) -> None:
    # These go even if `replicas` has risen again: the cluster-autoscaler has written them off.
    named = it.group.nodes_to_remove
    surplus = max(surplus, sum(member.name in named for member in plan.counted))
    if surplus <= 0:
        return
    chosen, problems = scale_down.choose(it.cluster, plan.members, surplus, named, it.revision)
    plan.problems += problems
    for member in chosen:
        member.phase, member.reason = "Draining", SCALED_DOWN


def _reclaim(it: PlanInput, plan: GroupPlan, most: int) -> None:
    """Takes back nodes that are draining, then orphans that serve as nodes."""
    taken, named = 0, it.group.nodes_to_remove
    for member in plan.own:
        node = it.cluster.node(member.name)
        current = member.revision == it.revision
        of_use = member.reason == SCALED_DOWN or (member.reason == OUTDATED and current)
        meant = (node and node.marked) or member.name in named
        if taken < most and member.phase == "Draining" and of_use and node and not meant:
            member.phase, member.reason = "Joined", ""
            taken += 1
    listed = {member.name for member in plan.members}
    for name in orphans_of(it, plan):
        if taken < most and name not in listed and (node := it.cluster.node(name)):
            revision, vm_id = node.revision or it.revision, it.survey.vms[name].id
            plan.members.append(Member(name, "Joined", revision=revision, vm_id=vm_id))
            taken += 1


def _buy(it: PlanInput, plan: GroupPlan, how_many: int) -> None:
    if it.cannot_deploy:
        return
    if plan.setback:
        due = retry_time(plan.setback, own_vms=True)
        if it.now < due:
            plan.deadlines.append(due)
            return
        # One VM finds out whether the fault has gone.
        since = plan.setback.time
        coming = (x for x in plan.members if x.coming)
        probes = (x for x in coming if x.created and x.created > since)
        how_many = 0 if any(probes) else 1
    taken = {*it.survey.vms, *(member.name for member in plan.members)}
    prefix = template.name_prefix(it.group)
    while how_many:
        name = prefix + it.suffix()
        if name not in taken and it.cluster.node(name) is None:
            taken.add(name)
            plan.members.append(Member(name, "Deploying", "", it.now, it.revision))
            how_many -= 1
