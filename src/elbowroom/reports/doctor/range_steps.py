"""What must change in a cluster before a new PodRange is safe, in order."""

import dataclasses
from collections.abc import Iterable, Iterator

from elbowroom.api.podrange import PodRange
from elbowroom.cluster import components, wording
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.ipam.model import address_capacity, cluster_network, controller_manager
from elbowroom.ipam.model.cidr_allocator import CidrAllocator
from elbowroom.ipam.model.ranges import UNUSABLE_ADDRESSES, Range, range_of
from elbowroom.kube.errors import BadInput
from elbowroom.kube.objects.node import ALL_NODES
from elbowroom.reports.doctor import allocators, blocks, check, network
from elbowroom.reports.doctor.check import CheckContext
from elbowroom.reports.doctor.finding import Finding
from elbowroom.reports.plan.answer import PlanReport

_SHARED = (
    allocators.rivals,
    allocators.bootstrap,
    blocks.ranges,
    blocks.plugin,
    network.settings,
    network.flannel_families,
    network.policies,
)
QUERIES = tuple(dict.fromkeys((*address_capacity.QUERIES, *check.queries_of(_SHARED))))


def plan_range(snapshot: Snapshot, pod_range: PodRange) -> PlanReport:
    range = range_of(pod_range)
    if range.problem:
        raise BadInput(f"PodRange {range.name}: {range.problem}")
    facts = CheckContext(snapshot)
    others = [each for each in facts.ranges if each.key != range.key]
    steps = list(dict.fromkeys(_steps(facts, range, others)))
    ledger = _unhindered(facts, others)
    before = ledger.total_free_blocks()
    ledger.set_range(dataclasses.replace(range, foreign=True))
    added = max(0, ledger.total_free_blocks() - before)
    reason = next((snapshot.unknown[each] for each in QUERIES if each in snapshot.unknown), None)
    count = None if ALL_NODES in snapshot.unknown else added
    amount = "an unknown number of blocks" if count is None else wording.counted(count, "block")
    if steps:
        verdict = f"but {wording.counted(len(steps), 'step')} must come first"
    else:
        verdict = "but whether it is safe is unknown" if reason else "and needs no other change"
    return PlanReport(
        summary=f"PodRange {range.name} adds {amount} of {ledger.usage(range.key).block_size},"
        f" {verdict}.",
        fits=False if steps else None if reason else True,
        wanted=added,
        count=count,
        wall="addresses" if steps else None,
        reason=None if steps else reason,
        fix="\n".join(f"{number}. {step}" for number, step in enumerate(steps, 1)) or None,
        steps=steps,
        unknown=list(check.unread(_SHARED, snapshot)),
        notes=list(_notes(facts, range, others)),
    )


def _unhindered(facts: CheckContext, ranges: Iterable[Range]) -> CidrAllocator:
    """As it will be once every step is done."""
    ledger = CidrAllocator(cluster_network.ClusterNetwork(frozenset(facts.services)))
    for each in ranges:
        ledger.set_range(dataclasses.replace(each, foreign=True))
    for node in facts.nodes.values():
        ledger.observe(node)
    return ledger


def _steps(facts: CheckContext, range: Range, others: list[Range]) -> Iterator[str]:
    cidrs = [cut.cidr for cut in range.family_ranges]
    for old in facts.ranges:
        if old.key == range.key and [cut.cidr for cut in old.family_ranges] != cidrs:
            yield f"{range.key} exists, and its addresses cannot be changed: rename this one"
    yield from _as_steps(blocks.clashes(facts, range))
    yield from _as_steps(blocks.ignoring_plugin(facts))
    yield from _as_steps(x for x in network.wrong_families(facts, range) if x.severity == "error")
    yield from _takeover(facts, range)
    yield from _as_steps(allocators.dormant(facts))
    yield from _as_steps(allocators.operator_pod(facts))
    yield from _as_steps(network.uncovered(facts, cidrs))
    today = sorted({cut.cidr for each in others for cut in each.family_ranges})
    new = [cidr for cidr in cidrs if not any(each.contains(cidr) for each in today)]
    already = set(network.uneven_policies(facts.snapshot, today))
    uneven = network.uneven_policies(facts.snapshot, [*today, *new])
    yield from _as_steps(finding for finding in uneven if finding not in already)


def _takeover(facts: CheckContext, range: Range) -> Iterator[str]:
    upstream = next(cluster_network.upstream_controllers(facts.snapshot), None)
    settings = controller_manager.allocating(facts.snapshot)
    if settings:
        ours = [cut.cidr for each in (*facts.declared_ranges, range) for cut in each.family_ranges]
        theirs = [
            x.cidr
            for each in facts.ranges
            if each.kind == address_capacity.BUILT_IN
            for x in each.family_ranges
        ]
        if not all(any(each.contains(cidr) for each in ours) for cidr in theirs):
            yield (
                f"keep the current range {','.join(map(str, theirs))} in use: `elbowroom crds |"
                " kubectl apply -f -`, then `elbowroom import controller-manager | kubectl apply"
                " -f -`"
            )
        yield (
            f"{settings.object}: the built-in allocator is on, and only one may be:"
            f" {allocators.TURN_OFF}"
        )
    if upstream:
        yield (
            f"{upstream.object}: {components.NODE_IPAM_CONTROLLER} runs, and only one allocator"
            " may: scale it to zero, and keep its CRD and your ClusterCIDRs"
        )
    if (settings or upstream) and not cluster_network.our_allocators(facts.snapshot):
        yield (
            "run `elbowroom crds | kubectl apply -f -`, and start `elbowroom operator --parts"
            " addresses`; nodes that join until then wait"
        )


def _as_steps(findings: Iterable[Finding]) -> Iterator[str]:
    return (f"{each.object}: {each.fix}. Otherwise: {each.message}" for each in findings)


def _notes(facts: CheckContext, range: Range, others: list[Range]) -> Iterator[str]:
    for other in others:
        if any(other.overlaps(cut.cidr) for cut in range.family_ranges):
            yield f"it shares addresses with {other.key}: those are counted and allocated once"
    if range.disabled:
        yield "it is disabled, so it allocates no podCIDRs"
    selected = [node for node in facts.nodes.values() if range.rank(node)]
    most = max((node.pod_capacity or 0 for node in selected), default=0)
    for cut in range.family_ranges:
        if cut.mask and (usable := 2 ** (cut.cidr.width - cut.mask) - UNUSABLE_ADDRESSES) < most:
            yield (
                f"a /{cut.mask} has {usable} addresses for pods, but nodes that it selects take"
                f" up to {most}: lower their kubelets' maxPods, or leave nodeMaskSize out"
            )
    families = {block.family for block, _ in facts.blocks}
    if lacking := families - {cut.cidr.family for cut in range.family_ranges}:
        yield f"existing nodes have {lacking.pop()} blocks, and its nodes would have none"
    yield from (x.message for x in network.wrong_families(facts, range) if x.severity != "error")
    cidrs = " and ".join(str(cut.cidr) for cut in range.family_ranges)
    yield (
        f"nothing else on your network may use {cidrs}, and {network.OUTSIDE_THE_CLUSTER} must"
        " know it: neither can be checked from here"
    )
