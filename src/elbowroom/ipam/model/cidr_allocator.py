"""Tracks which Node holds which podCIDRs, and chooses the next ones."""

import functools
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from elbowroom.api import podrange
from elbowroom.ipam.model import allocation_failures
from elbowroom.ipam.model.address_space import AddressSpace
from elbowroom.ipam.model.allocation_failures import AllocationFailure
from elbowroom.ipam.model.cluster_network import ClusterNetwork
from elbowroom.ipam.model.effective_ranges import EffectiveRange, effective_range
from elbowroom.ipam.model.ranges import SPECIAL_USE, FamilyRange, Range
from elbowroom.kube.cidr import Block, parse_valid
from elbowroom.kube.objects.node import Node

_NO_NODE = Node()
_Blocks = tuple[Block, ...]


@dataclass(frozen=True)
class Allocation:
    range_key: str
    # In the order of the node's podCIDRs.
    blocks: _Blocks

    @functools.cached_property
    def cidrs(self) -> tuple[str, ...]:
        return tuple(map(str, self.blocks))


@dataclass(frozen=True)
class RangeUsage:
    nodes: int
    free_blocks: int
    # The size of block that `free_blocks` counts, for each family.
    masks: tuple[int, ...]

    @property
    def block_size(self) -> str:
        return ",".join(f"/{mask}" for mask in self.masks)


@dataclass
class AllocatorChanges:
    """What has changed since the last `take_changes`, for the controllers to act on."""

    # Ranges whose figures or state may differ.
    ranges: set[str] = field(default_factory=set)
    freed: bool = False
    config_changed: bool = False


@dataclass(slots=True)
class _NodeEntry:
    node: Node
    blocks: _Blocks = ()
    addresses: _Blocks = ()
    # Blocks that are reserved for the Node, and may or may not have been written to it.
    reserved: Allocation | None = None
    # The key of the range that the Node counts towards, and the Node's mask there.
    counted: tuple[str, int] | None = None


class CidrAllocator:
    """The allocation state. Nodes are keyed by UID, and observing one twice changes nothing."""

    def __init__(self, network_config: ClusterNetwork | None = None) -> None:
        self.effective_ranges: dict[str, EffectiveRange] = {}
        self.network_config = network_config or ClusterNetwork()
        self._space = AddressSpace((*SPECIAL_USE, *self.network_config.service_ranges))
        self._entries: dict[str, _NodeEntry] = {}
        self._masks_held: dict[str, Counter[int]] = {}
        self._cursors: dict[str, dict[int, int]] = {}
        self._changes = AllocatorChanges()

    def take_changes(self) -> AllocatorChanges:
        changes, self._changes = self._changes, AllocatorChanges()
        return changes

    def set_network(self, network_config: ClusterNetwork) -> None:
        if network_config != self.network_config:
            self._replace(self.network_config.service_ranges, network_config.service_ranges)
            self.network_config = network_config
            for effective in self.effective_ranges.values():
                self._set_effective(effective.range)

    def set_range(self, range: Range) -> None:
        old = self.effective_ranges.get(range.key)
        if old is None or old.range != range:
            self._set_effective(range)
            before = (old.range.family_ranges, old.range.selector) if old else None
            if before != (range.family_ranges, range.selector):
                self._recount(range)

    def remove_range(self, key: str) -> None:
        if old := self.effective_ranges.pop(key, None):
            self._recount(old.range)
            self._masks_held.pop(key, None)
            self._cursors.pop(key, None)
            self._changes.config_changed = True

    def observe(self, node: Node) -> None:
        entry = self._entries.get(node.uid)
        before = entry.node if entry else _NO_NODE
        entry = self._entries.setdefault(node.uid, entry or _NodeEntry(node))
        entry.node = node
        if node.status.addresses != before.status.addresses:
            addresses = parse_valid(node.ips)
            self._replace(entry.addresses, addresses)
            entry.addresses = addresses
        if node.pod_cidrs != before.pod_cidrs:
            if entry.reserved and entry.reserved.cidrs == node.pod_cidrs:
                entry.reserved = None
            else:
                # podCIDRs are immutable, so a patch with the reserved blocks can no longer succeed.
                self._assign(entry, parse_valid(node.pod_cidrs), None)

    def forget(self, node: Node) -> None:
        """Free the blocks of a Node that is gone. A terminating Node may still run pods."""
        if entry := self._entries.pop(node.uid, None):
            self._assign(entry, (), None)
            self._replace(entry.addresses, ())

    def choose(self, node: Node) -> Allocation | AllocationFailure:
        """Return the Node's next blocks, one for each IP family of a range, or why it gets none."""
        full: list[tuple[EffectiveRange, int]] = []
        refusing: list[EffectiveRange] = []
        for effective in self._ranked(node):
            if effective.refusal:
                refusing.append(effective)
                continue
            name = effective.range.name
            if not effective.range.has_finalizer:
                return AllocationFailure(f"{name} is being set up", transient=True)
            if effective.family_ranges[0].mask is None and node.pod_capacity is None:
                cause = f"{name} sizes blocks by pod capacity, and the node has reported none"
                return AllocationFailure(f"{cause}: start its kubelet, or set nodeMaskSize")
            needed = [(x, x.mask or x.mask_for(node.pod_capacity)) for x in effective.family_ranges]
            found = [self._find(effective, family, mask) for family, mask in needed]
            if None not in found:
                return Allocation(effective.range.key, self._in_order(filter(None, found)))
            full.append((effective, needed[found.index(None)][1]))
        return self._no_block(full, refusing)

    def _no_block(
        self, full: list[tuple[EffectiveRange, int]], refusing: list[EffectiveRange]
    ) -> AllocationFailure:
        invalid = [x for x in self.effective_ranges.values() if not x.range.family_ranges]
        return allocation_failures.no_block(full, refusing if full or refusing else invalid)

    def reserve(self, node: Node, allocation: Allocation) -> None:
        self._assign(self._entries[node.uid], allocation.blocks, allocation)
        self._cursors[allocation.range_key] = {x.width: x.end for x in allocation.blocks}

    def reserved(self, node: Node) -> Allocation | None:
        entry = self._entries.get(node.uid)
        return entry.reserved if entry else None

    def is_valid(self, node: Node, allocation: Allocation) -> bool:
        """Whether the reservation is still valid, after all that has changed since it was made."""
        effective, blocks = self.effective_ranges.get(allocation.range_key), allocation.blocks
        return (
            effective is not None
            and effective.refusal is None
            and effective.range.rank(node) is not None
            and all(any(x.cidr.contains(each) for x in effective.family_ranges) for each in blocks)
            and not any(map(self._space.is_shared, blocks))
            and blocks == self._in_order(blocks)
        )

    def withdraw(self, node: Node) -> None:
        """Release the Node's reservation. No patch with those blocks may still be in flight."""
        if self.reserved(node):
            self._assign(self._entries[node.uid], (), None)

    def usage(self, key: str) -> RangeUsage:
        effective = self.effective_ranges[key]
        held = self._masks_held.get(key, Counter())
        masks = tuple(_usual_mask(family, held) for family in effective.family_ranges)
        free = 0 if effective.refusal else _count_free(self._space, effective, masks)
        return RangeUsage(held.total(), free, masks)

    def total_free_blocks(self) -> int:
        """Count all free blocks. Shared addresses count once, in the largest blocks that fit."""
        space, total = self._space.copy(), 0
        usable = [key for key, each in self.effective_ranges.items() if not each.refusal]
        for masks, key in sorted((self.usage(key).masks, key) for key in usable):
            total += _take_free(space, self.effective_ranges[key], masks)
        return total

    def remaining_for(self, node: Node) -> tuple[int, AllocationFailure]:
        """Return how many more Nodes like this one would get blocks, and why the next would not."""
        ranked = self._ranked(node)
        usable = [effective for effective in ranked if not effective.refusal]
        # Ranges may share addresses, which must count once.
        space = self._space.copy() if len(usable) > 1 else self._space
        count = _count_free if space is self._space else _take_free
        total, full = 0, []
        for effective in usable:
            masks = tuple(family.mask_for(node.pod_capacity) for family in effective.family_ranges)
            total += count(space, effective, masks)
            full.append((effective, masks[0]))
        return total, self._no_block(full, [x for x in ranked if x.refusal])

    def _in_order(self, blocks: Iterable[Block]) -> _Blocks:
        return tuple(sorted(blocks, key=lambda x: x.width != self.network_config.first_family))

    def _find(self, effective: EffectiveRange, family: FamilyRange, mask: int) -> Block | None:
        others = (x for each in self.effective_ranges.values() for x in each.family_ranges)
        neighbours = (x.mask_for(None) for x in others if x.cidr.overlaps(family.cidr))
        cursor = self._cursors.get(effective.range.key, {}).get(family.cidr.width, 0)
        return self._space.find(family.cidr, mask, cursor, neighbours)

    def _ranked(self, node: Node) -> list[EffectiveRange]:
        valid = (each for each in self.effective_ranges.values() if each.family_ranges)
        ranks = [(rank, each) for each in valid if (rank := each.range.rank(node))]
        return [effective for _, effective in sorted(ranks, key=lambda pair: pair[0])]

    def _set_effective(self, range: Range) -> None:
        self.effective_ranges[range.key] = effective_range(range, self.network_config)
        self._changes.ranges.add(range.key)
        self._changes.config_changed = True

    def _assign(self, entry: _NodeEntry, blocks: _Blocks, reserved: Allocation | None) -> None:
        self._replace(entry.blocks, blocks)
        entry.blocks, entry.reserved = blocks, reserved
        self._count(entry)

    def _replace(self, old: Iterable[Block], new: Iterable[Block]) -> None:
        before, after = set(old), set(new)
        for block in after - before:
            self._space.take(block)
        for block in before - after:
            self._space.release(block)
            self._changes.freed = True
        for block in before ^ after:
            for key, each in self.effective_ranges.items():
                if each.range.overlaps(block):
                    self._changes.ranges.add(key)

    def _recount(self, changed: Range) -> None:
        for entry in self._entries.values():
            was_counted = entry.counted and entry.counted[0] == changed.key
            if was_counted or any(map(changed.overlaps, entry.blocks)):
                self._count(entry)

    def _count(self, entry: _NodeEntry) -> None:
        owner = self._owner(entry) if entry.blocks else None
        counted = (owner, min(entry.blocks).prefix) if owner else None
        for share, step in ((entry.counted, -1), (counted, 1)):
            if share and counted != entry.counted:
                self._masks_held.setdefault(share[0], Counter())[share[1]] += step
                self._changes.ranges.add(share[0])
        entry.counted = counted

    def _owner(self, entry: _NodeEntry) -> str | None:
        """Return the key of the range that allocated the blocks, or else of the likeliest one."""
        node, blocks = entry.node, entry.blocks
        reserved_in = entry.reserved.range_key if entry.reserved else None
        key = reserved_in or node.metadata.annotations.get(podrange.RANGE_ANNOTATION, "")
        named = self.effective_ranges.get(key)
        if named and any(map(named.range.overlaps, blocks)):
            return named.range.key

        def mismatch(range: Range) -> tuple[object, ...]:
            exact = sum(
                family.cidr.contains(block) and family.mask_for(node.pod_capacity) == block.prefix
                for family in range.family_ranges
                for block in blocks
            )
            rank = range.rank(node)
            return -exact, rank is None, rank or range.key

        ranges = (each.range for each in self.effective_ranges.values())
        best = min((x for x in ranges if any(map(x.overlaps, blocks))), key=mismatch, default=None)
        return best.key if best else None


def _usual_mask(family: FamilyRange, held: Counter[int]) -> int:
    if family.mask is not None:
        return family.mask
    commonest = max(+held, key=lambda mask: (held[mask], -mask), default=family.mask_for(None))
    return max(commonest, family.cidr.prefix)


def _count_free(space: AddressSpace, effective: EffectiveRange, masks: tuple[int, ...]) -> int:
    pairs = zip(effective.family_ranges, masks, strict=True)
    return min(space.count_free(family.cidr, mask) for family, mask in pairs)


def _take_free(space: AddressSpace, effective: EffectiveRange, masks: tuple[int, ...]) -> int:
    count = _count_free(space, effective, masks)
    for family, mask in zip(effective.family_ranges, masks, strict=True):
        space.take_many(family.cidr, mask, count)
    return count
