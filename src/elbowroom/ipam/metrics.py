"""Prometheus metrics of the ranges, and of the Nodes that wait for a podCIDR."""

from collections.abc import Iterator, Sized
from contextlib import AbstractContextManager

from prometheus_client import Counter
from prometheus_client.core import GaugeMetricFamily

from elbowroom.ipam.model.cidr_allocator import CidrAllocator
from elbowroom.kube.metrics import collected

ALLOCATIONS = Counter("elbowroom_pod_blocks_given", "Nodes that were given a block.")


def _gauge(name: str, text: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"elbowroom_pod_range_{name}", text, labels=["kind", "range"])


def published(allocator: CidrAllocator, waiting: Sized) -> AbstractContextManager[None]:
    def collect() -> Iterator[GaugeMetricFamily]:
        nodes = _gauge("nodes", "Nodes that hold a block of the range.")
        free = _gauge("free_blocks", "Blocks that the range can still give.")
        withheld = _gauge("withheld", "1 while a hazard stops the range from giving blocks.")
        for key, effective in allocator.effective_ranges.items():
            usage, labels = allocator.usage(key), [effective.range.kind, effective.range.name]
            nodes.add_metric(labels, usage.nodes)
            free.add_metric(labels, usage.free_blocks)
            withheld.add_metric(labels, effective.withheld)
        yield from (nodes, free, withheld)
        text = "Nodes that no range can serve."
        yield GaugeMetricFamily("elbowroom_nodes_waiting_for_block", text, len(waiting))

    return collected(collect)
