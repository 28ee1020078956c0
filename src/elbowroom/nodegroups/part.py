"""Wires node groups to the caches, for one term of leadership."""

import contextlib

from elbowroom.api.nodegroup import ALL_NODE_GROUPS
from elbowroom.kube.cache import Caches
from elbowroom.kube.client import Client
from elbowroom.kube.events import Recorder
from elbowroom.kube.term import Term
from elbowroom.nodegroups import metrics
from elbowroom.nodegroups.cluster_cache import CachedClusterState
from elbowroom.nodegroups.controllers.reconciler import NodeGroupReconciler
from elbowroom.nodegroups.model.state import FreePodCidrs
from elbowroom.nodegroups.providers.cloud_clients import CloudClients


class NodeGroupsPart:
    def __init__(self, caches: Caches, namespace: str, free_pod_cidrs: FreePodCidrs) -> None:
        self._namespace = namespace
        self._groups = caches.of(ALL_NODE_GROUPS)
        self._cluster = CachedClusterState(caches)
        self._free_pod_cidrs = free_pod_cidrs

    async def lead(self, client: Client, events: Recorder, term: Term) -> None:
        async with contextlib.aclosing(CloudClients(client, self._namespace, term)) as clouds:
            keeper = NodeGroupReconciler(
                client, events, self._groups, self._cluster, self._free_pod_cidrs, clouds
            )
            with (
                self._groups.subscribed(keeper.on_group),
                # Every group is queued by now, so only what changes from here on matters.
                self._cluster.nodes.subscribed(keeper.on_node, replay=False),
                self._cluster.volumes.subscribed(keeper.on_volume, replay=False),
                metrics.published(self._groups),
            ):
                await keeper.run()
