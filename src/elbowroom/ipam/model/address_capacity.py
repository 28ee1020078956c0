"""Finds the free pod addresses of any cluster, whoever allocates them."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from elbowroom.api.clustercidr import ALL_CLUSTER_CIDRS, CLUSTER_CIDRS
from elbowroom.api.podrange import ALL_POD_RANGES, POD_RANGES
from elbowroom.cluster import components
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.ipam.model import (
    cluster_network,
    cni,
    contradictions,
    controller_manager,
    kube_proxy,
    node_ipam_controller,
)
from elbowroom.ipam.model.cidr_allocator import CidrAllocator
from elbowroom.ipam.model.pod_ipam import reading
from elbowroom.ipam.model.pod_ipam.cni_pools import CniPools
from elbowroom.ipam.model.pod_ipam.node_cidrs import NodeCidrs
from elbowroom.ipam.model.pod_ipam.supply import AddressSupply, Ipam
from elbowroom.ipam.model.ranges import Range, range_of
from elbowroom.ipam.model.rejections import Rejection, rejections
from elbowroom.kube.cidr import Block, parse_list, parse_valid
from elbowroom.kube.errors import BadInput
from elbowroom.kube.objects.node import ALL_NODES, Node
from elbowroom.kube.resource import Query

# The kind of the built-in allocator's Range.
BUILT_IN = "BuiltIn"

_RANGES: tuple[Query[Any], ...] = (ALL_POD_RANGES, ALL_CLUSTER_CIDRS)
# What the figures are computed from. The rest of QUERIES can only cast doubt on them.
BASE_QUERIES: tuple[Query[Any], ...] = (ALL_NODES, *_RANGES, *cluster_network.QUERIES, *cni.QUERIES)
QUERIES = tuple(
    dict.fromkeys(
        (*BASE_QUERIES, *kube_proxy.QUERIES, contradictions.SYSTEM_PODS, *reading.QUERIES)
    )
)

REJECTED_SETTING = "RejectedSetting"

Source = Literal["PodRange", "ClusterCIDR", "BuiltIn"]


@dataclass(frozen=True)
class AddressCapacity:
    # What counts and reserves addresses. Its answers hold only while `unknown` is None.
    supply: AddressSupply
    # Has observed every Node. While the built-in allocator runs, its range is here too, and the
    # PodRanges are withheld.
    allocator: CidrAllocator
    # The kind of range that new nodes take from; None if no allocator was seen.
    source: Source | None
    # Why the free blocks cannot be known, or say nothing about how many nodes fit.
    unknown: str | None
    cni_ignores_blocks: bool
    # Every range that is known to be in use, for anything.
    known: frozenset[Block]
    # With any of these, no range counts as having a free block.
    rejections: tuple[Rejection, ...] = ()
    # The evidence against the settings that were read, which makes the free blocks unknown.
    contradiction: str | None = None
    # Why some Nodes' podCIDRs are not known, and so neither is the use of any range.
    unread_blocks: str | None = None
    # None if it is another IPAM, or none was seen.
    name: Ipam | None = None

    @property
    def pools(self) -> CniPools | None:
        """The CNI's own pools, if they can be counted."""
        return self.supply if isinstance(self.supply, CniPools) else None


def capacity_of(snapshot: Snapshot) -> AddressCapacity:
    """Return the ranges and their use. The allocator is new, so the caller may reserve from it."""
    network = cluster_network.network_of(snapshot)
    rejected = tuple(rejections(snapshot))
    if rejected:
        message = f"{rejected[0].message} (in {rejected[0].object})"
        broken = cluster_network.NetworkProblem(REJECTED_SETTING, message)
        network = dataclasses.replace(network, broken=broken)
    ranges = list(_declared_ranges(snapshot))
    source: Source | None = None
    if ranges:
        ours = any(each.kind == POD_RANGES.kind for each in ranges)
        source = "PodRange" if ours else "ClusterCIDR"
    built_in = _built_in_range(snapshot)
    if built_in:
        ranges.append(built_in)
        source = "BuiltIn"
    allocator = CidrAllocator(network)
    for range in ranges:
        allocator.set_range(range)
    known = {*network.service_ranges, *network.flannel_networks, *_configured(snapshot)}
    known.update(family.cidr for range in ranges for family in range.family_ranges)
    unread = snapshot.unknown.get(ALL_NODES)
    for node in snapshot[ALL_NODES]:
        try:
            known.update(_blocks_of(node), parse_valid(node.ips))
        except BadInput as error:
            if snapshot.is_preview(node):
                raise
            # A support bundle may have its addresses redacted.
            unread = unread or str(error)
        allocator.observe(node)
    ipam = cni.own_ipam(snapshot)
    rejection = rejected[0].message if rejected else None
    supply: AddressSupply = NodeCidrs(allocator, snapshot[ALL_NODES], unread, rejection)
    unknown = unread
    pools = reading.cni_pools(snapshot, ipam) if ipam else None
    if isinstance(pools, CniPools) and not (unknown := snapshot.unknown.get(ALL_NODES)):
        known.update(pools.stray_blocks)
        return AddressCapacity(
            pools, allocator, None, None, True, frozenset(known), rejected, name=pools.name
        )
    if isinstance(pools, str):
        unknown = unknown or pools
    by_pods = None if ipam else contradictions.from_pods(snapshot)
    contradiction = by_pods or (None if ipam or rejected else _contradiction(snapshot, ranges))
    unknown = unknown or contradiction or _why_no_ranges(snapshot, built_in, source)
    if unknown and not ipam and (lacking := reading.lacking_in_file(snapshot)):
        unknown = f"{unknown}; {lacking}"
    ignored = bool(ipam or by_pods)
    name: Ipam | None = ipam.id if ipam else "podCIDR" if source and not by_pods else None
    return AddressCapacity(
        supply,
        allocator,
        source,
        unknown,
        ignored,
        frozenset(known),
        rejected,
        contradiction,
        unread,
        name,
    )


def _contradiction(snapshot: Snapshot, ranges: list[Range]) -> str | None:
    """Elbowroom's own ranges need not hold the nodes that joined before them."""
    if cloud := controller_manager.cloud_allocator(snapshot):
        return f"the cloud chooses the podCIDRs, through pod {cloud}"
    if built_in := next((each for each in ranges if each.kind == BUILT_IN), None):
        return contradictions.of_built_in(snapshot, built_in)
    theirs = [each for each in ranges if each.foreign]
    return contradictions.from_nodes(snapshot, theirs, components.NODE_IPAM_CONTROLLER)


def _declared_ranges(snapshot: Snapshot) -> Iterator[Range]:
    upstream_runs = any(cluster_network.upstream_controllers(snapshot))
    sources = [source for query in _RANGES for source in snapshot[query]]
    for source in sorted(sources, key=lambda source: source.name):
        range = range_of(source)
        if range.problem and snapshot.is_preview(source) and range.kind == POD_RANGES.kind:
            raise BadInput(f"PodRange {range.name}: {range.problem}")
        foreign = upstream_runs and range.kind == CLUSTER_CIDRS.kind
        problem = range.problem or (node_ipam_controller.rejection(range) if foreign else None)
        yield dataclasses.replace(range, has_finalizer=True, foreign=foreign, problem=problem)


def _built_in_range(snapshot: Snapshot) -> Range | None:
    settings = controller_manager.allocating(snapshot)
    if settings is None:
        return None
    bare = Range(BUILT_IN, components.CONTROLLER_MANAGER, has_finalizer=True, foreign=True)
    try:
        families = controller_manager.family_ranges_of(settings.flags)
        return dataclasses.replace(bare, family_ranges=families)
    except BadInput as error:
        # A rejected flag is a known cause, and any other problem leaves the range unknown.
        rejected = controller_manager.rejection(settings)
        return bare if rejected else dataclasses.replace(bare, problem=str(error))


def _why_no_ranges(snapshot: Snapshot, built_in: Range | None, source: Source | None) -> str | None:
    if built_in:
        return built_in.problem and f"{built_in.name}: {built_in.problem}"
    needed = _RANGES if source else (*_RANGES, components.COMPONENT_PODS, components.KUBEADM_CONFIG)
    for query in needed:
        if query in snapshot.unknown:
            return snapshot.unknown[query]
    if source:
        return None
    return "there is no PodRange or ClusterCIDR, and no built-in allocator was seen"


def _configured(snapshot: Snapshot) -> Iterator[Block]:
    yield from cni.networks(snapshot)
    for settings in controller_manager.settings_of(snapshot):
        yield from parse_list(settings.flags.get("cluster-cidr"))
    kubeadm = components.kubeadm_settings(snapshot)
    yield from parse_list(components.dig(kubeadm, "networking", "podSubnet"))


def _blocks_of(node: Node) -> list[Block]:
    """Parse the podCIDRs strictly: a file may hold a bad one, which would pass for free space."""
    try:
        return [Block.parse(text) for text in node.pod_cidrs]
    except ValueError as error:
        raise BadInput(f"Node {node.name}: spec.podCIDRs: {error}") from None
