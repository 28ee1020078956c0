"""Metrics that are computed at each scrape, without holding up the event loop."""

import asyncio
import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence

from prometheus_client import REGISTRY, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.samples import Sample

Collect = Callable[[], Iterable[Metric]]


class _Computed(Collector):
    def __init__(self, collect: Collect) -> None:
        self._collect = collect

    def collect(self) -> Iterable[Metric]:
        return self._collect()


@contextlib.contextmanager
def collected(collect: Collect) -> Iterator[None]:
    """Serves metrics that are computed at each scrape, for as long as the block lasts."""
    collector = _Computed(collect)
    REGISTRY.register(collector)
    try:
        yield
    finally:
        REGISTRY.unregister(collector)


def long_gauge(
    name: str, text: str, labels: Sequence[str], rows: Iterable[tuple[Sequence[str], float]]
) -> Metric:
    """For a sample or more of each node. `rows` is read in a thread, so it must be of copies."""
    gauge = GaugeMetricFamily(name, text, labels=labels)
    samples = (Sample(name, dict(zip(labels, of, strict=True)), value) for of, value in rows)
    gauge.samples = samples  # type: ignore[assignment]
    return gauge


async def exposition(names: Sequence[str]) -> bytes:
    """Of the metrics with those names, or of all if none is given."""
    # The library's own filter misses a metric that had no samples when it was registered.
    wanted = {*names, *(name.removesuffix("_total") for name in names)}
    families = [each for each in REGISTRY.collect() if not wanted or each.name in wanted]
    return await asyncio.to_thread(generate_latest, _Computed(lambda: families))
