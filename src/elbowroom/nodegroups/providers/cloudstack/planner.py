"""Decides a group's next members and steps. It has no I/O and no clock.

The members are stored before any step runs, so each step has a record that outlives a crash.
"""

from msgspec.structs import replace

from elbowroom.api.nodegroup_status import Member
from elbowroom.cloudstack import marks
from elbowroom.cloudstack.changes import AddTags
from elbowroom.cloudstack.objects import Vm
from elbowroom.cluster import wording
from elbowroom.nodegroups.model import launch_backoff, scale_down
from elbowroom.nodegroups.providers.base import Action, GroupPlan
from elbowroom.nodegroups.providers.cloudstack import membership, sizing, ssh_access
from elbowroom.nodegroups.providers.cloudstack.plan_input import ChangeStep, MemberStep, PlanInput


def plan(inputs: PlanInput) -> GroupPlan:
    # A forgotten member becomes an orphan, which no scale-down or roll destroys.
    kept = (x for x in inputs.group.status.members if not membership.is_forgotten(inputs, x))
    members = [replace(each, opening=list(each.opening)) for each in kept]
    plan = GroupPlan(members, launch_backoff.stored(inputs.group))
    plan.launch_blocked, plan.free_addresses = inputs.launch_blocked, inputs.cloud.free_addresses
    for member in plan.own:
        membership.advance(inputs, plan, member)
    membership.sync_external(inputs, plan)
    sizing.resize(inputs, plan)
    with_rules = ssh_access.plan_ssh(inputs, plan)
    gone = set()
    for member in plan.members:
        if member.name in inputs.busy:
            continue
        if member.phase == "Destroying" or member.reason == "Unlisted":
            if member.name not in with_rules and _plan_removal(inputs, plan, member):
                gone.add(member.name)
        elif not member.external:
            _plan_next_step(inputs, plan, member)
    plan.members = [member for member in plan.members if member.name not in gone]
    if gone and plan.rollout:
        # The rolling update can now add the next node.
        plan.deadlines.append(inputs.now)
    if orphans := inputs.orphans(plan):
        message = "these VMs have the group's owner tag but are not members, and are kept"
        plan.warn(f"{wording.listed(orphans)}: {message}", "Orphans")
    return plan


def _plan_next_step(inputs: PlanInput, plan: GroupPlan, member: Member) -> None:
    vm, node = inputs.cloud.vms.get(member.name), inputs.cluster.node(member.name)
    tags = {marks.OWNER: inputs.cloud.owner}
    if member.phase == "Joined":
        tags[marks.JOINED] = "true"
    if member.phase == "Deploying":
        if not inputs.launch_blocked:
            _add_step(plan, "deploy", member)
    elif member.phase == "Draining":
        if scale_down.deletion_blocker(inputs.cluster, member.name) is None:
            _add_step(plan, "drain", member)
    elif vm and (missing := [key for key in tags if key not in vm.tags]):
        # One at a time, so that a node costs the same writes however fast it joins.
        change = AddTags(Vm, "UserVm", vm.id, {missing[0]: tags[missing[0]]})
        plan.steps.append(ChangeStep("tag", member.name, [change]))
    elif member.phase == "Joined" and node and not node.initialized:
        _add_step(plan, "welcome", member)
    elif member.phase == "Joined" and node and node.cordoned_by_us:
        _add_step(plan, "uncordon", member)


def _plan_removal(inputs: PlanInput, plan: GroupPlan, member: Member) -> bool:
    """Plan the next step of a member's removal. Return whether nothing is left to remove."""
    if member.external:
        return True
    # A VM that someone else destroyed and then recovered is theirs to decide on.
    if member.name in inputs.cloud.vms and member.reason != "VMGone":
        # An outage of the cloud can put a long time between the drain and this moment.
        if problem := scale_down.deletion_blocker(inputs.cluster, member.name, inputs.group):
            plan.problems.append(problem)
        else:
            _add_step(plan, "destroy", member)
    elif inputs.progress.done(member.name, "forget"):
        return True
    else:
        _add_step(plan, "forget", member)
    return False


def _add_step(plan: GroupPlan, action: Action, member: Member) -> None:
    plan.steps.append(MemberStep(action, member.name, member))
