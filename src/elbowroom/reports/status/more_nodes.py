"""How many more nodes fit, in the cluster and in each group, after those on their way."""

import msgspec

from elbowroom.api.nodegroup import GROUP_LABEL, NodeGroup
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
    # What stops the next one.
    wall: Wall | None = None
    # That with its remedy, or why the count is null.
    reason: str | None = None
    # Whether the addresses that run out are those of the nodes' network, and not of pods.
    node_addresses: bool = False
    # The node whose like was counted, if other kinds have more room.
    like: str | None = None


def report(snapshot: Snapshot, ipam: AddressCapacity) -> tuple[MoreNodes, dict[str, MoreNodes]]:
    """Spends the supply."""
    allowed = ScaleUpLimits(snapshot, ipam)
    blocks = {name: allowed.blocks_for(model) for name, model in allowed.templates.items()}
    by_group = {
        name: _of_group(allowed, group, blocks[name]) for name, group in allowed.groups.items()
    }
    usual = template_node.most_common_node(snapshot[ALL_NODES])
    labels = usual.metadata.labels if usual else {}
    # A small group beside many nodes of another origin does not bound the cluster.
    grouped = usual is None or GROUP_LABEL in labels or CONTROL_PLANE_LABEL in labels
    if grouped and by_group and all(each.count is not None for each in by_group.values()):
        return _together(list(by_group.values()), list(blocks.values())), by_group
    return _by_blocks(allowed, usual), by_group


def _of_group(allowed: ScaleUpLimits, group: NodeGroup, blocks: Remaining) -> MoreNodes:
    room = allowed.remaining_in(group)
    if room.limit is None:
        return MoreNodes(None, reason="it has no maximum, and no other limit is known")
    wall, reason = room.limit.wall, room.limit.reason
    return MoreNodes(room.count, wall, reason, wall == "addresses" and room != blocks)


def _together(groups: list[MoreNodes], blocks: list[Remaining]) -> MoreNodes:
    """Groups that stop for the same ranges, or at the same count of a network, share that room."""
    shares = {x.count if x.node_addresses else x.reason: x for x in groups}
    total = sum(each.count or 0 for each in shares.values())
    supplies = {room.limit.reason: room.count or 0 for room in blocks if room.limit}
    if supplies and (most := sum(supplies.values())) < total:
        return MoreNodes(most, "addresses", next(iter(supplies)))
    last = max(groups, key=lambda each: (each.wall == "addresses", each.count or 0))
    return msgspec.structs.replace(last, count=total)


def _by_blocks(allowed: ScaleUpLimits, usual: Node | None) -> MoreNodes:
    if allowed.ipam.unknown:
        return MoreNodes(None, reason=allowed.ipam.unknown)
    total = allowed.ipam.allocator.total_free_blocks()
    if usual is None:
        return MoreNodes(total, "addresses", "no range has a free block: add a PodRange")
    room = allowed.blocks_for(template_node.TemplateNode(usual))
    assert room.limit and room.count is not None
    like = usual.name if room.count < total else None
    return MoreNodes(room.count, "addresses", room.limit.reason, like=like)
