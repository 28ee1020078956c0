from typing import Annotated, Literal

from msgspec import field

from elbowroom.api import common
from elbowroom.api.common import GROUP, LIST_SET, NO_HOST_BITS, Column, bounded, doc, rule
from elbowroom.kube.meta import Json, Object, Struct
from elbowroom.kube.resource import Query
from elbowroom.kube.selectors import LabelSelector

FINALIZER = f"{GROUP}/blocks-in-use"
# An annotation on a Node: the range that its podCIDR came from, as `Kind/name`.
RANGE_ANNOTATION = f"{GROUP}/pod-range"
# A smaller block has no address left after network, gateway and broadcast.
MIN_HOST_BITS = 2
DEFAULT_IPV6_MASK = 64

Hazard = Literal["AnotherAllocator", "OutsideFlannelNetwork", "ServiceRangeUnknown"]


def _cidr_rules(family: int, example: str) -> list[Json]:
    host_bits = "has host bits set: give the first address of the range"
    return [
        rule("isCIDR(self)", f"is not a CIDR such as {example}"),
        rule(f"!isCIDR(self) || cidr(self).ip().family() == {family}", f"must be IPv{family}"),
        rule(f"!isCIDR(self) || {NO_HOST_BITS}", host_bits),
        rule("self == oldSelf", "cannot be changed: add another PodRange, and delete this one"),
    ]


_FAMILY_IS_FIXED = "cannot be added or removed: add another PodRange, and delete this one"
_MASK_FITS = rule(
    "!has(self.nodeMaskSize) || !isCIDR(self.cidr)"
    " || self.nodeMaskSize >= cidr(self.cidr).prefixLength()",
    "does not fit: a node's block cannot be larger than the range",
    "nodeMaskSize",
)
_DEFAULT_MASK_FITS = rule(
    "has(self.nodeMaskSize) || !isCIDR(self.cidr)"
    f" || cidr(self.cidr).prefixLength() <= {DEFAULT_IPV6_MASK}",
    f"is needed, because the default /{DEFAULT_IPV6_MASK} is larger than the range",
    "nodeMaskSize",
)


class IPv4Range(Struct):
    cidr: Annotated[
        str,
        doc(
            "The addresses. Cannot be changed.",
            *_cidr_rules(4, "10.3.0.0/20"),
            rule(
                "!isCIDR(self) || cidr(self).ip().family() != 4 || cidr(self).prefixLength() <= 30",
                "is smaller than the smallest block, /30",
            ),
            maxLength=64,
        ),
    ]
    node_mask_size: Annotated[
        int | None,
        bounded(
            "The prefix length of each node's block. If absent, each node gets the smallest"
            " block with twice its pod capacity. A change affects only later blocks.",
            1,
            32 - MIN_HOST_BITS,
        ),
    ] = None


class IPv6Range(Struct):
    cidr: Annotated[
        str, doc("The addresses. Cannot be changed.", *_cidr_rules(6, "fd00:3::/48"), maxLength=64)
    ]
    node_mask_size: Annotated[
        int | None,
        bounded(
            "The prefix length of each node's block; 64 if absent."
            " A change affects only later blocks.",
            1,
            128 - MIN_HOST_BITS,
        ),
    ] = None


class PodRangeSpec(Struct):
    ipv4: Annotated[IPv4Range | None, doc("The IPv4 addresses to cut up.", _MASK_FITS)] = None
    ipv6: Annotated[
        IPv6Range | None, doc("The IPv6 addresses to cut up.", _MASK_FITS, _DEFAULT_MASK_FITS)
    ] = None
    node_selector: Annotated[
        LabelSelector | None, doc("The nodes that may take a block. If absent, all nodes.")
    ] = None
    disabled: Annotated[bool, doc("If true, the range gives no more blocks.")] = False
    allow_despite: Annotated[
        list[Hazard],
        doc(
            "Hazards in spite of which the range gives blocks. A block cannot be taken back.",
            **LIST_SET,
        ),
    ] = []


class PodRangeStatus(common.BaseStatus):
    nodes: Annotated[int | None, doc("The nodes that hold a block of this range.")] = None
    free_blocks: Annotated[
        int | None, doc("The blocks of blockSize that the range can still give.")
    ] = None
    block_size: Annotated[str, doc("The size of block that freeBlocks counts.")] = ""
    operator_namespace: common.OperatorNamespace = ""


class PodRange(Object, kw_only=True):
    spec: Annotated[
        PodRangeSpec,
        doc(
            "The addresses, and who gets them.",
            rule("has(self.ipv4) || has(self.ipv6)", "needs ipv4, ipv6 or both"),
            rule("has(self.ipv4) == has(oldSelf.ipv4)", _FAMILY_IS_FIXED, "ipv4"),
            rule("has(self.ipv6) == has(oldSelf.ipv6)", _FAMILY_IS_FIXED, "ipv6"),
        ),
    ]
    status: Annotated[PodRangeStatus, doc("How much is used, and what is left.")] = field(
        default_factory=PodRangeStatus
    )


POD_RANGES = common.our_resource(PodRange, "podranges")
ALL_POD_RANGES = Query(POD_RANGES)
KIND = common.CrdDefinition(
    POD_RANGES,
    "A range of pod addresses, from which each new node takes one block as its podCIDR.",
    (
        Column("IPv4", ".spec.ipv4.cidr"),
        Column("IPv6", ".spec.ipv6.cidr"),
        Column("Block", ".status.blockSize"),
        Column("Nodes", ".status.nodes", "integer"),
        Column("Free", ".status.freeBlocks", "integer"),
        Column("Warning", '.status.conditions[?(@.type=="Warning")].reason', wide=True),
    ),
)
