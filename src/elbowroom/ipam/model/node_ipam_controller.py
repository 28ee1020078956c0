"""Models how node-ipam-controller reads a ClusterCIDR, where that differs from Elbowroom."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from elbowroom.ipam.model.ranges import MOST_IPV6_SUBNET_BITS, Range
from elbowroom.kube.cidr import Block, parse_valid
from elbowroom.kube.objects.node import Node


def rejection(range: Range) -> str | None:
    """Return why the controller does not load a ClusterCIDR that Elbowroom would."""
    for family in range.family_ranges:
        if family.has_too_many_blocks:
            return (
                f"node-ipam-controller splits an IPv6 range by at most {MOST_IPV6_SUBNET_BITS}"
                f" bits, and spec.perNodeHostBits splits {family.cidr} into blocks of"
                f" /{family.mask}"
            )
    return None


def owning_range(ranges: Iterable[Range], node: Node) -> Range | None:
    """Return the ClusterCIDR in which the controller marks the Node's podCIDRs taken at start."""
    return next((x for x in _searched(ranges, node) if _holds(x, node) and _is_loaded(x)), None)


def edited_owning_range(ranges: Iterable[Range], node: Node) -> Range | None:
    """Return a ClusterCIDR that would hold the Node's podCIDRs, had its spec not been edited."""
    edited = (each for each in ranges if each.edited and not each.terminating)
    return next((each for each in _searched(edited, node) if _holds(each, node)), None)


def panic_cause(ranges: Iterable[Range], node: Node) -> tuple[Range, Block] | None:
    """Find a ClusterCIDR that lacks the family of a podCIDR, which makes v0.2.0 panic."""
    for range in filter(_is_loaded, _searched(ranges, node)):
        missed = next((x for x in parse_valid(node.pod_cidrs) if not range.overlaps(x)), None)
        if missed is None:
            return None
        if all(cidr.width != missed.width for cidr in range.cidrs):
            return range, missed
    return None


def shared_blocks(
    ranges: Collection[Range], nodes: Iterable[Node]
) -> Iterator[tuple[Range, Block, list[str]]]:
    """Yield each ClusterCIDR block that holds the podCIDRs of several Nodes, with their names.

    The controller frees the whole block when any one of those Nodes is deleted.
    """
    sharing: dict[tuple[str, Block], list[str]] = defaultdict(list)
    for node in nodes:
        if not (range := owning_range(ranges, node)):
            continue
        masks = {family.cidr.width: family.mask_for(None) for family in range.family_ranges}
        for block in parse_valid(node.pod_cidrs):
            if block.prefix > masks[block.width]:
                sharing[range.key, block.widened(masks[block.width])].append(node.name)
    by_key = {each.key: each for each in ranges}
    for (key, block), names in sorted(sharing.items()):
        if len(names) > 1:
            yield by_key[key], block, sorted(names)


def _searched(ranges: Iterable[Range], node: Node) -> list[Range]:
    """Return the Node's ClusterCIDRs in search order: last, by name, those without a selector."""
    selected = [each for each in ranges if each.family_ranges and _selects(each, node)]
    ranked = sorted((x for x in selected if x.selector), key=lambda x: x.rank(node) or ())
    return ranked + sorted((x for x in selected if not x.selector), key=lambda x: x.name)


def _selects(range: Range, node: Node) -> bool:
    """Whether the Node matches every term. The controller looks for fields among the labels."""
    terms = range.selector.node_selector_terms if range.selector else ()
    return all(each.matches(node.metadata.labels) for term in terms for each in term.requirements)


def _is_loaded(range: Range) -> bool:
    """Whether the range is loaded at start. An edited or deleted one with a selector is not."""
    return not (range.selector and (range.terminating or range.edited))


def _holds(range: Range, node: Node) -> bool:
    return all(map(range.overlaps, parse_valid(node.pod_cidrs)))
