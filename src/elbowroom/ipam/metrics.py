from collections.abc import Iterator, Sized
from contextlib import AbstractContextManager

import prometheus_client
from prometheus_client.core import GaugeMetricFamily

from elbowroom.ipam.model.cidr_allocator import CidrAllocator
from elbowroom.kube.metrics import collected

GRANTS = prometheus_client.Counter("elbowroom_pod_blocks_given", "Nodes that were given a block.")


def published(ledger: CidrAllocator, waiting: Sized) -> AbstractContextManager[None]:
    def collect() -> Iterator[GaugeMetricFamily]:
        nodes, free, withheld = (
            GaugeMetricFamily(f"elbowroom_pod_range_{name}", text, labels=["kind", "range"])
            for name, text in (
                ("nodes", "Nodes that hold a block of the range."),
                ("free_blocks", "Blocks that the range can still give."),
                ("withheld", "1 while a hazard stops the range from giving blocks."),
            )
        )
        for key, offer in ledger.effective_ranges.items():
            usage, labels = ledger.usage(key), [offer.range.kind, offer.range.name]
            nodes.add_metric(labels, usage.nodes)
            free.add_metric(labels, usage.free_blocks)
            withheld.add_metric(labels, offer.withheld)
        yield from (nodes, free, withheld)
        yield GaugeMetricFamily(
            "elbowroom_nodes_waiting_for_block", "Nodes that no range can serve.", len(waiting)
        )

    return collected(collect)
