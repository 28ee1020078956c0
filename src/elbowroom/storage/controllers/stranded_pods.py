"""Evicts the pods that kube-scheduler has bound to the node which a volume has just left.

It reads only the PV, because the VolumeMove may be deleted before such a pod is bound.
"""

from elbowroom.kube.controller import Controller
from elbowroom.kube.errors import Failure
from elbowroom.kube.objects.pod import Pod
from elbowroom.kube.objects.storage import PersistentVolume
from elbowroom.storage.controllers.capacity_tracker import CapacityTracker
from elbowroom.storage.controllers.move_admission import evict
from elbowroom.storage.model import move_state, move_steps

# An eviction brings a new pod, which a scheduler that is still behind binds to the source too.
_DEBOUNCE_SECONDS = 1
_RETRY_SECONDS = 2


class StrandedPodEvictor:
    """Reconciles the key of a PVC."""

    def __init__(self, tracker: CapacityTracker) -> None:
        self._client = tracker.client
        self._listers = tracker.listers
        self._controller = Controller("disk-stranded-pods", self._reconcile, workers=2)

    async def run(self) -> None:
        with self._listers.pods.subscribed(self._on_pod, replay=False):
            async with self._listers.persistent_volumes.subscribed_async(self._on_pv):
                await self._controller.run()

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        for key in new.claim_keys if new and new.status.phase == "Pending" else ():
            self._enqueue(key)

    def _on_pv(self, old: PersistentVolume | None, new: PersistentVolume | None) -> None:
        if new and new.spec.claim_ref and move_state.moved_from(new):
            self._enqueue(new.spec.claim_ref.key)

    def _enqueue(self, key: str) -> None:
        if self._stranded(key):
            self._controller.queue.add_after(key, _DEBOUNCE_SECONDS)

    def _stranded(self, key: str) -> list[Pod]:
        claim = self._listers.claims.get(key)
        pv = self._listers.persistent_volumes.get(claim.spec.volume_name) if claim else None
        return move_steps.stranded_pods(pv, self._listers.pods_by_claim[key]) if pv else []

    async def _reconcile(self, key: str) -> float | None:
        pods = self._stranded(key)
        refusals = [await evict(self._client, [pod]) for pod in pods]
        if refusal := next(filter(None, refusals), None):
            raise Failure(refusal.message)
        return _RETRY_SECONDS if pods else None
