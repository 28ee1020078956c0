"""Watches for signs that giving a block would do harm, and tells the ledger."""

import dataclasses
import time
from collections.abc import Callable, Sequence
from typing import Any

import structlog

from elbowroom.kube.cache import Cache
from elbowroom.kube.client import Client
from elbowroom.kube.controller import Controller
from elbowroom.kube.managers import writers_of
from elbowroom.kube.meta import Object
from elbowroom.kube.objects.node import NODES, Node
from elbowroom.model import components
from elbowroom.model.addresses import surroundings
from elbowroom.model.addresses.block import Block
from elbowroom.model.addresses.ledger import Ledger
from elbowroom.model.addresses.surroundings import ANOTHER_ALLOCATOR, Finding
from elbowroom.model.snapshot import Snapshot

# Field managers that allocate without end, unlike a person who patches one node.
_ALLOCATORS = (
    components.CONTROLLER_MANAGER,
    components.CLOUD_CONTROLLER_MANAGER,
    components.NODE_IPAM_CONTROLLER,
    "k3s",
)
_SIGHTING_SECONDS = 60
# Leases run out, and access is lost or given, with no event to say so.
_SURVEY_SECONDS = 1

log = structlog.get_logger()


class Lookout:
    def __init__(
        self,
        client: Client,
        caches: Sequence[Cache[Any]],
        ledger: Ledger,
        changed: Callable[[], None],
        namespace: str,
        service_ranges: Sequence[Block],
    ) -> None:
        self._client = client
        self._caches = caches
        self._ledger = ledger
        self._changed = changed
        self._namespace = namespace
        self._service_ranges = service_ranges
        self._controller = Controller("address-hazards", self._reconcile)
        # The last node that got a block from someone else, until we have looked at who it was.
        self._suspect: Node | None = None
        self._sighting: tuple[float, Finding] | None = None
        self._hazards: tuple[Finding, ...] = ()

    async def run(self) -> None:
        self._controller.queue.add("cluster")
        await self._controller.run()

    def on_change(self, old: Object | None, new: Object | None) -> None:
        self.survey()

    def on_node(self, old: Node | None, new: Node | None) -> None:
        if old and new and new.pod_cidrs and not old.pod_cidrs:
            promise = self._ledger.promised(new)
            if promise is None or promise.cidrs != new.pod_cidrs:
                self._suspect = new
                self._controller.queue.add("cluster")

    def survey(self) -> None:
        snapshot = Snapshot.of(self._caches)
        found = surroundings.survey(
            snapshot, service_ranges=self._service_ranges, own_namespace=self._namespace
        )
        known = any(hazard.reason == ANOTHER_ALLOCATOR for hazard in found.hazards)
        if known:
            # Better evidence, whose end we will see for ourselves.
            self._sighting = None
        if self._sighting and time.monotonic() - self._sighting[0] < _SIGHTING_SECONDS:
            found = dataclasses.replace(found, hazards=(*found.hazards, self._sighting[1]))
        if found.hazards != self._hazards:
            self._hazards = found.hazards
            log.warning("hazards changed", hazards=[hazard.message for hazard in found.hazards])
        self._ledger.set_surroundings(found)
        self._changed()

    async def _reconcile(self, _: str) -> float:
        suspect, self._suspect = self._suspect, None
        if suspect and (rival := await self._allocator_of(suspect)):
            message = (
                f"{rival} gave a node its block within the last minute:"
                " turn its allocation off (--allocate-node-cidrs=false) and wait a minute"
            )
            self._sighting = time.monotonic(), Finding(ANOTHER_ALLOCATOR, message)
        self.survey()
        return _SURVEY_SECONDS

    async def _allocator_of(self, node: Node) -> str | None:
        """Finds a rival that runs outside any pod, by the trace that its patch leaves."""
        writers = await writers_of(self._client, NODES, node, "spec", "podCIDR")
        return next((writer for writer in writers if writer in _ALLOCATORS), None)
