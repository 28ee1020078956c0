"""Parses PodRanges and ClusterCIDRs into one type, and ranks them for a Node."""

import dataclasses
import functools
from dataclasses import dataclass

import msgspec

from elbowroom.api import clustercidr, podrange
from elbowroom.api.clustercidr import CLUSTER_CIDRS, ClusterCidr, ClusterCidrSpec
from elbowroom.api.podrange import POD_RANGES, IPv4Range, IPv6Range, PodRange
from elbowroom.kube import meta
from elbowroom.kube.cidr import IPV4, IPV6, Block, parse_valid
from elbowroom.kube.errors import BadInput
from elbowroom.kube.manifests import field_error
from elbowroom.kube.objects.node import DEFAULT_MAX_PODS, Node
from elbowroom.kube.selectors import NodeSelector, NodeSelectorTerm

# Network, gateway and broadcast.
UNUSABLE_ADDRESSES = 3

# No pod can have these: "this network", loopback, link-local and multicast.
SPECIAL_USE = parse_valid(
    ["0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "224.0.0.0/4", "::/64", "fe80::/10", "ff00::/8"]
)

# kube-controller-manager and node-ipam-controller split an IPv6 range into at most 2**16 blocks.
MOST_IPV6_SUBNET_BITS = 16

Rank = tuple[int, int, int, str, str, str]


def mask_for_capacity(pods: int) -> int:
    """Return the longest IPv4 mask with two addresses for each pod, so none is reused at once."""
    addresses = max(2 * pods, pods + UNUSABLE_ADDRESSES)
    return max(0, IPV4 - (addresses - 1).bit_length())


@dataclass(frozen=True)
class FamilyRange:
    """One family of a range. Without a mask, the node's pod capacity sets the block size."""

    cidr: Block
    mask: int | None

    def mask_for(self, pods: int | None) -> int:
        return mask_for_capacity(pods or DEFAULT_MAX_PODS) if self.mask is None else self.mask

    @property
    def has_too_many_blocks(self) -> bool:
        """Whether Kubernetes' own allocators refuse it. Elbowroom's has no such limit."""
        bits = (self.mask or 0) - self.cidr.prefix
        return self.cidr.width == IPV6 and bits > MOST_IPV6_SUBNET_BITS


@dataclass(frozen=True)
class Range:
    kind: str
    name: str
    family_ranges: tuple[FamilyRange, ...] = ()
    selector: NodeSelector | None = None
    disabled: bool = False
    terminating: bool = False
    # Whether a ClusterCIDR's spec was changed after its creation.
    edited: bool = False
    # Without its finalizer, a range could be deleted while its first block is being written.
    has_finalizer: bool = False
    allow_despite: frozenset[str] = frozenset()
    problem: str | None = None
    # Another allocator serves this range, and ignores our hazards.
    foreign: bool = False

    @functools.cached_property
    def key(self) -> str:
        return f"{self.kind}/{self.name}"

    @property
    def cidrs(self) -> list[Block]:
        return [family.cidr for family in self.family_ranges]

    def overlaps(self, block: Block) -> bool:
        return any(family.cidr.overlaps(block) for family in self.family_ranges)

    def rank(self, node: Node) -> Rank | None:
        """Return the sort key, lowest first, or None if the range does not select the Node."""
        requirements, selector_text = 0, ""
        if self.selector:
            terms = self.selector.node_selector_terms
            matching = [term for term in terms if term.matches(node.name, node.metadata.labels)]
            if not matching:
                return None
            best = max(matching, key=lambda term: len(term.requirements))
            requirements, selector_text = len(best.requirements), str(best)
        families = self.family_ranges
        masks = [family.mask_for(None if family.mask else node.pod_capacity) for family in families]
        log_blocks = min(mask - x.cidr.prefix for mask, x in zip(masks, families, strict=True))
        host_bits = families[0].cidr.width - masks[0]
        return -requirements, log_blocks, host_bits, selector_text, self._cidr_text, self.key

    @functools.cached_property
    def _cidr_text(self) -> str:
        return str(self.family_ranges[0].cidr)


def range_key(source: PodRange | ClusterCidr) -> str:
    resource = POD_RANGES if isinstance(source, PodRange) else CLUSTER_CIDRS
    return f"{resource.kind}/{source.name}"


def finalizer_of(source: PodRange | ClusterCidr) -> str:
    return podrange.FINALIZER if isinstance(source, PodRange) else clustercidr.FINALIZER


def range_of(source: PodRange | ClusterCidr) -> Range:
    """Parse the object. A malformed one raises nothing, and gives a Range with a `problem`."""
    bare = Range(
        kind=range_key(source).partition("/")[0],
        name=source.name,
        terminating=source.terminating,
        has_finalizer=finalizer_of(source) in source.metadata.finalizers,
    )
    try:
        if isinstance(source, PodRange):
            return _from_pod_range(source, bare)
        return _from_cluster_cidr(source, bare)
    except BadInput as error:
        return dataclasses.replace(bare, problem=str(error))


def _from_pod_range(source: PodRange, bare: Range) -> Range:
    spec = source.spec
    families = (("spec.ipv4", IPV4, spec.ipv4), ("spec.ipv6", IPV6, spec.ipv6))
    family_ranges = tuple(_parse_family(path, width, x) for path, width, x in families if x)
    if not family_ranges:
        raise BadInput("spec: needs ipv4, ipv6 or both")
    labels = spec.node_selector
    requirements = labels.requirements if labels else []
    return dataclasses.replace(
        bare,
        family_ranges=family_ranges,
        selector=NodeSelector([NodeSelectorTerm(requirements)]) if requirements else None,
        disabled=spec.disabled,
        allow_despite=frozenset(spec.allow_despite),
        # The CIDRs stay: a mistake in the selector must not orphan the range's Nodes.
        problem=next(labels.problems("spec.nodeSelector"), None) if labels else None,
    )


def _parse_family(path: str, width: int, family: IPv4Range | IPv6Range) -> FamilyRange:
    cidr = _cidr(f"{path}.cidr", family.cidr, width)
    if Block.parse(family.cidr.partition("/")[0], bare_address=True).start != cidr.start:
        raise BadInput(f"{path}.cidr: {family.cidr} has host bits set: the range is {cidr}")
    mask = family.node_mask_size
    if mask is None and width == IPV6:
        mask = podrange.DEFAULT_IPV6_MASK
    shortest, longest = max(1, cidr.prefix), width - podrange.MIN_HOST_BITS
    if mask is None and cidr.prefix > longest:
        raise BadInput(f"{path}.cidr: {cidr} is smaller than the smallest block, /{longest}")
    if mask is not None and not shortest <= mask <= longest:
        bounds = f"{shortest} to {longest}"
        raise BadInput(f"{path}.nodeMaskSize: {mask} does not fit {cidr}: it must be {bounds}")
    return FamilyRange(cidr, mask)


def _from_cluster_cidr(source: ClusterCidr, bare: Range) -> Range:
    try:
        spec = meta.convert(source.spec or {}, ClusterCidrSpec)
    except msgspec.ValidationError as error:
        raise BadInput(field_error(error, "spec")) from None
    families = (("spec.ipv4", IPV4, spec.ipv4), ("spec.ipv6", IPV6, spec.ipv6))
    cidrs = [_cidr(path, text, width) for path, width, text in families if text]
    if not cidrs:
        raise BadInput("spec: needs ipv4, ipv6 or both")
    fewest, most = clustercidr.MIN_HOST_BITS, min(cidr.width - cidr.prefix for cidr in cidrs)
    if not fewest <= spec.per_node_host_bits <= most:
        raise BadInput(
            f"spec.perNodeHostBits: {spec.per_node_host_bits} does not fit:"
            f" it must be at least {fewest}, and the range has {most} host bits"
        )
    selector = spec.node_selector
    if selector and (problem := next(selector.problems("spec.nodeSelector"), None)):
        raise BadInput(problem)
    allowed = source.metadata.annotations.get(clustercidr.ALLOW_DESPITE, "")
    return dataclasses.replace(
        bare,
        family_ranges=tuple(FamilyRange(x, x.width - spec.per_node_host_bits) for x in cidrs),
        selector=selector if selector and selector.node_selector_terms else None,
        edited=source.metadata.generation > 1,
        allow_despite=frozenset(allowed.replace(",", " ").split()),
    )


def _cidr(path: str, text: str, width: int) -> Block:
    try:
        cidr = Block.parse(text)
    except ValueError as error:
        raise BadInput(f"{path}: {error}") from None
    if cidr.width != width:
        raise BadInput(f"{path}: {text} is {cidr.family}, which is the wrong family")
    for special in SPECIAL_USE:
        if special.contains(cidr):
            raise BadInput(f"{path}: {text} lies in {special}, which pods cannot use")
    return cidr
