"""Replaces a node that stays unready, unless so many do that the fault is likely elsewhere."""

from datetime import timedelta

from elbowroom.api.nodegroup_status import UNREADY
from elbowroom.kube.errors import ConditionError
from elbowroom.nodegroups.model import scale_down
from elbowroom.nodegroups.model.state import cni_ignores_pod_cidrs
from elbowroom.nodegroups.providers.base import GroupPlan
from elbowroom.nodegroups.providers.cloudstack.plan_input import PlanInput


def replace_unready(inputs: PlanInput, plan: GroupPlan) -> None:
    wait = timedelta(seconds=inputs.group.spec.repair.after_seconds)
    nodes = {member.name: inputs.cluster.node(member.name) for member in plan.own}
    present = {name: node for name, node in nodes.items() if node}
    cidrless_cni = cni_ignores_pod_cidrs(present.values())
    failing = {k: x for k, x in present.items() if x.failing or (cidrless_cni and not x.ready)}
    outage = _outage(inputs, len(failing), len(present)) if failing and wait else None
    if outage and any(map(inputs.has_failed, plan.own)):
        plan.problems.append(outage)
    for member in plan.own:
        node = failing.get(member.name)
        # The wait starts anew after an outage, or the last node to recover would go at once.
        # A cordoned node is left alone, because someone is working on it.
        if not node or not wait or outage or member.phase != "Joined" or node.cordoned:
            member.unready_since = None
            continue
        member.unready_since = member.unready_since or inputs.now
        if inputs.now < member.unready_since + wait:
            plan.deadlines.append(member.unready_since + wait)
        elif problem := scale_down.deletion_blocker(inputs.cluster, member.name, inputs.group):
            message = f"{member.name} is not Ready, and is not replaced: {problem}"
            plan.report(message, problem.reason)
        elif not (inputs.launch_blocked or plan.setback):
            member.phase, member.reason, member.unready_since = "Draining", UNREADY, None


def _outage(inputs: PlanInput, failing: int, nodes: int) -> ConditionError | None:
    percent = inputs.group.spec.repair.max_unready_percent
    counts = {"group": (failing, nodes), "cluster": inputs.cluster.failing_and_total()}
    for whose, (bad, total) in counts.items():
        if bad > 1 and bad * 100 > total * percent:
            return ConditionError(
                f"{bad} of the {whose}'s {total} nodes are not Ready, which looks like a network"
                " fault: none is replaced; see spec.repair.maxUnreadyPercent",
                "ManyNotReady",
            )
    return None
