"""Metrics that are computed at each scrape, without holding up the event loop."""

import asyncio
import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence

from prometheus_client import REGISTRY, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.samples import Sample

Collect = Callable[[], Iterable[Metric]]


class _CallbackCollector(Collector):
    def __init__(self, collect: Collect) -> None:
        self._collect = collect

    def collect(self) -> Iterable[Metric]:
        return self._collect()


@contextlib.contextmanager
def collected(collect: Collect) -> Iterator[None]:
    """Register `collect` to compute metrics at each scrape, for as long as the block lasts."""
    collector = _CallbackCollector(collect)
    REGISTRY.register(collector)
    try:
        yield
    finally:
        REGISTRY.unregister(collector)


def long_gauge(
    name: str, text: str, labels: Sequence[str], rows: Iterable[tuple[Sequence[str], float]]
) -> Metric:
    """Return a gauge of many samples. `rows` is read in a thread, so it must yield copies."""
    gauge = GaugeMetricFamily(name, text, labels=labels)
    samples = (Sample(name, dict(zip(labels, of, strict=True)), value) for of, value in rows)
    gauge.samples = samples  # type: ignore[assignment]
    return gauge


async def exposition(names: Sequence[str]) -> bytes:
    """Return the metrics with these names, or all of them, in Prometheus' text format."""
    # The library's own filter misses a metric that had no samples when it was registered.
    selected = {*names, *(name.removesuffix("_total") for name in names)}
    families = [each for each in REGISTRY.collect() if not selected or each.name in selected]
    return await asyncio.to_thread(generate_latest, _CallbackCollector(lambda: families))
