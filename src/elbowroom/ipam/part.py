"""Wires the ledger to the caches and the controllers, for one term of leadership."""

import contextlib
from collections.abc import Sequence

from elbowroom.api.clustercidr import ALL_CLUSTER_CIDRS
from elbowroom.api.podrange import ALL_POD_RANGES
from elbowroom.cluster.trust import DEFAULT_TRUST
from elbowroom.ipam import metrics
from elbowroom.ipam.controllers.allocator import NodeCidrController
from elbowroom.ipam.controllers.conflicts import ConflictDetector
from elbowroom.ipam.controllers.fence import fence
from elbowroom.ipam.controllers.ranges import RangeReconciler, RangeSources
from elbowroom.ipam.model import cluster_network
from elbowroom.ipam.model.cidr_allocator import CidrAllocator
from elbowroom.ipam.model.ranges import range_of
from elbowroom.kube import tasks
from elbowroom.kube.cache import Caches
from elbowroom.kube.cidr import Block
from elbowroom.kube.client import Client
from elbowroom.kube.events import Recorder
from elbowroom.kube.managers import writers_of
from elbowroom.kube.objects.node import ALL_NODES, NODES
from elbowroom.kube.term import Handover, Term


class IpamPart:
    def __init__(self, caches: Caches, namespace: str, service_ranges: Sequence[Block]) -> None:
        self._namespace = namespace
        self._service_ranges = service_ranges
        self._trust = DEFAULT_TRUST.including(caches.trusted_namespaces)
        self._nodes = caches.of(ALL_NODES)
        self._sources = RangeSources(
            caches.of(ALL_POD_RANGES), caches.of(ALL_CLUSTER_CIDRS, optional=True)
        )
        self._surroundings = [caches.of(query, optional=True) for query in cluster_network.QUERIES]

    async def lead(self, client: Client, events: Recorder, term: Term) -> None:
        await self._catch_up(client, events, term)
        ledger = CidrAllocator()

        def spread_changes() -> None:
            changes = ledger.take_changes()
            allocator.react(changes)
            keeper.react(changes)

        allocator = NodeCidrController(client, events, self._nodes, ledger, spread_changes)
        keeper = RangeReconciler(
            client, events, self._sources, ledger, spread_changes, self._namespace
        )
        lookout = ConflictDetector(
            lambda node: writers_of(client, NODES, node, "spec", "podCIDR"),
            self._surroundings,
            ledger,
            spread_changes,
            self._namespace,
            self._service_ranges,
            self._trust,
        )
        async with contextlib.AsyncExitStack() as stack:
            for cache in self._surroundings:
                stack.enter_context(cache.subscribed(lookout.on_change))
            stack.enter_context(self._sources.pod_ranges.subscribed(lookout.on_range))
            lookout.survey()
            stack.enter_context(self._sources.pod_ranges.subscribed(keeper.on_range))
            stack.enter_context(self._sources.cluster_cidrs.subscribed(keeper.on_range))
            # The lookout goes first: it needs the promise that the allocator then settles.
            await stack.enter_async_context(self._nodes.subscribed_async(lookout.on_node))
            await stack.enter_async_context(self._nodes.subscribed_async(allocator.on_node))
            stack.enter_context(metrics.published(ledger, allocator.waiting))
            await tasks.first(allocator.run(), keeper.run(), lookout.run())

    async def _catch_up(self, client: Client, events: Recorder, term: Term) -> None:
        """Afterwards the caches hold every block that an earlier leader gave or can still give."""
        caches = [self._nodes, *self._sources.caches, *self._surroundings]
        await tasks.for_each(caches, lambda cache: cache.refresh(), at_once=len(caches))
        # A range gets its finalizer before its first block. Without one, nobody led before us.
        ever_led = any(range_of(each).protected for cache in self._sources.caches for each in cache)
        if term.handover is Handover.UNCLEAN or (term.handover is Handover.UNKNOWN and ever_led):
            term.fenced = await fence(client, events, self._nodes)
        else:
            term.fenced = True
