"""Turns a status into the rows of text that both the terminal and the HTML page show."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from elbowroom.api.diskpool import DRIVER
from elbowroom.cluster import walls, wording
from elbowroom.cluster.walls import Wall
from elbowroom.ipam.model.address_capacity import BUILT_IN
from elbowroom.ipam.model.pod_ipam.supply import RangeReport, Unit
from elbowroom.reports.status import node_states, trend
from elbowroom.reports.status.compute import ResourceUsage
from elbowroom.reports.status.disks import PoolReport
from elbowroom.reports.status.gauges import Gauge, gauge_of
from elbowroom.reports.status.headline import HORIZON_DAYS, NEARLY_FULL
from elbowroom.reports.status.more_nodes import MoreNodes
from elbowroom.reports.status.node_groups import NodeGroupReport
from elbowroom.reports.status.status_report import StatusReport

Level = Literal["fine", "warning", "error"]

_SOON_DAYS = 30
_FORMATTERS: dict[Wall, Callable[[int], str]] = {
    "cpu": wording.cores,
    "memory": wording.size,
    "disk": wording.size,
}


@dataclass(frozen=True)
class Row:
    title: str
    gauge: Gauge
    remarks: list[str] = field(default_factory=list)
    # What placeholders hold, as a share of the whole.
    held: float = 0
    troubled: bool = False
    # True for a range that may fill up without a warning, because others have free blocks.
    may_fill: bool = False

    @property
    def used(self) -> str:
        return amount(self.gauge.wall, self.gauge.used)

    @property
    def free(self) -> str:
        unlimited = self.gauge.wall == "nodes" and self.gauge.used is not None
        if unlimited and self.gauge.free is None:
            return "no max"
        return amount(self.gauge.wall, self.gauge.free)

    @property
    def outlook(self) -> str:
        days = self.gauge.days_left
        if days is None or not self.gauge.free:
            return ""
        if days > HORIZON_DAYS:
            return "over a year left"
        return f"{wording.counted(days, 'day')} left" if days else "under a day left"

    @property
    def level(self) -> Level:
        share, days = 0 if self.may_fill else self.gauge.share or 0, self.gauge.days_left
        if share == 1:
            return "error"
        soon = days is not None and days <= _SOON_DAYS
        return "warning" if soon or share >= NEARLY_FULL or self.troubled else "fine"

    @property
    def urgency(self) -> tuple[bool, float, float]:
        """A sort key that puts the most urgent row first."""
        days = self.gauge.days_left
        soon = _SOON_DAYS + 1 if days is None else min(days, _SOON_DAYS + 1)
        spent = self.may_fill and not self.gauge.free
        return self.level == "fine", soon, 0 if spent else -(self.gauge.share or 0)


@dataclass(frozen=True)
class StatusRows:
    addresses: Row
    ranges: list[Row]
    # Empty if the Service range is unknown.
    services: list[Row]
    pools: list[Row]
    compute: list[Row]
    groups: list[Row]

    @property
    def walls(self) -> list[Row]:
        return [self.addresses, *self.services, *self.pools, *self.compute, *self.groups]


def amount(wall: Wall, figure: int | None) -> str:
    return "unknown" if figure is None else _FORMATTERS.get(wall, wording.number)(figure)


def of(report: StatusReport) -> StatusRows:
    gauges = {(each.wall, each.name): each for each in report.walls}
    compute = [_resource(x, gauges[wall, None]) for wall, x in report.compute.by_wall.items()]
    blocks = gauges["addresses", None]
    unit, ipam = report.addresses.unit, report.addresses.ipam or ""
    remark = "in node blocks" if ipam in ("podCIDR", "") else f"in {ipam.title()}'s {unit}"
    addresses = Row("Pod addresses", blocks, [] if blocks.free is None else [remark])
    cluster_ips = report.services.tightest
    return StatusRows(
        addresses=addresses,
        ranges=[_range(each, unit, addresses.level == "fine") for each in report.addresses.ranges],
        services=[Row("Service addresses", gauges["services", None], cluster_ips.cidrs)]
        if cluster_ips
        else [],
        pools=[row for each in report.disks or () for row in _pool(each, gauges)],
        compute=compute,
        groups=[
            _group(each, gauges["nodes", each.name], report.more_nodes_by_group[each.name])
            for each in report.node_groups or ()
        ],
    )


def by_label(report: StatusReport) -> list[tuple[str, list[Row]]]:
    """Return a title and the compute rows for each value of the label of `--by`."""
    found = []
    for each in report.by or ():
        label = f"no {report.by_key}" if each.value is None else f"{report.by_key}={each.value}"
        rows = [
            _resource(usage, gauge_of(wall, usage, each.compute.reason))
            for wall, usage in each.compute.by_wall.items()
        ]
        found.append((f"{label}: {wording.counted(each.nodes, 'node')}", rows))
    return found


def _resource(usage: ResourceUsage, gauge: Gauge) -> Row:
    wall, held = gauge.wall, usage.placeholders
    title = "CPU cores" if wall == "cpu" else walls.NAMES[wall].capitalize()
    remarks = _unavailable(gauge) + ([f"placeholders hold {amount(wall, held)}"] if held else [])
    if least := usage.requested_at_least:
        remarks.append(f"at least {amount(wall, least)} used")
    share = (1 - (gauge.share or 0)) * min(1, held / gauge.free) if held and gauge.free else 0
    return Row(title, gauge, remarks, share)


def _unavailable(gauge: Gauge) -> list[str]:
    amounts = gauge.unavailable.by_state if gauge.unavailable else {}
    return [
        f"+{amount(gauge.wall, free)} {node_states.NAMES[state]}"
        for state, free in amounts.items()
        if free
    ]


def level_of(report: StatusReport) -> Level:
    if report.reached:
        return "error"
    rows = [row for row in of(report).walls if row.gauge.wall == report.next_wall]
    return "warning" if any(row.level != "fine" for row in rows) else "fine"


def basis(report: StatusReport) -> str:
    """Say how many nodes and days of history the figures are based on."""
    count, days = report.nodes, report.history_days
    nodes = "The nodes are unknown" if count is None else wording.counted(count, "node")
    reasons = [x.days_left_reason for x in report.walls]
    if days is None:
        return f"{nodes}. Days left are unknown, because the history cannot be read."
    if None not in reasons and trend.NOT_RISING not in reasons:
        return f"{nodes}. Days left are unknown, because {reasons[0]}."
    span = min(days, trend.WINDOW_DAYS)
    if None not in reasons:
        return f"{nodes}. Usage has not risen steadily in {span} days of history."
    return f"{nodes}. Days left are estimated from {span} days of history."


def range_title(report: RangeReport) -> str:
    return "built-in allocator" if report.kind == BUILT_IN else report.name


def _range(report: RangeReport, unit: Unit, may_fill: bool) -> Row:
    sizes = report.block_size.split(",")
    remarks = [f"{cidr} by {size}" for cidr, size in zip(report.cidrs, sizes, strict=False)]
    if not report.ready:
        remarks.insert(0, report.state)
    gauge = Gauge("addresses", report.name, report.used_blocks, report.free_blocks, None)
    if unit == "addresses":
        gauge.used, gauge.free = report.used_addresses, report.free_addresses
        blocks = "block" if report.free_blocks == 1 else "blocks"
        remarks.append(f"{amount('addresses', report.free_blocks)} {blocks} free")
    return Row(range_title(report), gauge, remarks, troubled=not report.ready, may_fill=may_fill)


def _pool(report: PoolReport, gauges: dict[tuple[Wall, str | None], Gauge]) -> Iterator[Row]:
    remarks = [f"{len(report.degraded):,} degraded"] if report.degraded else []
    remarks += _unavailable(gauges["disk", report.key])
    if report.largest_free:
        remarks.append(f"largest free {wording.size(report.largest_free)}")
    if report.nodes == 0:
        remarks.append("on no node")
    if report.driver != DRIVER:
        remarks.append(report.driver)
    troubled = bool(report.degraded or report.obstacles)
    yield Row(f"Disk {report.name}", gauges["disk", report.key], remarks, troubled=troubled)
    if thin := report.thin:
        remarks = [f"fullest node {wording.percent(thin.fullest_share)}"]
        if thin.nodes != report.nodes:
            remarks.append(f"measured on {wording.counted(thin.nodes, 'node')}")
        near_full = thin.fullest_share >= NEARLY_FULL
        gauge = gauges["disk", report.thin_key]
        yield Row(f"Disk {report.name}, written", gauge, remarks, troubled=near_full)


def _group(report: NodeGroupReport, gauge: Gauge, more: MoreNodes) -> Row:
    remarks = [] if report.ready else [report.state]
    if more.wall == "addresses":
        remarks.append(f"limited by {'node' if more.node_addresses else 'pod'} addresses")
    if report.replicas:
        if report.ready_replicas not in (None, report.replicas):
            remarks.append(f"{report.ready_replicas:,} ready")
        if report.updated_replicas not in (None, report.replicas):
            remarks.append(f"{report.updated_replicas:,} updated")
    if report.wanted not in (None, report.replicas):
        remarks.append(f"{report.wanted:,} wanted")
    if report.max is not None:
        remarks.append(f"max {report.max:,}")
    if report.external_nodes:
        remarks.append(f"{report.external_nodes:,} external")
    return Row(f"Group {report.name}", gauge, remarks, troubled=not report.ready)
