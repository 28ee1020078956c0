"""Records on each PVC which other PVCs a pod uses with it.

A move that runs while no pod exists, as for a workload that is scaled to zero, could otherwise put
them on different nodes, and the next pod could run nowhere.
"""

import contextlib

from elbowroom.api.diskpool import is_ours
from elbowroom.api.volumemove import MAX_CLAIMS, USED_WITH
from elbowroom.cluster import movable
from elbowroom.kube import errors
from elbowroom.kube.controller import Controller
from elbowroom.kube.objects.pod import Pod
from elbowroom.kube.objects.storage import CLAIMS, PersistentVolumeClaim
from elbowroom.storage.controllers.capacity_tracker import CapacityTracker

# A pod's PVCs are bound one after another, and each should be patched once.
_DEBOUNCE_SECONDS = 1
_RETRY_SECONDS = 2


class ClaimLinker:
    def __init__(self, tracker: CapacityTracker) -> None:
        self._tracker = tracker
        self._listers = tracker.listers
        self._controller = Controller("disk-claim-links", self._reconcile, workers=2)

    async def run(self) -> None:
        with self._listers.pods.subscribed(self._on_pod, replay=False):
            async with self._listers.claims.subscribed_async(self._on_claim):
                await self._controller.run()

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if old and new and (old.uid, old.status.finished) == (new.uid, new.status.finished):
            return
        # A pod's end matters too: a backup Job must not leave two workloads' PVCs linked.
        for pod in filter(None, (old, new)):
            self._enqueue_claims_of(pod)

    def _on_claim(
        self, old: PersistentVolumeClaim | None, new: PersistentVolumeClaim | None
    ) -> None:
        if new and new.status.phase == "Bound":
            for pod in self._listers.pods_by_claim[new.key]:
                self._enqueue_claims_of(pod)

    def _enqueue_claims_of(self, pod: Pod) -> None:
        claims = self._listers.claims_of(pod) if pod.claim_keys else []
        for claim in claims:
            if len(claims) > 1 or USED_WITH in claim.metadata.annotations:
                self._controller.queue.add_after(claim.key, _DEBOUNCE_SECONDS)

    async def _reconcile(self, key: str) -> float | None:
        claims, pvs = self._listers.claims, self._listers.persistent_volumes
        claim = claims.get(key)
        if claim is None or claim.status.phase != "Bound" or movable.is_ephemeral(claim):
            return None
        if (own := pvs.get(claim.spec.volume_name)) and not is_ours(own):
            return None
        others = list(filter(None, map(claims.get, movable.used_with(self._listers.lookups, key))))
        bound = [each for each in (claim, *others) if each.status.phase == "Bound"]
        volumes = {each.name: pvs.get(each.spec.volume_name) for each in bound}
        if None in volumes.values():
            # The cache of PVs is behind, or a move is replacing one.
            return _RETRY_SECONDS
        ours = sorted(name for name, pv in volumes.items() if pv and is_ours(pv))
        wanted = ",".join([name for name in ours if name != claim.name][:MAX_CLAIMS])
        if wanted != claim.metadata.annotations.get(USED_WITH, ""):
            formerly = list(movable.recorded_with(self._listers.lookups, key))
            patch = {"metadata": {"annotations": {USED_WITH: wanted or None}}}
            with contextlib.suppress(errors.NotFound):
                claims.assume(await self._tracker.client.patch(CLAIMS, claim, patch))
            # Not before the patch: two PVCs whose patches are refused would queue each other.
            for former in formerly:
                self._controller.queue.add_after(former, _DEBOUNCE_SECONDS)
        return None
