"""Finds CIDRs for a new pod range that overlap no known network."""

from collections.abc import Iterator, Sequence

from elbowroom.cluster.snapshot import Snapshot
from elbowroom.ipam.model.address_capacity import AddressCapacity
from elbowroom.ipam.model.address_space import AddressSpace
from elbowroom.ipam.model.widening import KUBEADM_SERVICES, PRIVATE, OtherAddresses
from elbowroom.kube.cidr import IPV4, IPV6, Block, family_name, parse_list
from elbowroom.kube.objects.node import ALL_NODES

# Often in use where the API cannot show it: first subnets, Docker's bridge, kubeadm's Services.
_OFTEN_IN_USE = (
    *parse_list("10.0.0.0/16 172.17.0.0/16 192.168.0.0/20 fd00::/48"),
    KUBEADM_SERVICES,
)
# Only a node's own IP is known, so its network is assumed to have this prefix length.
_NODE_NETWORK = {IPV4: 16, IPV6: 48}


def free_cidrs(
    snapshot: Snapshot, ipam: AddressCapacity, width: int, prefix: int, inside: Sequence[Block] = ()
) -> Iterator[Block]:
    """Yield free CIDRs. Those in flannel's network or `inside` come first, then those near it."""
    network = ipam.allocator.network_config
    flannel = network.flannel_networks
    ranges = [x for each in ipam.allocator.effective_ranges.values() for x in each.range.cidrs]
    others = OtherAddresses.of(network.service_ranges, snapshot[ALL_NODES])
    wider = [each for network in (*flannel, *inside) for each in others.supernets(network)]
    doubtful = _doubtful(others)
    attempts = (
        (flannel, {*ipam.known - set(flannel), *ranges}),
        ([x for x in inside if any(each.contains(x) for each in PRIVATE)], ipam.known | doubtful),
        (wider, ipam.known | doubtful),
        (wider, ipam.known),
        (PRIVATE, ipam.known | doubtful),
        (PRIVATE, ipam.known),
    )
    for areas, taken in attempts:
        space = AddressSpace(taken)
        for area in (each for each in areas if each.width == width and each.prefix <= prefix):
            if found := space.find(area, prefix, area.start, ()):
                yield found


def free_service_cidr(
    snapshot: Snapshot, ipam: AddressCapacity, family: str, today: Sequence[Block], missing: int
) -> Block | None:
    """Return a CIDR for `missing` more Services, and as large as today's, within limits."""
    width = IPV4 if family == family_name(IPV4) else IPV6
    bits = min(max(8, *(width - each.prefix for each in today), 0), 16)
    prefix = width - max(bits, (missing + 1).bit_length())
    return next(free_cidrs(snapshot, ipam, width, prefix), None)


def next_to(
    network: Block, prefix: int, ipam: AddressCapacity, others: OtherAddresses
) -> Block | None:
    """Return the nearest free CIDR, of this size or more, that the network can be widened over."""
    for taken in (ipam.known | _doubtful(others), ipam.known):
        space = AddressSpace({*taken, network})
        for wider in others.supernets(network):
            for size in range(wider.prefix + 1, prefix + 1):
                if found := space.find(wider, size, wider.start, ()):
                    return found
    return None


def _doubtful(others: OtherAddresses) -> set[Block]:
    return {*_OFTEN_IN_USE, *(ip.widened(_NODE_NETWORK[ip.width]) for ip, _ in others.machines)}
