"""Decides a group's next members and steps. It has no I/O and no clock.

The members are stored before any step runs, so each act has a record that outlives a crash.
"""

from msgspec.structs import replace

from elbowroom.api.nodegroup_status import Member
from elbowroom.cloudstack import marks
from elbowroom.cloudstack.changes import AddTags
from elbowroom.cloudstack.objects import Vm
from elbowroom.cluster import wording
from elbowroom.kube.errors import ConditionError
from elbowroom.nodegroups.model import scale_down
from elbowroom.nodegroups.model.state import Action, Step
from elbowroom.nodegroups.providers.cloudstack import membership, sizing, ssh_access
from elbowroom.nodegroups.providers.cloudstack.plan_input import (
    GroupPlan,
    PlanInput,
    last_setback,
    orphans_of,
)


def plan(it: PlanInput) -> GroupPlan:
    members = [replace(each, opening=list(each.opening)) for each in it.group.status.members]
    plan = GroupPlan(members, last_setback(it.group), cannot_deploy=it.cannot_deploy)
    for member in plan.own:
        membership.advance(it, plan, member)
    membership.list_external(it, plan)
    sizing.resize(it, plan)
    holders = ssh_access.plan_ssh(it, plan)
    gone = set()
    for member in plan.members:
        if member.name in it.busy:
            continue
        if member.phase == "Destroying" or member.reason == "Unlisted":
            if member.name not in holders and _finish(it, plan, member):
                gone.add(member.name)
        elif not member.external:
            _tend(it, plan, member)
    plan.members = [member for member in plan.members if member.name not in gone]
    if gone and plan.roll:
        # Its place is free for the next node.
        plan.deadlines.append(it.now)
    if orphans := orphans_of(it, plan):
        message = f"{wording.listed(orphans)}: marked as this group's, but not members; kept"
        plan.warnings.append(ConditionError(message, "Orphans"))
    return plan


def _tend(it: PlanInput, plan: GroupPlan, member: Member) -> None:
    vm, node = it.survey.vms.get(member.name), it.cluster.node(member.name)
    tags = {marks.OWNER: it.survey.owner}
    if member.phase == "Joined":
        tags[marks.JOINED] = "true"
    if member.phase == "Deploying":
        if not it.cannot_deploy:
            _step(plan, "deploy", member)
    elif member.phase == "Draining":
        if scale_down.deletion_blocker(it.cluster, member.name) is None:
            _step(plan, "drain", member)
    elif vm and (missing := [key for key in tags if key not in vm.tags]):
        # One at a time, so that a node costs the same writes however fast it joins.
        change = AddTags(Vm, "UserVm", vm.id, {missing[0]: tags[missing[0]]})
        plan.steps.append(Step("tag", member.name, [change]))
    elif member.phase == "Joined" and node and not node.welcomed:
        _step(plan, "welcome", member)
    elif member.phase == "Joined" and node and node.cordoned_by_us:
        _step(plan, "uncordon", member)


def _finish(it: PlanInput, plan: GroupPlan, member: Member) -> bool:
    """Whether nothing is left of it."""
    if member.external:
        return True
    # A VM that someone else destroyed and then recovered is theirs to decide on.
    if member.name in it.survey.vms and member.reason != "VMGone":
        # An outage of the cloud can put a long time between the drain and this moment.
        if problem := scale_down.deletion_blocker(it.cluster, member.name):
            plan.problems.append(problem)
        else:
            _step(plan, "destroy", member)
    elif it.progress.done(member.name, "forget"):
        return True
    else:
        _step(plan, "forget", member)
    return False


def _step(plan: GroupPlan, action: Action, member: Member) -> None:
    plan.steps.append(Step(action, member.name))
