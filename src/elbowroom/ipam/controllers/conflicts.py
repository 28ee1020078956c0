"""Detects other podCIDR allocators and other hazards, and passes them to the CidrAllocator."""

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
# Field managers that keep allocating, unlike a person who patches one Node.
_REMEDIES = {
    components.CONTROLLER_MANAGER: _TURN_OFF,
    components.CLOUD_CONTROLLER_MANAGER: _TURN_OFF,
    "k3s": _TURN_OFF,
    components.NODE_IPAM_CONTROLLER: "scale it to zero",
    _OLD_UPSTREAM: "scale node-ipam-controller, which writes under that name, to zero",
    leadership.FIELD_MANAGER: "stop that second operator, or give both the same --namespace,",
}
_EVIDENCE_SECONDS = 60
# No watch event tells that a Lease has expired, or that access was granted or revoked.
_CHECK_SECONDS = 1
_KEY = "cluster"

log = structlog.get_logger()


class ConflictDetector:
    def __init__(
        self,
        cidr_writers: Callable[[Node], Awaitable[list[str]]],
        caches: Sequence[Cache[Any]],
        allocator: CidrAllocator,
        changed: Callable[[], None],
        namespace: str,
        service_ranges: Sequence[Block],
        trust: Trust,
        *,
        monotonic: Callable[[], float] = time.monotonic,
        clock: Callable[[], datetime] = meta.utc_now,
    ) -> None:
        """`cidr_writers` returns the field managers that wrote a Node's podCIDR."""
        self._cidr_writers = cidr_writers
        self._caches = caches
        self._allocator = allocator
        self._changed = changed
        self._namespace = namespace
        self._service_ranges = service_ranges
        self._trust = trust.including([namespace])
        self._monotonic = monotonic
        self._clock = clock
        self._controller = Controller("address-hazards", self.reconcile)
        self._renewals = RenewalTracker()
        # By UID, the Nodes whose podCIDR someone else wrote, until the writer is known.
        self._unattributed: dict[str, Node] = {}
        self._last_seen: tuple[float, str] | None = None
        self._hazards: tuple[NetworkProblem, ...] = ()

    async def run(self) -> None:
        self._controller.queue.add(_KEY)
        await self._controller.run()

    def on_change(self, old: Object | None, new: Object | None) -> None:
        if (item := new or old) and self._trust.covers(item):
            self.check()

    def on_range(self, old: PodRange | None, new: PodRange | None) -> None:
        """Trust another operator's namespace for the rest of the term, to see its Lease.

        The PodRange's status names that namespace only until this operator writes its own there.
        """
        if new and (trust := self._trust.including_operators_of([new])) != self._trust:
            self._trust = trust
            self.check()

    def on_node(self, old: Node | None, new: Node | None) -> None:
        if old and new and new.pod_cidrs and not old.pod_cidrs:
            reserved = self._allocator.reserved(new)
            if reserved is None or reserved.cidrs != new.pod_cidrs:
                self._unattributed[new.uid] = new
                self._controller.queue.add(_KEY)

    def check(self) -> None:
        snapshot, now = Snapshot.of(self._caches, self._trust), self._monotonic()
        snapshot.time = self._clock()
        leases = (lease for query in cluster_network.LEASE_QUERIES for lease in snapshot[query])
        snapshot.renewed_leases = self._renewals.observe(leases, snapshot.time, now)
        found = cluster_network.network_of(
            snapshot, service_ranges=self._service_ranges, own_namespace=self._namespace
        )
        if any(hazard.reason == ANOTHER_ALLOCATOR for hazard in found.hazards):
            # A pod or a Lease is better evidence, because its end can be observed.
            self._last_seen = None
        if self._last_seen and now - self._last_seen[0] < _EVIDENCE_SECONDS:
            found = _with_allocator(found, self._last_seen[1])
        if found.hazards != self._hazards:
            self._hazards = found.hazards
            log.warning("hazards changed", hazards=[hazard.message for hazard in found.hazards])
        self._allocator.set_network(found)
        self._changed()

    async def reconcile(self, _: str = _KEY) -> float:
        try:
            await self._identify_writer()
        finally:
            # After an error too: the controller's backoff can be longer than a Lease.
            self._controller.queue.add_after(_KEY, _CHECK_SECONDS)
            self.check()
        return _CHECK_SECONDS

    async def _identify_writer(self) -> None:
        """Use managedFields to find an allocator that runs in no pod or trusted namespace."""
        nodes = list(self._unattributed.values())
        for node in nodes:
            # Move the Node to the back, so that a failing lookup does not hide the other Nodes.
            self._unattributed[node.uid] = self._unattributed.pop(node.uid)
            writers = await self._cidr_writers(node)
            if writer := next((each for each in writers if each in _REMEDIES), None):
                self._last_seen = self._monotonic(), writer
                # The other Nodes would add nothing.
                for each in nodes:
                    self._unattributed.pop(each.uid, None)
                return
            del self._unattributed[node.uid]


def _with_allocator(found: ClusterNetwork, writer: str) -> ClusterNetwork:
    remedy = f"{_REMEDIES[writer]} and wait a minute"
    message = f"{writer} gave a node its block within the last minute: {remedy}"
    hazards = (*found.hazards, NetworkProblem(ANOTHER_ALLOCATOR, message))
    upstream = writer in (components.NODE_IPAM_CONTROLLER, _OLD_UPSTREAM)
    return dataclasses.replace(found, hazards=hazards, upstream_runs=upstream)
