"""Replaces a node that stays unready, unless so many do that the fault is likely elsewhere."""

from datetime import timedelta

from elbowroom.api.nodegroup_status import UNREADY
from elbowroom.kube.errors import ConditionError
from elbowroom.nodegroups.model import scale_down
from elbowroom.nodegroups.model.state import need_no_blocks
from elbowroom.nodegroups.providers.cloudstack.plan_input import GroupPlan, PlanInput


def replace_unready(it: PlanInput, plan: GroupPlan) -> None:
    wait = timedelta(seconds=it.group.spec.repair.after_seconds)
    nodes = {member.name: it.cluster.node(member.name) for member in plan.own}
    present = {name: node for name, node in nodes.items() if node}
    needless = need_no_blocks(present.values())
    failing = {name: x for name, x in present.items() if x.failing or (needless and not x.ready)}
    outage = _outage(it, len(failing), len(present)) if failing and wait else None
    if outage and any(map(it.has_failed, plan.own)):
        plan.problems.append(outage)
    for member in plan.own:
        node = failing.get(member.name)
        # The wait starts anew after an outage, or the last node to recover would go at once.
        # Whoever has cordoned a node is at work on it.
        if not node or not wait or outage or member.phase != "Joined" or node.cordoned:
            member.unready_since = None
            continue
        member.unready_since = member.unready_since or it.now
        if it.now < member.unready_since + wait:
            plan.deadlines.append(member.unready_since + wait)
        elif problem := scale_down.deletion_blocker(it.cluster, member.name):
            message = f"{member.name} is not Ready, and is not replaced: {problem}"
            plan.problems.append(ConditionError(message, problem.reason))
        elif not (it.cannot_deploy or plan.setback):
            member.phase, member.reason, member.unready_since = "Draining", UNREADY, None


def _outage(it: PlanInput, failing: int, nodes: int) -> ConditionError | None:
    percent = it.group.spec.repair.max_unready_percent
    for whose, (bad, all) in (("group", (failing, nodes)), ("cluster", it.cluster.failures())):
        if bad > 1 and bad * 100 > all * percent:
            return ConditionError(
                f"{bad} of the {whose}'s {all} nodes are not Ready, which looks like a network"
                " fault: none is replaced; see spec.repair.maxUnreadyPercent",
                "ManyNotReady",
            )
    return None
