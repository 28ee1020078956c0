"""Wires node groups to the caches, for one term of leadership."""

import contextlib

from elbowroom.api.nodegroup import ALL_NODE_GROUPS
from elbowroom.autoscaling.model import scale_up_limits
from elbowroom.cluster.snapshot_source import Watch
from elbowroom.kube.cache import Caches
from elbowroom.kube.client import Client
from elbowroom.kube.events import Recorder
from elbowroom.kube.term import Term
from elbowroom.nodegroups import metrics
from elbowroom.nodegroups.cluster_cache import CachedFacts
from elbowroom.nodegroups.controllers.reconciler import GroupKeeper
from elbowroom.nodegroups.providers.cloud_clients import Clouds


class NodeGroups:
    def __init__(self, caches: Caches, namespace: str) -> None:
        self._namespace = namespace
        self._groups = caches.of(ALL_NODE_GROUPS)
        self._cluster = CachedFacts(caches)
        self._walls = Watch(caches, scale_up_limits.QUERIES)

    async def lead(self, client: Client, events: Recorder, term: Term) -> None:
        async with contextlib.aclosing(Clouds(client, self._namespace, term)) as clouds:
            keeper = GroupKeeper(client, events, self._groups, self._cluster, self._walls, clouds)
            with (
                self._groups.subscribed(keeper.on_group),
                # Every group is queued by now, so only what changes from here on matters.
                self._cluster.nodes.subscribed(keeper.on_node, replay=False),
                self._cluster.volumes.subscribed(keeper.on_volume, replay=False),
                metrics.published(self._groups),
            ):
                await keeper.run()
