"""Raises the size of a volume whose claim asks for that, and is filling up.

The claim's spec is its owner's, and stays. The resizer follows the volume's record.
"""

import asyncio

from elbowroom.api.diskvolume import DiskVolume
from elbowroom.cluster import wording
from elbowroom.kube import errors, quantity
from elbowroom.kube.objects.storage import CLAIMS, PersistentVolumeClaim
from elbowroom.kube.status import patch_status
from elbowroom.storage.controllers import quota
from elbowroom.storage.controllers.capacity_tracker import CapacityTracker
from elbowroom.storage.controllers.claim_loop import ClaimLoop
from elbowroom.storage.model import auto_resize, resizing
from elbowroom.storage.model.auto_resize import AutoResizePolicy

_RETRY_SECONDS = 15


class AutoResizer(ClaimLoop):
    def __init__(self, tracker: CapacityTracker) -> None:
        super().__init__(tracker, "disk-autogrowth", workers=4)
        # So that two claims cannot both take the last of a quota.
        self._one_at_a_time = asyncio.Lock()

    def _on_claim(
        self, old: PersistentVolumeClaim | None, new: PersistentVolumeClaim | None
    ) -> None:
        if new and any(x and auto_resize.is_asked(x.metadata.annotations) for x in (old, new)):
            self._controller.queue.add(new.key)

    def _on_record(self, claim: PersistentVolumeClaim, record: DiskVolume) -> None:
        if record.spec.watched_size or auto_resize.is_asked(claim.metadata.annotations):
            self._controller.queue.add(claim.key)

    async def _reconcile(self, key: str) -> float | None:
        claim = self._listers.claims.get(key)
        record = self._listers.record_of(claim) if claim else None
        if claim is None or record is None:
            return None
        try:
            policy = self._policy(claim)
            watched = claim.capacity if policy else 0
            if record.spec.watched_size != watched:
                # The answer to this is measured after the file system has grown, never before.
                await self._tracker.amend(record, watchedSize=watched)
            elif policy and _is_due(claim, record, policy):
                await self._grow(claim, record, policy)
        except (errors.BadInput, errors.Forbidden) as error:
            self._tracker.events.warning(CLAIMS, claim, "AutoGrowthFailed", str(error))
            return _RETRY_SECONDS
        return None

    def _policy(self, claim: PersistentVolumeClaim) -> AutoResizePolicy | None:
        if not auto_resize.is_asked(claim.metadata.annotations):
            return None
        if claim.spec.volume_mode == "Block":
            raise errors.BadInput("a raw block volume has no usage to measure")
        storage_class = self._listers.classes.get(claim.class_name)
        if not (storage_class and storage_class.allow_volume_expansion):
            raise errors.BadInput(f"StorageClass {claim.class_name} needs allowVolumeExpansion")
        return auto_resize.policy_of(claim.metadata.annotations)

    async def _grow(
        self, claim: PersistentVolumeClaim, record: DiskVolume, policy: AutoResizePolicy
    ) -> None:
        size = self._target(claim, record, policy)
        # First, because this is the write that a ResourceQuota counts, and may refuse.
        status = {"allocatedResources": {"storage": quantity.binary(size)}}
        client, claims = self._tracker.client, self._tracker.listers.claims
        stored = await patch_status(client, claims, claim, status, if_unchanged=True)
        async with self._one_at_a_time:
            if not resizing.has_allocation(stored):
                await quota.require_room(self._tracker, claim, size)
            size = min(size, self._target(claim, record, policy))
            await self._tracker.resize(record, size)
        message = f"it is {record.status.used_percent}% full: growing it to {wording.size(size)}"
        self._tracker.events.normal(CLAIMS, claim, "AutoGrowth", message)

    def _target(
        self, claim: PersistentVolumeClaim, record: DiskVolume, policy: AutoResizePolicy
    ) -> int:
        """A step, or as much of one as there is room for."""
        ledger, full = self._tracker.capacity, f"it is {record.status.used_percent}% full"
        site, growth = ledger.site_of(record), ledger.growth(record, claim.capacity)
        if site is None or growth is None:
            raise errors.BadInput(f"{full}, and node {record.spec.node} does not report its group")
        size = policy.next_size(claim.capacity, site.rounded(1))
        if size <= claim.capacity:
            raise errors.BadInput(f"{full}, and at its limit: raise {auto_resize.LIMIT}")
        if growth[1] <= claim.capacity:
            why = site.obstacle or f"{site.group} has no room: add a disk"
            raise errors.BadInput(f"{full}, and on node {record.spec.node}, {why}")
        return min(size, growth[1])


def _is_due(claim: PersistentVolumeClaim, record: DiskVolume, policy: AutoResizePolicy) -> bool:
    under_way = resizing.state_of(claim) or max(claim.requested, record.spec.size) > claim.capacity
    full = (record.status.used_percent or 0) >= policy.threshold_percent
    return full and record.answered and not under_way
