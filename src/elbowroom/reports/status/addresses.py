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


def report(snapshot: Snapshot, found: address_capacity.AddressCapacity) -> AddressReport:
    """Leaves the supply unspent."""
    ledger, nodes_known = found.allocator, ALL_NODES not in snapshot.unknown
    ranges = [_range_report(ledger, key, nodes_known) for key in ledger.effective_ranges]
    free = None if found.unknown else ledger.total_free_blocks()
    bare = [node for node in snapshot[ALL_NODES] if not (node.pod_cidrs or node.terminating)]
    # Without a range, a Ready node that has no block shows a CNI that needs none.
    needless = found.cni_ignores_blocks or (
        not ledger.effective_ranges and any(x.ready for x in bare)
    )
    waiting = [] if needless else sorted(bare, key=lambda node: node.name)
    reasons = {node.name: _why_waiting(ledger, node) for node in waiting}
    blocked = sum(not ledger.reserved(node) for node in waiting)
    for node in waiting:
        ledger.withdraw(node)
    warnings = [
        each.message for offer in ledger.effective_ranges.values() for each in offer.warnings
    ]
    return AddressReport(
        source=found.source,
        used_blocks=None if found.unknown else sum(each.nodes or 0 for each in ranges),
        free_blocks=free,
        reason=found.unknown,
        waiting_nodes=list(reasons) if nodes_known else None,
        waiting_reasons=reasons,
        blocked_nodes=None if found.unknown else blocked,
        ranges=ranges,
        warnings=list(dict.fromkeys(warnings)),
    )


def _range_report(ledger: CidrAllocator, key: str, nodes_known: bool) -> RangeReport:
    offer, usage = ledger.effective_ranges[key], ledger.usage(key)
    state = range_condition(offer, usage)
    if not nodes_known and not offer.refusal:
        state = cluster_network.NetworkProblem("Unknown", "the nodes cannot be read")
    return RangeReport(
        name=offer.range.name,
        kind=offer.range.kind,
        cidrs=[str(cut.cidr) for cut in offer.range.family_ranges],
        block_size=usage.block_size,
        nodes=usage.nodes if nodes_known else None,
        free_blocks=usage.free_blocks if nodes_known else None,
        ready=offer.refusal is None,
        state=state.reason,
        message=state.message,
    )


def _why_waiting(ledger: CidrAllocator, node: Node) -> str:
    choice = ledger.choose(node)
    if isinstance(choice, AllocationFailure):
        return choice.message
    ledger.reserve(node, choice)
    range = ledger.effective_ranges[choice.range_key].range
    giver = "its allocator" if range.foreign else "the operator"
    return f"{range.name} has a free block: if this lasts, check that {giver} is running"
