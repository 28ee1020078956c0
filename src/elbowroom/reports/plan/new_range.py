"""A PodRange that serves the nodes which would get no block, and collides with nothing known."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from elbowroom.api.podrange import ALL_POD_RANGES, DEFAULT_IPV6_MASK, POD_RANGES, PodRange
from elbowroom.cluster import wording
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
_CUSTOMARY = parse_valid(
    ["10.0.0.0/16", "10.96.0.0/12", "172.17.0.0/16", "192.168.0.0/20", "fd00::/48"]
)
# Only a node's own address is known, so this much around it is taken for its network.
_NODE_NETWORK = {IPV4: 16, IPV6: 48}
_FEWEST_BLOCKS = 16
# As `import controller-manager` names it.
_TAKEN_OVER = "original"


@dataclass(frozen=True)
class Remedy:
    fix: str
    steps: list[str]


def for_nodes(snapshot: Snapshot, ipam: AddressCapacity, like: Node, missing: int) -> Remedy:
    ranges = [
        each.range for each in ipam.allocator.effective_ranges.values() if each.range.family_ranges
    ]
    flannel = ipam.allocator.network_config.flannel
    for offer in ipam.allocator.effective_ranges.values():
        # A range's families cannot be changed, so only a new one helps there.
        usable = not (flannel and flannel.missing_from(offer.range.cidrs))
        if usable and offer.refusal and offer.withheld and offer.range.rank(like):
            return Remedy(f"{offer.range.name} allocates no podCIDRs: {offer.refusal.message}", [])
    masks = _masks(ranges, like)
    for width in flannel.families if flannel else ():
        masks.setdefault(width, _usual_mask(width, like))
    family_ranges = _cuts(snapshot, ipam, masks, max(missing, _FEWEST_BLOCKS))
    if family_ranges is None:
        nodes = wording.counted(missing, "node")
        return Remedy(f"No private range for {nodes} is free: use smaller blocks, or IPv6.", [])
    taken = {each.name for each in ranges}
    names = (name for number in itertools.count(1) if (name := f"range-{number}") not in taken)
    # The built-in allocator has one range only, so ours must take that one over first.
    manifests = []
    if ipam.source == BUILT_IN and len(ranges) == 1:
        manifests.append(_manifest(_TAKEN_OVER, ranges[0].family_ranges))
    planned = snapshot.copy()
    planned[ALL_POD_RANGES] = [
        *snapshot[ALL_POD_RANGES],
        *(meta.convert(x, PodRange) for x in manifests),
    ]
    manifests.append(_manifest(next(names), family_ranges))
    steps = range_steps.plan_range(planned, meta.convert(manifests[-1], PodRange)).steps
    blocks = 1 << ((family_ranges[0].mask or 0) - family_ranges[0].cidr.prefix)
    where = " and ".join(str(cut.cidr) for cut in family_ranges)
    comment = f"# {where} serves {wording.counted(blocks, 'node')} and overlaps no known network.\n"
    return Remedy(comment + yamltext.dump_all(manifests), steps)


def _masks(ranges: list[Range], like: Node) -> dict[int, int]:
    """For each family, the size of block that such a node gets today."""
    ranked = sorted(ranges, key=lambda each: (each.rank(like) is None, each.rank(like) or ()))
    if ranked and ranked[0].rank(like):
        return {cut.cidr.width: cut.mask_for(like.pod_capacity) for cut in ranked[0].family_ranges}
    widths = [cut.cidr.width for cut in ranked[0].family_ranges] if ranked else [IPV4]
    return {width: _usual_mask(width, like) for width in widths}


def _usual_mask(width: int, like: Node) -> int:
    if width == IPV6:
        return DEFAULT_IPV6_MASK
    return FamilyRange(_PRIVATE[0], None).mask_for(like.pod_capacity)


def _cuts(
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
    """The best first: inside flannel's network, which then needs no change, then near it."""
    flannel = ipam.allocator.network_config.flannel_networks
    effective_ranges = ipam.allocator.effective_ranges.values()
    ranges = [cut.cidr for each in effective_ranges for cut in each.range.family_ranges]
    addresses = parse_valid(ip for node in snapshot[ALL_NODES] for ip in node.ips)
    nearby = {each.widened(_NODE_NETWORK[each.width]) for each in addresses}
    wider = list(_widenings(flannel, addresses))
    attempts = (
        (flannel, {*ipam.known - set(flannel), *ranges}),
        (wider, {*ipam.known, *nearby, *_CUSTOMARY}),
        (wider, set(ipam.known)),
        (_PRIVATE, {*ipam.known, *nearby, *_CUSTOMARY}),
        (_PRIVATE, set(ipam.known)),
    )
    for areas, taken in attempts:
        space = AddressSpace(taken)
        for area in (each for each in areas if each.width == width and each.prefix <= prefix):
            if found := space.find(area, prefix, area.start, ()):
                yield found


def _widenings(networks: Sequence[Block], machines: Sequence[Block]) -> Iterator[Block]:
    """What flannel's network can become, smallest first: private, and clear of the machines."""
    for network in networks:
        outside = [each for each in machines if not network.contains(each)]
        for prefix in reversed(range(network.prefix)):
            wider = network.widened(prefix)
            if any(map(wider.contains, outside)) or not any(x.contains(wider) for x in _PRIVATE):
                break
            yield wider


def _manifest(name: str, family_ranges: tuple[FamilyRange, ...]) -> Json:
    spec = {
        cut.cidr.family.lower(): {"cidr": str(cut.cidr), "nodeMaskSize": cut.mask}
        for cut in family_ranges
    }
    header = {"apiVersion": POD_RANGES.api_version, "kind": POD_RANGES.kind}
    return header | {"metadata": {"name": name}, "spec": spec}
