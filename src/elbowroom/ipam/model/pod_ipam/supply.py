"""What reports, the autoscaler and rolls ask about pod addresses, whoever assigns them."""

from collections.abc import Iterable
from typing import Literal, NamedTuple, Protocol

import msgspec

from elbowroom.kube.cidr import Block
from elbowroom.kube.objects.node import Node

Ipam = Literal["podCIDR", "calico", "cilium"]
Unit = Literal["blocks", "addresses"]


class RangeReport(msgspec.Struct, rename="camel"):
    name: str
    kind: str
    cidrs: list[str]
    # One for each of `cidrs`, separated by commas.
    block_size: str
    nodes: int | None
    free_blocks: int | None
    ready: bool
    state: str
    message: str
    used_blocks: int | None = None
    used_addresses: int | None = None
    # For a range of podCIDRs, only those in its free blocks.
    free_addresses: int | None = None


class Usage(NamedTuple):
    used_blocks: int
    free_blocks: int
    used_addresses: int | None = None
    free_addresses: int | None = None


class Grant(NamedTuple):
    """A node can get addresses."""

    # The name of the range or pool.
    source: str
    # Who must act for that.
    allocator: str
    pod_cidrs: tuple[str, ...] = ()


class Refusal(NamedTuple):
    # The cause, and the fix.
    message: str


class AddressSupply(Protocol):
    """Pure, and made from one snapshot. Only `reserve` changes it."""

    @property
    def name(self) -> Ipam: ...

    @property
    def unit(self) -> Unit:
        """What runs out: blocks, or single addresses if nodes can borrow them."""

    def ranges(self) -> list[RangeReport]: ...

    def usage(self) -> Usage: ...

    def warnings(self) -> list[str]: ...

    def held_blocks(self) -> Iterable[tuple[Block, str]]:
        """Yield each block with the name of its node, or "" if it is held by none."""

    def lacks_addresses(self, node: Node) -> bool:
        """Whether the node has yet to get addresses, and so needs `reserve`."""

    def choose(self, node: Node) -> Grant | Refusal:
        """Say whether the node can get addresses."""

    def reserve(self, node: Node) -> Grant | Refusal:
        """Do as `choose`, and take what the node needs to run its first pod."""

    def waiting(self, nodes: Iterable[Node]) -> dict[str, Grant | Refusal]:
        """Return the answer for each of the nodes that waits for addresses. Nothing changes."""

    def remaining_nodes(self, like: Node | None) -> tuple[int, Refusal]:
        """Count the new nodes like this one, or of any kind, and say what stops the next."""
