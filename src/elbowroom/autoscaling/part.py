"""Starts the node autoscaler. It runs whenever the `nodes` part does."""

import asyncio

from elbowroom.autoscaling.controllers.autoscaler import Autoscaler, index_pending
from elbowroom.autoscaling.controllers.deletion_costs import with_our_cost
from elbowroom.autoscaling.externalgrpc.capacity import TemplateCapacity
from elbowroom.autoscaling.externalgrpc.protection import VolumeProtection
from elbowroom.autoscaling.model import decision, scale_up_limits
from elbowroom.autoscaling.model.consolidation import planner
from elbowroom.cluster.snapshot_source import SnapshotSource
from elbowroom.kube import tasks
from elbowroom.kube.cache import Caches
from elbowroom.kube.client import Client
from elbowroom.kube.events import Recorder
from elbowroom.kube.objects.pod import ALL_PODS
from elbowroom.kube.term import Term
from elbowroom.nodegroups.model.state import FreePodCidrs


class AutoscalingPart:
    def __init__(self, caches: Caches, namespace: str) -> None:
        self._caches = caches
        index_pending(caches.of(ALL_PODS))
        caches.of(ALL_PODS).index(with_our_cost)
        self._source = SnapshotSource(caches, dict.fromkeys((*decision.QUERIES, *planner.QUERIES)))
        self._capacity = TemplateCapacity(caches, namespace)
        self._protection = VolumeProtection(caches)

    async def lead(self, client: Client, events: Recorder, term: Term) -> None:
        autoscaler = Autoscaler(self._caches, self._source, client, events)
        await tasks.first(
            autoscaler.run(), self._capacity.publish(client), self._protection.run(client)
        )


def pod_cidr_counter(caches: Caches) -> FreePodCidrs:
    """Return a function that counts the podCIDRs that are left for a NodeGroup."""
    source = SnapshotSource(caches, scale_up_limits.QUERIES)
    return lambda group: asyncio.to_thread(scale_up_limits.free_pod_cidrs, source.snapshot(), group)
