"""Wires node groups to the caches, for one term of leadership."""

import contextlib

from elbowroom.api.nodegroup import ALL_NODE_GROUPS
from elbowroom.kube import tasks
from elbowroom.kube.cache import Caches
from elbowroom.kube.client import Client
from elbowroom.kube.events import Recorder
from elbowroom.kube.term import Term
from elbowroom.nodegroups import metrics
from elbowroom.nodegroups.cluster_cache import CachedClusterState, deployment_of
from elbowroom.nodegroups.controllers.reconciler import NodeGroupReconciler
from elbowroom.nodegroups.controllers.released_pods import ReleasedPods, if_released_or_held
from elbowroom.nodegroups.model.state import FreePodCidrs
from elbowroom.nodegroups.providers.registry import ProviderRegistry


class NodeGroupsPart:
    def __init__(self, caches: Caches, namespace: str, free_pod_cidrs: FreePodCidrs) -> None:
        self._namespace = namespace
        self._groups = caches.of(ALL_NODE_GROUPS)
        self._cluster = CachedClusterState(caches)
        # Indexed while the cache is empty, and only for this part.
        self._cluster.pods.index(deployment_of)
        self._cluster.pods.index(if_released_or_held)
        self._free_pod_cidrs = free_pod_cidrs

    async def lead(self, client: Client, events: Recorder, term: Term) -> None:
        shared = self._groups, self._cluster
        providers = ProviderRegistry(client, self._namespace, term, *shared, self._free_pod_cidrs)
        reconciler = NodeGroupReconciler(client, events, *shared, providers)
        async with contextlib.aclosing(providers):
            with (
                self._groups.subscribed(reconciler.on_group),
                # Every group is queued by now, so only what changes from here on matters.
                self._cluster.nodes.subscribed(reconciler.on_node, replay=False),
                self._cluster.volumes.subscribed(reconciler.on_volume, replay=False),
                metrics.published(self._groups),
            ):
                await tasks.first(reconciler.run(), ReleasedPods(client, events, *shared).run())
