"""Keeps one taint on the nodes that a decision names, and on no others."""

from collections.abc import Iterable

from elbowroom.kube import node_taints
from elbowroom.kube.cache import Cache
from elbowroom.kube.client import Client
from elbowroom.kube.controller import Controller
from elbowroom.kube.objects.node import Node
from elbowroom.kube.taints import Taint


class NodeTaint:
    def __init__(self, name: str, client: Client, nodes: Cache[Node], taint: Taint) -> None:
        """`name` is the controller's, for logs and metrics."""
        self._client, self._nodes, self._taint = client, nodes, taint
        self._controller = Controller(name, self._reconcile, workers=4)
        # None until the first decision, so that a restart changes no taint.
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
            self._wanted = {node.name for node in self._nodes if self._is_on(node)}
        return self._wanted

    def _is_on(self, node: Node) -> bool:
        return any(each.key == self._taint.key for each in node.spec.taints)

    def _on_node(self, old: Node | None, new: Node | None) -> None:
        if new and self._wanted is not None and self._is_on(new) != (new.name in self._wanted):
            self._controller.queue.add(new.name)

    async def _reconcile(self, name: str) -> None:
        node, wanted = self._nodes.get(name), self.has(name)
        if node and self._is_on(node) != wanted:
            effect = self._taint.effect if wanted else None
            if stored := await node_taints.set_taint(self._client, name, self._taint.key, effect):
                self._nodes.assume(stored)
