"""Plans the SSH rules of a group's members."""

from elbowroom.cloudstack import ssh_ports
from elbowroom.nodegroups.model.state import Step
from elbowroom.nodegroups.providers.cloudstack.plan_input import GroupPlan, PlanInput, orphans_of


def plan_ssh(it: PlanInput, plan: GroupPlan) -> set[str]:
    """Gives the nodes that still have a rule."""
    survey, ssh = it.survey, it.spec.ssh
    plan.address = address = survey.address
    if address != it.group.status.ssh:
        for member in plan.members:
            member.forwarded, member.opening = False, []
    refusal = survey.address_problem
    if ssh and survey.wanted_address:
        refusal = ssh_ports.unenforceable(survey.network, survey.acl, ssh.source_cidrs)
    plan.problems += filter(None, [refusal])
    if address is None:
        return set()
    # A mistake in the spec stops new ports, and closes none.
    stays = ssh and (address == survey.wanted_address or survey.address_problem)
    gateway = ssh_ports.Gateway(
        survey.owner,
        survey.network,
        address.id,
        ssh.source_cidrs if ssh and stays else (),
        ssh.first_port if ssh else 0,
    )
    running = {
        name
        for name, vm in (survey.vms | survey.external).items()
        if vm.state in ("Running", "Stopped") and not refusal
    }
    # A VM that is on its way out, or was never of use, needs no new port.
    running -= {x.name for x in plan.members if x.reason and not x.forwarded}
    busy = it.progress.busy(ssh=True)
    orphans = orphans_of(it, plan)
    ports = ssh_ports.plan_ports(
        gateway,
        survey.rules,
        plan.members,
        reachable=running,
        busy=busy,
        spared=orphans if stays else (),
        reserved=it.reserved_ports,
    )
    if it.group.terminating and not ports.holders and not (orphans and stays):
        gateway = ssh_ports.Gateway(survey.owner, survey.network, address.id, (), 0)
    parts = [ports]
    if survey.acl and "" not in busy:
        parts.append(ssh_ports.plan_access_list(gateway, survey.acl, survey.access_list))
    for part in parts:
        plan.steps += [Step("ssh", name, changes) for name, changes in part.changes.items()]
        plan.problems += part.problems
        plan.warnings += part.warnings
    plan.rules_pending = bool(busy or plan.steps)
    if not stays and not plan.rules_pending:
        plan.address = survey.wanted_address
        plan.rules_pending = plan.address is not None
    return ports.holders
