"""Counts Calico's pools as its IPAM plug-in would allocate from them."""

import bisect
import itertools
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any

import msgspec

from elbowroom.cluster import wording
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.ipam.model.calico import kinds, selectors
from elbowroom.ipam.model.cluster_network import NetworkProblem
from elbowroom.ipam.model.pod_ipam.cni_pools import CniPools, Request, Shortfall
from elbowroom.ipam.model.pod_ipam.ledger import Ledger, Shortage
from elbowroom.ipam.model.pod_ipam.pool import NOT_FOR_PODS, Pool, UnknownPools, outermost
from elbowroom.kube.cidr import IPV4, IPV6, Block, family_name, parse_valid
from elbowroom.kube.meta import Json, Object, find_condition
from elbowroom.kube.objects.node import Node
from elbowroom.kube.objects.pod import POOL_ANNOTATIONS, Pod
from elbowroom.scheduling.scheduler import ALL_NAMESPACES

DEFAULT_MAX_BLOCKS = 20
_DEFAULT_MASK = {IPV4: 26, IPV6: 122}
_ANNOTATIONS = dict(zip((IPV4, IPV6), POOL_ANNOTATIONS, strict=True))
# Calico leaves an empty block to its node for this long.
_RECLAIM_AGE = timedelta(minutes=1)


class CalicoPools(CniPools):
    name = "calico"
    allocator = "calico-node"

    def __init__(self, snapshot: Snapshot, plugin: Json) -> None:
        """`plugin` is the `ipam` section of the CNI configuration, or {} if none was seen."""
        self.group = kinds.group_in_use(snapshot)
        self.objects = {each.name: each for each in kinds.pools_of(snapshot)}
        _check_complete(snapshot, self.group, bool(self.objects))
        configs = kinds.merged(snapshot, *(group.config for group in kinds.GROUPS))
        config = next((x.spec for x in configs if x.name == "default"), kinds.ConfigSpec())
        ledger = Ledger(
            borrows=not config.strict_affinity and config.auto_allocate_blocks,
            max_blocks=config.max_blocks_per_host or DEFAULT_MAX_BLOCKS,
            claims_blocks=config.auto_allocate_blocks,
        )
        pools = list(map(_pool, self.objects.values()))
        _check_disjoint(pools)
        stray = _fill(pools, snapshot, self.group)
        super().__init__(snapshot, pools, _widths(snapshot, plugin, pools), ledger)
        self.stray_blocks = stray
        if not config.auto_allocate_blocks:
            self.stalled = "autoAllocateBlocks is false, so no node claims a block"
        if not (configs or snapshot.is_complete(self.group.config)):
            kind = self.group.config.resource.kind
            self.notes.append(f"the file has no {kind}, so Calico's defaults are assumed")
        # By IP family, the pools that the CNI configuration names.
        self.configured = {x: _names(plugin.get(_plugin_key(x))) or [] for x in self.widths}
        self._namespaces = {each.name: each for each in snapshot[ALL_NAMESPACES]}
        self._wireguard = {
            width
            for width, key in kinds.WIREGUARD_ANNOTATIONS.items()
            if any(node.metadata.annotations.get(key) for node in self.nodes.values())
        }
        self._requests: dict[object, Sequence[Request]] = {}

    def requests_of(self, pod: Pod | None) -> Sequence[Request]:
        namespace = self._namespaces.get(pod.metadata.namespace) if pod else None
        sources = [each.metadata.annotations for each in (pod, namespace) if each]
        asked = tuple(
            next(filter(None, (each.get(_ANNOTATIONS[width]) for each in sources)), "")
            for width in self.widths
        )
        key = pod.metadata.namespace if pod else None, asked
        if key not in self._requests:
            self._requests[key] = [
                self._request(width, text, namespace, ordinary=pod is None)
                for width, text in zip(self.widths, asked, strict=True)
            ]
        return self._requests[key]

    def own_requests(self, node: Node) -> Sequence[Request]:
        """A node takes an address for each kind of tunnel that a pool of it has, and WireGuard."""
        tunnels: dict[tuple[int, str], list[Pool]] = {}
        for pool in self.pools:
            spec = self.objects[pool.name].spec
            usable = spec.allows("Tunnel") and not _closed(self.objects[pool.name])
            if usable and pool.selects_node(node.metadata.labels):
                for kind in spec.tunnels + ["WireGuard"] * (pool.width in self._wireguard):
                    tunnels.setdefault((pool.width, kind), []).append(pool)
        return [Request(width, tuple(pools), named=True) for (width, _), pools in tunnels.items()]

    def is_new(self, node: Node) -> bool:
        # A real node without a block may have borrowed its tunnel's address.
        return node.is_planned and super().is_new(node)

    def waits_for_block(self, node: Node) -> bool:
        return False

    def advice(self, shortfall: Shortfall) -> str:
        if shortfall.request.problem:
            return "name an enabled IPPool"
        if shortfall.shortage is Shortage.BLOCK_LIMIT:
            return "raise maxBlocksPerHost, or use a pool with larger blocks"
        return "set autoAllocateBlocks to true" if self.stalled else "add an IPPool"

    def _request(
        self, width: int, annotation: str, namespace: Object | None, *, ordinary: bool
    ) -> Request:
        names = _names(_json(annotation)) if annotation else self.configured[width]
        if names is None:
            return Request(width, (), problem=f"{_ANNOTATIONS[width]} is not a JSON list of names")
        if names:
            return self._named(width, names)
        family = (x for x in self.pools if x.width == width and x.has_pods)
        specs = {pool: self.objects[pool.name].spec for pool in family}
        automatic = [pool for pool, spec in specs.items() if spec.assignment_mode != "Manual"]
        used = tuple(pool for pool in specs if pool.blocks and not pool.refusal)
        if ordinary and used and not automatic:
            # Every pod that runs names its pool.
            return Request(width, used, named=True)
        automatic = [pool for pool in automatic if not pool.refusal]
        labels = namespace.metadata.labels if namespace else {}
        found = [x for x in automatic if selectors.parse(specs[x].namespace_selector)(labels)]
        if automatic and not (found or ordinary):
            problem = f"no {family_name(width)} IPPool selects the pod's namespace"
            return Request(width, (), problem=problem)
        # Where every pool is for some namespaces only, an ordinary pod is in one of those.
        return Request(width, tuple(found or automatic))

    def _named(self, width: int, names: Sequence[str]) -> Request:
        """Each pool must be enabled. Calico then skips those that are not for pods."""
        enabled = [x for x in self.pools if x.width == width and not _closed(self.objects[x.name])]
        found: dict[str, Pool | None] = {}
        for name in names:
            cidrs = parse_valid([name])
            found[name] = next((x for x in enabled if x.name == name or x.cidrs == cidrs), None)
        usable = tuple(dict.fromkeys(x for x in found.values() if x and not x.refusal))
        if usable and all(found.values()):
            return Request(width, usable, named=True)
        name = next((name for name, pool in found.items() if not pool), names[0])
        shown = wording.printable(wording.shortened(name, 60))
        return Request(width, (), problem=f"the pod asks for IPPool {shown}, which is not usable")


def _json(text: str) -> Any:
    try:
        return msgspec.json.decode(text, type=list[str] | None) or []
    except msgspec.DecodeError:
        return text


def _names(value: object) -> list[str] | None:
    return list(map(str, value)) if isinstance(value, list) else None


def _plugin_key(width: int) -> str:
    return f"{family_name(width).lower()}_pools"


def _check_complete(snapshot: Snapshot, group: kinds.ApiGroup, has_pools: bool) -> None:
    needed = (kinds.V1.pools, *(group.for_counting if has_pools else [kinds.V3.pools]))
    for query in needed:
        if why := snapshot.unknown.get(query):
            raise UnknownPools(why)
    if not has_pools:
        etcd = "no IPPool is stored in this cluster, as with the etcd datastore"
        raise UnknownPools(snapshot.why_unknown(kinds.V1.pools) or etcd)
    if why := snapshot.why_unknown(group.blocks):
        raise UnknownPools(why)


def _check_disjoint(pools: Sequence[Pool]) -> None:
    for one, other in itertools.combinations([x for x in pools if not x.refusal], 2):
        if one.cidrs[0].overlaps(other.cidrs[0]):
            raise UnknownPools(f"the IPPools {one.name} and {other.name} overlap")


def _closed(item: kinds.IpPool) -> NetworkProblem | None:
    """Say why Calico assigns nothing from the pool."""
    condition = find_condition(item.status.conditions, "Allocatable")
    if item.terminating:
        return NetworkProblem("Terminating", "it is being deleted")
    if item.spec.disabled:
        return NetworkProblem("Disabled", "it is disabled")
    if condition and condition.status == "False":
        return NetworkProblem("NotAllocatable", f"it is not allocatable ({condition.reason})")
    return None


def _pool(item: kinds.IpPool) -> Pool:
    spec, refusal = item.spec, _closed(item)
    try:
        cidr = Block.parse(spec.cidr)
        mask = spec.block_size or _DEFAULT_MASK[cidr.width]
        selects = selectors.parse("" if refusal else spec.node_selector)
        selectors.parse("" if refusal else spec.namespace_selector)
    except ValueError as error:
        raise UnknownPools(f"IPPool {item.name} cannot be read: {error}") from None
    if spec.assignment_mode not in ("", "Automatic", "Manual"):
        raise UnknownPools(f"IPPool {item.name} has the assignmentMode {spec.assignment_mode}")
    if not spec.allows("Workload"):
        refusal = refusal or NetworkProblem(NOT_FOR_PODS, "its allowedUses lack Workload")
    if not cidr.prefix <= mask <= cidr.width:
        if not refusal:
            raise UnknownPools(f"IPPool {item.name} cannot hold a block of /{mask}")
        mask = cidr.prefix
    size = 1 << (cidr.width - mask)
    return Pool("IPPool", item.name, cidr.width, (cidr,), mask, size, selects, refusal)


def _fill(pools: Sequence[Pool], snapshot: Snapshot, group: kinds.ApiGroup) -> list[Block]:
    """Give each pool its blocks, and return the blocks that are in no pool."""
    stray = []
    reserved = outermost(kinds.reserved_in(snapshot))
    blocks = [each for each in snapshot[group.blocks] if not each.spec.deleted]
    # The releases that take over empty blocks are those that record when a block was claimed.
    reclaims = any(each.spec.affinity_claim_time for each in blocks)
    enabled_first = sorted(pools, key=lambda pool: pool.refusal is not None)
    for item in blocks:
        spec, block = item.spec, cidr_of(item)
        pool = next((x for x in enabled_first if x.cidrs[0].contains(block)), None)
        if pool is None:
            stray.append(block)
            continue
        unallocated = spec.unallocated or ()
        free = len(unallocated)
        if reserved and (inside := list(_reserved_in(block, reserved))):
            free = sum(
                not any(x.start <= block.start + n < x.end for x in inside) for n in unallocated
            )
        pool.hold(block, spec.node, max(0, block.size - len(unallocated)), free)
        if reclaims and free and len(unallocated) == block.size:
            claimed = spec.affinity_claim_time
            if not (claimed and claimed.tzinfo) or snapshot.time - claimed >= _RECLAIM_AGE:
                pool.reclaimable.append((spec.node, free))
    for pool in pools:
        pool.count_unclaimed(reserved)
    return stray


def cidr_of(item: kinds.IpamBlock) -> Block:
    try:
        return Block.parse(item.spec.cidr)
    except ValueError as error:
        raise UnknownPools(f"IPAMBlock {item.name} cannot be read: {error}") from None


def _reserved_in(block: Block, reserved: Sequence[Block]) -> Iterator[Block]:
    """Yield the reservations that overlap the block. They are sorted and disjoint."""
    end = bisect.bisect_left(reserved, Block(block.width, block.end, 0))
    return itertools.takewhile(block.overlaps, map(reserved.__getitem__, reversed(range(end))))


def _widths(snapshot: Snapshot, plugin: Json, pools: Sequence[Pool]) -> list[int]:
    """Return the IP families of which the plug-in asks for an address."""
    if kinds.installations(snapshot):
        # The operator turns on each family that has an enabled pool, even one that is not its own.
        found = {pool.width for pool in pools if not pool.refusal}
    elif plugin:
        asked = {
            IPV4: plugin.get("assign_ipv4") != "false",
            IPV6: plugin.get("assign_ipv6") == "true",
        }
        found = {width for width, is_asked in asked.items() if is_asked}
    else:
        found = {pool.width for pool in pools if pool.blocks and not pool.refusal}
    return sorted(found) or [min(pool.width for pool in pools)]
