"""Lists, in order, what must change in a cluster before a new PodRange is safe to apply."""

import dataclasses
from collections.abc import Iterable, Iterator

from elbowroom.api.clustercidr import ClusterCidr
from elbowroom.api.podrange import PodRange
from elbowroom.cluster import components, wording
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.ipam.model import (
    address_capacity,
    cluster_network,
    controller_manager,
    node_ipam_controller,
)
from elbowroom.ipam.model.cidr_allocator import CidrAllocator
from elbowroom.ipam.model.ranges import UNUSABLE_ADDRESSES, Range, range_of
from elbowroom.kube.cidr import Block
from elbowroom.kube.errors import BadInput
from elbowroom.kube.objects.node import ALL_NODES
from elbowroom.reports.doctor import allocators, blocks, check, network
from elbowroom.reports.doctor.check import CheckContext
from elbowroom.reports.doctor.finding import Finding
from elbowroom.reports.plan.plan_report import PlanReport

_SHARED = (
    allocators.two_allocators,
    allocators.bootstrap,
    blocks.ranges,
    blocks.cni_ipam,
    network.settings,
    network.flannel_families,
    network.policies,
)
_NEEDED = (*address_capacity.BASE_QUERIES, *check.queries_of(_SHARED))
QUERIES = tuple(dict.fromkeys((*address_capacity.QUERIES, *_NEEDED)))


def plan_range(snapshot: Snapshot, source: PodRange | ClusterCidr) -> PlanReport:
    range = range_of(source)
    if isinstance(source, ClusterCidr) and any(cluster_network.upstream_controllers(snapshot)):
        problem = range.problem or node_ipam_controller.rejection(range)
        range = dataclasses.replace(range, foreign=True, problem=problem)
    if range.problem:
        raise BadInput(f"{range.kind} {range.name}: {range.problem}")
    ctx = CheckContext(snapshot)
    others = [each for each in ctx.ranges if each.key != range.key]
    steps = list(dict.fromkeys(_steps(ctx, range, others)))
    allocator = _allocator_after_steps(ctx, others)
    before = allocator.total_free_blocks()
    allocator.set_range(dataclasses.replace(range, foreign=True))
    added = max(0, allocator.total_free_blocks() - before)
    reason = next((snapshot.unknown[each] for each in _NEEDED if each in snapshot.unknown), None)
    reason = reason or ctx.ipam.contradiction
    count = None if ALL_NODES in snapshot.unknown else added
    amount = "an unknown number of blocks" if count is None else wording.counted(count, "block")
    size = allocator.usage(range.key).block_size
    if steps:
        outcome = f"but {wording.counted(len(steps), 'step')} must come first"
    else:
        outcome = "but whether it is safe is unknown" if reason else "and needs no other change"
    return PlanReport(
        summary=f"{range.kind} {range.name} adds {amount} of {size}, {outcome}.",
        fits=False if steps else None if reason else True,
        wanted=added,
        count=count,
        wall="addresses" if steps else None,
        reason=None if steps else reason,
        fix="\n".join(f"{number}. {step}" for number, step in enumerate(steps, 1)) or None,
        steps=steps,
        unknown=list(check.unread(_SHARED, snapshot)),
        notes=list(_notes(ctx, range, others)),
    )


def _allocator_after_steps(ctx: CheckContext, ranges: Iterable[Range]) -> CidrAllocator:
    """Return the allocator as it will be after every step, with no range withheld."""
    allocator = CidrAllocator(cluster_network.ClusterNetwork(frozenset(ctx.services)))
    for each in ranges:
        allocator.set_range(dataclasses.replace(each, foreign=True))
    for node in ctx.nodes.values():
        allocator.observe(node)
    return allocator


def _steps(ctx: CheckContext, range: Range, others: list[Range]) -> Iterator[str]:
    cidrs = list(range.cidrs)
    for old in ctx.ranges:
        if old.key == range.key and old.cidrs != range.cidrs:
            yield f"{range.key} exists, and its addresses cannot be changed: rename this one"
    for each in ctx.ipam.rejections:
        # The takeover turns the built-in allocator off, and its flags are then ignored.
        if each.component != components.CONTROLLER_MANAGER:
            yield f"{each.fix}. Otherwise: {each.message}"
    yield from _as_steps(blocks.range_overlaps(ctx, range))
    yield from _as_steps(blocks.cni_findings(ctx))
    yield from _as_steps(x for x in network.wrong_families(ctx, range) if x.severity == "error")
    yield from _takeover(ctx, range)
    yield from _as_steps(allocators.dormant_findings(ctx))
    yield from _as_steps(allocators.bootstrap_findings(ctx))
    yield from _as_steps(network.uncovered(ctx, cidrs))
    yield from _policy_steps(ctx, sorted({x for each in others for x in each.cidrs}), cidrs)


def for_new_pool(snapshot: Snapshot, cidrs: list[Block]) -> list[str]:
    """List what must change beside a CNI's new pool."""
    ctx = CheckContext(snapshot)
    return [
        *_as_steps(network.uncovered(ctx, cidrs)),
        *_policy_steps(ctx, network.pod_networks(ctx), cidrs),
    ]


def _policy_steps(ctx: CheckContext, existing: list[Block], cidrs: list[Block]) -> Iterator[str]:
    new = [cidr for cidr in cidrs if not any(each.contains(cidr) for each in existing)]
    already = set(network.uneven_policies(ctx.snapshot, existing))
    uneven = network.uneven_policies(ctx.snapshot, [*existing, *new])
    yield from _as_steps(finding for finding in uneven if finding not in already)


def _takeover(ctx: CheckContext, range: Range) -> Iterator[str]:
    upstream = next(cluster_network.upstream_controllers(ctx.snapshot), None)
    upstream = None if range.foreign else upstream
    settings = controller_manager.allocating(ctx.snapshot)
    if settings:
        ours = [cidr for each in (*ctx.declared_ranges, range) for cidr in each.cidrs]
        built_in = (each for each in ctx.ranges if each.kind == address_capacity.BUILT_IN)
        theirs = [x for each in built_in for x in each.cidrs]
        if not all(any(each.contains(cidr) for each in ours) for cidr in theirs):
            yield (
                f"keep the current range {','.join(map(str, theirs))} in use: `elbowroom crds |"
                " kubectl apply -f -`, then `elbowroom import controller-manager | kubectl apply"
                " -f -`"
            )
        yield f"{settings.object}: only one allocator may run, so {allocators.TURN_OFF}"
    if upstream:
        yield (
            f"{upstream.object}: {components.NODE_IPAM_CONTROLLER} runs, and only one allocator"
            " may: scale it to zero, and keep its CRD and your ClusterCIDRs"
        )
    if (
        (settings or upstream)
        and not range.foreign
        and not cluster_network.our_allocators(ctx.snapshot)
    ):
        yield (
            "run `elbowroom crds | kubectl apply -f -`, and start `elbowroom operator --parts"
            " addresses`; nodes that join until then wait"
        )


def _as_steps(findings: Iterable[Finding]) -> Iterator[str]:
    return (f"{each.object}: {each.fix}. Otherwise: {each.message}" for each in findings)


def _notes(ctx: CheckContext, range: Range, others: list[Range]) -> Iterator[str]:
    for other in others:
        if any(map(other.overlaps, range.cidrs)):
            yield f"it shares addresses with {other.key}: those are counted and allocated once"
    if range.disabled:
        yield "it is disabled, so it allocates no podCIDRs"
    selected = [node for node in ctx.nodes.values() if range.rank(node)]
    most = max((node.pod_capacity or 0 for node in selected), default=0)
    for each in range.family_ranges:
        if each.mask and (usable := 2 ** (each.cidr.width - each.mask) - UNUSABLE_ADDRESSES) < most:
            yield (
                f"a /{each.mask} has {usable} addresses for pods, but nodes that it selects take"
                f" up to {most}: lower their kubelets' maxPods, or leave nodeMaskSize out"
            )
    families = {block.family for block, _ in ctx.blocks}
    if lacking := families - {cidr.family for cidr in range.cidrs}:
        yield f"existing nodes have {lacking.pop()} blocks, and its nodes would have none"
    yield from (x.message for x in network.wrong_families(ctx, range) if x.severity != "error")
    cidrs = " and ".join(map(str, range.cidrs))
    yield (
        f"nothing else on your network may use {cidrs}, and {network.OUTSIDE_THE_CLUSTER} must"
        " know it: neither can be checked from here"
    )
