"""`plan --add-nodes`, and the plan of a NodeGroup manifest: whether more nodes can join."""

import dataclasses
import difflib

import msgspec

from elbowroom.api.nodegroup import ALL_NODE_GROUPS, GROUP_LABEL, NodeGroup
from elbowroom.autoscaling.model.scale_up_limits import (
    Remaining,
    ScaleUpLimits,
    largest_size,
    size_of,
)
from elbowroom.cluster import wording
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube.errors import BadInput
from elbowroom.kube.objects.node import ALL_NODES, Node
from elbowroom.nodegroups.model import template_node
from elbowroom.nodegroups.model.template_node import TemplateNode
from elbowroom.reports.plan import caveats, remedies
from elbowroom.reports.plan.plan_report import PlanReport

_SUPPORTED_NODES = 5000


def add_nodes(snapshot: Snapshot, wanted: int, like_name: str | None) -> PlanReport:
    limits = ScaleUpLimits(snapshot)
    like = _reference_node(snapshot, like_name)
    group = limits.groups.get(like.metadata.labels.get(GROUP_LABEL, "")) if like else None
    if like is None and len(limits.groups) == 1:
        [group] = limits.groups.values()
    template = limits.templates[group.name] if group else TemplateNode(like or Node())
    remaining = limits.remaining_in(group) if group else limits.pod_cidrs_for(template)
    what = wording.counted(wanted, "more node")
    if group or like:
        what += f" in NodeGroup {group.name}" if group else f" like {template.node.name}"
    plan = _report(snapshot, limits, remaining, wanted, what)
    if plan.fits is False:
        remedy = remedies.for_more_nodes(snapshot, limits, template, group, wanted, plan.wall)
        plan.fix, plan.steps = remedy.fix, remedy.steps
    if waiting := [node.name for node in limits.without_pod_cidr]:
        plan.notes.append(f"No podCIDR is left for {wording.listed(waiting, 5)} either.")
    if len(snapshot[ALL_NODES]) + wanted > _SUPPORTED_NODES:
        plan.notes.append(f"Kubernetes supports at most {_SUPPORTED_NODES:,} nodes.")
    if group is None or group.status.free_addresses is None:
        plan.not_modelled.append("free addresses in the nodes' own network")
    return plan


def node_group(snapshot: Snapshot, group: NodeGroup) -> PlanReport:
    """Plan whether the NodeGroup can reach its largest size."""
    others = {each.name: each for each in snapshot[ALL_NODE_GROUPS]}
    old = others.pop(group.name, None)
    size = size_of(old) if old else 0
    wanted = largest_size(group)
    spec = msgspec.structs.replace(group.spec, replicas=min(size, wanted), scaling=None)
    current = msgspec.structs.replace(group, spec=spec, status=(old or group).status)
    snapshot[ALL_NODE_GROUPS] = [*others.values(), current]
    limits = ScaleUpLimits(snapshot)
    remaining = limits.addresses_for(current)
    if remaining.count is not None:
        blockless = sum(
            x.metadata.labels.get(GROUP_LABEL) == group.name for x in limits.without_pod_cidr
        )
        remaining = dataclasses.replace(
            remaining, count=remaining.count + min(size, wanted) - blockless
        )
    what = f"{wording.counted(wanted, 'node')} of NodeGroup {group.name}"
    plan = _report(snapshot, limits, remaining, wanted, what)
    if plan.fits is False:
        template, more = limits.templates[group.name], wanted - size
        remedy = remedies.for_more_nodes(snapshot, limits, template, current, more, plan.wall)
        plan.fix, plan.steps = remedy.fix, remedy.steps
    plan.not_modelled.append("the cloud's own limits and capacity")
    return plan


def _report(
    snapshot: Snapshot, limits: ScaleUpLimits, remaining: Remaining, wanted: int, what: str
) -> PlanReport:
    plan = PlanReport(summary="", fits=True, wanted=wanted, count=wanted)
    plan.unknown, count, limit = caveats.unread(snapshot), remaining.count, remaining.limit
    if count is not None and limit and count < wanted:
        plan.summary = f"{caveats.shortfall(count, wanted, what)}: {caveats.cause(limit)}."
        plan.fits, plan.count, plan.wall, plan.reason = False, count, limit.wall, limit.reason
        return plan
    if why := limits.ipam.unknown:
        return caveats.cannot_tell(what, wanted, why, snapshot)
    allows = "spec.scaling.max allows" if limit and limit.wall == "nodes" else "the addresses allow"
    most = f": {allows} {count:,}" if count is not None and limit else ""
    plan.summary = f"{what} {'fits' if wanted == 1 else 'fit'}{most}."
    return plan


def _reference_node(snapshot: Snapshot, name: str | None) -> Node | None:
    nodes = {node.name: node for node in snapshot[ALL_NODES]}
    if name is None or ALL_NODES in snapshot.unknown:
        return template_node.most_common_node(nodes.values())
    if name not in nodes:
        hints = "".join(f": did you mean {x}?" for x in difflib.get_close_matches(name, nodes, 1))
        raise BadInput(f"--like: there is no node {name!r}{hints}")
    return nodes[name]
