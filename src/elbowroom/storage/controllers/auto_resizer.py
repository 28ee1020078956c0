"""Expands a volume that is filling up, if its PVC's annotations ask for that.

The PVC's spec belongs to its owner, so only the DiskVolume's size is raised. The Resizer follows.
"""

import asyncio

from elbowroom.api.diskvolume import DiskVolume
from elbowroom.cluster import wording
from elbowroom.kube import errors, quantity
from elbowroom.kube.controller import Controller
from elbowroom.kube.objects.storage import CLAIMS, PersistentVolumeClaim
from elbowroom.kube.status import patch_status
from elbowroom.storage.controllers import quota
from elbowroom.storage.controllers.capacity_tracker import CapacityTracker
from elbowroom.storage.model import auto_resize, resizing
from elbowroom.storage.model.auto_resize import AutoResizePolicy, is_enabled

_RETRY_SECONDS = 15


class AutoResizer:
    def __init__(self, tracker: CapacityTracker) -> None:
        self._tracker = tracker
        self._listers = tracker.listers
        self._controller = Controller("disk-autogrowth", self._reconcile, workers=4)
        # So that two PVCs cannot both take the last of a quota.
        self._one_at_a_time = asyncio.Lock()

    async def run(self) -> None:
        async with (
            self._listers.claims.subscribed_async(self._on_claim),
            self._listers.disk_volumes.subscribed_async(self._on_disk_volume),
        ):
            await self._controller.run()

    def _on_claim(
        self, old: PersistentVolumeClaim | None, new: PersistentVolumeClaim | None
    ) -> None:
        if new and any(x and is_enabled(x.metadata.annotations) for x in (old, new)):
            self._controller.queue.add(new.key)

    def _on_disk_volume(self, old: DiskVolume | None, new: DiskVolume | None) -> None:
        claim = self._listers.claim_on(new.name) if new else None
        if new and claim and (new.spec.watched_size or is_enabled(claim.metadata.annotations)):
            self._controller.queue.add(claim.key)

    async def _reconcile(self, key: str) -> float | None:
        claim = self._listers.claims.get(key)
        volume = self._listers.disk_volume_of(claim) if claim else None
        if claim is None or volume is None:
            return None
        try:
            policy = self._policy(claim)
            watched = claim.capacity if policy else 0
            if volume.spec.watched_size != watched:
                # The usage that answers this write is of the grown file system, never the old.
                await self._tracker.volumes.patch_spec(volume, watchedSize=watched)
            elif policy and _is_due(claim, volume, policy):
                await self._grow(claim, volume, policy)
        except (errors.BadInput, errors.Forbidden, errors.Invalid) as error:
            self._tracker.events.warning(CLAIMS, claim, "AutoGrowthFailed", str(error))
            return _RETRY_SECONDS
        return None

    def _policy(self, claim: PersistentVolumeClaim) -> AutoResizePolicy | None:
        if not is_enabled(claim.metadata.annotations):
            return None
        if claim.spec.volume_mode == "Block":
            raise errors.BadInput("a raw block volume has no usage to measure")
        storage_class = self._listers.classes.get(claim.class_name)
        if not (storage_class and storage_class.allow_volume_expansion):
            raise errors.BadInput(f"StorageClass {claim.class_name} needs allowVolumeExpansion")
        return auto_resize.policy_of(claim.metadata.annotations)

    async def _grow(
        self, claim: PersistentVolumeClaim, volume: DiskVolume, policy: AutoResizePolicy
    ) -> None:
        size = self._target(claim, volume, policy)
        # The status comes first: a ResourceQuota counts this write, and may refuse it.
        status = {"allocatedResources": {"storage": quantity.binary(size)}}
        client, claims = self._tracker.client, self._listers.claims
        stored = await patch_status(client, claims, claim, status, if_unchanged=True)
        async with self._one_at_a_time:
            if not resizing.has_allocation(stored):
                await quota.check_quotas(self._tracker, claim, size)
            size = min(size, self._target(claim, volume, policy))
            await self._tracker.volumes.resize(volume, size)
        message = f"{_usage(volume)}: growing it to {wording.size(size)}"
        self._tracker.events.normal(CLAIMS, claim, "AutoGrowth", message)

    def _target(
        self, claim: PersistentVolumeClaim, volume: DiskVolume, policy: AutoResizePolicy
    ) -> int:
        """Return the size after one step, or after as much of a step as the node has space for."""
        capacity, full = self._tracker.capacity, _usage(volume)
        pool, growth = capacity.pool_of(volume), capacity.expansion_limits(volume, claim.capacity)
        if pool is None or growth is None:
            raise errors.BadInput(f"{full}, and node {volume.spec.node} does not report its group")
        size = policy.next_size(claim.capacity, pool.rounded(1))
        if size <= claim.capacity:
            raise errors.BadInput(f"{full}, and at its limit: raise {auto_resize.LIMIT}")
        if growth[1] <= claim.capacity:
            why = pool.obstacle or f"volume group {pool.group} is full: add a disk"
            raise errors.BadInput(f"{full}, and on node {volume.spec.node}, {why}")
        return min(size, growth[1])


def _usage(volume: DiskVolume) -> str:
    return f"the volume is {volume.status.used_percent}% full"


def _is_due(claim: PersistentVolumeClaim, volume: DiskVolume, policy: AutoResizePolicy) -> bool:
    under_way = resizing.state_of(claim) or max(claim.requested, volume.spec.size) > claim.capacity
    full = (volume.status.used_percent or 0) >= policy.threshold_percent
    return full and volume.status_is_current and not (under_way or volume.spec.transfer)
