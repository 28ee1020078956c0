"""Prometheus metrics from the status of each Headroom and ProportionalScaler."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager

from prometheus_client.core import GaugeMetricFamily

from elbowroom.api.common import BaseStatus
from elbowroom.api.headroom import Headroom
from elbowroom.api.scaler import ProportionalScaler
from elbowroom.headroom.model import durations
from elbowroom.headroom.model.spare_disk import DISK_AVAILABLE
from elbowroom.kube.meta import find_condition
from elbowroom.kube.metrics import collected

_HEADROOM = {
    "wanted": "Placeholders to keep.",
    "held": "Placeholders that have a node.",
    "pending": "Placeholders that wait for a node.",
    "idle_cores": "Cores that placeholders hold.",
    "hit_ratio": "The share of the last week's pods that waited for no node.",
    "lead_time_seconds": "How long a new node takes, as given or measured.",
    "disk_available": "1 while enough nodes have the free disk.",
    "ready": "1 while the Headroom is Ready.",
}
_SCALER = {"wanted": "Replicas that the target is given.", "ready": "1 while the scaler is Ready."}
# The label values, and a value for each gauge.
_Row = tuple[list[str], list[float | None]]


def published(
    headrooms: Iterable[Headroom], scalers: Iterable[ProportionalScaler]
) -> AbstractContextManager[None]:
    def collect() -> Iterator[GaugeMetricFamily]:
        rows = [([each.name], _figures(each)) for each in headrooms]
        yield from _gauges("headroom", _HEADROOM, ["headroom"], rows)
        rows = [
            ([x.metadata.namespace, x.name], [x.status.wanted, _is_true(x.status)]) for x in scalers
        ]
        yield from _gauges("scaler", _SCALER, ["namespace", "scaler"], rows)

    return collected(collect)


def _figures(headroom: Headroom) -> list[float | None]:
    status = headroom.status
    return [
        status.wanted,
        status.held,
        status.pending,
        status.idle_cores,
        None if status.hit_rate is None else status.hit_rate / 100,
        durations.seconds(status.lead_time) if status.lead_time else None,
        _is_true(status, DISK_AVAILABLE),
        _is_true(status),
    ]


def _is_true(status: BaseStatus, type: str = "Ready") -> float | None:
    condition = find_condition(status.conditions, type)
    return condition.status == "True" if condition else None


def _gauges(
    kind: str, texts: dict[str, str], labels: list[str], rows: list[_Row]
) -> Iterator[GaugeMetricFamily]:
    for column, (name, text) in enumerate(texts.items()):
        family = GaugeMetricFamily(f"elbowroom_{kind}_{name}", text, labels=labels)
        for values, figures in rows:
            if (figure := figures[column]) is not None:
                family.add_metric(values, figure)
        yield family
