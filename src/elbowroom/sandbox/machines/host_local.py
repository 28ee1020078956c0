"""Assigns pod IPs on one node, as the host-local CNI plugin does."""

from collections.abc import Iterable

from elbowroom.kube.cidr import IPV4, Block

# The network's own address and the gateway come first.
_FIRST_OFFSET = 2


class HostLocal:
    def __init__(self, blocks: Iterable[Block]) -> None:
        self._last = dict.fromkeys(blocks, _FIRST_OFFSET - 1)
        self._by_pod: dict[str, tuple[str, ...]] = {}
        self._used: set[str] = set()

    def adopt(self, pod: str, addresses: Iterable[str]) -> None:
        self._by_pod[pod] = tuple(addresses)
        self._used.update(self._by_pod[pod])

    def assign(self, pod: str) -> tuple[str, ...] | None:
        """Return one IP from each podCIDR, or None if a podCIDR is full."""
        if pod not in self._by_pod:
            offsets = {block: self._next_free(block) for block in self._last}
            if not all(offsets.values()):
                return None
            self._last = offsets
            self.adopt(pod, (block.address(offset) for block, offset in offsets.items()))
        return self._by_pod[pod]

    def release(self, pod: str) -> bool:
        addresses = self._by_pod.pop(pod, ())
        self._used.difference_update(addresses)
        return bool(addresses)

    def _next_free(self, block: Block) -> int:
        """Return the next free offset, or zero if there is none. Round robin delays reuse."""
        usable = block.size - _FIRST_OFFSET - (block.width == IPV4)
        for step in range(1, min(usable, len(self._used) + 1) + 1):
            offset = _FIRST_OFFSET + (self._last[block] - _FIRST_OFFSET + step) % usable
            if block.address(offset) not in self._used:
                return offset
        return 0
