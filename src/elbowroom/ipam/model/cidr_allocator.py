"""Who holds which pod addresses, and which block a node gets next."""

import functools
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from elbowroom.api import podrange
from elbowroom.ipam.model import allocation_failures
from elbowroom.ipam.model.address_space import AddressSpace
from elbowroom.ipam.model.allocation_failures import AllocationFailure
from elbowroom.ipam.model.cluster_network import ClusterNetwork
from elbowroom.ipam.model.effective_ranges import EffectiveRange, offer_of
from elbowroom.ipam.model.ranges import SPECIAL_USE, FamilyRange, Range
from elbowroom.kube.cidr import Block, parse_valid
from elbowroom.kube.objects.node import Node

_NO_NODE = Node()


@dataclass(frozen=True)
class Allocation:
    range_key: str
    # In the order of the node's podCIDRs.
    blocks: tuple[Block, ...]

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
    """What the last operations did, for the caller to act on."""

    # Ranges whose figures or state may differ.
    ranges: set[str] = field(default_factory=set)
    freed: bool = False
    offers_changed: bool = False


@dataclass(slots=True)
class _Holder:
    node: Node
    blocks: tuple[Block, ...] = ()
    addresses: tuple[Block, ...] = ()
    # Blocks that are promised to the node, and may or may not have been written to it.
    reserve: Allocation | None = None
    # The range that it counts for, and the mask that it has there.
    counted: tuple[str, int] | None = None


class CidrAllocator:
    """Nodes are keyed by UID, and showing one twice changes nothing."""

    def __init__(self, network_config: ClusterNetwork | None = None) -> None:
        self.effective_ranges: dict[str, EffectiveRange] = {}
        self.network_config = network_config or ClusterNetwork()
        self._space = AddressSpace((*SPECIAL_USE, *self.network_config.service_ranges))
        self._holders: dict[str, _Holder] = {}
        self._masks_held: dict[str, Counter[int]] = {}
        self._cursors: dict[str, dict[int, int]] = {}
        self._changes = AllocatorChanges()

    def take_changes(self) -> AllocatorChanges:
        changes, self._changes = self._changes, AllocatorChanges()
        return changes

    def set_surroundings(self, network_config: ClusterNetwork) -> None:
        if network_config != self.network_config:
            self._swap(self.network_config.service_ranges, network_config.service_ranges)
            self.network_config = network_config
            for offer in self.effective_ranges.values():
                self._set_offer(offer.range)

    def set_range(self, range: Range) -> None:
        old = self.effective_ranges.get(range.key)
        if old is None or old.range != range:
            self._set_offer(range)
            if old is None or (old.range.family_ranges, old.range.selector) != (
                range.family_ranges,
                range.selector,
            ):
                self._recount(range)

    def remove_range(self, key: str) -> None:
        if old := self.effective_ranges.pop(key, None):
            self._recount(old.range)
            self._masks_held.pop(key, None)
            self._cursors.pop(key, None)
            self._changes.offers_changed = True

    def observe(self, node: Node) -> None:
        holder = self._holders.get(node.uid)
        before = holder.node if holder else _NO_NODE
        holder = self._holders.setdefault(node.uid, holder or _Holder(node))
        holder.node = node
        if node.status.addresses != before.status.addresses:
            addresses = parse_valid(node.ips)
            self._swap(holder.addresses, addresses)
            holder.addresses = addresses
        if node.pod_cidrs != before.pod_cidrs:
            if holder.reserve and holder.reserve.cidrs == node.pod_cidrs:
                holder.reserve = None
            else:
                # Blocks are written once, so whatever was promised can no longer land.
                self._hold(holder, parse_valid(node.pod_cidrs), None)

    def forget(self, node: Node) -> None:
        """For a Node that is gone. One that is only being deleted may still run pods."""
        if holder := self._holders.pop(node.uid, None):
            self._hold(holder, (), None)
            self._swap(holder.addresses, ())

    def choose(self, node: Node) -> Allocation | AllocationFailure:
        """The next blocks for the node: one of each of a range's families, or none."""
        full: list[tuple[EffectiveRange, int]] = []
        refusing: list[EffectiveRange] = []
        for offer in self._ranked(node, self.effective_ranges.values()):
            if offer.refusal:
                refusing.append(offer)
                continue
            if not offer.range.protected:
                return AllocationFailure(f"{offer.range.name} is being set up", brief=True)
            if offer.family_ranges[0].mask is None and node.pod_capacity is None:
                return AllocationFailure(
                    f"{offer.range.name} sizes blocks by pod capacity, and the node has reported"
                    " none: start its kubelet, or set nodeMaskSize"
                )
            wanted = [
                (cut, cut.mask or cut.mask_for(node.pod_capacity)) for cut in offer.family_ranges
            ]
            found = [self._find(offer, cut, mask) for cut, mask in wanted]
            if None not in found:
                return Allocation(offer.range.key, self._in_order(filter(None, found)))
            full.append((offer, wanted[found.index(None)][1]))
        invalid = [
            offer for offer in self.effective_ranges.values() if not offer.range.family_ranges
        ]
        return allocation_failures.no_block(full, refusing if full or refusing else invalid)

    def reserve(self, node: Node, grant: Allocation) -> None:
        self._hold(self._holders[node.uid], grant.blocks, grant)
        self._cursors[grant.range_key] = {block.width: block.end for block in grant.blocks}

    def reserved(self, node: Node) -> Allocation | None:
        holder = self._holders.get(node.uid)
        return holder.reserve if holder else None

    def still_stands(self, node: Node, grant: Allocation) -> bool:
        """Whether the promise would be made again, after all that has changed since."""
        offer = self.effective_ranges.get(grant.range_key)
        return (
            offer is not None
            and offer.refusal is None
            and offer.range.rank(node) is not None
            and all(
                any(cut.cidr.contains(block) for cut in offer.family_ranges)
                for block in grant.blocks
            )
            and not any(map(self._space.is_shared, grant.blocks))
            and grant.blocks == self._in_order(grant.blocks)
        )

    def withdraw(self, node: Node) -> None:
        """Call this only once no write of the promised blocks can still land."""
        if self.reserved(node):
            self._hold(self._holders[node.uid], (), None)

    def usage(self, key: str) -> RangeUsage:
        offer = self.effective_ranges[key]
        held = self._masks_held.get(key, Counter())
        masks = tuple(_usual_mask(cut, held) for cut in offer.family_ranges)
        free = 0 if offer.refusal else _count_free(self._space, offer.family_ranges, masks)
        return RangeUsage(held.total(), free, masks)

    def total_free_blocks(self) -> int:
        """Addresses that ranges share count once, in the largest blocks that fit them."""
        space, total = self._space.copy(), 0
        giving = [
            (self.usage(key).masks, each)
            for key, each in self.effective_ranges.items()
            if not each.refusal
        ]
        for masks, offer in sorted(giving, key=lambda pair: (pair[0], pair[1].range.key)):
            count = _count_free(space, offer.family_ranges, masks)
            total += count
            for cut, mask in zip(offer.family_ranges, masks, strict=True):
                space.take_many(cut.cidr, mask, count)
        return total

    def remaining_for(self, node: Node) -> tuple[int, AllocationFailure]:
        """How many nodes like this one would get blocks, and why the one after them would not."""
        effective_ranges = self._ranked(node, self.effective_ranges.values())
        giving = [offer for offer in effective_ranges if not offer.refusal]
        # Ranges may share addresses, which must count once.
        space, total = self._space.copy() if len(giving) > 1 else self._space, 0
        full = []
        for offer in giving:
            masks = tuple(cut.mask_for(node.pod_capacity) for cut in offer.family_ranges)
            count = _count_free(space, offer.family_ranges, masks)
            total += count
            full.append((offer, masks[0]))
            for cut, mask in zip(offer.family_ranges, masks, strict=True):
                if space is not self._space:
                    space.take_many(cut.cidr, mask, count)
        return total, allocation_failures.no_block(
            full, [offer for offer in effective_ranges if offer.refusal]
        )

    def _in_order(self, blocks: Iterable[Block]) -> tuple[Block, ...]:
        return tuple(sorted(blocks, key=lambda x: x.width != self.network_config.first_family))

    def _find(self, offer: EffectiveRange, cut: FamilyRange, mask: int) -> Block | None:
        neighbours = (
            other.mask_for(None)
            for each in self.effective_ranges.values()
            for other in each.family_ranges
            if other.cidr.overlaps(cut.cidr)
        )
        cursor = self._cursors.get(offer.range.key, {}).get(cut.cidr.width, 0)
        return self._space.find(cut.cidr, mask, cursor, neighbours)

    @staticmethod
    def _ranked(node: Node, effective_ranges: Iterable[EffectiveRange]) -> list[EffectiveRange]:
        ranks = [
            (rank, each)
            for each in effective_ranges
            if each.family_ranges and (rank := each.range.rank(node))
        ]
        return [offer for _, offer in sorted(ranks, key=lambda pair: pair[0])]

    def _set_offer(self, range: Range) -> None:
        self.effective_ranges[range.key] = offer_of(range, self.network_config)
        self._changes.ranges.add(range.key)
        self._changes.offers_changed = True

    def _hold(self, holder: _Holder, blocks: tuple[Block, ...], reserve: Allocation | None) -> None:
        self._swap(holder.blocks, blocks)
        holder.blocks, holder.reserve = blocks, reserve
        self._count(holder)

    def _swap(self, old: Iterable[Block], new: Iterable[Block]) -> None:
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
        for holder in self._holders.values():
            was_its = holder.counted and holder.counted[0] == changed.key
            if was_its or any(map(changed.overlaps, holder.blocks)):
                self._count(holder)

    def _count(self, holder: _Holder) -> None:
        owner = self._owner(holder) if holder.blocks else None
        counted = (owner, min(holder.blocks).prefix) if owner else None
        for entry, step in ((holder.counted, -1), (counted, 1)):
            if entry and counted != holder.counted:
                self._masks_held.setdefault(entry[0], Counter())[entry[1]] += step
                self._changes.ranges.add(entry[0])
        holder.counted = counted

    def _owner(self, holder: _Holder) -> str | None:
        """The range that gave the block, or else the one that would most likely have."""
        node, blocks = holder.node, holder.blocks
        giver = holder.reserve.range_key if holder.reserve else None
        named = self.effective_ranges.get(
            giver or node.metadata.annotations.get(podrange.GRANTED_BY, "")
        )
        if named and any(map(named.range.overlaps, blocks)):
            return named.range.key

        def misfit(range: Range) -> tuple[object, ...]:
            exact = sum(
                cut.cidr.contains(block) and cut.mask_for(node.pod_capacity) == block.prefix
                for cut in range.family_ranges
                for block in blocks
            )
            rank = range.rank(node)
            return -exact, rank is None, rank or range.key

        around = (
            each.range
            for each in self.effective_ranges.values()
            if any(map(each.range.overlaps, blocks))
        )
        best = min(around, key=misfit, default=None)
        return best.key if best else None


def _usual_mask(cut: FamilyRange, held: Counter[int]) -> int:
    if cut.mask is not None:
        return cut.mask
    commonest = max(+held, key=lambda mask: (held[mask], -mask), default=cut.mask_for(None))
    return max(commonest, cut.cidr.prefix)


def _count_free(
    space: AddressSpace, family_ranges: tuple[FamilyRange, ...], masks: tuple[int, ...]
) -> int:
    return min(
        space.count_free(cut.cidr, mask) for cut, mask in zip(family_ranges, masks, strict=True)
    )
