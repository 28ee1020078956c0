"""Counts how many more nodes fit in the cluster and in each NodeGroup, after those launching."""

import msgspec

from elbowroom.api.nodegroup import ALL_NODE_GROUPS, GROUP_LABEL, NodeGroup
from elbowroom.autoscaling.model import scale_up_limits
from elbowroom.autoscaling.model.scale_up_limits import Remaining, ScaleUpLimits
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.cluster.walls import Wall
from elbowroom.ipam.model.address_capacity import AddressCapacity
from elbowroom.kube.objects.node import ALL_NODES, CONTROL_PLANE_LABEL, Node
from elbowroom.nodegroups.model import template_node

QUERIES = scale_up_limits.QUERIES


class MoreNodes(msgspec.Struct, rename="camel"):
    count: int | None
    # The wall that stops the node after those.
    wall: Wall | None = None
    # That wall's cause and fix, or why the count is null.
    reason: str | None = None
    # Whether the addresses that run out are those of the nodes' network, and not of pods.
    node_addresses: bool = False
    # The node that the count is for, if more nodes of another kind would fit.
    like: str | None = None
    # The NodeGroups that the count is for, if others can add no node.
    groups: list[str] = []
    # The pod addresses are unknown, and may allow fewer.
    at_most: bool = False


def report(
    snapshot: Snapshot, ipam: AddressCapacity | None = None
) -> tuple[MoreNodes, dict[str, MoreNodes]]:
    """Return the count for the cluster and for each group. This reserves from the allocator."""
    limits = ScaleUpLimits(snapshot, ipam)
    blocks = {name: limits.pod_cidrs_for(node) for name, node in limits.templates.items()}
    by_group = {
        name: _of_group(limits, group, blocks[name]) for name, group in limits.groups.items()
    }
    typical = template_node.most_common_node(snapshot[ALL_NODES])
    labels = typical.metadata.labels if typical else {}
    # If most nodes are in no NodeGroup, the groups' limits do not bound the cluster.
    grouped = typical is None or GROUP_LABEL in labels or CONTROL_PLANE_LABEL in labels
    working = [name for name, group in limits.groups.items() if not _never_worked(group)]
    all_seen = bool(working) and ALL_NODE_GROUPS not in snapshot.unknown
    if grouped and all_seen and all(by_group[name].count is not None for name in working):
        total = _together([by_group[x] for x in working], [blocks[x] for x in working])
        if total.count and (doubt := limits.ipam.contradiction or limits.ipam.unread_blocks):
            return MoreNodes(None, reason=doubt), by_group
        total.at_most = bool(total.count and limits.ipam.unknown)
        growing = [name for name, each in by_group.items() if each.count]
        if total.count and len(growing) < len(by_group):
            total.groups = growing
        return total, by_group
    return _by_blocks(limits, typical), by_group


def _never_worked(group: NodeGroup) -> bool:
    """Whether it failed before it had counted its nodes, as a second group for them does."""
    return group.status.replicas is None and group.status.setback is not None


def _of_group(limits: ScaleUpLimits, group: NodeGroup, blocks: Remaining) -> MoreNodes:
    if _never_worked(group):
        return MoreNodes(None, reason="it is not Ready, and has not counted its nodes")
    remaining = limits.remaining_in(group)
    if remaining.limit is None:
        return MoreNodes(None, reason="it has no maximum, and no other limit is known")
    wall, reason = remaining.limit.wall, remaining.limit.reason
    return MoreNodes(remaining.count, wall, reason, wall == "addresses" and remaining != blocks)


def _together(groups: list[MoreNodes], blocks: list[Remaining]) -> MoreNodes:
    """Sum the groups' counts. Groups limited by the same ranges or network count only once."""
    shares = {x.count if x.node_addresses else x.reason: x for x in groups}
    total = sum(each.count or 0 for each in shares.values())
    by_ranges = {
        remaining.limit.reason: remaining.count or 0 for remaining in blocks if remaining.limit
    }
    if by_ranges and (most := sum(by_ranges.values())) < total:
        return MoreNodes(most, "addresses", next(iter(by_ranges)))
    last = max(groups, key=lambda each: (each.wall == "addresses", each.count or 0))
    return msgspec.structs.replace(last, count=total)


def _by_blocks(limits: ScaleUpLimits, typical: Node | None) -> MoreNodes:
    if limits.ipam.unknown:
        return MoreNodes(None, reason=limits.ipam.unknown)
    total, refusal = limits.ipam.supply.remaining_nodes(None)
    if typical is None:
        return MoreNodes(total, "addresses", refusal.message)
    remaining = limits.pod_cidrs_for(template_node.TemplateNode(typical))
    assert remaining.limit and remaining.count is not None
    like = typical.name if remaining.count < total else None
    return MoreNodes(remaining.count, "addresses", remaining.limit.reason, like=like)
