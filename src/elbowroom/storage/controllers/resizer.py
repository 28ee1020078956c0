"""Expands a PVC's LV and PV, and leaves the file system to the kubelet."""

import contextlib

from elbowroom.api.common import GROUP
from elbowroom.api.diskvolume import DiskVolume
from elbowroom.cluster import wording
from elbowroom.kube import errors, meta, quantity
from elbowroom.kube.controller import Controller
from elbowroom.kube.meta import BuiltInCondition, Json
from elbowroom.kube.objects import storage
from elbowroom.kube.objects.pod import PODS
from elbowroom.kube.objects.storage import CLAIMS, PersistentVolume, PersistentVolumeClaim
from elbowroom.kube.status import patch_status
from elbowroom.storage.controllers.capacity_tracker import CapacityTracker
from elbowroom.storage.controllers.volume_expansion import (
    CannotExpand,
    NoSpaceToExpand,
    VolumeIsMoving,
    expand,
)
from elbowroom.storage.model import resizing
from elbowroom.storage.model.persistent_volume import handle_of

# On a pod. Any change makes the kubelet look at its volumes now, and not within a minute or two.
RESIZED = f"{GROUP}/volume-resized"

_RETRY_SECONDS = 5


def _pre_resize_capacity(size: str | None) -> Json:
    return {"metadata": {"annotations": {storage.PRE_RESIZE_CAPACITY: size}}}


class Resizer:
    def __init__(self, tracker: CapacityTracker) -> None:
        self._tracker = tracker
        self._listers = tracker.listers
        self._controller = Controller("disk-growth", self._reconcile, workers=8)
        # By PVC: the request that was refused, and when to try it again.
        self._refused: dict[str, tuple[int, float]] = {}

    async def run(self) -> None:
        async with (
            self._listers.claims.subscribed_async(self._on_claim),
            self._listers.disk_volumes.subscribed_async(self._on_disk_volume),
        ):
            await self._controller.run()

    def _on_claim(
        self, old: PersistentVolumeClaim | None, new: PersistentVolumeClaim | None
    ) -> None:
        if new and new.status.phase == "Bound":
            pv = self._listers.persistent_volumes.get(new.spec.volume_name)
            if (
                self._target_size(new) > new.capacity
                or resizing.state_of(new)
                or (pv and storage.PRE_RESIZE_CAPACITY in pv.metadata.annotations)
            ):
                self._controller.queue.add(new.key)
        elif old:
            self._refused.pop(old.key, None)

    def _on_disk_volume(self, old: DiskVolume | None, new: DiskVolume | None) -> None:
        self._on_claim(None, self._listers.claim_on(new.name) if new else None)

    def _target_size(self, claim: PersistentVolumeClaim) -> int:
        """Return the PVC's request, or the larger size that the AutoResizer has set."""
        volume = self._listers.disk_volume_of(claim)
        size = volume.spec.size if volume else 0
        return max(claim.requested, size if size > claim.capacity else 0)

    async def _reconcile(self, key: str) -> float | None:
        claim = self._listers.claims.get(key)
        pv = self._listers.persistent_volumes.get(claim.spec.volume_name) if claim else None
        if not claim or not pv or not handle_of(pv) or claim.status.phase != "Bound":
            return None
        if storage.PRE_RESIZE_CAPACITY in pv.metadata.annotations and claim.capacity >= pv.capacity:
            pv = await self._patch_pv(pv, _pre_resize_capacity(None))
        state = resizing.state_of(claim)
        wanted = self._target_size(claim)
        if state.startswith("Node") and pv.capacity >= wanted:
            return None
        if wanted <= claim.capacity and not state:
            return None
        refused, until = self._refused.get(key, (0, 0))
        if refused == wanted and self._tracker.monotonic() < until:
            return until - self._tracker.monotonic()
        self._refused.pop(key, None)
        if not (volume := self._listers.disk_volumes.get(handle_of(pv)[0])):
            return _RETRY_SECONDS
        try:
            size = await expand(self._tracker, volume, wanted)
        except VolumeIsMoving as error:
            await self._report(claim, resizing.IN_PROGRESS, str(error))
            return _RETRY_SECONDS
        except CannotExpand as error:
            if isinstance(error, NoSpaceToExpand) and not state:
                # What the API server keeps of this write decides which remedy the error names.
                await self._report(claim, resizing.IN_PROGRESS, "checking the node's free space")
                return 0
            self._refused[key] = wanted, self._tracker.monotonic() + _RETRY_SECONDS
            self._tracker.events.warning(CLAIMS, claim, "VolumeResizeFailed", str(error))
            await self._report(claim, resizing.INFEASIBLE, str(error))
            return _RETRY_SECONDS
        if size is None:
            message = f"the agent on node {volume.spec.node} is growing the volume"
            await self._report(claim, resizing.IN_PROGRESS, message)
        else:
            await self._finish(claim, pv, size)
        return None

    async def _finish(self, claim: PersistentVolumeClaim, pv: PersistentVolume, size: int) -> None:
        capacity = {"storage": quantity.binary(size)}
        if pv.capacity < size:
            patch: Json = {"spec": {"capacity": capacity}}
            if pv.spec.volume_mode != "Block":
                # An earlier expansion may not have reached the file system either.
                earlier = pv.metadata.annotations.get(storage.PRE_RESIZE_CAPACITY)
                patch |= _pre_resize_capacity(earlier or quantity.binary(claim.capacity))
            await self._patch_pv(pv, patch)
        if pv.spec.volume_mode == "Block" or size <= claim.capacity:
            await self._report(claim, None, "", capacity=capacity)
            message = f"the volume now has {wording.size(size)}"
            self._tracker.events.normal(CLAIMS, claim, "VolumeResizeSuccessful", message)
            return
        message = "the kubelet grows the file system while a pod uses the volume"
        await self._report(claim, resizing.NODE_PENDING, message)
        annotation = {"metadata": {"annotations": {RESIZED: f"{claim.name}={capacity['storage']}"}}}
        for pod in self._listers.users_of(claim.key):
            with contextlib.suppress(errors.Refused):
                await self._tracker.client.patch(PODS, pod, annotation)

    async def _patch_pv(self, pv: PersistentVolume, patch: Json) -> PersistentVolume:
        client = self._tracker.client
        amended = await client.patch(storage.PERSISTENT_VOLUMES, pv, patch, if_unchanged=True)
        self._listers.persistent_volumes.assume(amended)
        return amended

    async def _report(
        self, claim: PersistentVolumeClaim, state: str | None, message: str, **more: Json
    ) -> None:
        """Set the PVC's resize state and its condition. A state of None clears both."""
        current, target = claim.status, self._target_size(claim)
        conditions = [x for x in current.conditions if x.type not in resizing.ALL_CONDITIONS]
        if state:
            wanted = [BuiltInCondition.of(resizing.CONDITIONS[state], True, "", message)]
            now = self._tracker.clock()
            conditions += meta.stamp_conditions(wanted, current.conditions, 0, now)
        allocated = quantity.value(current.allocated_resources.get("storage", 0))
        same = (tuple(conditions), allocated) == (current.conditions, target)
        if same and current.allocated_resource_statuses.get("storage") == state and not more:
            return
        status = {
            "conditions": conditions,
            "allocatedResources": {"storage": quantity.binary(target)},
            "allocatedResourceStatuses": {"storage": state} if state else None,
        }
        client, claims = self._tracker.client, self._listers.claims
        await patch_status(client, claims, claim, status | more, if_unchanged=True)
