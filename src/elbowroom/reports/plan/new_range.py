"""Proposes a PodRange for the nodes that would get no podCIDR. It overlaps no known network."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from elbowroom.api.podrange import ALL_POD_RANGES, DEFAULT_IPV6_MASK, POD_RANGES, PodRange
from elbowroom.cluster import wording
from elbowroom.cluster.changes import Change
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.ipam.model.address_capacity import BUILT_IN, AddressCapacity
from elbowroom.ipam.model.free_cidrs import free_cidrs
from elbowroom.ipam.model.ranges import FamilyRange, Range, mask_for_capacity
from elbowroom.kube import meta, yamltext
from elbowroom.kube.cidr import IPV4, IPV6
from elbowroom.kube.meta import Json
from elbowroom.kube.objects.node import DEFAULT_MAX_PODS, Node
from elbowroom.reports.doctor import range_steps

_FEWEST_BLOCKS = 16
# The name that `import controller-manager` gives the built-in allocator's range.
_TAKEN_OVER = "original"


@dataclass(frozen=True)
class Remedy:
    fix: str
    steps: list[str]
    changes: Sequence[Change] = ()


def for_nodes(snapshot: Snapshot, ipam: AddressCapacity, like: Node, missing: int) -> Remedy:
    if ipam.rejections:
        return Remedy(ipam.rejections[0].fix, [])
    effective_ranges = ipam.allocator.effective_ranges.values()
    ranges = [each.range for each in effective_ranges if each.range.family_ranges]
    flannel = ipam.allocator.network_config.flannel
    for each in effective_ranges:
        # A range's families cannot be changed, so a missing family needs a new range.
        usable = not (flannel and flannel.missing_from(each.range.cidrs))
        if usable and each.refusal and each.withheld and each.range.rank(like):
            return Remedy(f"{each.range.name} allocates no podCIDRs: {each.refusal.message}", [])
    masks = _masks(ranges, like)
    for width in flannel.families if flannel else ():
        masks.setdefault(width, _default_mask(width, like))
    family_ranges = _family_ranges(snapshot, ipam, masks, max(missing, _FEWEST_BLOCKS))
    if family_ranges is None:
        nodes = wording.counted(missing, "node")
        return Remedy(f"No private range for {nodes} is free: use smaller blocks, or IPv6.", [])
    taken = {each.name for each in ranges}
    names = (name for number in itertools.count(1) if (name := f"range-{number}") not in taken)
    # The built-in allocator has one range only, so ours must take that one over first.
    manifests = []
    if ipam.source == BUILT_IN and len(ranges) == 1:
        manifests.append(_manifest(_TAKEN_OVER, ranges[0].family_ranges))
    planned, imported = snapshot.copy(), [meta.convert(x, PodRange) for x in manifests]
    planned[ALL_POD_RANGES] = [*snapshot[ALL_POD_RANGES], *imported]
    manifests.append(_manifest(next(names), family_ranges))
    steps = range_steps.plan_range(planned, meta.convert(manifests[-1], PodRange)).steps
    blocks = 1 << ((family_ranges[0].mask or 0) - family_ranges[0].cidr.prefix)
    where = " and ".join(str(x.cidr) for x in family_ranges)
    comment = f"# {where} serves {wording.counted(blocks, 'node')} and overlaps no known network.\n"
    changes = [Change("create", x["kind"], x["metadata"]["name"], x) for x in manifests]
    return Remedy(comment + yamltext.dump_all(manifests), steps, changes)


def _masks(ranges: list[Range], like: Node) -> dict[int, int]:
    """Return the mask size that a node like this one gets now, for each IP family."""
    ranked = sorted(ranges, key=lambda each: (each.rank(like) is None, each.rank(like) or ()))
    if ranked and ranked[0].rank(like):
        return {x.cidr.width: x.mask_for(like.pod_capacity) for x in ranked[0].family_ranges}
    widths = [cidr.width for cidr in ranked[0].cidrs] if ranked else [IPV4]
    return {width: _default_mask(width, like) for width in widths}


def _default_mask(width: int, like: Node) -> int:
    if width == IPV6:
        return DEFAULT_IPV6_MASK
    return mask_for_capacity(like.pod_capacity or DEFAULT_MAX_PODS)


def _family_ranges(
    snapshot: Snapshot, ipam: AddressCapacity, masks: dict[int, int], blocks: int
) -> tuple[FamilyRange, ...] | None:
    family_ranges = []
    for width, mask in sorted(masks.items()):
        cidr = next(free_cidrs(snapshot, ipam, width, mask - (blocks - 1).bit_length()), None)
        if cidr is None:
            return None
        family_ranges.append(FamilyRange(cidr, mask))
    return tuple(family_ranges)


def _manifest(name: str, family_ranges: tuple[FamilyRange, ...]) -> Json:
    spec = {
        x.cidr.family.lower(): {"cidr": str(x.cidr), "nodeMaskSize": x.mask} for x in family_ranges
    }
    header = {"apiVersion": POD_RANGES.api_version, "kind": POD_RANGES.kind}
    return header | {"metadata": {"name": name}, "spec": spec}
