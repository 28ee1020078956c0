"""Watches for signs that giving a block would do harm, and tells the ledger."""

import dataclasses
import time
from collections.abc import Awaitable, Callable, Sequence
from datetime import datetime
from typing import Any

import structlog

from elbowroom.api import leadership
from elbowroom.api.podrange import PodRange
from elbowroom.cluster import components
from elbowroom.cluster.leases import RenewalTracker
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.cluster.trust import Trust
from elbowroom.ipam.model import cluster_network
from elbowroom.ipam.model.cidr_allocator import CidrAllocator
from elbowroom.ipam.model.cluster_network import ANOTHER_ALLOCATOR, ClusterNetwork, NetworkProblem
from elbowroom.kube import meta
from elbowroom.kube.cache import Cache
from elbowroom.kube.cidr import Block
from elbowroom.kube.controller import Controller
from elbowroom.kube.meta import Object
from elbowroom.kube.objects.node import Node

_TURN_OFF = "turn its allocation off (--allocate-node-cidrs=false)"
# The program's name in the image of node-ipam-controller v0.2.0.
_OLD_UPSTREAM = "manager"
# Field managers that allocate without end, unlike a person who patches one node.
_REMEDIES = {
    components.CONTROLLER_MANAGER: _TURN_OFF,
    components.CLOUD_CONTROLLER_MANAGER: _TURN_OFF,
    "k3s": _TURN_OFF,
    components.NODE_IPAM_CONTROLLER: "scale it to zero",
    _OLD_UPSTREAM: "scale node-ipam-controller, which writes under that name, to zero",
    leadership.FIELD_MANAGER: "stop that second operator, or give both the same --namespace,",
}
_SIGHTING_SECONDS = 60
# Leases run out, and access is lost or given, with no event to say so.
_SURVEY_SECONDS = 1
_KEY = "cluster"

log = structlog.get_logger()


class ConflictDetector:
    def __init__(
        self,
        block_writers: Callable[[Node], Awaitable[list[str]]],
        caches: Sequence[Cache[Any]],
        ledger: CidrAllocator,
        changed: Callable[[], None],
        namespace: str,
        service_ranges: Sequence[Block],
        trust: Trust,
        *,
        monotonic: Callable[[], float] = time.monotonic,
        clock: Callable[[], datetime] = meta.utc_now,
    ) -> None:
        """`block_writers` asks the API server which field managers wrote a node's podCIDR."""
        self._block_writers = block_writers
        self._caches = caches
        self._ledger = ledger
        self._changed = changed
        self._namespace = namespace
        self._service_ranges = service_ranges
        self._trust = trust.including([namespace])
        self._monotonic = monotonic
        self._clock = clock
        self._controller = Controller("address-hazards", self.reconcile)
        self._renewals = RenewalTracker()
        # By UID, the nodes that got a block from someone else, until we know from whom.
        self._suspects: dict[str, Node] = {}
        self._sighting: tuple[float, str] | None = None
        self._hazards: tuple[NetworkProblem, ...] = ()

    async def run(self) -> None:
        self._controller.queue.add(_KEY)
        await self._controller.run()

    def on_change(self, old: Object | None, new: Object | None) -> None:
        if (item := new or old) and self._trust.covers(item):
            self.survey()

    def on_range(self, old: PodRange | None, new: PodRange | None) -> None:
        """Trusts another operator's namespace for the rest of the term, to see its Lease.

        The status names it only until we write our own there.
        """
        if new and (trust := self._trust.including_operators_of([new])) != self._trust:
            self._trust = trust
            self.survey()

    def on_node(self, old: Node | None, new: Node | None) -> None:
        if old and new and new.pod_cidrs and not old.pod_cidrs:
            reserve = self._ledger.reserved(new)
            if reserve is None or reserve.cidrs != new.pod_cidrs:
                self._suspects[new.uid] = new
                self._controller.queue.add(_KEY)

    def survey(self) -> None:
        snapshot, now = Snapshot.of(self._caches, self._trust), self._monotonic()
        snapshot.time = self._clock()
        leases = (lease for query in cluster_network.LEASE_QUERIES for lease in snapshot[query])
        snapshot.renewed_leases = self._renewals.observe(leases, snapshot.time, now)
        found = cluster_network.network_of(
            snapshot, service_ranges=self._service_ranges, own_namespace=self._namespace
        )
        known = any(hazard.reason == ANOTHER_ALLOCATOR for hazard in found.hazards)
        if known:
            # Better evidence, whose end we will see for ourselves.
            self._sighting = None
        if self._sighting and now - self._sighting[0] < _SIGHTING_SECONDS:
            found = _with_rival(found, self._sighting[1])
        if found.hazards != self._hazards:
            self._hazards = found.hazards
            log.warning("hazards changed", hazards=[hazard.message for hazard in found.hazards])
        self._ledger.set_surroundings(found)
        self._changed()

    async def reconcile(self, _: str = _KEY) -> float:
        try:
            await self._identify_rival()
        finally:
            # After an error too: the controller's backoff can be longer than a Lease.
            self._controller.queue.add_after(_KEY, _SURVEY_SECONDS)
            self.survey()
        return _SURVEY_SECONDS

    async def _identify_rival(self) -> None:
        """Finds a rival outside any pod or trusted namespace, by the trace of its patch."""
        suspects = list(self._suspects.values())
        for node in suspects:
            # To the back, so that one whose lookup keeps failing does not hide the others.
            self._suspects[node.uid] = self._suspects.pop(node.uid)
            writers = await self._block_writers(node)
            if rival := next((writer for writer in writers if writer in _REMEDIES), None):
                self._sighting = self._monotonic(), rival
                # The others could tell us nothing more.
                for each in suspects:
                    self._suspects.pop(each.uid, None)
                return
            del self._suspects[node.uid]


def _with_rival(found: ClusterNetwork, rival: str) -> ClusterNetwork:
    message = (
        f"{rival} gave a node its block within the last minute:"
        f" {_REMEDIES[rival]} and wait a minute"
    )
    return dataclasses.replace(
        found,
        hazards=(*found.hazards, NetworkProblem(ANOTHER_ALLOCATOR, message)),
        upstream_runs=rival in (components.NODE_IPAM_CONTROLLER, _OLD_UPSTREAM),
    )
