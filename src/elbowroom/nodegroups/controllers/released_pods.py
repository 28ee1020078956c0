"""Evicts each released pod once a new one is Ready, or gives it back to its ReplicaSet."""

import contextlib
from collections.abc import Callable
from datetime import datetime

from elbowroom.api.nodegroup import NodeGroup
from elbowroom.cluster import wording
from elbowroom.kube import errors, meta
from elbowroom.kube.cache import Cache
from elbowroom.kube.client import Client
from elbowroom.kube.controller import Controller
from elbowroom.kube.events import Recorder
from elbowroom.kube.objects.pod import PODS, Pod
from elbowroom.nodegroups.cluster_cache import CachedClusterState
from elbowroom.nodegroups.model import releases
from elbowroom.nodegroups.model.releases import SURGING_DEPLOYMENTS, Verdict
from elbowroom.nodegroups.pod_releaser import budgets_of
from elbowroom.scheduling import surge

# The statuses of a Deployment and of a budget follow a pod's change by a moment.
_DEBOUNCE_SECONDS = 0.3
# Deployments, budgets and the end of a drain are polled while a pod is released.
_POLL_SECONDS = 3
_MAX_FAILURE = 400


class ReleasedPods:
    """Its keys are those of Deployments."""

    def __init__(
        self,
        client: Client,
        events: Recorder,
        groups: Cache[NodeGroup],
        cluster: CachedClusterState,
        clock: Callable[[], datetime] = meta.utc_now,
    ) -> None:
        self._client, self._events, self._clock = client, events, clock
        self._groups, self._cluster = groups, cluster
        self._watched: set[str] = set()
        self._controller = Controller("released-pods", self._reconcile, workers=4)

    async def run(self) -> None:
        async with self._cluster.pods.subscribed_async(self._on_pod):
            await self._controller.run()

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        pod = new or old
        assert pod
        released = surge.is_released(pod)
        key = surge.deployment_key(pod) if released or self._watched else None
        if key and (released or key in self._watched):
            self._controller.queue.add_after(key, _DEBOUNCE_SECONDS)

    async def _reconcile(self, key: str) -> float | None:
        if not releases.released_among(self._cluster.pods_of_deployment(key)):
            self._watched.discard(key)
            return None
        self._watched.add(key)
        namespace, _, name = key.partition("/")
        deployment = await self._client.find(SURGING_DEPLOYMENTS, name, namespace)
        pods = self._cluster.pods_of_deployment(key)
        members = (member for group in self._groups for member in group.status.members)
        draining = {member.name for member in members if member.phase == "Draining"}
        growing = any(map(releases.may_add_nodes, self._groups))
        for verdict in list(releases.judge(deployment, pods, draining, growing, self._clock())):
            # The pod has changed, which queues its Deployment again.
            with contextlib.suppress(errors.Conflict, errors.NotFound):
                await self._act(verdict)
        return _POLL_SECONDS

    async def _act(self, verdict: Verdict) -> None:
        pod, action, failure = verdict
        if failure:
            message = f"cannot replace the pod before it leaves {pod.spec.node_name}: {failure}"
            self._events.warning(PODS, pod, "SurgeFailed", wording.shortened(message, _MAX_FAILURE))
        if action == "wait":
            return
        evicts = action == "evict" and surge.budgets_permit(await budgets_of(self._client, pod))
        if evicts and (await self._evict(pod) or not failure):
            return
        if releases.replica_set_of(pod):
            patch = releases.restoring(pod, self._clock() if failure else None)
            self._cluster.pods.assume(
                await self._client.patch(PODS, pod, patch, if_unchanged=True, strategic=True)
            )
        else:
            # A rollout has deleted its ReplicaSet, and would have deleted the pod before that.
            await self._evict(pod)

    async def _evict(self, pod: Pod) -> bool:
        try:
            await self._client.evict(pod)
        except errors.Refused:
            return False
        return True
