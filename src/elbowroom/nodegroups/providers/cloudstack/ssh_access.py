"""Plans the SSH rules of a group's members."""

from elbowroom.cloudstack import ssh_ports
from elbowroom.nodegroups.providers.base import WHOLE_GROUP, GroupPlan
from elbowroom.nodegroups.providers.cloudstack.plan_input import ChangeStep, PlanInput


def plan_ssh(inputs: PlanInput, plan: GroupPlan) -> set[str]:
    """Add the steps that change SSH rules to the plan. Return the nodes that still have a rule."""
    cloud, ssh = inputs.cloud, inputs.spec.ssh
    plan.ssh_address = address = cloud.address
    if address != inputs.group.status.ssh:
        for member in plan.members:
            member.forwarded, member.opening = False, []
    refusal = cloud.address_problem
    if ssh and cloud.wanted_address:
        refusal = ssh_ports.unenforceable(cloud.network, cloud.acl, ssh.source_cidrs)
    plan.problems += filter(None, [refusal])
    if address is None:
        return set()
    # A mistake in the spec stops new ports, and closes none.
    stays = ssh and (address == cloud.wanted_address or cloud.address_problem)
    cidrs, first_port = ssh.source_cidrs if ssh and stays else (), ssh.first_port if ssh else 0
    gateway = ssh_ports.Gateway(cloud.owner, cloud.network, address.id, cidrs, first_port)
    vms = {} if refusal else cloud.vms | cloud.external
    running = {name for name, vm in vms.items() if vm.state in ("Running", "Stopped")}
    # A VM that is leaving, or that never joined, needs no new port.
    running -= {x.name for x in plan.members if x.reason and not x.forwarded}
    busy = inputs.progress.busy(ssh=True)
    orphans = inputs.orphans(plan)
    ports = ssh_ports.plan_ports(
        gateway,
        cloud.rules,
        plan.members,
        reachable=running,
        busy=busy,
        spared=orphans if stays else (),
        reserved=inputs.reserved_ports,
    )
    if inputs.group.terminating and not ports.holders and not (orphans and stays):
        gateway = ssh_ports.Gateway(cloud.owner, cloud.network, address.id, (), 0)
    parts = [ports]
    if cloud.acl and WHOLE_GROUP not in busy:
        parts.append(ssh_ports.plan_access_list(gateway, cloud.acl, cloud.access_list))
    for part in parts:
        plan.steps += [ChangeStep("ssh", *each) for each in part.changes.items()]
        plan.problems += part.problems
        plan.warnings += part.warnings
    plan.rules_pending = bool(busy or plan.steps)
    if not stays and not plan.rules_pending:
        plan.ssh_address = cloud.wanted_address
        plan.rules_pending = plan.ssh_address is not None
    return ports.holders
