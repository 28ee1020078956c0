"""Moves each member through its phases, by what the cloud and the cluster show."""

from datetime import timedelta

from elbowroom.api.nodegroup_status import OUTDATED, SCALED_DOWN, UNREADY, LaunchBackoff, Member
from elbowroom.cloudstack import marks
from elbowroom.cloudstack.errors import CloudError, Transient
from elbowroom.cloudstack.objects import Vm
from elbowroom.kube.errors import ApiError, ConditionError, Failure, OutcomeUnknown
from elbowroom.nodegroups.model import scale_down
from elbowroom.nodegroups.providers.cloudstack.plan_input import CLUSTER_ERROR, GroupPlan, PlanInput


def advance(it: PlanInput, plan: GroupPlan, member: Member) -> None:
    vm, node = it.survey.vms.get(member.name), it.cluster.node(member.name)
    if vm:
        member.vm_id, member.address = vm.id, vm.address_in(it.survey.network.id)
    # A node that was taken back is not replaced merely because nobody knows what it was made from.
    member.revision = member.revision or (node and node.revision) or it.revision
    # A Ready node is a second witness against a cloud that has lost sight of its VM.
    vanished = bool(member.vm_id) and vm is None and not (node and node.ready)
    if member.coming:
        _await_join(it, plan, member, vm, registered=node is not None)
    elif vm and (member.phase == "Lost" or (node and _given_up(member))):
        member.phase, member.reason = "Joined", ""
    elif vanished and (
        member.phase == "Joined" or member.reason in (SCALED_DOWN, OUTDATED, UNREADY)
    ):
        if member.phase != "Destroying":
            member.phase, member.reason = "Lost", "VMGone"
    elif vm is None and member.phase == "Joined":
        message = f"CloudStack lists no VM for {member.name}, whose node is Ready"
        plan.warnings.append(ConditionError(message, "VMMissing"))
    elif node is None and member.phase == "Joined":
        message = (
            f"the Node of {member.name} was deleted, and its VM is kept: restart its kubelet to"
            " bring it back, or destroy the VM to have it replaced"
        )
        plan.warnings.append(ConditionError(message, "NodeMissing"))
    drained = member.phase == "Draining" and it.progress.done(member.name, "drain")
    if member.phase in ("Lost", "Draining"):
        problem = scale_down.deletion_blocker(it.cluster, member.name)
        if problem and member.reason in (OUTDATED, UNREADY):
            # It has gained a volume since it was chosen. Cordoned, it would strand that one's pod.
            member.phase, member.reason = "Joined", ""
        elif problem:
            plan.problems.append(problem)
        elif member.phase == "Lost" or drained:
            member.phase = "Destroying"


def _given_up(member: Member) -> bool:
    return (member.phase, member.reason) == ("Draining", "NeverJoined")


def _await_join(
    it: PlanInput, plan: GroupPlan, member: Member, vm: Vm | None, registered: bool
) -> None:
    created = member.created or it.now
    deadline = created + timedelta(seconds=it.spec.join_timeout_seconds)
    error = it.progress.error(member.name, "deploy")
    if member.vm_id and (registered or (vm and marks.JOINED in vm.tags)):
        member.phase = "Joined"
        if plan.setback and created > plan.setback.time:
            plan.setback = None
    elif member.name in it.busy:
        return
    elif isinstance(error, CloudError) and not isinstance(error, Transient):
        _fail(it, plan, member, error.reason, str(error))
    elif vm.state == "Error" if vm else member.vm_id:
        _fail(it, plan, member, "DeployFailed", f"the VM of {member.name} failed or was destroyed")
    elif vm is None and _held_up_by_api_server(it, error):
        # The group has not failed. Restart the timeout once half is over, to spare writes.
        if it.now - created > deadline - it.now:
            member.created = it.now
    elif it.now >= deadline and isinstance(error, ConditionError) and vm is None:
        _fail(it, plan, member, error.reason, str(error))
    elif it.now >= deadline:
        _fail(
            it,
            plan,
            member,
            "NeverJoined",
            f"{member.name} did not join within {it.spec.join_timeout_seconds} s: check that"
            " the template has cloud-init and kubeadm, and can reach the API server",
        )
    else:
        member.phase = "Joining" if vm else "Deploying"
        plan.deadlines.append(deadline)


def _held_up_by_api_server(it: PlanInput, error: Failure | None) -> bool:
    """A deploy needs the cluster's address and a bootstrap token before it calls the cloud."""
    if it.cannot_deploy:
        return it.cannot_deploy.reason == CLUSTER_ERROR
    return isinstance(error, ApiError | OutcomeUnknown)


def _fail(it: PlanInput, plan: GroupPlan, member: Member, reason: str, message: str) -> None:
    # Through a drain, in case it registers at the last moment.
    member.phase, member.reason = "Draining", reason
    if member.revision != it.revision:
        # It says nothing of the present settings, which may be the remedy.
        return
    last = plan.setback
    # The VMs of one wave fail together, and count once.
    if last is None or (member.created or it.now) > last.time:
        failures = last.failures + 1 if last else 1
        generation = it.group.metadata.generation
        plan.setback = LaunchBackoff(reason, message, failures, it.now, generation)


def list_external(it: PlanInput, plan: GroupPlan) -> None:
    names = [] if it.group.terminating else it.spec.external_nodes
    listed = dict.fromkeys(name.lower() for name in names)
    known = {member.name for member in plan.members}
    plan.members += [Member(name, "External") for name in listed if name not in known]
    for member in plan.members:
        vm, where = it.survey.external.get(member.name), "spec.cloudstack.externalNodes"
        if not member.external:
            if member.name in listed:
                message = f"{where}: {member.name} is one of the group's own nodes"
                plan.problems.append(ConditionError(message, "InvalidSpec"))
            continue
        member.reason = "" if member.name in listed else "Unlisted"
        if member.reason:
            continue
        if vm is None:
            message = f"{where}: network {it.survey.network.name} has no VM {member.name}"
            plan.problems.append(ConditionError(message, "NotFound"))
            continue
        member.vm_id, member.address = vm.id, vm.address_in(it.survey.network.id)
        if it.cluster.node(member.name) is None:
            command = f"elbowroom nodes join-command {member.name}"
            message = f"{member.name} has not joined: run on it what `{command}` prints"
            plan.warnings.append(ConditionError(message, "ExternalNodeNotJoined"))
