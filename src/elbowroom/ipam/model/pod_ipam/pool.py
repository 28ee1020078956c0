"""One IP family of a CNI's pool: its blocks, who holds them, and how many addresses are free."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from elbowroom.ipam.model.cluster_network import NetworkProblem
from elbowroom.kube.cidr import Block
from elbowroom.kube.errors import Failure
from elbowroom.kube.selectors import Labels

# The state of a pool for tunnels or load balancers.
NOT_FOR_PODS = "NotForPods"


class UnknownPools(Failure):
    """The CNI's pools cannot be counted."""


class Claim(NamedTuple):
    """A block that a node has claimed in a simulation."""

    # Its free addresses.
    size: int
    # The node that it was taken from.
    former: str | None
    # With this many addresses in use, the node needed it.
    used: int


@dataclass(eq=False)
class Pool:
    kind: str
    name: str
    width: int
    cidrs: tuple[Block, ...]
    # The prefix length of a block.
    mask: int
    # The addresses of a block that can be assigned.
    block_addresses: int
    selects_node: Callable[[Labels], bool] = lambda _: True
    # Why it gives pods no addresses.
    refusal: NetworkProblem | None = None
    # A node claims blocks ahead, until it has at least this many addresses to spare.
    preallocated: int = 0
    # Each block with its node, or with "".
    blocks: list[tuple[Block, str]] = field(default_factory=list)
    # How many blocks nobody holds, by their free addresses: a reservation makes those differ.
    unclaimed: Counter[int] = field(default_factory=Counter)
    # By node: its blocks, and the addresses in them that are in use and that are free.
    held: Counter[str] = field(default_factory=Counter)
    used: Counter[str] = field(default_factory=Counter)
    # Has no zeros, so that any key is a node to borrow from.
    spare: dict[str, int] = field(default_factory=dict)
    # The empty blocks that another node may take over, as their node and their free addresses.
    reclaimable: list[tuple[str, int]] = field(default_factory=list)
    claims: dict[str, list[Claim]] = field(default_factory=dict)

    def hold(self, block: Block, node: str, used: int, free: int) -> None:
        self.blocks.append((block, node))
        self.held[node] += 1
        self.used[node] += used
        self.add_spare(node, free)

    def add_spare(self, node: str, count: int) -> None:
        if left := self.spare.get(node, 0) + count:
            self.spare[node] = left
        else:
            self.spare.pop(node, None)

    def contains(self, block: Block) -> bool:
        return any(cidr.contains(block) for cidr in self.cidrs)

    def count_unclaimed(self, reserved: Iterable[Block] = ()) -> None:
        """Fill `unclaimed` once all blocks are held. `reserved` must not overlap each other."""
        host_bits = self.width - self.mask
        reserved = [x for x in reserved if any(map(x.overlaps, self.cidrs))]
        blocks = [block for block, _ in self.blocks]
        # What is as large as a block or larger is counted by its size, as it may be very large.
        wide = outermost(
            [
                *(x for x in blocks if x.prefix < self.mask),
                *(x for x in reserved if x.prefix <= self.mask),
            ]
        )
        taken = {x.start >> host_bits for x in blocks if x.prefix >= self.mask}
        lost: Counter[int] = Counter()
        for each in reserved:
            if each.prefix > self.mask and each.start >> host_bits not in taken:
                lost[each.start >> host_bits] += each.size
        whole = sum(cidr.size >> host_bits for cidr in self.cidrs)
        for each in wide:
            whole -= (
                sum(min(x.size, each.size) for x in self.cidrs if x.overlaps(each)) >> host_bits
            )
            first, end = each.start >> host_bits, each.end >> host_bits
            taken = {index for index in taken if not first <= index < end}
            lost = Counter({index: x for index, x in lost.items() if not first <= index < end})
        sizes = Counter(self.block_addresses - count for count in lost.values())
        sizes[self.block_addresses] += whole - len(taken) - len(lost)
        self.unclaimed = Counter({size: x for size, x in sizes.items() if size > 0 and x > 0})

    @property
    def has_pods(self) -> bool:
        """Whether pods may have addresses from it, now or later."""
        return not self.refusal or (bool(self.blocks) and self.refusal.reason != NOT_FOR_PODS)

    @property
    def free_blocks(self) -> int:
        return self.unclaimed.total() + len(self.still_empty())

    @property
    def unclaimed_addresses(self) -> int:
        return sum(size * count for size, count in self.unclaimed.items())

    def still_empty(self) -> list[tuple[str, int]]:
        """Return `reclaimable`, without the blocks that simulated pods have needed since."""
        seen: Counter[str] = Counter()
        found = []
        for node, size in self.reclaimable:
            if seen[node] + size <= self.spare.get(node, 0):
                seen[node] += size
                found.append((node, size))
        return found


def outermost(blocks: Iterable[Block]) -> list[Block]:
    """Sort the blocks, and leave out those that lie inside another."""
    found: list[Block] = []
    for block in sorted(blocks):
        if not (found and found[-1].contains(block)):
            found.append(block)
    return found
