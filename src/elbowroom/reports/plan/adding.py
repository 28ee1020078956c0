"""`plan --add-nodes`: whether more nodes can join, and how they join a release's simulation."""

import difflib
from collections import Counter
from dataclasses import dataclass, field

from msgspec.structs import replace

from elbowroom.api.nodegroup import ALL_NODE_GROUPS, GROUP_LABEL, NodeGroup
from elbowroom.autoscaling.model.scale_up import ScaleUpSimulator
from elbowroom.autoscaling.model.scale_up_limits import Remaining, ScaleUpLimits, size_of
from elbowroom.cluster import wording
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.cluster.walls import Blocker
from elbowroom.ipam.model import address_capacity
from elbowroom.kube.errors import BadInput
from elbowroom.kube.objects.node import ALL_NODES, CONTROL_PLANE_LABEL, Node
from elbowroom.nodegroups.model import template_node
from elbowroom.nodegroups.model.template_node import TemplateNode
from elbowroom.reports.plan import caveats, remedies
from elbowroom.reports.plan.plan_report import PlanReport
from elbowroom.reports.status import more_nodes

_SUPPORTED_NODES = 5000


def add_nodes(snapshot: Snapshot, wanted: int, like_name: str | None) -> PlanReport:
    limits = ScaleUpLimits(snapshot)
    like, groups = _candidates(snapshot, limits, like_name)
    group, more = groups[0] if groups else None, wanted
    what = wording.counted(wanted, "more node")
    if len(groups) > 1:
        what += f" in NodeGroups {wording.listed([each.name for each in groups])}"
        remaining, group, more = _in_any_group(snapshot, limits, wanted)
    elif group:
        what, remaining = f"{what} in NodeGroup {group.name}", limits.remaining_in(group)
    else:
        what += f" like {like.name}" if like else ""
        remaining = limits.pod_cidrs_for(TemplateNode(like or Node()))
    plan = within_limits(limits, remaining, wanted, what)
    plan.unknown = caveats.unread(snapshot)
    if plan.fits is False:
        template = limits.templates[group.name] if group else TemplateNode(like or Node())
        remedy = remedies.for_more_nodes(snapshot, limits, template, group, more, plan.wall)
        caveats.add_remedy(plan, remedy)
    if waiting := [node.name for node in limits.without_pod_cidr]:
        lacking = "address" if limits.ipam.pools else "podCIDR"
        plan.notes.append(f"No {lacking} is left for {wording.listed(waiting, 5)} either.")
    for each in groups:
        if setback := each.status.setback:
            note = f"NodeGroup {each.name} fails to add nodes: {setback.message}"
            plan.notes.append(wording.sentence(note))
    if len(snapshot[ALL_NODES]) + wanted > _SUPPORTED_NODES:
        plan.notes.append(f"Kubernetes supports at most {_SUPPORTED_NODES:,} nodes.")
    if not groups or any(each.status.free_addresses is None for each in groups):
        plan.not_modelled.append("free addresses in the nodes' own network")
    return plan


def within_limits(
    limits: ScaleUpLimits, remaining: Remaining, wanted: int, what: str
) -> PlanReport:
    plan = PlanReport(summary="", fits=True, wanted=wanted, count=wanted)
    count, limit = remaining.count, remaining.limit
    if count is not None and limit and count < wanted:
        plan.summary = f"{caveats.shortfall(count, wanted, what)}: {caveats.cause(limit)}."
        plan.fits, plan.count, plan.wall, plan.reason = False, count, limit.wall, limit.reason
        return plan
    if why := limits.ipam.unknown:
        return caveats.cannot_tell(what, wanted, why)
    allows = "spec.scaling.max allows" if limit and limit.wall == "nodes" else "the addresses allow"
    most = f": {allows} {count:,}" if count is not None and limit else ""
    plan.summary = f"{caveats.fitting(wanted, what)}{most}."
    return plan


@dataclass
class JoiningNodes:
    """Copies of an existing node. They are in the snapshot, but have no disks or pods yet."""

    like: Node = field(default_factory=Node)
    nodes: list[Node] = field(default_factory=list)

    def install(self, simulator: ScaleUpSimulator) -> None:
        template = TemplateNode(self.like, simulator.scheduler.volumes.disks_of(self.like))
        for name in (each.name for each in self.nodes):
            node = template.named(name)
            node.spec.pod_cidrs = simulator.limits.allocated.get(name, ())
            simulator.install(template, node)


def join(
    snapshot: Snapshot, fitting: int | None, wanted: int, like_name: str | None
) -> JoiningNodes:
    """Add the nodes that fit to the snapshot. Several groups take turns."""
    limits = ScaleUpLimits(snapshot)
    like, groups = _candidates(snapshot, limits, like_name)
    count = min(wanted if fitting is None else fitting, _SUPPORTED_NODES)
    if like and not groups:
        names = (f"like {like.name} (new {number + 1})" for number in range(count))
        joining = JoiningNodes(like, list(map(TemplateNode(like).named, names)))
        snapshot[ALL_NODES] = [*snapshot[ALL_NODES], *joining.nodes]
        return joining
    added: Counter[str] = Counter()
    while added.total() < count and (able := [x for x in groups if not limits.blocker(x)]):
        limits.add(group := min(able, key=lambda each: added[each.name]))
        added[group.name] += 1
    snapshot[ALL_NODE_GROUPS] = [
        replace(x, spec=replace(x.spec, replicas=size_of(x) + added[x.name]))
        if added[x.name]
        else x
        for x in snapshot[ALL_NODE_GROUPS]
    ]
    return JoiningNodes()


def _candidates(
    snapshot: Snapshot, limits: ScaleUpLimits, like_name: str | None
) -> tuple[Node | None, list[NodeGroup]]:
    """Return the node to copy, and the groups that may add it. Without `--like`, any group may."""
    like = _reference_node(snapshot, like_name)
    labels = like.metadata.labels if like else {}
    if like_name is None and (not like or {GROUP_LABEL, CONTROL_PLANE_LABEL} & labels.keys()):
        return like, list(limits.groups.values())
    group = limits.groups.get(labels.get(GROUP_LABEL, ""))
    return like, [group] if group else []


def _in_any_group(
    snapshot: Snapshot, limits: ScaleUpLimits, wanted: int
) -> tuple[Remaining, NodeGroup, int]:
    """Return the count that `status` shows, the group to enlarge, and the nodes that it needs."""
    total, by_group = more_nodes.report(snapshot, address_capacity.capacity_of(snapshot))
    name = max(by_group, key=lambda x: (by_group[x].wall == total.wall, by_group[x].count or 0))
    own = by_group[name].count or 0
    limit = Blocker(total.wall, total.reason or "") if total.wall else None
    more = own + wanted - (total.count or 0) if total.wall == "nodes" else wanted
    group = limits.groups[name]
    if total.wall != "nodes":
        # The addresses are for all groups, so they are no reason to raise this one's maximum.
        group = replace(group, spec=replace(group.spec, scaling=None))
    return Remaining(total.count, limit), group, more


def _reference_node(snapshot: Snapshot, name: str | None) -> Node | None:
    nodes = {node.name: node for node in snapshot[ALL_NODES]}
    if name is None or ALL_NODES in snapshot.unknown:
        return template_node.most_common_node(nodes.values())
    if name not in nodes:
        hints = "".join(f": did you mean {x}?" for x in difflib.get_close_matches(name, nodes, 1))
        raise BadInput(f"--like: there is no node {name!r}{hints}")
    return nodes[name]
