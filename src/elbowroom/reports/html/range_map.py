"""Draws a range as a grid of equal cells. The cost follows the podCIDRs, not the range's size."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from elbowroom.cluster import wording
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.ipam.model import address_capacity, cluster_network
from elbowroom.ipam.model.calico import kinds as calico
from elbowroom.ipam.model.pod_ipam.supply import RangeReport
from elbowroom.ipam.model.ranges import SPECIAL_USE
from elbowroom.kube.cidr import Block, parse_valid
from elbowroom.kube.objects.node import ALL_NODES

COLUMNS = 32
_MOST_CELL_BITS = 8


@dataclass(frozen=True, order=True)
class UsedCidr:
    block: Block
    holder: str
    # True for a podCIDR. False for addresses that are only excluded, such as those of Services.
    by_node: bool


@dataclass
class Cell:
    index: int
    block: Block
    taken: int = 0
    by_node: bool = False
    holders: list[str] = field(default_factory=list)

    @property
    def share(self) -> float:
        return self.taken / self.block.size

    @property
    def label(self) -> str:
        part = "" if self.taken == self.block.size else f", {wording.percent(self.share)} taken"
        return f"{self.block}{part}: {wording.listed(self.holders, most=3)}"


@dataclass(frozen=True)
class RangeMap:
    cidr: Block
    mask: int
    cell_prefix: int
    # Only the cells that are at least partly taken.
    cells: list[Cell]

    @property
    def count(self) -> int:
        return 1 << (self.cell_prefix - self.cidr.prefix)

    @property
    def columns(self) -> int:
        return min(self.count, COLUMNS)

    @property
    def scale(self) -> str:
        blocks = 1 << (self.mask - self.cell_prefix)
        size = f"{wording.number(blocks)} blocks" if blocks > 1 else "one block"
        return f"each square is {size} of /{self.mask}"


def taken_in(snapshot: Snapshot) -> list[UsedCidr]:
    """Return the CIDRs in use, sorted by address, without those that lie inside another."""
    services = cluster_network.network_of(snapshot).service_ranges
    found = [UsedCidr(block, "Services", False) for block in services]
    found += [UsedCidr(block, "special use", False) for block in SPECIAL_USE]
    ipam = address_capacity.capacity_of(snapshot)
    found += [UsedCidr(block, node or "no node", True) for block, node in ipam.supply.held_blocks()]
    if ipam.pools:
        # A CNI leaves out only what is reserved.
        found = [each for each in found if each.by_node]
        found += [UsedCidr(block, "reserved", False) for block in calico.reserved_in(snapshot)]
    for node in () if ipam.pools else snapshot[ALL_NODES]:
        found += [
            UsedCidr(ip, f"the address of {node.name}", False) for ip in parse_valid(node.ips)
        ]
    return list(_outermost(sorted(found)))


def _outermost(ordered: Iterable[UsedCidr]) -> Iterator[UsedCidr]:
    last = None
    for each in ordered:
        if last is None or not last.contains(each.block):
            last = each.block
            yield each


def maps_of(report: RangeReport, taken: Sequence[UsedCidr]) -> list[RangeMap]:
    """Return a map for each IP family of the range."""
    masks = [int(size.lstrip("/")) for size in report.block_size.split(",") if size]
    cidrs = parse_valid(report.cidrs)
    return [_map(cidr, mask, taken) for cidr, mask in zip(cidrs, masks, strict=False)]


def _map(cidr: Block, mask: int, taken: Sequence[UsedCidr]) -> RangeMap:
    prefix = min(mask, cidr.prefix + _MOST_CELL_BITS)
    size = 1 << (cidr.width - prefix)
    cells: dict[int, Cell] = {}
    for each in _overlapping(cidr, taken):
        start, end = max(each.block.start, cidr.start), min(each.block.end, cidr.end)
        for index in range((start - cidr.start) // size, (end - 1 - cidr.start) // size + 1):
            block = Block(cidr.width, cidr.start + index * size, prefix)
            cell = cells.setdefault(index, Cell(index, block))
            cell.taken += min(end - start, size)
            cell.by_node |= each.by_node
            cell.holders.append(each.holder)
    return RangeMap(cidr, mask, prefix, list(cells.values()))


def _overlapping(cidr: Block, taken: Sequence[UsedCidr]) -> Sequence[UsedCidr]:
    first = bisect_right(
        taken, (cidr.width, cidr.start), key=lambda x: (x.block.width, x.block.end)
    )
    last = bisect_left(taken, (cidr.width, cidr.end), key=lambda x: (x.block.width, x.block.start))
    return taken[first:last]
