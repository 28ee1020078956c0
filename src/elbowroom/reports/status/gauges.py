"""Each wall as used, free and days left. The terminal, the history and the metrics share this."""

from collections.abc import Iterator
from datetime import date

import msgspec

from elbowroom.cluster.walls import Wall
from elbowroom.ipam.model.services import ServiceReport
from elbowroom.reports.history import History
from elbowroom.reports.status import trend
from elbowroom.reports.status.addresses import AddressReport
from elbowroom.reports.status.compute import ComputeReport, ResourceUsage
from elbowroom.reports.status.disks import PoolReport
from elbowroom.reports.status.more_nodes import MoreNodes
from elbowroom.reports.status.node_groups import NodeGroupReport
from elbowroom.reports.status.node_states import Unavailable


class Gauge(msgspec.Struct, rename="camel"):
    wall: Wall
    # The disk pool or the node group.
    name: str | None
    used: int | None
    free: int | None
    # Why a figure is null.
    reason: str | None
    growth_per_day: float | None = None
    days_left: int | None = None
    days_left_reason: str | None = None
    # What is on cordoned, tainted and not Ready nodes, whose room is not in `free`.
    unavailable: Unavailable | None = None

    @property
    def key(self) -> str:
        return f"{self.wall}/{self.name}" if self.name else self.wall

    @property
    def short_name(self) -> str:
        """The name without a foreign pool's driver."""
        return (self.name or "").rpartition("/")[2]

    @property
    def share(self) -> float | None:
        """The share used of the nodes that accept any pod."""
        if self.used is None or self.free is None:
            return None
        used = self.used - (self.unavailable.used if self.unavailable else 0)
        return used / (used + self.free) if used + self.free else None


def of(
    addresses: AddressReport,
    services: ServiceReport,
    pools: list[PoolReport],
    compute: ComputeReport,
    groups: list[NodeGroupReport],
    more: dict[str, MoreNodes],
) -> Iterator[Gauge]:
    yield Gauge("addresses", None, *addresses.figures, addresses.reason)
    if services.reason is None:
        yield Gauge("services", None, services.used, services.free, None)
    for pool in pools:
        yield Gauge(
            "disk", pool.key, pool.used, pool.free, pool.reason, unavailable=pool.unavailable
        )
        if thin := pool.thin:
            yield Gauge("disk", pool.thin_key, thin.written, max(0, thin.size - thin.written), None)
    for wall, usage in compute.by_wall.items():
        yield gauge_of(wall, usage, compute.reason)
    for group in groups:
        fit = more[group.name]
        reason = fit.reason if fit.count is None else None
        if group.replicas is None:
            reason = "no operator has counted its nodes"
        yield Gauge("nodes", group.name, group.replicas, fit.count, reason)


def gauge_of(wall: Wall, usage: ResourceUsage, reason: str | None) -> Gauge:
    return Gauge(wall, None, usage.requested, usage.free, reason, unavailable=usage.unavailable)


def with_trend(gauge: Gauge, history: History, today: date) -> Gauge:
    rate, reason = trend.of(history.used(gauge.key), today)
    known = rate is not None and gauge.free is not None
    return msgspec.structs.replace(
        gauge,
        growth_per_day=rate,
        days_left=int(gauge.free / rate) if rate and gauge.free is not None else None,
        days_left_reason=None if known else history.reason or reason or gauge.reason,
    )
