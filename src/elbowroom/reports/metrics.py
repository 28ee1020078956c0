"""The Prometheus metrics of the walls. An unknown figure has no sample."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from datetime import datetime

from prometheus_client.core import GaugeMetricFamily

from elbowroom.cluster import walls
from elbowroom.kube.metrics import collected
from elbowroom.reports.status.status_report import StatusReport

_UNITS = "in blocks, addresses, bytes, cores, pods or nodes"


class CapacityCollector:
    """Holds the metrics of the last report, so that a scrape computes nothing."""

    def __init__(self) -> None:
        self._families: list[GaugeMetricFamily] = []

    def update(self, report: StatusReport, time: datetime) -> None:
        self._families = list(families(report, time))

    def published(self) -> AbstractContextManager[None]:
        return collected(lambda: self._families)


def families(report: StatusReport, time: datetime) -> Iterator[GaugeMetricFamily]:
    used, free, days_left = (
        GaugeMetricFamily(f"elbowroom_wall_{name}", text, labels=["wall", "name"])
        for name, text in (
            ("used", f"What is in use, placeholders apart, {_UNITS}."),
            ("free", f"What is left for any pod, {_UNITS}."),
            ("days_left", "Days until nothing is left, while use grows."),
        )
    )
    for gauge in report.walls:
        unit = _unit(gauge.wall)
        amounts = (used, gauge.used, unit), (free, gauge.free, unit)
        for family, figure, divisor in (*amounts, (days_left, gauge.days_left, 1)):
            if figure is not None:
                family.add_metric([gauge.wall, gauge.name or ""], figure / divisor)
    more = GaugeMetricFamily(
        "elbowroom_more_nodes_fit",
        "Nodes that can still be added to the group, or without one to the cluster.",
        labels=["group", "wall"],
    )
    for group, fit in [("", report.more_nodes), *report.more_nodes_by_group.items()]:
        if fit.count is not None:
            more.add_metric([group, fit.wall or ""], fit.count)
    yield from (used, free, days_left, more)
    yield from _availability(report)
    yield _waiting(report)
    yield from _waste(report)
    yield GaugeMetricFamily(
        "elbowroom_history_days", "Days that the history holds.", report.history_days or 0
    )
    yield GaugeMetricFamily(
        "elbowroom_wall_reading_timestamp_seconds", "When the walls were read.", time.timestamp()
    )


def _unit(wall: walls.Wall) -> int:
    return 1000 if wall == "cpu" else 1


def _availability(report: StatusReport) -> Iterator[GaugeMetricFamily]:
    ratio = GaugeMetricFamily(
        "elbowroom_wall_used_ratio",
        "The share that is used, without cordoned, tainted and not Ready nodes.",
        labels=["wall", "name"],
    )
    unavailable = GaugeMetricFamily(
        "elbowroom_wall_unavailable",
        "What is unused on nodes that are cordoned, tainted or notReady, and so is not free.",
        labels=["wall", "name", "state"],
    )
    for gauge in report.walls:
        labels = [gauge.wall, gauge.name or ""]
        if gauge.share is not None:
            ratio.add_metric(labels, gauge.share)
        for state, free in gauge.unavailable.by_state.items() if gauge.unavailable else ():
            unavailable.add_metric([*labels, state], free / _unit(gauge.wall))
    yield from (ratio, unavailable)


def _waiting(report: StatusReport) -> GaugeMetricFamily:
    family = GaugeMetricFamily(
        "elbowroom_pods_waiting",
        "Pods without a node or an address, placeholders apart, by their wall, or other.",
        labels=["wall"],
    )
    if waiting := report.waiting_pods:
        for wall in (each for each in walls.NAMES if each != "services"):
            family.add_metric([wall], waiting.walls.get(wall, 0))
        family.add_metric(["other"], waiting.count - sum(waiting.walls.values()))
    return family


def _waste(report: StatusReport) -> Iterator[GaugeMetricFamily]:
    waste = report.waste
    cores, cost = (waste.saving.cpu / 1000, waste.saving.hourly_cost) if waste else (None, None)
    for name, text, figure in (
        ("nodes", "Nodes that could go or be replaced.", waste.removable_nodes if waste else None),
        ("cores", "Allocatable cores that consolidation would save.", cores),
        ("hourly_cost", "What consolidation would save, in the currency of hourlyCost.", cost),
    ):
        yield GaugeMetricFamily(f"elbowroom_removable_{name}", text, figure)
