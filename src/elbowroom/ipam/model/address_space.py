"""Tracks allocated addresses, in memory that grows with the blocks and not with the space.

As in a buddy allocator, free space is kept as *holes*: the largest aligned free blocks.
"""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Iterable, Iterator

from elbowroom.kube.cidr import IPV4, IPV6, Block


class _BlockSet:
    """Blocks of one family: for each prefix length in use, the sorted start addresses."""

    def __init__(self, width: int) -> None:
        self.width = width
        self.starts: dict[int, list[int]] = {}

    def add(self, start: int, prefix: int) -> None:
        insort(self.starts.setdefault(prefix, []), start)

    def discard(self, start: int, prefix: int) -> bool:
        starts = self.starts.get(prefix, [])
        index = bisect_left(starts, start)
        if index == len(starts) or starts[index] != start:
            return False
        del starts[index]
        if not starts:
            del self.starts[prefix]
        return True

    def around(self, block: Block) -> Iterator[Block]:
        """Yield the members that contain or equal the block."""
        width, address, longest = block
        for prefix, starts in self.starts.items():
            if prefix <= longest:
                start = address >> (width - prefix) << (width - prefix)
                index = bisect_left(starts, start)
                if index < len(starts) and starts[index] == start:
                    yield Block(width, start, prefix)

    def spans(self, block: Block, longest: int = IPV6) -> Iterator[tuple[int, int, int]]:
        """Yield each prefix length, with the slice of its `starts` strictly inside the block."""
        start, end, shortest = block.start, block.end, block.prefix
        for prefix, starts in self.starts.items():
            if shortest < prefix <= longest and starts[0] < end and starts[-1] >= start:
                low, high = bisect_left(starts, start), bisect_left(starts, end)
                if low < high:
                    yield prefix, low, high

    def inside(self, block: Block) -> list[Block]:
        return [
            Block(self.width, start, prefix)
            for prefix, low, high in self.spans(block)
            for start in self.starts[prefix][low:high]
        ]


class AddressSpace:
    """Taken blocks may nest and repeat. An address is free once no taken block covers it."""

    def __init__(self, taken: Iterable[Block] = ()) -> None:
        self._counts: Counter[Block] = Counter()
        self._taken = {width: _BlockSet(width) for width in (IPV4, IPV6)}
        self._holes = {width: _BlockSet(width) for width in (IPV4, IPV6)}
        for holes in self._holes.values():
            holes.add(0, 0)
        for block in taken:
            self.take(block)

    def copy(self) -> "AddressSpace":
        copy = AddressSpace()
        copy._counts = self._counts.copy()
        for theirs, ours in ((copy._taken, self._taken), (copy._holes, self._holes)):
            for width, blocks in ours.items():
                theirs[width].starts = {x: starts.copy() for x, starts in blocks.starts.items()}
        return copy

    def take(self, block: Block) -> None:
        self._counts[block] += 1
        if self._counts[block] == 1:
            self._taken[block.width].add(block.start, block.prefix)
            self._remove_hole(block)

    def release(self, block: Block) -> None:
        self._counts[block] -= 1
        if self._counts[block]:
            return
        del self._counts[block]
        taken = self._taken[block.width]
        taken.discard(block.start, block.prefix)
        if not any(taken.around(block)):
            self._add_hole(block)
            for inner in taken.inside(block):
                self._remove_hole(inner)

    def is_shared(self, block: Block) -> bool:
        """Whether this taken block overlaps another taken one."""
        taken = self._taken[block.width]
        return (
            self._counts[block] > 1
            or any(other != block for other in taken.around(block))
            or any(taken.spans(block))
        )

    def count_free(self, within: Block, mask: int) -> int:
        """Count the wholly free blocks with the prefix length `mask`."""
        holes = self._holes[within.width]
        if mask < within.prefix:
            return 0
        if any(holes.around(within)):
            return 1 << (mask - within.prefix)
        spans = holes.spans(within, longest=mask)
        return sum((high - low) << (mask - prefix) for prefix, low, high in spans)

    def find(self, within: Block, mask: int, cursor: int, spare: Iterable[int]) -> Block | None:
        """Return the first free block at or after the cursor, wrapping round.

        A whole free block of a size in use here, or with one of the `spare` prefix lengths, is
        split only when every split block of that size is full.
        """
        if mask < within.prefix:
            return None
        holes = self._holes[within.width]
        size = 1 << (within.width - mask)
        cursor = -(-cursor // size) * size
        if not within.start <= cursor < within.end:
            cursor = within.start
        usable = [prefix for prefix, _, _ in holes.spans(within, longest=mask)]
        if not usable:
            return Block(within.width, cursor, mask) if any(holes.around(within)) else None
        in_use = (prefix for prefix, _, _ in self._taken[within.width].spans(within, longest=mask))
        for whole in sorted({*spare, *in_use, within.prefix}, reverse=True):
            if prefixes := [prefix for prefix in usable if prefix > whole]:
                starts = [self._next(within, prefix, cursor) for prefix in prefixes]
                start = min(starts, key=lambda start: (start < cursor, start))
                return Block(within.width, start, mask)
        return None

    def take_many(self, within: Block, mask: int, count: int) -> None:
        """Take `count` free blocks, in a few large pieces."""
        holes = self._holes[within.width]
        pieces = [within] if any(holes.around(within)) else holes.inside(within)
        for piece in sorted(pieces, key=lambda piece: -piece.prefix):
            start, needed = piece.start, min(count, piece.size >> (within.width - mask))
            count -= needed
            while needed:
                doublings = needed.bit_length() - 1
                part = Block(within.width, start, mask - doublings)
                self.take(part)
                start, needed = part.end, needed - (1 << doublings)

    def _next(self, within: Block, prefix: int, cursor: int) -> int:
        """Return the first address from the cursor on, wrapping round, in a hole of that size."""
        starts = self._holes[within.width].starts[prefix]
        host_bits = within.width - prefix
        index = bisect_left(starts, cursor >> host_bits << host_bits)
        if index < len(starts) and starts[index] < within.end:
            return max(starts[index], cursor)
        return starts[bisect_left(starts, within.start)]

    def _remove_hole(self, block: Block) -> None:
        holes = self._holes[block.width]
        # Of blocks that are taken in order, every second is a hole itself.
        if holes.discard(block.start, block.prefix):
            return
        if hole := next(holes.around(block), None):
            holes.discard(hole.start, hole.prefix)
            for prefix in range(hole.prefix + 1, block.prefix + 1):
                half = block.widened(prefix)
                holes.add(half.start ^ half.size, prefix)
        else:
            for inner in holes.inside(block):
                holes.discard(inner.start, inner.prefix)

    def _add_hole(self, block: Block) -> None:
        holes = self._holes[block.width]
        while block.prefix and holes.discard(block.start ^ block.size, block.prefix):
            block = block.widened(block.prefix - 1)
        holes.add(block.start, block.prefix)
