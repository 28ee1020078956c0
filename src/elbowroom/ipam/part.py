"""Connects the CidrAllocator to the caches and the controllers, for one term of leadership."""

import contextlib
from collections.abc import Sequence
from typing import Any

from elbowroom.api.clustercidr import ALL_CLUSTER_CIDRS
from elbowroom.api.podrange import ALL_POD_RANGES
from elbowroom.cluster.trust import DEFAULT_TRUST
from elbowroom.ipam import metrics
from elbowroom.ipam.controllers.allocator import NodeCidrController
from elbowroom.ipam.controllers.conflicts import ConflictDetector
from elbowroom.ipam.controllers.fence import fence
from elbowroom.ipam.controllers.ranges import RangeReconciler
from elbowroom.ipam.model import cluster_network
from elbowroom.ipam.model.cidr_allocator import CidrAllocator
from elbowroom.ipam.model.ranges import range_of
from elbowroom.kube import tasks
from elbowroom.kube.cache import Cache, Caches
from elbowroom.kube.cidr import Block
from elbowroom.kube.client import Client
from elbowroom.kube.events import Recorder
from elbowroom.kube.managers import managers_of
from elbowroom.kube.objects.node import ALL_NODES, NODES
from elbowroom.kube.term import Handover, Term


class IpamPart:
    def __init__(self, caches: Caches, namespace: str, service_ranges: Sequence[Block]) -> None:
        self._namespace = namespace
        self._service_ranges = service_ranges
        self._trust = DEFAULT_TRUST.including(caches.trusted_namespaces)
        self._nodes = caches.of(ALL_NODES)
        self._pod_ranges = caches.of(ALL_POD_RANGES)
        self._ranges: list[Cache[Any]] = [self._pod_ranges]
        self._ranges.append(caches.of(ALL_CLUSTER_CIDRS, optional=True))
        self._network = [caches.of(query, optional=True) for query in cluster_network.QUERIES]

    async def lead(self, client: Client, events: Recorder, term: Term) -> None:
        await self._catch_up(client, events, term)
        allocator = CidrAllocator()

        def notify() -> None:
            changes = allocator.take_changes()
            nodes.on_changes(changes)
            ranges.on_changes(changes)

        nodes = NodeCidrController(client, events, self._nodes, allocator, notify)
        ranges = RangeReconciler(
            client, events, self._ranges, allocator, notify, self._namespace, nodes.has_backlog
        )
        detector = ConflictDetector(
            lambda node: managers_of(client, NODES, node, "spec", "podCIDR"),
            self._network,
            allocator,
            notify,
            self._namespace,
            self._service_ranges,
            self._trust,
        )
        async with contextlib.AsyncExitStack() as stack:
            for cache in self._network:
                stack.enter_context(cache.subscribed(detector.on_change))
            stack.enter_context(self._pod_ranges.subscribed(detector.on_range))
            detector.check()
            for cache in self._ranges:
                stack.enter_context(cache.subscribed(ranges.on_range))
            # The detector goes first: it reads the reservation that the controller then clears.
            await stack.enter_async_context(self._nodes.subscribed_async(detector.on_node))
            await stack.enter_async_context(self._nodes.subscribed_async(nodes.on_node))
            stack.enter_context(metrics.published(allocator, nodes.waiting))
            await tasks.first(nodes.run(), ranges.run(), detector.run())

    async def _catch_up(self, client: Client, events: Recorder, term: Term) -> None:
        """Make the caches hold every podCIDR that an earlier leader wrote or can still write."""
        caches = [self._nodes, *self._ranges, *self._network]
        await tasks.for_each(caches, lambda cache: cache.refresh(), at_once=len(caches))
        # A range gets its finalizer before its first block, so with none nobody has led yet.
        ever_led = any(range_of(each).has_finalizer for cache in self._ranges for each in cache)
        if term.handover is Handover.UNCLEAN or (term.handover is Handover.UNKNOWN and ever_led):
            term.fenced = await fence(client, events, self._nodes)
        else:
            term.fenced = True
