"""Moves each member through its phases, by what the cloud and the cluster show."""

from datetime import timedelta

from elbowroom.api.nodegroup_status import OUTDATED, SCALED_DOWN, UNREADY, LaunchBackoff, Member
from elbowroom.cloudstack import marks
from elbowroom.cloudstack.errors import CloudError, Transient
from elbowroom.cloudstack.objects import Vm
from elbowroom.kube.errors import ApiError, ConditionError, Failure, OutcomeUnknown
from elbowroom.nodegroups.model import launch_backoff, scale_down
from elbowroom.nodegroups.providers.base import GroupPlan
from elbowroom.nodegroups.providers.cloudstack.plan_input import PlanInput


def is_forgotten(inputs: PlanInput, member: Member) -> bool:
    """Whether a restore of etcd has lost the member's join, and so any record of its volumes.

    A VM gets its tag only after the phase Joined is stored.
    """
    vm, node = inputs.cloud.vms.get(member.name), inputs.cluster.node(member.name)
    went_back = (member.launching or _timed_out(member)) and vm and marks.JOINED in vm.tags
    return bool(went_back) and (node is None or node.awaits_report(inputs.now))


def advance(inputs: PlanInput, plan: GroupPlan, member: Member) -> None:
    vm, node = inputs.cloud.vms.get(member.name), inputs.cluster.node(member.name)
    if vm:
        member.vm_id, member.address = vm.id, vm.address_in(inputs.cloud.network.id)
    # An adopted node is not replaced merely because its revision is unknown.
    member.revision = member.revision or (node and node.revision) or inputs.revision
    # While the Node is Ready, its VM exists even if CloudStack does not list it.
    vanished = bool(member.vm_id) and vm is None and not (node and node.ready)
    has_joined = member.phase == "Joined" or member.reason in (SCALED_DOWN, OUTDATED, UNREADY)
    if member.launching:
        _await_join(inputs, plan, member, vm, registered=node is not None)
    elif vm and (member.phase == "Lost" or (node and _timed_out(member))):
        member.phase, member.reason = "Joined", ""
    elif vanished and has_joined:
        if member.phase != "Destroying":
            member.phase, member.reason = "Lost", "VMGone"
    elif vm is None and member.phase == "Joined":
        plan.warn(f"CloudStack lists no VM for {member.name}, whose node is Ready", "VMMissing")
    elif node is None and member.phase == "Joined":
        message = (
            f"the Node of {member.name} was deleted, and its VM is kept: restart its kubelet to"
            " bring it back, or destroy the VM to have it replaced"
        )
        plan.warn(message, "NodeMissing")
    group = inputs.group
    scale_down.review(inputs.cluster, group, member, inputs.revision, inputs.now)
    drained = member.phase == "Draining" and inputs.progress.done(member.name, "drain")
    if member.phase in ("Lost", "Draining"):
        problem = scale_down.deletion_blocker(inputs.cluster, member.name, group)
        if problem is None:
            member.phase = "Destroying" if member.phase == "Lost" or drained else member.phase
        elif member.phase == "Lost" or not group.moves_volumes:
            plan.problems.append(problem)


def _timed_out(member: Member) -> bool:
    return (member.phase, member.reason) == ("Draining", "NeverJoined")


def _await_join(
    inputs: PlanInput, plan: GroupPlan, member: Member, vm: Vm | None, registered: bool
) -> None:
    created = member.created or inputs.now
    deadline = created + timedelta(seconds=inputs.spec.join_timeout_seconds)
    error = inputs.progress.error(member.name, "deploy")
    if member.vm_id and registered:
        member.phase = "Joined"
        if plan.setback and created > plan.setback.time:
            plan.setback = None
    elif member.name in inputs.busy:
        return
    elif isinstance(error, CloudError) and not isinstance(error, Transient):
        _fail(inputs, plan, member, error.reason, str(error))
    elif vm.state == "Error" if vm else member.vm_id:
        message = f"the VM of {member.name} failed or was destroyed"
        _fail(inputs, plan, member, "DeployFailed", message)
    elif vm is None and _held_up_by_api_server(inputs, error):
        # The group has not failed. Restart the timeout once half is over, to spare writes.
        if inputs.now - created > deadline - inputs.now:
            member.created = inputs.now
    elif inputs.now >= deadline and isinstance(error, ConditionError) and vm is None:
        _fail(inputs, plan, member, error.reason, str(error))
    elif inputs.now >= deadline:
        message = (
            f"{member.name} did not join within {inputs.spec.join_timeout_seconds} s: check that"
            " the template has cloud-init and kubeadm, and can reach the API server"
        )
        _fail(inputs, plan, member, "NeverJoined", message)
    else:
        member.phase = "Joining" if vm else "Deploying"
        plan.deadlines.append(deadline)


def _held_up_by_api_server(inputs: PlanInput, error: Failure | None) -> bool:
    """Whether the API server has kept the deploy from getting cluster-info or a token."""
    if inputs.launch_blocked:
        return inputs.launch_blocked.reason == launch_backoff.CLUSTER_ERROR
    return isinstance(error, ApiError | OutcomeUnknown)


def _fail(inputs: PlanInput, plan: GroupPlan, member: Member, reason: str, message: str) -> None:
    # Drain first, in case the node registers at the last moment.
    member.phase, member.reason = "Draining", reason
    if member.revision != inputs.revision:
        # The failure says nothing about the present settings, which may have fixed it.
        return
    last = plan.setback
    # The VMs of one wave fail together, and count once.
    if last is None or (member.created or inputs.now) > last.time:
        failures = last.failures + 1 if last else 1
        generation = inputs.group.metadata.generation
        plan.setback = LaunchBackoff(reason, message, failures, inputs.now, generation)


def sync_external(inputs: PlanInput, plan: GroupPlan) -> None:
    names = [] if inputs.group.terminating else inputs.spec.external_nodes
    listed = dict.fromkeys(name.lower() for name in names)
    known = {member.name for member in plan.members}
    plan.members += [Member(name, "External") for name in listed if name not in known]
    for member in plan.members:
        vm, where = inputs.cloud.external.get(member.name), "spec.cloudstack.externalNodes"
        if not member.external:
            if member.name in listed:
                message = f"{where}: {member.name} is one of the group's own nodes"
                plan.report(message, "InvalidSpec")
            continue
        member.reason = "" if member.name in listed else "Unlisted"
        if member.reason:
            continue
        if vm is None:
            message = f"{where}: network {inputs.cloud.network.name} has no VM {member.name}"
            plan.report(message, "NotFound")
            continue
        member.vm_id, member.address = vm.id, vm.address_in(inputs.cloud.network.id)
        if inputs.cluster.node(member.name) is None:
            command = f"elbowroom nodes join-command {member.name}"
            message = f"{member.name} has not joined: run on it what `{command}` prints"
            plan.warn(message, "ExternalNodeNotJoined")
