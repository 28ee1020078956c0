"""Releases a draining node's pods from their ReplicaSets, so that new pods start before they go."""

import asyncio
from collections.abc import Callable
from datetime import datetime

import structlog

from elbowroom.kube import errors
from elbowroom.kube.client import Client
from elbowroom.kube.objects.node import Node
from elbowroom.kube.objects.pod import PODS, Pod
from elbowroom.kube.resource import Query
from elbowroom.nodegroups.cluster_cache import SURGE_PODS, CachedClusterState
from elbowroom.nodegroups.model import releases
from elbowroom.nodegroups.model.releases import SURGING_DEPLOYMENTS
from elbowroom.scheduling import surge
from elbowroom.scheduling.budgets import BUDGETS, PodDisruptionBudget

log = structlog.get_logger()


async def budgets_of(client: Client, pod: Pod) -> list[PodDisruptionBudget]:
    listing = await client.list(Query(BUDGETS.resource, pod.metadata.namespace))
    labels = pod.metadata.labels
    return [x for x in listing.items if x.spec.selector and x.spec.selector.matches(labels)]


class PodReleaser:
    def __init__(
        self, client: Client, cluster: CachedClusterState, clock: Callable[[], datetime]
    ) -> None:
        self._client, self._cluster, self._clock = client, cluster, clock
        # Drains run side by side, and must not take the same place in a Deployment's maxSurge.
        self._lock = asyncio.Lock()

    async def keeps(self, node: Node, pod: Pod, *, required: bool) -> bool:
        """Release the pod if it can be replaced first. Return False if the drain must evict it.

        With `required`, a pod whose replacement has failed is not evicted either.
        """
        if surge.is_released(pod):
            return True
        key = surge.deployment_key(pod)
        if key is None or not surge.can_run_twice(pod):
            return False
        if surge.failed_recently(pod, self._clock()):
            return required
        try:
            return await self._release(node, pod, key, required)
        except (errors.Conflict, errors.NotFound):
            # The drain lists the pods again.
            return True
        except errors.TooManyRequests:
            raise
        except errors.Refused as error:
            if required:
                raise
            log.warning("cannot replace a pod before its eviction", pod=pod.key, error=str(error))
            return False

    async def _release(self, node: Node, pod: Pod, key: str, required: bool) -> bool:
        namespace, _, name = key.partition("/")
        deployment = await self._client.find(SURGING_DEPLOYMENTS, name, namespace)
        budgets = await budgets_of(self._client, pod)
        if not (deployment and surge.is_replaced_first(pod, deployment, budgets)):
            return False
        if not releases.has_spare_after_surge(budgets):
            # Neither may it be evicted, unless the budget's status has just changed.
            await self._client.evict(pod, dry_run=True)
            return True
        if budgets and not required and node.metadata.annotations.get(SURGE_PODS) != "true":
            # An earlier release began this drain, and an upgrade must not take it past a budget.
            await self._client.evict(pod, dry_run=True)
        async with self._lock:
            pods = self._cluster.pods_of_deployment(key)
            if release := releases.next_release(deployment, pods, self._clock(), required=required):
                patch = releases.releasing(pod, deployment, release)
                self._cluster.pods.assume(
                    await self._client.patch(PODS, pod, patch, if_unchanged=True, strategic=True)
                )
        return True
