"""Answers kube-scheduler's filter and prioritize calls from the tracked capacity.

The scheduler does not tell an extender which node won. So a pod that has passed the filter is in
flight, and may land anywhere, until its PVCs name a node. A node passes if it has space even with
all those pods on it, which leaves the scheduler its own preferences. If no node has that much, the
extender chooses one and holds the space there.
"""

import asyncio
import functools
from contextlib import AbstractContextManager
from dataclasses import dataclass

import msgspec

from elbowroom.kube import meta
from elbowroom.kube.meta import Json
from elbowroom.kube.objects.pod import Pod
from elbowroom.kube.objects.storage import PersistentVolumeClaim
from elbowroom.storage import metrics
from elbowroom.storage.controllers.capacity_tracker import CapacityTracker
from elbowroom.storage.model import node_scoring
from elbowroom.storage.model.pending_claims import PendingClaim, requests_of
from elbowroom.storage.model.volume_requests import VolumeRequest, volume_name

_IN_FLIGHT_SECONDS = 5
_RELEASE_SECONDS = 0.05


class _NodeList(msgspec.Struct):
    items: list[msgspec.Raw] = []


class ExtenderArgs(msgspec.Struct, rename="pascal", dict=True):
    """The request. It has node names if `nodeCacheCapable` is set, and whole Nodes if not."""

    pod: Pod
    node_names: list[str] | None = None
    nodes: _NodeList | None = None

    @functools.cached_property
    def names(self) -> list[str]:
        if self.node_names is not None or self.nodes is None:
            return self.node_names or []
        return [meta.decode(each, meta.Object).name for each in self.nodes.items]


def filter_reply(call: ExtenderArgs, failed: dict[str, str]) -> Json:
    """The reply must list each node that passes: kube-scheduler drops the others."""
    # Preempting a pod frees no disk.
    reply: Json = {"FailedNodes": {}, "FailedAndUnresolvableNodes": failed, "Error": ""}
    names = call.names
    if call.node_names is None and call.nodes:
        pairs = zip(names, call.nodes.items, strict=True)
        return reply | {"Nodes": {"items": [node for name, node in pairs if name not in failed]}}
    return reply | {"NodeNames": [x for x in names if x not in failed] if failed else names}


@dataclass
class _InFlightClaim:
    # Zero when the space is held on one node.
    unassigned_bytes: int
    expiry: asyncio.TimerHandle


class Extender:
    def __init__(self, tracker: CapacityTracker, scoring: node_scoring.Scoring) -> None:
        self._listers = tracker.listers
        self._capacity = tracker.capacity
        self._scoring = scoring
        self._in_flight: dict[str, _InFlightClaim] = {}
        self._unassigned_bytes = 0

    def subscribed(self) -> AbstractContextManager[None]:
        return self._listers.claims.subscribed(self._on_claim)

    def filter(self, call: ExtenderArgs) -> Json:
        metrics.EXTENDER_PODS.inc()
        pending = self._unplaced(call.pod)
        # A PVC with a selector may yet bind an existing PV.
        if bad := next((x for x in pending if x.invalid and not x.claim.spec.selector), None):
            why = f"claim {bad.claim.name}: {bad.problem}"
            return filter_reply(call, dict.fromkeys(call.names, why))
        requests = requests_of(pending)
        if not requests:
            return filter_reply(call, {})
        for request in requests:
            self._forget(request.volume)
        # No figures for each node: the scheduler counts the nodes that share a message.
        wanted = node_scoring.describe(requests)
        no_room, in_demand = f"no room for {wanted}", f"other pods may take the room for {wanted}"
        failed: dict[str, str] = {}
        tight: dict[str, int] = {}
        names = call.names
        for name, spare in zip(names, self._capacity.spares(names, requests), strict=True):
            if spare is None or spare < 0:
                failed[name] = no_room
            elif spare < self._unassigned_bytes:
                failed[name] = in_demand
                tight[name] = spare
        chosen = None
        if tight and len(failed) == len(names):
            chosen = node_scoring.best(tight, self._scoring)
            del failed[chosen]
        if len(failed) < len(names) and not self._capacity.is_firmly_held(requests[0].volume):
            self._assume(requests, chosen)
        return filter_reply(call, failed)

    def prioritize(self, call: ExtenderArgs) -> list[Json]:
        """kube-scheduler scores a node that is left out as 0, and then has less to decode."""
        if not (requests := requests_of(self._unplaced(call.pod))):
            return []
        names = call.names
        scores = node_scoring.scores(self._capacity, names, requests, self._scoring)
        return [{"Host": name, "Score": score} for name, score in zip(names, scores, strict=True)]

    def _unplaced(self, pod: Pod) -> list[PendingClaim]:
        if not pod.spec.volumes:
            return []
        pending = self._listers.pending_claims(self._listers.claims_of(pod), self._capacity)
        return [each for each in pending if not each.disk_volume]

    def _assume(self, requests: list[VolumeRequest], node: str | None) -> None:
        if node:
            self._capacity.hold(node, requests, tentative=True)
        loop = asyncio.get_running_loop()
        for request in requests:
            expiry = loop.call_later(_IN_FLIGHT_SECONDS, self._forget, request.volume)
            self._in_flight[request.volume] = _InFlightClaim(0 if node else request.size, expiry)
            self._unassigned_bytes += 0 if node else request.size

    def _on_claim(
        self, old: PersistentVolumeClaim | None, new: PersistentVolumeClaim | None
    ) -> None:
        # Release the space only after the provisioner has had its turn to hold it.
        in_flight = self._in_flight.get(volume_name(old)) if old else None
        if old and in_flight and (new is None or new.selected_node != old.selected_node):
            in_flight.expiry.cancel()
            loop = asyncio.get_running_loop()
            in_flight.expiry = loop.call_later(_RELEASE_SECONDS, self._forget, volume_name(old))

    def _forget(self, volume: str) -> None:
        if in_flight := self._in_flight.pop(volume, None):
            in_flight.expiry.cancel()
            self._unassigned_bytes -= in_flight.unassigned_bytes
            self._capacity.release([volume], only_tentative=True)
