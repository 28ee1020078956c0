"""Keeps a PreferNoSchedule taint on the nodes that consolidation removes next, and on no others.

kube-scheduler prefers the emptiest nodes, which are the next to go. Without the taint, new and
evicted pods would land there and be evicted again. It never keeps a pod from running.
"""

from collections.abc import Iterable

from elbowroom.api.consolidation import CANDIDATE_TAINT, is_tainted
from elbowroom.kube import node_taints
from elbowroom.kube.cache import Cache
from elbowroom.kube.client import Client
from elbowroom.kube.controller import Controller
from elbowroom.kube.objects.node import Node


class CandidateTaints:
    def __init__(self, client: Client, nodes: Cache[Node]) -> None:
        self._client, self._nodes = client, nodes
        self._controller = Controller("consolidation-taints", self._reconcile, workers=4)
        # None until the first plan, so that a restart changes no taint.
        self._wanted: set[str] | None = None

    async def run(self) -> None:
        with self._nodes.subscribed(self._on_node, replay=False):
            await self._controller.run()

    def has(self, name: str) -> bool:
        return name in self._current()

    def add(self, names: Iterable[str]) -> None:
        self.want(self._current().union(names))

    def want(self, names: Iterable[str]) -> None:
        before, self._wanted = self._current(), set(names)
        for name in before ^ self._wanted:
            self._controller.queue.add(name)

    def _current(self) -> set[str]:
        if self._wanted is None:
            self._wanted = {node.name for node in self._nodes if is_tainted(node)}
        return self._wanted

    def _on_node(self, old: Node | None, new: Node | None) -> None:
        if new and self._wanted is not None and is_tainted(new) != (new.name in self._wanted):
            self._controller.queue.add(new.name)

    async def _reconcile(self, name: str) -> None:
        node, wanted = self._nodes.get(name), self.has(name)
        if node and is_tainted(node) != wanted:
            effect = "PreferNoSchedule" if wanted else None
            if stored := await node_taints.set_taint(self._client, name, CANDIDATE_TAINT, effect):
                self._nodes.assume(stored)
