"""Gives a low pod-deletion-cost to the pods of the nodes that have the candidates' taint.

A ReplicaSet that scales down then deletes those pods first. So a falling load empties the nodes
that go next, and fewer pods are left to evict. A cost that the user has set is never changed.
"""

import structlog

from elbowroom.api.consolidation import CANDIDATE_COST, DELETION_COST, is_tainted
from elbowroom.kube import errors
from elbowroom.kube.cache import Cache
from elbowroom.kube.client import Client
from elbowroom.kube.controller import Controller
from elbowroom.kube.objects.node import Node
from elbowroom.kube.objects.pod import PODS, Pod, node_of

log = structlog.get_logger()


def with_our_cost(pod: Pod) -> list[bool]:
    return [True] if pod.metadata.annotations.get(DELETION_COST) == CANDIDATE_COST else []


class DeletionCosts:
    """Its keys are those of pods."""

    def __init__(self, client: Client, nodes: Cache[Node], pods: Cache[Pod]) -> None:
        self._client, self._nodes, self._pods = client, nodes, pods
        self._pods_on = pods.index(node_of)
        self._controller = Controller("deletion-costs", self._reconcile, workers=2)

    async def run(self) -> None:
        # Only a pod that has our cost, or is on a tainted node, can need a change.
        with self._pods.subscribed(self._on_pod, replay=False):
            async with self._nodes.subscribed_async(self._on_node):
                # After the replay, which does not report a taint that was removed during it.
                for pod in self._pods.index(with_our_cost)[True]:
                    self._on_pod(None, pod)
                await self._controller.run()

    def _on_node(self, old: Node | None, new: Node | None) -> None:
        if new and is_tainted(new) != bool(old and is_tainted(old)):
            for pod in self._pods_on[new.name]:
                self._on_pod(None, pod)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if new and self._change(new):
            self._controller.queue.add(new.key)

    def _change(self, pod: Pod) -> dict[str, str | None]:
        cost = pod.metadata.annotations.get(DELETION_COST)
        node = self._nodes.get(pod.spec.node_name)
        if node is None or not pod.is_live:
            return {}
        if not is_tainted(node):
            return {DELETION_COST: None} if cost == CANDIDATE_COST else {}
        is_replica = pod.controller and pod.controller.kind == "ReplicaSet"
        return {DELETION_COST: CANDIDATE_COST} if cost is None and is_replica else {}

    async def _reconcile(self, key: str) -> None:
        if (pod := self._pods.get(key)) and (change := self._change(pod)):
            patch = {"metadata": {"annotations": change}}
            try:
                self._pods.assume(await self._client.patch(PODS, pod, patch, if_unchanged=True))
            except errors.Refused as error:
                # The cost only saves an eviction. The pod's next change tries again.
                log.debug("cannot change the deletion cost", error=str(error))
