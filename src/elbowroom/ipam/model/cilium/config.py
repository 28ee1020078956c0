"""Reads Cilium's pools and blocks from its objects, and refuses those that cannot be counted."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence

from elbowroom.cluster import components
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.ipam.model.cilium import kinds
from elbowroom.ipam.model.pod_ipam.pool import Pool, UnknownPools
from elbowroom.kube.cidr import IPV4, IPV6, Block, family_name, parse_list
from elbowroom.kube.objects.node import ALL_NODES

# What the cluster-pool mode's one pool is shown as.
CLUSTER_POOL_KIND = "Cilium"
_DEFAULT_MASK = {IPV4: 24, IPV6: 112}
# An IPv6 CIDR may have at most 2 to this power of blocks.
MAX_IPV6_BITS = 16
# The agent uses no more of an IPv6 block than this.
_MOST_IN_IPV6_BLOCK = 65536


def cidr_key(width: int) -> str:
    return f"cluster-pool-{family_name(width).lower()}-cidr"


def helm_key(width: int) -> str:
    return f"clusterPool{family_name(width)}PodCIDRList"


def configured_cidrs(snapshot: Snapshot) -> Iterator[tuple[Block, str]]:
    """Yield the CIDRs of the mode in use, each with the object that lists it."""
    for config in snapshot[kinds.CONFIG]:
        if config.data.get("ipam") == kinds.MULTI_POOL:
            for pool in snapshot[kinds.POOLS]:
                yield from ((x, f"CiliumPodIPPool/{pool.name}") for x in parse_list(*pool.cidrs))
        else:
            cidrs = parse_list(*(config.data.get(cidr_key(width)) for width in (IPV4, IPV6)))
            yield from ((cidr, f"ConfigMap/{config.key}") for cidr in cidrs)


def blocks_of(item: kinds.CiliumNode, *, multi_pool: bool) -> Iterator[tuple[str, Block]]:
    """Yield the node's blocks, each with the name of its pool."""
    ipam = item.spec.ipam
    lists = [(each.pool, each.cidrs) for each in ipam.pools.allocated]
    for name, texts in lists if multi_pool else [(kinds.CLUSTER_POOL, ipam.pod_cidrs)]:
        yield from ((name, block) for block in _parse(texts, f"CiliumNode {item.name}"))


def _parse(texts: Iterable[str], where: str) -> tuple[Block, ...]:
    try:
        return tuple(map(Block.parse, texts))
    except ValueError as error:
        raise UnknownPools(f"{where} cannot be read: {error}") from None


def check_complete(snapshot: Snapshot, *, multi_pool: bool) -> None:
    for query in kinds.QUERIES if multi_pool else [kinds.NODES]:
        if why := snapshot.why_unknown(query):
            raise UnknownPools(why)
        if not snapshot[query]:
            resource = query.resource
            raise UnknownPools(f"there is no {resource.kind} in {resource.api_version}")


def check_default_pool(snapshot: Snapshot, default: str) -> None:
    """Each running agent has its own addresses from its default pool."""
    ready = {node.name for node in snapshot[ALL_NODES] if node.ready}
    for item in snapshot[kinds.NODES]:
        ipam = item.spec.ipam
        if ipam.pod_cidrs and not ipam.pools.allocated:
            raise UnknownPools(f"CiliumNode {item.name} still has the podCIDRs of another mode")
        names = {each.pool for each in ipam.pools.allocated}
        names.update(each.pool for each in ipam.pools.requested)
        if ipam.pools.allocated and item.name in ready and default not in names:
            raise UnknownPools(
                f"node {item.name} does not use the pool {default}, as with a CiliumNodeConfig"
                " that sets ipam-default-ip-pool"
            )


def check_disjoint(pools: Sequence[Pool]) -> None:
    cidrs = sorted((cidr, pool.name) for pool in pools for cidr in pool.cidrs)
    for (one, _), (other, _) in itertools.pairwise(cidrs):
        if one.overlaps(other):
            raise UnknownPools(f"its CIDRs {one} and {other} overlap")


def enabled_widths(data: Mapping[str, str], configured: set[int]) -> list[int]:
    """Return the enabled IP families. A family without its switch is on if it has CIDRs."""
    switches = {x: data.get(f"enable-{family_name(x).lower()}") for x in (IPV4, IPV6)}
    found = [x for x, on in switches.items() if (components.is_on(on) if on else x in configured)]
    return found or [IPV4]


def cluster_pools(data: Mapping[str, str]) -> Iterator[Pool]:
    for width in (IPV4, IPV6):
        key = cidr_key(width)
        if cidrs := _parse(data.get(key, "").replace(",", " ").split(), key):
            mask = data.get(key.replace("-cidr", "-mask-size")) or str(_DEFAULT_MASK[width])
            size = int(mask) if mask.isdecimal() and len(mask) < 4 else -1
            yield _pool(CLUSTER_POOL_KIND, kinds.CLUSTER_POOL, width, cidrs, size, lost=2)


def pools_of(item: kinds.PodIpPool, steps: Mapping[str, int]) -> Iterator[Pool]:
    spec, kind = item.spec, kinds.POOLS.resource.kind
    for width, family in ((IPV4, spec.ipv4), (IPV6, spec.ipv6)):
        if family and family.cidrs:
            cidrs = _parse(family.cidrs, f"{kind} {item.name}")
            lost = 2 - spec.allow_first_ip - spec.allow_last_ip
            pool = _pool(kind, item.name, width, cidrs, family.mask_size, lost)
            pool.preallocated = steps.get(item.name, 0)
            yield pool


def _pool(kind: str, name: str, width: int, cidrs: tuple[Block, ...], mask: int, lost: int) -> Pool:
    for cidr in cidrs:
        too_many = width == IPV6 and mask - cidr.prefix > MAX_IPV6_BITS
        if cidr.width != width or not cidr.prefix <= mask <= width or too_many:
            raise UnknownPools(f"cilium-operator cannot split {cidr} by the mask size of {name}")
    size = 1 << (width - mask)
    size = min(size, _MOST_IN_IPV6_BLOCK) if width == IPV6 else size
    return Pool(kind, name, width, cidrs, mask, size - lost if size > 2 else size)
