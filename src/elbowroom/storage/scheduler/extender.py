"""Answers the scheduler's filter and prioritize calls from the ledger.

The scheduler does not tell a filter which node won. So each pod that has passed, and whose
claims name no node yet, might land anywhere. A node is offered if it has room even if they all
land there, which leaves the scheduler its own preferences. When no node is that roomy, one is
chosen here and the room is held on it.
"""

import asyncio
import contextlib
from collections.abc import Iterator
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

_UNDECIDED_SECONDS = 5
_HAND_OVER_SECONDS = 0.05


class _NodeList(msgspec.Struct):
    items: list[msgspec.Raw] = []


class ExtenderArgs(msgspec.Struct, rename="pascal"):
    """The scheduler sends names if it is `nodeCacheCapable`, and whole Nodes if not."""

    pod: Pod
    node_names: list[str] | None = None
    nodes: _NodeList | None = None

    @property
    def names(self) -> list[str]:
        if self.node_names is not None or self.nodes is None:
            return self.node_names or []
        return [meta.decode(each, meta.Object).name for each in self.nodes.items]


def filter_reply(call: ExtenderArgs, failed: dict[str, str]) -> Json:
    names = call.names
    # Preempting a pod frees no disk.
    reply: Json = {"FailedNodes": {}, "FailedAndUnresolvableNodes": failed, "Error": ""}
    if call.node_names is None and call.nodes:
        pairs = zip(names, call.nodes.items, strict=True)
        return reply | {"Nodes": {"items": [node for name, node in pairs if name not in failed]}}
    return reply | {"NodeNames": [name for name in names if name not in failed]}


def prioritize_reply(names: list[str], scores: list[int] | None = None) -> list[Json]:
    pairs = zip(names, scores or [0] * len(names), strict=True)
    return [{"Host": name, "Score": score} for name, score in pairs]


@dataclass
class _Undecided:
    # Zero when the room is held on one node.
    floating: int
    expiry: asyncio.TimerHandle


class Extender:
    def __init__(self, tracker: CapacityTracker, scoring: node_scoring.Scoring) -> None:
        self._tracker = tracker
        self._ledger = tracker.capacity
        self._scoring = scoring
        self._undecided: dict[str, _Undecided] = {}
        self._floating = 0

    @contextlib.contextmanager
    def subscribed(self) -> Iterator[None]:
        with self._tracker.listers.claims.subscribed(self._on_claim):
            yield

    def filter(self, call: ExtenderArgs) -> Json:
        metrics.EXTENDER_PODS.inc()
        wants = self._unplaced(call.pod)
        # A claim with a selector may yet bind a volume that exists.
        if bad := next((x for x in wants if x.invalid and not x.claim.spec.selector), None):
            why = f"claim {bad.claim.name}: {bad.problem}"
            return filter_reply(call, dict.fromkeys(call.names, why))
        needs = requests_of(wants)
        if not needs:
            return filter_reply(call, {})
        for need in needs:
            self._forget(need.volume)
        # No figures for each node: the scheduler counts the nodes that share a message.
        wanted = node_scoring.describe(needs)
        no_room, in_demand = f"no room for {wanted}", f"other pods may take the room for {wanted}"
        failed: dict[str, str] = {}
        tight: dict[str, int] = {}
        names = call.names
        for name, spare in zip(names, self._ledger.spares(names, needs), strict=True):
            if spare is None or spare < 0:
                failed[name] = no_room
            elif spare < self._floating:
                failed[name] = in_demand
                tight[name] = spare
        chosen = None
        if tight and len(failed) == len(names):
            chosen = node_scoring.best(tight, self._scoring)
            del failed[chosen]
        if len(failed) < len(names) and not self._ledger.is_firmly_held(needs[0].volume):
            self._expect(needs, chosen)
        return filter_reply(call, failed)

    def prioritize(self, call: ExtenderArgs) -> list[Json]:
        needs, names = requests_of(self._unplaced(call.pod)), call.names
        scores = node_scoring.scores(self._ledger, names, needs, self._scoring) if needs else None
        return prioritize_reply(names, scores)

    def _unplaced(self, pod: Pod) -> list[PendingClaim]:
        listers = self._tracker.listers
        wants = listers.wants(listers.claims_of(pod), self._ledger)
        return [want for want in wants if not want.record]

    def _expect(self, needs: list[VolumeRequest], node: str | None) -> None:
        if node:
            self._ledger.hold(node, needs, tentative=True)
        loop = asyncio.get_running_loop()
        for need in needs:
            expiry = loop.call_later(_UNDECIDED_SECONDS, self._forget, need.volume)
            self._undecided[need.volume] = _Undecided(0 if node else need.size, expiry)
            self._floating += 0 if node else need.size

    def _on_claim(
        self, old: PersistentVolumeClaim | None, new: PersistentVolumeClaim | None
    ) -> None:
        # Later than the provisioner, which takes the room over at its next turn.
        undecided = self._undecided.get(volume_name(old)) if old else None
        if old and undecided and (new is None or new.selected_node != old.selected_node):
            undecided.expiry.cancel()
            loop = asyncio.get_running_loop()
            undecided.expiry = loop.call_later(_HAND_OVER_SECONDS, self._forget, volume_name(old))

    def _forget(self, volume: str) -> None:
        if undecided := self._undecided.pop(volume, None):
            undecided.expiry.cancel()
            self._floating -= undecided.floating
            self._ledger.release([volume], only_tentative=True)
