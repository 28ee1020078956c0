"""The address section of `status`."""

import msgspec

from elbowroom.cluster.snapshot import Snapshot
from elbowroom.ipam.model import address_capacity, cluster_network
from elbowroom.ipam.model.allocation_failures import AllocationFailure
from elbowroom.ipam.model.cidr_allocator import CidrAllocator
from elbowroom.ipam.model.conditions import range_condition
from elbowroom.kube.objects.node import ALL_NODES, Node

QUERIES = address_capacity.QUERIES


class RangeReport(msgspec.Struct, rename="camel"):
    name: str
    kind: str
    cidrs: list[str]
    block_size: str
    nodes: int | None
    free_blocks: int | None
    ready: bool
    state: str
    message: str


class AddressReport(msgspec.Struct, rename="camel"):
    source: address_capacity.Source | None
    used_blocks: int | None
    free_blocks: int | None
    # Why the blocks are null.
    reason: str | None
    waiting_nodes: list[str] | None
    waiting_reasons: dict[str, str]
    # How many of the waiting nodes no range can serve.
    blocked_nodes: int | None
    ranges: list[RangeReport]
    warnings: list[str]


def report(snapshot: Snapshot, ipam: address_capacity.AddressCapacity) -> AddressReport:
    """Report the ranges and the nodes without a podCIDR. The allocator is left unchanged."""
    allocator, nodes_known = ipam.allocator, ALL_NODES not in snapshot.unknown
    ranges = [
        _range_report(allocator, key, ipam.unread_blocks) for key in allocator.effective_ranges
    ]
    free = None if ipam.unknown else allocator.total_free_blocks()
    bare = [node for node in snapshot[ALL_NODES] if not (node.pod_cidrs or node.terminating)]
    # With no range, a Ready node without a podCIDR shows that the CNI does not use podCIDRs.
    unused = not allocator.effective_ranges and any(x.ready for x in bare)
    waiting = [] if ipam.cni_ignores_blocks or unused else sorted(bare, key=lambda x: x.name)
    reasons = {node.name: _why_waiting(allocator, node) for node in waiting}
    blocked = sum(not allocator.reserved(node) for node in waiting)
    for node in waiting:
        allocator.withdraw(node)
    used = sum(each.nodes or 0 for each in ranges)
    if ipam.rejections:
        # A range whose flags cannot be parsed counts no node.
        used = sum(bool(node.pod_cidrs) for node in snapshot[ALL_NODES])
    warnings = [x.message for each in allocator.effective_ranges.values() for x in each.warnings]
    return AddressReport(
        source=ipam.source,
        used_blocks=None if ipam.unknown else used,
        free_blocks=free,
        reason=ipam.unknown,
        waiting_nodes=list(reasons) if nodes_known else None,
        waiting_reasons=reasons,
        blocked_nodes=None if ipam.unknown else blocked,
        ranges=ranges,
        warnings=list(dict.fromkeys(warnings)),
    )


def _range_report(allocator: CidrAllocator, key: str, unread: str | None) -> RangeReport:
    effective, usage = allocator.effective_ranges[key], allocator.usage(key)
    state = range_condition(effective, usage)
    if unread and not effective.refusal:
        state = cluster_network.NetworkProblem("Unknown", unread)
    return RangeReport(
        name=effective.range.name,
        kind=effective.range.kind,
        cidrs=list(map(str, effective.range.cidrs)),
        block_size=usage.block_size,
        nodes=None if unread else usage.nodes,
        free_blocks=None if unread else usage.free_blocks,
        ready=effective.refusal is None,
        state=state.reason,
        message=state.message,
    )


def _why_waiting(allocator: CidrAllocator, node: Node) -> str:
    choice = allocator.choose(node)
    if isinstance(choice, AllocationFailure):
        return choice.message
    allocator.reserve(node, choice)
    range = allocator.effective_ranges[choice.range_key].range
    owner = "its allocator" if range.foreign else "the operator"
    return f"{range.name} has a free block: if this lasts, check that {owner} is running"
