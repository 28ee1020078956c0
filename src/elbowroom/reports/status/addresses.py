"""The address section of `status`."""

import msgspec

from elbowroom.cluster.snapshot import Snapshot
from elbowroom.ipam.model import address_capacity
from elbowroom.ipam.model.pod_ipam.supply import Grant, Ipam, RangeReport, Refusal, Unit
from elbowroom.kube.objects.node import ALL_NODES

QUERIES = address_capacity.QUERIES


class AddressReport(msgspec.Struct, rename="camel"):
    source: address_capacity.Source | None
    used_blocks: int | None
    free_blocks: int | None
    # Why the blocks are null.
    reason: str | None
    waiting_nodes: list[str] | None
    waiting_reasons: dict[str, str]
    # How many of the waiting nodes no range can serve.
    blocked_nodes: int | None
    ranges: list[RangeReport]
    warnings: list[str]
    ipam: Ipam | None = None
    # What runs out, and so what the wall's figures count.
    unit: Unit = "blocks"
    # Only for a CNI's own pools.
    used_addresses: int | None = None
    free_addresses: int | None = None

    @property
    def figures(self) -> tuple[int | None, int | None]:
        """What is used and what is free, in `unit`."""
        if self.unit == "addresses":
            return self.used_addresses, self.free_addresses
        return self.used_blocks, self.free_blocks

    @property
    def awaited(self) -> str:
        """What a waiting node lacks."""
        return "a podCIDR" if self.ipam in ("podCIDR", None) else "addresses"


def report(snapshot: Snapshot, ipam: address_capacity.AddressCapacity) -> AddressReport:
    """Report the ranges and the nodes without addresses. The supply is left unchanged."""
    supply, ignored = ipam.supply, ipam.cni_ignores_blocks and not ipam.pools
    usage = None if ipam.unknown else supply.usage()
    waiting = {} if ignored else supply.waiting(snapshot[ALL_NODES])
    return AddressReport(
        source=ipam.source,
        used_blocks=usage.used_blocks if usage else None,
        free_blocks=usage.free_blocks if usage else None,
        reason=ipam.unknown,
        waiting_nodes=None if ALL_NODES in snapshot.unknown else list(waiting),
        waiting_reasons={name: _why_waiting(answer) for name, answer in waiting.items()},
        blocked_nodes=sum(isinstance(each, Refusal) for each in waiting.values())
        if usage
        else None,
        ranges=supply.ranges(),
        warnings=supply.warnings(),
        ipam=ipam.name,
        unit=supply.unit,
        used_addresses=usage.used_addresses if usage else None,
        free_addresses=usage.free_addresses if usage else None,
    )


def _why_waiting(answer: Grant | Refusal) -> str:
    if isinstance(answer, Refusal):
        return answer.message
    return (
        f"{answer.source} has a free block: if this lasts, check that {answer.allocator} is running"
    )
