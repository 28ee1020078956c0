"""Labels, drains, uncordons and deletes Nodes for the providers. Each step is safe to repeat."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from elbowroom.api.consolidation import record_of
from elbowroom.api.nodegroup import NodeGroup
from elbowroom.api.nodegroup_status import Member
from elbowroom.cluster import wording
from elbowroom.kube import errors, tasks
from elbowroom.kube.client import Client
from elbowroom.kube.errors import ConditionError
from elbowroom.kube.meta import Json
from elbowroom.kube.objects.node import NODES, Node
from elbowroom.kube.objects.pod import PODS, Pod
from elbowroom.kube.resource import Query
from elbowroom.nodegroups.bootstrap import tokens
from elbowroom.nodegroups.cluster_cache import (
    CORDONED,
    REVISION,
    SURGE_PODS,
    VM_ID,
    CachedClusterState,
)
from elbowroom.nodegroups.model.state import InProgress
from elbowroom.nodegroups.node_volumes import catch_up
from elbowroom.nodegroups.pod_releaser import PodReleaser
from elbowroom.scheduling import surge
from elbowroom.scheduling.pods import leaves_on_drain

# The seconds that one attempt at a drain waits for evicted pods to end.
_PAUSES = (0.1, 0.2, 0.5, 1, 2, 4)
# A dead kubelet never confirms that its pods have ended.
_DEAD_NODE_GRACE = timedelta(minutes=1)


def _removed_as_empty(group: NodeGroup, name: str) -> bool:
    scaling = None if group.terminating else group.spec.scaling
    return scaling is not None and scaling.by == "Elbowroom" and name in group.nodes_to_remove


def _wait_for_new_pods(node: str, pods: list[Pod]) -> None:
    if released := [pod.key for pod in pods if surge.is_released(pod) and not pod.terminating]:
        names = wording.listed(released, 3)
        raise InProgress(f"{node} waits for Ready pods in place of {names}", "Draining")


@dataclass
class NodeSteps:
    _client: Client
    _cluster: CachedClusterState
    _clock: Callable[[], datetime]
    _releaser: PodReleaser = field(init=False)

    def __post_init__(self) -> None:
        self._releaser = PodReleaser(self._client, self._cluster, self._clock)

    async def initialize(self, member: Member, labels: Mapping[str, str]) -> None:
        if node := self._cluster.nodes.get(member.name):
            annotations = {VM_ID: member.vm_id, REVISION: member.revision}
            await self._patch(node, {"metadata": {"labels": labels, "annotations": annotations}})

    async def drain(self, group: NodeGroup, name: str) -> None:
        """Cordon the node and evict its pods. Return only once a fresh list shows none left."""
        node = await self.cordon(name)
        if node is None:
            return
        if (record := record_of(group)) and name in record.nodes:
            # The autoscaler names the pods in turns, and takes the node off its record at the end.
            listed = [pod for pod in await self._pods_to_evict(node) if pod.uid in record.evict]
            await self._evict(node, [x for x in listed if not x.terminating], consolidating=True)
            _wait_for_new_pods(name, listed)
            raise InProgress(f"{name} waits for its pods to get other nodes", "Draining")
        for pause in _PAUSES:
            pods = await self._pods_to_evict(node)
            if not pods:
                # The next plan decides from these caches whether the node holds local volumes.
                local = self._cluster.local
                await catch_up(local.persistent_volumes, local.claims, local.moves)
                return
            if _removed_as_empty(group, name):
                # A pod arrived before the cordon. The autoscaler sees it too, and keeps the node.
                raise ConditionError(f"{name} is no longer empty", "Draining")
            await self._evict(node, [pod for pod in pods if not pod.terminating])
            await asyncio.sleep(pause)
        _wait_for_new_pods(name, pods)
        names = wording.listed([pod.key for pod in pods], 3)
        raise ConditionError(f"{name} waits for its pods to end: {names}", "Draining")

    async def cordon(self, name: str) -> Node | None:
        """Cordon the node, and return it as it is then."""
        if node := await self._client.find(NODES, name):
            self._cluster.nodes.assume(node)
            if not node.spec.unschedulable:
                metadata = {"annotations": {CORDONED: "true", SURGE_PODS: "true"}}
                await self._patch(node, {"metadata": metadata, "spec": {"unschedulable": True}})
                return self._cluster.nodes.get(name) or node
        return node

    async def uncordon(self, name: str) -> None:
        """Uncordon the node, but only if the operator cordoned it."""
        node = await self._client.find(NODES, name)
        if node and CORDONED in node.metadata.annotations:
            metadata = {"annotations": {CORDONED: None, SURGE_PODS: None}}
            await self._patch(node, {"metadata": metadata, "spec": {"unschedulable": None}})

    async def delete_node(self, name: str) -> None:
        await tokens.revoke(self._client, name)
        if node := await self._client.find(NODES, name):
            await self._client.delete(NODES, node)

    async def _pods_to_evict(self, node: Node) -> list[Pod]:
        listing = await self._client.list(Query(PODS, fields=f"spec.nodeName={node.name}"))
        for bad in listing.unreadable:
            raise ConditionError(f"cannot read pod {bad.key}: {bad.problem}", "DrainBlocked")
        long_ago = self._clock() - _DEAD_NODE_GRACE
        return [
            pod
            for pod in filter(leaves_on_drain, listing.items)
            if node.ready or not (ends := pod.metadata.deletion_timestamp) or ends > long_ago
        ]

    async def _evict(self, node: Node, pods: list[Pod], *, consolidating: bool = False) -> None:
        """Evict the pods, except those that are replaced first. `ReleasedPods` evicts those."""
        refusals: dict[str, errors.ApiError] = {}

        async def evict(pod: Pod) -> None:
            try:
                if not await self._releaser.keeps(node, pod, required=consolidating):
                    await self._client.evict(pod)
            except errors.ApiError as error:
                refusals[pod.key] = error

        await tasks.for_each(pods, evict, at_once=8)
        for key in sorted(refusals):
            message = f"{node.name} waits to evict {key}: {refusals[key]}"
            raise ConditionError(message, "DrainBlocked")

    async def _patch(self, node: Node, patch: Json) -> None:
        with contextlib.suppress(errors.NotFound):
            self._cluster.nodes.assume(await self._client.patch(NODES, node, patch))
