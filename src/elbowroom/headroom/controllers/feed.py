"""Keeps a census equal to the caches."""

import contextlib
from collections.abc import AsyncIterator, Callable
from datetime import datetime

from elbowroom.cluster.trust import DEFAULT_TRUST, Trust
from elbowroom.headroom.model.node_usage import NodeUsageIndex
from elbowroom.kube import meta
from elbowroom.kube.cache import Cache
from elbowroom.kube.objects.node import Node
from elbowroom.kube.objects.pod import Pod


@contextlib.asynccontextmanager
async def census_of(
    nodes: Cache[Node],
    pods: Cache[Pod],
    trust: Trust = DEFAULT_TRUST,
    *,
    clock: Callable[[], datetime] = meta.utc_now,
) -> AsyncIterator[NodeUsageIndex]:
    census = NodeUsageIndex(trust)

    def on_node(old: Node | None, new: Node | None) -> None:
        if node := new or old:
            census.set_node(node.name, new)

    def on_pod(old: Pod | None, new: Pod | None) -> None:
        census.change_pod(old, new, clock().timestamp())

    async with nodes.subscribed_async(on_node), pods.subscribed_async(on_pod):
        yield census
