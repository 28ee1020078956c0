"""The supply of a cluster whose CNI takes addresses from each Node's podCIDRs."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

from elbowroom.ipam.model.allocation_failures import AllocationFailure
from elbowroom.ipam.model.cidr_allocator import CidrAllocator
from elbowroom.ipam.model.cluster_network import NetworkProblem
from elbowroom.ipam.model.conditions import range_condition
from elbowroom.ipam.model.pod_ipam.supply import Grant, Ipam, RangeReport, Refusal, Unit, Usage
from elbowroom.kube.cidr import IPV4, Block, parse_valid
from elbowroom.kube.objects.node import Node


@dataclass(frozen=True)
class NodeCidrs:
    name: ClassVar[Ipam] = "podCIDR"
    unit: ClassVar[Unit] = "blocks"

    allocator: CidrAllocator
    nodes: Sequence[Node]
    # Why some Nodes' podCIDRs are not known.
    unread: str | None
    # Why a network component refuses its settings.
    rejection: str | None

    def ranges(self) -> list[RangeReport]:
        return list(map(self._report, self.allocator.effective_ranges))

    def usage(self) -> Usage:
        used = sum(self.allocator.usage(key).nodes for key in self.allocator.effective_ranges)
        if self.rejection:
            # A range whose flags cannot be parsed counts no node.
            used = sum(bool(node.pod_cidrs) for node in self.nodes)
        return Usage(used, self.allocator.total_free_blocks())

    def warnings(self) -> list[str]:
        ranges = self.allocator.effective_ranges.values()
        return list(dict.fromkeys(x.message for each in ranges for x in each.warnings))

    def held_blocks(self) -> Iterator[tuple[Block, str]]:
        return ((x, node.name) for node in self.nodes for x in parse_valid(node.pod_cidrs))

    def lacks_addresses(self, node: Node) -> bool:
        return not (node.pod_cidrs or node.terminating)

    def choose(self, node: Node) -> Grant | Refusal:
        return self._answer(node, reserve=False)

    def reserve(self, node: Node) -> Grant | Refusal:
        return self._answer(node, reserve=True)

    def waiting(self, nodes: Iterable[Node]) -> dict[str, Grant | Refusal]:
        bare = sorted(filter(self.lacks_addresses, nodes), key=lambda node: node.name)
        # With no range, a Ready node without a podCIDR shows that the CNI does not use podCIDRs.
        if not self.allocator.effective_ranges and any(node.ready for node in bare):
            return {}
        answers = {node.name: self.reserve(node) for node in bare}
        for node in bare:
            self.allocator.withdraw(node)
        return answers

    def remaining_nodes(self, like: Node | None) -> tuple[int, Refusal]:
        if like is None:
            reason = self.rejection or "no range has a free block: add a PodRange"
            return self.allocator.total_free_blocks(), Refusal(reason)
        count, failure = self.allocator.remaining_for(like)
        return count, Refusal(failure.message)

    def _answer(self, node: Node, *, reserve: bool) -> Grant | Refusal:
        choice = self.allocator.choose(node)
        if isinstance(choice, AllocationFailure):
            return Refusal(choice.message)
        if reserve:
            self.allocator.observe(node)
            self.allocator.reserve(node, choice)
        range = self.allocator.effective_ranges[choice.range_key].range
        return Grant(range.name, "its allocator" if range.foreign else "the operator", choice.cidrs)

    def _report(self, key: str) -> RangeReport:
        effective, usage = self.allocator.effective_ranges[key], self.allocator.usage(key)
        state = range_condition(effective, usage)
        if self.unread and not effective.refusal:
            state = NetworkProblem("Unknown", self.unread)
        masks = [int(size.lstrip("/")) for size in usage.block_size.split(",") if size]
        # The network's address and the gateway are lost, and in IPv4 the broadcast address.
        usable = [
            max(0, 2 ** (cidr.width - mask) - 2 - (cidr.width == IPV4))
            for cidr, mask in zip(effective.range.cidrs, masks, strict=False)
        ]
        return RangeReport(
            name=effective.range.name,
            kind=effective.range.kind,
            cidrs=list(map(str, effective.range.cidrs)),
            block_size=usage.block_size,
            nodes=None if self.unread else usage.nodes,
            free_blocks=None if self.unread else usage.free_blocks,
            ready=effective.refusal is None,
            state=state.reason,
            message=state.message,
            used_blocks=None if self.unread else usage.nodes,
            free_addresses=None if self.unread else usage.free_blocks * min(usable, default=0),
        )
