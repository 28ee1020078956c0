"""Proposes a PodRange for the nodes that would get no podCIDR. It overlaps no known network."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from elbowroom.api.podrange import ALL_POD_RANGES, DEFAULT_IPV6_MASK, POD_RANGES, PodRange
from elbowroom.cluster import wording
from elbowroom.cluster.changes import Change
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.ipam.model.address_capacity import BUILT_IN, AddressCapacity
from elbowroom.ipam.model.address_space import AddressSpace
from elbowroom.ipam.model.ranges import FamilyRange, Range
from elbowroom.kube import meta, yamltext
from elbowroom.kube.cidr import IPV4, IPV6, Block, parse_valid
from elbowroom.kube.meta import Json
from elbowroom.kube.objects.node import ALL_NODES, Node
from elbowroom.reports.doctor import range_steps

_PRIVATE = parse_valid(
    ["10.0.0.0/8", "172.16.0.0/12", "100.64.0.0/10", "192.168.0.0/16", "fd00::/8"]
)
# Often in use where the API cannot show it: first subnets, kubeadm's Services, Docker's bridge.
_OFTEN_IN_USE = parse_valid(
    ["10.0.0.0/16", "10.96.0.0/12", "172.17.0.0/16", "192.168.0.0/20", "fd00::/48"]
)
# Only a node's own IP is known, so its network is assumed to have this prefix length.
_NODE_NETWORK = {IPV4: 16, IPV6: 48}
_FEWEST_BLOCKS = 16
# The name that `import controller-manager` gives the built-in allocator's range.
_TAKEN_OVER = "original"


@dataclass(frozen=True)
class Remedy:
    fix: str
    steps: list[str]
    changes: Sequence[Change] = ()


def for_nodes(snapshot: Snapshot, ipam: AddressCapacity, like: Node, missing: int) -> Remedy:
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
    return Remedy(comment + yamltext.dump_all(manifests), steps)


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
    return FamilyRange(_PRIVATE[0], None).mask_for(like.pod_capacity)


def _family_ranges(
    snapshot: Snapshot, ipam: AddressCapacity, masks: dict[int, int], blocks: int
) -> tuple[FamilyRange, ...] | None:
    family_ranges = []
    for width, mask in sorted(masks.items()):
        cidr = next(_free(snapshot, ipam, width, mask - (blocks - 1).bit_length()), None)
        if cidr is None:
            return None
        family_ranges.append(FamilyRange(cidr, mask))
    return tuple(family_ranges)


def _free(snapshot: Snapshot, ipam: AddressCapacity, width: int, prefix: int) -> Iterator[Block]:
    """Yield free CIDRs. Those inside flannel's network come first, then those close to it."""
    flannel = ipam.allocator.network_config.flannel_networks
    effective_ranges = ipam.allocator.effective_ranges.values()
    ranges = [cidr for each in effective_ranges for cidr in each.range.cidrs]
    addresses = parse_valid(ip for node in snapshot[ALL_NODES] for ip in node.ips)
    nearby = {each.widened(_NODE_NETWORK[each.width]) for each in addresses}
    wider = list(_widenings(flannel, addresses))
    attempts = (
        (flannel, {*ipam.known - set(flannel), *ranges}),
        (wider, {*ipam.known, *nearby, *_OFTEN_IN_USE}),
        (wider, set(ipam.known)),
        (_PRIVATE, {*ipam.known, *nearby, *_OFTEN_IN_USE}),
        (_PRIVATE, set(ipam.known)),
    )
    for areas, taken in attempts:
        space = AddressSpace(taken)
        for area in (each for each in areas if each.width == width and each.prefix <= prefix):
            if found := space.find(area, prefix, area.start, ()):
                yield found


def _widenings(networks: Sequence[Block], machines: Sequence[Block]) -> Iterator[Block]:
    """Yield the private supernets of flannel's networks that add no node IP, smallest first."""
    for network in networks:
        outside = [each for each in machines if not network.contains(each)]
        for prefix in reversed(range(network.prefix)):
            wider = network.widened(prefix)
            if any(map(wider.contains, outside)) or not any(x.contains(wider) for x in _PRIVATE):
                break
            yield wider


def _manifest(name: str, family_ranges: tuple[FamilyRange, ...]) -> Json:
    spec = {
        x.cidr.family.lower(): {"cidr": str(x.cidr), "nodeMaskSize": x.mask} for x in family_ranges
    }
    header = {"apiVersion": POD_RANGES.api_version, "kind": POD_RANGES.kind}
    return header | {"metadata": {"name": name}, "spec": spec}
