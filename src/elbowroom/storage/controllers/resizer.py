"""Grows a claim's volume, and leaves the file system to the kubelet."""

import contextlib

from elbowroom.api.common import GROUP
from elbowroom.api.diskvolume import DiskVolume
from elbowroom.cluster import wording
from elbowroom.kube import errors, meta, quantity
from elbowroom.kube.meta import BuiltInCondition, Json
from elbowroom.kube.objects.pod import PODS
from elbowroom.kube.objects.storage import (
    CLAIMS,
    PERSISTENT_VOLUMES,
    PRE_RESIZE_CAPACITY,
    PersistentVolume,
    PersistentVolumeClaim,
)
from elbowroom.kube.status import patch_status
from elbowroom.storage.controllers.capacity_tracker import CapacityTracker
from elbowroom.storage.controllers.claim_loop import ClaimLoop
from elbowroom.storage.controllers.listers import handle_of
from elbowroom.storage.controllers.volume_expansion import CannotExpand, NoSpaceToExpand, grow
from elbowroom.storage.model import resizing, volume_requests

# On a pod. Any change makes the kubelet look at its volumes now, and not within a minute or two.
RESIZED = f"{GROUP}/volume-resized"

_RETRY_SECONDS = 5


def _pre_resize_capacity(size: str | None) -> Json:
    return {"metadata": {"annotations": {PRE_RESIZE_CAPACITY: size}}}


class Resizer(ClaimLoop):
    def __init__(self, tracker: CapacityTracker) -> None:
        super().__init__(tracker, "disk-growth", workers=8)
        # By claim: the request that was refused, and when to try it again.
        self._refused: dict[str, tuple[int, float]] = {}

    def _on_claim(
        self, old: PersistentVolumeClaim | None, new: PersistentVolumeClaim | None
    ) -> None:
        if new and new.status.phase == "Bound":
            volume = self._listers.persistent_volumes.get(new.spec.volume_name)
            if (
                self._wanted(new) > new.capacity
                or resizing.state_of(new)
                or volume_requests.attributes_problem(new)
                or (volume and PRE_RESIZE_CAPACITY in volume.metadata.annotations)
            ):
                self._controller.queue.add(new.key)
        elif old:
            self._refused.pop(old.key, None)

    def _on_record(self, claim: PersistentVolumeClaim, record: DiskVolume) -> None:
        self._on_claim(None, claim)

    def _wanted(self, claim: PersistentVolumeClaim) -> int:
        """More than the request, for a claim that grows by itself."""
        record = self._listers.record_of(claim)
        return max(
            claim.requested, record.spec.size if record and record.spec.size > claim.capacity else 0
        )

    async def _reconcile(self, key: str) -> float | None:
        claim = self._listers.claims.get(key)
        volume = self._listers.persistent_volumes.get(claim.spec.volume_name) if claim else None
        if not claim or not volume or not handle_of(volume) or claim.status.phase != "Bound":
            return None
        if problem := volume_requests.attributes_problem(claim):
            self._tracker.events.warning(CLAIMS, claim, "VolumeModifyFailed", problem)
        if PRE_RESIZE_CAPACITY in volume.metadata.annotations and claim.capacity >= volume.capacity:
            volume = await self._amend(volume, _pre_resize_capacity(None))
        state = resizing.state_of(claim)
        wanted = self._wanted(claim)
        if state.startswith("Node") and volume.capacity >= wanted:
            return None
        if wanted <= claim.capacity and not state:
            return None
        refused, until = self._refused.get(key, (0, 0))
        if refused == wanted and self._tracker.monotonic() < until:
            return until - self._tracker.monotonic()
        self._refused.pop(key, None)
        if not (record := self._listers.records.get(handle_of(volume)[0])):
            return _RETRY_SECONDS
        try:
            size = await grow(self._tracker, record, wanted)
        except CannotExpand as error:
            if isinstance(error, NoSpaceToExpand) and not state:
                # What the API server keeps of this write decides which remedy the error names.
                await self._report(claim, resizing.IN_PROGRESS, "looking for room")
                return 0
            self._refused[key] = wanted, self._tracker.monotonic() + _RETRY_SECONDS
            self._tracker.events.warning(CLAIMS, claim, "VolumeResizeFailed", str(error))
            await self._report(claim, resizing.INFEASIBLE, str(error))
            return _RETRY_SECONDS
        if size is None:
            message = f"the agent on node {record.spec.node} is growing the volume"
            await self._report(claim, resizing.IN_PROGRESS, message)
        else:
            await self._finish(claim, volume, size)
        return None

    async def _finish(
        self, claim: PersistentVolumeClaim, volume: PersistentVolume, size: int
    ) -> None:
        capacity = {"storage": quantity.binary(size)}
        if volume.capacity < size:
            patch: Json = {"spec": {"capacity": capacity}}
            if volume.spec.volume_mode != "Block":
                # An earlier growth may not have reached the file system either.
                earlier = volume.metadata.annotations.get(PRE_RESIZE_CAPACITY)
                patch |= _pre_resize_capacity(earlier or quantity.binary(claim.capacity))
            await self._amend(volume, patch)
        if volume.spec.volume_mode == "Block" or size <= claim.capacity:
            await self._report(claim, None, "", {"capacity": capacity})
            message = f"the volume has {wording.size(size)}"
            self._tracker.events.normal(CLAIMS, claim, "VolumeResizeSuccessful", message)
            return
        message = "the kubelet grows the file system while a pod has the volume"
        await self._report(claim, resizing.NODE_PENDING, message)
        nudge = {"metadata": {"annotations": {RESIZED: f"{claim.name}={capacity['storage']}"}}}
        for pod in self._listers.users_of(claim.key):
            with contextlib.suppress(errors.Refused):
                await self._tracker.client.patch(PODS, pod, nudge)

    async def _amend(self, volume: PersistentVolume, patch: Json) -> PersistentVolume:
        client = self._tracker.client
        amended = await client.patch(PERSISTENT_VOLUMES, volume, patch, if_unchanged=True)
        self._listers.persistent_volumes.assume(amended)
        return amended

    async def _report(
        self,
        claim: PersistentVolumeClaim,
        state: str | None,
        message: str,
        more: Json | None = None,
    ) -> None:
        """Sets the one state and condition of the resize, or with None clears them."""
        current, target = claim.status, self._wanted(claim)
        conditions = [x for x in current.conditions if x.type not in resizing.ALL_CONDITIONS]
        if state:
            wanted = [BuiltInCondition.of(resizing.CONDITIONS[state], True, "", message)]
            conditions += meta.stamp_conditions(
                wanted, current.conditions, 0, self._tracker.clock()
            )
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
        await patch_status(client, claims, claim, status | (more or {}), if_unchanged=True)
