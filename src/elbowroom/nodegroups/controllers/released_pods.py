"""Evicts each released pod once a new one is Ready, or gives it back to its ReplicaSet."""

import contextlib
from collections.abc import Callable
from datetime import datetime

from elbowroom.api.nodegroup import NodeGroup
from elbowroom.cluster import wording
from elbowroom.kube import errors, meta, tasks
from elbowroom.kube.cache import Cache
from elbowroom.kube.client import Client
from elbowroom.kube.controller import Controller
from elbowroom.kube.events import Recorder
from elbowroom.kube.finalizers import set_finalizer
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


def if_released_or_held(pod: Pod) -> list[bool]:
    return [True] if surge.is_released(pod) or surge.FINALIZER in pod.metadata.finalizers else []


def _is_due_for_finalizing(pod: Pod) -> bool:
    """Whether a released pod is terminating, or a pod that is back still has our finalizer."""
    if surge.is_released(pod):
        return pod.terminating
    return surge.FINALIZER in pod.metadata.finalizers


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
        # Its keys are those of pods.
        self._finalizing = Controller("terminating-pods", self._finalize, workers=4)

    async def run(self) -> None:
        with self._cluster.pods.subscribed(self._on_pod, replay=False):
            for pod in self._cluster.pods.index(if_released_or_held)[True]:
                self._on_pod(None, pod)
            await tasks.first(self._controller.run(), self._finalizing.run())

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        pod = new or old
        assert pod
        released = surge.is_released(pod)
        key = surge.deployment_key(pod) if released or self._watched else None
        if key and (released or key in self._watched):
            self._controller.queue.add_after(key, _DEBOUNCE_SECONDS)
        if new and _is_due_for_finalizing(new):
            self._finalizing.queue.add(new.key)

    async def _finalize(self, key: str) -> None:
        """Remove the finalizer from a pod that is back with its ReplicaSet, or is terminating."""
        pod = self._cluster.pods.get(key)
        if pod is None or not _is_due_for_finalizing(pod):
            return
        try:
            pod = await self._restore_terminating(pod)
            await set_finalizer(self._client, self._cluster.pods, pod, surge.FINALIZER, False)
        except (errors.Conflict, errors.NotFound):
            # The pod has changed, which queues it again.
            return
        except errors.Refused as error:
            self._warn(pod, f"cannot remove the finalizer {surge.FINALIZER}", str(error))
            raise

    async def _restore_terminating(self, pod: Pod) -> Pod:
        """Give a terminating pod back, so that its ReplicaSet sees the deletion.

        The ReplicaSet may have chosen the pod for a scale-down just before its release, even if we
        evicted it too. It then waits five minutes for an event of a pod that it controls, and
        creates no pod meanwhile. Unlike `_restore`, this patches whatever version is stored, since
        a terminating pod changes often.
        """
        if surge.is_released(pod) and releases.replica_set_of(pod):
            with contextlib.suppress(errors.Forbidden, errors.Invalid):
                patch = releases.restoring(pod, None)
                pod = await self._client.patch(PODS, pod, patch, strategic=True)
                self._cluster.pods.assume(pod)
        return pod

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
            await self._act(verdict)
        return _POLL_SECONDS

    async def _act(self, verdict: Verdict) -> None:
        pod, action, failure, _ = verdict
        if failure:
            self._warn(
                pod, f"cannot replace the pod before it leaves {pod.spec.node_name}", failure
            )
        if action == "wait":
            return
        if action != "restore" and surge.budgets_permit(await budgets_of(self._client, pod)):
            if action == "evict":
                if await self._evict(pod) or not failure:
                    return
            elif not await self._evict(pod, dry_run=True):
                return
        await self._restore(verdict)

    async def _restore(self, verdict: Verdict) -> None:
        pod = verdict.pod
        if not releases.replica_set_of(pod):
            # A rollout has deleted its ReplicaSet, and would have deleted the pod before that.
            await self._evict(pod)
            return
        patch = releases.restoring(pod, self._clock() if verdict.failure else None)
        try:
            stored = await self._client.patch(PODS, pod, patch, if_unchanged=True, strategic=True)
        except (errors.Conflict, errors.NotFound):
            # The pod has changed, which queues its Deployment again.
            return
        except errors.Refused as error:
            if not (verdict.replaced and await self._evict(pod)):
                self._warn(pod, "cannot give the pod back to its ReplicaSet", str(error))
        else:
            self._cluster.pods.assume(stored)

    async def _evict(self, pod: Pod, *, dry_run: bool = False) -> bool:
        try:
            await self._client.evict(pod, dry_run=dry_run)
        except errors.Refused:
            return False
        return True

    def _warn(self, pod: Pod, what: str, why: str) -> None:
        message = wording.shortened(f"{what}: {why}", _MAX_FAILURE)
        self._events.warning(PODS, pod, "SurgeFailed", message)
