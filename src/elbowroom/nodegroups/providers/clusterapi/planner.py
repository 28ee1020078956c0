"""Decides the next members and steps of a MachineDeployment's group. It has no I/O and no clock."""

from collections.abc import Iterator, Sequence
from datetime import timedelta

from elbowroom.api.nodegroup import GROUP_LABEL
from elbowroom.api.nodegroup_status import Member
from elbowroom.kube.errors import ConditionError
from elbowroom.nodegroups.model import scale_down, template, template_node
from elbowroom.nodegroups.providers.base import WHOLE_GROUP, GroupPlan, Step
from elbowroom.nodegroups.providers.clusterapi import conflicts, hooks, launches, sizing
from elbowroom.nodegroups.providers.clusterapi.objects import (
    DELETE_MACHINE,
    HOOK,
    OUR_MARK,
    MachineDeployment,
)
from elbowroom.nodegroups.providers.clusterapi.plan_input import (
    NEVER_JOINED,
    AnnotateStep,
    MachineMember,
    PlanInput,
    ScaleStep,
    WelcomeStep,
)

# The Machines are polled: while they change, while something is wrong, and otherwise.
_BUSY_SECONDS, _STUCK_SECONDS, _IDLE_SECONDS = 2, 5, 10
# Each poll lists all Machines, so each further so many add the interval once more.
_MACHINES_PER_INTERVAL = 200


def plan(inputs: PlanInput) -> GroupPlan:
    group, deployment = inputs.group, inputs.state.deployment
    # With no record in the status, the group's deletion would not remove what a step has written.
    adopted = deployment is not None or group.status.machine_deployment is not None
    machines = list(_members(inputs)) if adopted else []
    plan = GroupPlan([each.member for each in machines])
    for each in machines:
        if each.machine.terminating:
            hooks.review_deleted(inputs, plan, each)
    hooks.warn_if_ignored(inputs, plan, machines)
    if deployment:
        _resize(inputs, plan, deployment, machines)
    else:
        spec = group.spec.cluster_api
        assert spec
        name = f"{spec.namespace}/{spec.machine_deployment}"
        secret = spec.kubeconfig_secret
        where = f"the management cluster of Secret {secret}" if secret else "this cluster"
        advice = "create it, or create the group again with the right name and namespace"
        message = f"there is no MachineDeployment {name} in {where}: {advice}"
        _block(plan, ConditionError(message, "NoMachineDeployment"))
        plan.machine_deployment, plan.size_known = group.status.machine_deployment, False
    busy = inputs.progress.busy()
    plan.steps += filter(None, (_next_step(inputs, x) for x in machines if x.name not in busy))
    changing = plan.rollout or any(member.phase != "Joined" for member in plan.members)
    seconds = _STUCK_SECONDS if plan.problems else _BUSY_SECONDS if changing else _IDLE_SECONDS
    seconds *= 1 + len(machines) // _MACHINES_PER_INTERVAL
    plan.deadlines.append(inputs.now + timedelta(seconds=seconds))
    return plan


def _members(inputs: PlanInput) -> Iterator[MachineMember]:
    """Yield each Machine as if it stayed."""
    stored = {member.machine: member for member in inputs.group.status.members}
    taken = {node.name for node in inputs.nodes.values()}
    for machine in inputs.state.machines:
        node, last = inputs.nodes.get(machine.name), stored.get(machine.name)
        # A deleted Node's volumes are still known by its name, until another host takes that name.
        former = machine.status.node_ref.name
        name = node.name if node else former if former and former not in taken else machine.name
        member = Member(name, "Joining", machine=machine.name, vm_id=machine.spec.provider_id)
        member.address = node.ips[0] if node and node.ips else ""
        member.created = machine.metadata.creation_timestamp
        member.revision = machine.machine_set if inputs.state.is_outdated(machine) else ""
        each = MachineMember(machine, node, member, last)
        if last:
            member.marked_since = last.marked_since if each.was("Draining") else None
            if last.reason == NEVER_JOINED and not each.has_joined:
                member.reason = NEVER_JOINED
        each.stay()
        yield each


def _resize(
    inputs: PlanInput,
    plan: GroupPlan,
    deployment: MachineDeployment,
    machines: Sequence[MachineMember],
) -> None:
    spec, replicas = inputs.group.spec, deployment.spec.replicas
    seen = plan.machine_deployment = conflicts.record(inputs, deployment)
    if conflicts.paused(inputs, deployment) or deployment.terminating:
        seen.short_since = None
    else:
        launches.review(inputs, plan, machines, seen)
    live = [each for each in machines if not each.machine.terminating]
    committed = sizing.committed(inputs, live, replicas)
    for each in committed:
        each.leave("Destroying")
    # A group that has no size of its own only guards the volumes, whoever scales it.
    scales = spec.replicas is not None or spec.scaling is not None
    blocker = conflicts.why_not_scaled(inputs, deployment, seen) if scales else None
    if plan.setback:
        again = "" if spec.replicas is None else f"; attempt {plan.setback.failures} failed"
        plan.report(plan.setback.message + again, plan.setback.reason)
    if blocker or spec.replicas is None:
        _block(plan, blocker)
        plan.rollout = sizing.progress_of(inputs, machines, replicas, replicas)
        return
    wanted = sizing.with_replacements(inputs, machines, spec.replicas)
    wanted = launches.allowed_size(inputs, plan, machines, wanted)
    others = [each for each in live if each not in committed]
    if wanted < len(others) <= replicas and not inputs.state.rolling:
        sizing.choose_leaving(inputs, plan, others, len(others) - wanted)
    error = inputs.progress.error(WHOLE_GROUP, "scale")
    plan.launch_blocked = error if isinstance(error, ConditionError) else None
    # Cluster API creates nothing for a size that could not be written.
    expected = min(wanted, spec.replicas, replicas if plan.launch_blocked else wanted)
    plan.rollout = sizing.progress_of(inputs, machines, replicas, expected)
    if WHOLE_GROUP in inputs.progress.busy():
        last = inputs.group.status.machine_deployment
        seen.scaling_to = last.scaling_to if last and last.scaling_to != replicas else None
        return
    target = replicas if committed else sizing.next_replicas(inputs, live, replicas, wanted)
    if target != replicas:
        seen.scaling_to = target
        plan.steps.append(ScaleStep("scale", WHOLE_GROUP, target))


def _block(plan: GroupPlan, blocker: ConditionError | None) -> None:
    if blocker:
        plan.launch_blocked = blocker
        plan.problems.insert(0, blocker)


def _next_step(inputs: PlanInput, each: MachineMember) -> Step | None:
    machine, phase, node = each.machine, each.member.phase, inputs.cluster.node(each.name)
    wanted = hooks.annotations(inputs, each)
    if not machine.terminating:
        if phase == "Destroying" and not each.is_marked:
            wanted[DELETE_MACHINE] = OUR_MARK
        elif phase != "Destroying" and each.is_marked_by_us:
            wanted[DELETE_MACHINE] = None
    present = machine.metadata.annotations
    if changes := {key: value for key, value in wanted.items() if present.get(key) != value}:
        return AnnotateStep("annotate", each.name, machine, changes)
    if node is None:
        return None
    if phase == "Destroying":
        waits = machine.terminating and HOOK in present and not node.cordoned
        return Step("cordon", each.name) if waits else None
    if phase == "Draining" and not machine.terminating:
        blocker = scale_down.deletion_blocker(inputs.cluster, each.name)
        return None if blocker else Step("drain", each.name)
    if phase == "Draining" and inputs.group.moves_volumes:
        # The evacuation cordons and uncordons it.
        return None
    # That includes a held node: a pod that restarts can only run where its volume is.
    return Step("uncordon", each.name) if node.cordoned_by_us else _welcome(inputs, each)


def _welcome(inputs: PlanInput, each: MachineMember) -> WelcomeStep | None:
    """Give a Node the group's label once, and those of the template that it lacks."""
    group, state = inputs.group, inputs.cluster.node(each.name)
    if not (each.node and state):
        return None
    present = each.node.metadata.labels
    done = state.initialized and present.get(GROUP_LABEL) == group.name
    if done or any(template.spec_problems(group)):
        return None
    labels = {k: v for k, v in template_node.labels_of(group).items() if k not in present}
    member = Member(each.name, "Joined", vm_id=each.member.vm_id)
    return WelcomeStep("welcome", each.name, member, labels | {GROUP_LABEL: group.name})
