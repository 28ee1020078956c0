"""Checks the nodes' podCIDRs, and the ranges that they are allocated from."""

from collections.abc import Iterator

from elbowroom.api.podrange import ALL_POD_RANGES, POD_RANGES
from elbowroom.cluster import wording
from elbowroom.ipam.model import (
    address_capacity,
    cluster_network,
    cni,
    contradictions,
    controller_manager,
)
from elbowroom.ipam.model.allocation_failures import AllocationFailure
from elbowroom.ipam.model.ranges import UNUSABLE_ADDRESSES, Range, mask_for_capacity
from elbowroom.kube.cidr import Block
from elbowroom.kube.meta import find_condition
from elbowroom.kube.objects.node import ALL_NODES, Node
from elbowroom.reports.doctor.check import RANGES, CheckContext, Results, check, not_ready
from elbowroom.reports.doctor.finding import Finding, error, named, warning

REJOIN = "drain the node, delete its Node and reset the machine, so that it gets a new podCIDR"


@check("for overlapping blocks", ALL_NODES)
def overlaps(ctx: CheckContext) -> Results:
    if ctx.ipam.unread_blocks and ALL_NODES not in ctx.snapshot.unknown:
        yield f"cannot check every podCIDR: {ctx.ipam.unread_blocks}"
    outer: tuple[Block, str] | None = None
    for block, node in ctx.blocks:
        if outer and outer[0].contains(block):
            yield error(
                "overlapping-blocks",
                f"Node/{node}",
                f"its podCIDR {block} overlaps {outer[0]} of node {outer[1]},"
                " so two pods can get the same address",
                f"make sure that only one allocator runs; then {REJOIN}",
            )
        else:
            outer = block, node


@check("blocks against Services and machines", ALL_NODES, cluster_network.ALL_SERVICE_CIDRS)
def collisions(ctx: CheckContext) -> Results:
    if ctx.ipam.cni_ignores_blocks:
        return
    services = ctx.services
    if ctx.blocks and not services:
        yield "cannot check blocks against Services: their range was not seen"
    for block, node in ctx.blocks:
        for service in filter(block.overlaps, services):
            message = f"its podCIDR {block} overlaps the Service range {service}"
            yield error("block-overlaps-services", f"Node/{node}", message, REJOIN)
        if taken := ctx.machines_in(block):
            message = f"its podCIDR {block} contains the address {wording.listed(taken, 3)}"
            fix = f"keep pod ranges apart from the machines' network; then {REJOIN}"
            yield error("block-overlaps-machines", f"Node/{node}", message, fix)


@check("block sizes", ALL_NODES)
def sizes(ctx: CheckContext) -> Results:
    for block, name in () if ctx.ipam.cni_ignores_blocks else ctx.blocks:
        pods, usable = ctx.nodes[name].pod_capacity or 0, max(0, block.size - UNUSABLE_ADDRESSES)
        if usable < pods:
            mask = block.width - (32 - mask_for_capacity(pods))
            yield warning(
                "block-too-small",
                f"Node/{name}",
                f"its podCIDR {block} has {usable} addresses for pods, but the scheduler will send"
                f" it up to {pods}: the rest will not start",
                f"lower the kubelet's maxPods to {usable} or less, or give such nodes a /{mask}",
            )


@check("for nodes without a block", *address_capacity.BASE_QUERIES)
def pending_nodes(ctx: CheckContext) -> Results:
    if ctx.ipam.cni_ignores_blocks:
        return
    nodes = [x for x in ctx.nodes.values() if not x.pod_cidrs and not x.terminating]
    # Use a separate allocator, because the reservations below use up its free blocks.
    found = address_capacity.capacity_of(ctx.snapshot) if nodes else ctx.ipam
    if found.source is None:
        yield from _without_an_allocator(ctx, nodes)
    # `setting-rejected` names a rejection once, for all nodes.
    for node in () if found.unknown or found.rejections else nodes:
        choice = found.allocator.choose(node)
        if isinstance(choice, AllocationFailure):
            fix = "`elbowroom plan --add-nodes 1` prints a PodRange that overlaps no known network"
            yield _no_pod_cidr(node, choice.message, fix)
            continue
        found.allocator.reserve(node, choice)
        if ctx.has_lasted(node.metadata.creation_timestamp):
            fix = "check that the allocator runs, and read its log"
            yield _no_pod_cidr(
                node, f"{choice.range_key} has a free block, but has not allocated it", fix
            )


def _without_an_allocator(ctx: CheckContext, nodes: list[Node]) -> Results:
    if ctx.nodes and not ctx.ipam.contradiction:
        yield f"cannot check pod ranges: {ctx.ipam.unknown}"
    # A Ready node without a podCIDR shows that the CNI does not use podCIDRs.
    complete = all(map(ctx.snapshot.is_complete, address_capacity.BASE_QUERIES))
    if complete and not any(x.ready for x in nodes):
        for node in nodes:
            if find_condition(node.status.conditions, "Ready"):
                fix = "if your CNI uses podCIDRs, add a PodRange and run the operator"
                yield _no_pod_cidr(node, "no allocator was seen", fix)


def _no_pod_cidr(node: Node, why: str, fix: str) -> Finding:
    return error("node-without-block", named("Node", node), f"it has no podCIDR: {why}", fix)


@check("the ranges", *RANGES, ALL_NODES, cluster_network.ALL_SERVICE_CIDRS)
def ranges(ctx: CheckContext) -> Results:
    for range in ctx.declared_ranges:
        if range.problem:
            fix = "correct that field; if it cannot be changed, add a new range and delete this one"
            yield error(
                "range-invalid", range.key, f"it allocates no podCIDRs: {range.problem}", fix
            )
        if range.terminating and (nodes := ctx.ipam.allocator.usage(range.key).nodes):
            message = f"it is being deleted, but is in use by {wording.counted(nodes, 'node')}"
            yield warning("range-terminating", range.key, message, f"for each node: {REJOIN}")
        if range.selector and len(range.selector.node_selector_terms) > 1:
            yield warning(
                "range-selector-terms",
                range.key,
                "Elbowroom selects a node that matches any one of its nodeSelectorTerms, and"
                " node-ipam-controller only one that matches all",
                "put all the requirements in one term, or make a range for each term",
            )
        if not (range.disabled or range.terminating):
            yield from range_overlaps(ctx, range)
    settings = controller_manager.allocating(ctx.snapshot)
    for range in ctx.ranges:
        if range.kind == address_capacity.BUILT_IN and range.problem and settings:
            yield f"cannot check the range of {settings.object}: {range.problem}"
    for source in ctx.snapshot[ALL_POD_RANGES]:
        ready = not_ready(source, source.status.conditions)
        if ready and ready.reason == cluster_network.SERVICE_RANGE_UNKNOWN:
            message = (
                "it allocates no podCIDRs, because the operator does not know the Service range"
            )
            fix = "give the operator --service-cidr"
            yield error("service-range-unknown", named(POD_RANGES.kind, source), message, fix)


def range_overlaps(ctx: CheckContext, range: Range) -> Iterator[Finding]:
    services = ctx.services
    for cidr in range.cidrs:
        for service in filter(cidr.overlaps, services):
            harm = "node-ipam-controller allocates them" if range.foreign else "they are skipped"
            message = f"{cidr} shares addresses with the Service range {service}, and {harm}"
            fix = "use a range that lies outside the Service range"
            yield warning("range-overlaps-services", range.key, message, fix)
        if taken := ctx.machines_in(cidr):
            yield warning(
                "range-overlaps-machines",
                range.key,
                f"{cidr} contains the address {wording.listed(taken, 3)},"
                " so a later machine may get an address that a pod has",
                "use a range that lies outside the machines' network",
            )


@check("that the CNI uses node blocks", *RANGES, *cni.QUERIES)
def cni_ipam(ctx: CheckContext) -> Results:
    if ctx.declared_ranges:
        yield from cni_findings(ctx)
    elif (ipam := cni.own_ipam(ctx.snapshot)) and not ctx.ipam.pools:
        why = f"{ipam.name} allocates them, and ignores podCIDRs"
        yield f"cannot check pod addresses: {ctx.ipam.unknown if ipam.id else why}"


@check("pods' IPs against podCIDRs", ALL_NODES, contradictions.SYSTEM_PODS)
def contradicted(ctx: CheckContext) -> Results:
    if why := ctx.ipam.contradiction:
        yield f"cannot check pod addresses: {why}"


def cni_findings(ctx: CheckContext) -> Iterator[Finding]:
    if ipam := cni.own_ipam(ctx.snapshot):
        message = f"{ipam.name} ignores the nodes' podCIDRs, so pod ranges have no effect"
        fix = f"{ipam.change}, which renumbers every pod; or add addresses in the CNI, not here"
        yield error("cni-ignores-blocks", ipam.object, message, fix)
