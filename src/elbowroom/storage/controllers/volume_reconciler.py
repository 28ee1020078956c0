"""Keeps each volume's record in step with its PersistentVolume, to the end of both."""

import contextlib

from elbowroom.api.diskpool import DRIVER
from elbowroom.api.diskvolume import DISK_VOLUMES, HOLDS_DATA, DiskVolume, DiskVolumeSpec
from elbowroom.api.nodestorage import DEGRADED
from elbowroom.kube import errors
from elbowroom.kube.controller import Controller
from elbowroom.kube.finalizers import set_finalizer
from elbowroom.kube.meta import find_condition
from elbowroom.kube.objects.storage import (
    CLAIMS,
    PERSISTENT_VOLUMES,
    PersistentVolume,
    PersistentVolumeClaim,
)
from elbowroom.storage.controllers.capacity_tracker import CapacityTracker
from elbowroom.storage.controllers.listers import awaited_source, handle_of
from elbowroom.storage.model import persistent_volume
from elbowroom.storage.model.volume_requests import volume_name

_RETRY_SECONDS = 15


class VolumeReconciler:
    def __init__(self, tracker: CapacityTracker, reclaims: bool) -> None:
        """Without `reclaims`, deletion is left to the stock provisioner."""
        self._tracker = tracker
        self._client = tracker.client
        self._listers = tracker.listers
        self._reclaims = reclaims
        self._controller = Controller("disk-volumes", self._reconcile, workers=16)
        # Since when each removal has awaited its agent's first answer.
        self._awaited: dict[str, float] = {}

    async def run(self) -> None:
        async with (
            self._listers.persistent_volumes.subscribed_async(self._on_volume),
            self._listers.records.subscribed_async(self._on_record),
            self._listers.claims.subscribed_async(self._on_claim),
        ):
            await self._controller.run()

    def _on_volume(self, old: PersistentVolume | None, new: PersistentVolume | None) -> None:
        if volume := new or old:
            for handle in handle_of(volume):
                self._controller.queue.add(handle)

    def _on_record(self, old: DiskVolume | None, new: DiskVolume | None) -> None:
        if record := new or old:
            self._controller.queue.add(record.name)

    def _on_claim(
        self, old: PersistentVolumeClaim | None, new: PersistentVolumeClaim | None
    ) -> None:
        record = self._listers.records.get(volume_name(old)) if old else None
        if record and not record.spec.provisioned:
            self._controller.queue.add(record.name)
        for key in awaited_source(old) if old else ():
            for volume in self._listers.released[key]:
                self._on_volume(None, volume)

    async def _reconcile(self, name: str) -> float | None:
        volumes, record = self._listers.by_handle[name], self._listers.records.get(name)
        if not volumes:
            self._awaited.pop(name, None)
            if record and record.spec.leftover:
                return await self._forget_when_settled(record)
            if record:
                await self._without_volume(record)
            return None
        record = record or await self._rebuild(name, volumes[0])
        if record is None:
            return _RETRY_SECONDS
        if not record.spec.provisioned:
            record = await self._tracker.amend(record, provisioned=True, removal=None)
        self._tell_of_trouble(record, volumes[0])
        ours = [
            x
            for x in volumes
            if x.metadata.annotations.get(persistent_volume.PROVISIONED_BY) == DRIVER
        ]
        kept = record.answered and record.status.phase == "Ready"
        if not self._reclaims and record.spec.removal and kept and not volumes[0].is_to_be_deleted:
            # A switch to Retain came in time, and CSI has no call to take a deletion back.
            await self._tracker.amend(record, removal=None)
        if not self._reclaims or not ours:
            return None
        with contextlib.suppress(errors.NotFound):
            return await self._reclaim(record, ours[0], shared=len(volumes) > 1)
        return None

    def _tell_of_trouble(self, record: DiskVolume, volume: PersistentVolume) -> None:
        if record.status.phase == "Lost":
            reason, message = "VolumeLost", record.message
        elif degraded := find_condition(record.status.conditions, DEGRADED):
            reason, message = "VolumeDegraded", f"on node {record.spec.node}: {degraded.message}"
        else:
            return
        self._tracker.events.warning(PERSISTENT_VOLUMES, volume, reason, message)
        if claim := self._listers.claim_on(record.name):
            self._tracker.events.warning(CLAIMS, claim, reason, message)

    async def _rebuild(self, name: str, volume: PersistentVolume) -> DiskVolume | None:
        """The record was deleted, alone or with its CRD. The new one never makes a volume."""
        if not self._listers.records.installed:
            return None
        spec = persistent_volume.recorded_in(volume)
        fresh = await self._client.find(PERSISTENT_VOLUMES, volume.name)
        if fresh is None or fresh.uid != volume.uid:
            return None
        if spec and not self._listers.claim_on(name) and self._is_missing(name, spec):
            # As when a dead leader's PersistentVolume lands after its volume was removed.
            spec.size = 0
        return await (self._tracker.record(name, spec) if spec else self._tracker.recover(name))

    def _is_missing(self, name: str, spec: DiskVolumeSpec) -> bool:
        storage = self._listers.storages.get(spec.node)
        groups = storage.status.volume_groups if storage else ()
        return any(x.name == spec.volume_group and name not in x.volumes for x in groups)

    async def _forget_when_settled(self, record: DiskVolume) -> float | None:
        answered = record.status.phase == "Removed" or record.reason == HOLDS_DATA
        if not answered and self._listers.nodes.get(record.spec.node):
            return _RETRY_SECONDS
        await self._client.delete(DISK_VOLUMES, record)
        return None

    async def _without_volume(self, record: DiskVolume) -> None:
        claim = record.spec.claim
        if record.status.phase == "Removed" and record.spec.removal:
            await self._client.delete(DISK_VOLUMES, record)
        elif record.spec.removal == "IfUnused" and record.answered and record.reason == HOLDS_DATA:
            await self._tracker.amend(record, provisioned=True, removal=None)
        elif claim and not record.spec.provisioned and not record.spec.removal:
            cached = self._listers.claims.get(claim.key)
            if cached and cached.uid == claim.uid and not cached.spec.volume_name:
                return
            # The claim went, or took another volume, before this one was handed over.
            found = await self._client.find(CLAIMS, claim.name, claim.namespace)
            waits = found and found.uid == claim.uid and found.spec.volume_name in ("", record.name)
            if not waits and not await self._client.find(PERSISTENT_VOLUMES, record.name):
                await self._tracker.order_removal(record, "IfUnused")

    async def _reclaim(
        self, record: DiskVolume, volume: PersistentVolume, shared: bool
    ) -> float | None:
        cache, finalizer = self._listers.persistent_volumes, persistent_volume.FINALIZER
        if not volume.is_to_be_deleted:
            if record.spec.removal:
                # A switch to Retain, or a new claim, saves the data if the agent has not begun.
                await self._tracker.amend(record, removal=None)
            deletes = volume.spec.persistent_volume_reclaim_policy == "Delete"
            wanted = deletes and not (volume.terminating and volume.spec.claim_ref is None)
            if not (wanted and volume.terminating):
                await set_finalizer(self._client, cache, volume, finalizer, wanted)
            return None
        if shared:
            self._warn(volume, "another PersistentVolume names the same volume: delete one of them")
        elif bad := next(iter(cache.unreadable), None):
            self._warn(volume, f"{bad.name} cannot be read, and may name the same volume")
        elif record.spec.removal != "Always" and (
            clones := self._listers.clones_awaiting(volume, self._tracker.capacity)
        ):
            message = f"it is kept until claim {clones[0].key}, a clone of it, is bound or deleted"
            self._tracker.events.normal(PERSISTENT_VOLUMES, volume, "VolumeDeletePending", message)
        elif record.spec.removal != "Always":
            # A second witness: the cache may not yet know of a switch to Retain.
            fresh = await self._client.get(PERSISTENT_VOLUMES, volume.name)
            if fresh.uid == volume.uid and fresh.is_to_be_deleted:
                await self._tracker.order_removal(record, "Always")
        elif record.status.phase == "Removed":
            if not volume.terminating:
                await self._client.delete(PERSISTENT_VOLUMES, volume)
            fresh = await self._client.get(PERSISTENT_VOLUMES, volume.name)
            await set_finalizer(self._client, cache, fresh, finalizer, False)
            return None
        elif record.answered and record.status.phase != "Removing":
            self._warn(volume, record.message)
        elif not record.answered:
            since = self._awaited.setdefault(record.name, self._tracker.monotonic())
            if self._tracker.monotonic() - since >= _RETRY_SECONDS:
                self._warn(volume, f"waiting for the agent on node {record.spec.node} to wipe it")
        return _RETRY_SECONDS

    def _warn(self, volume: PersistentVolume, message: str) -> None:
        self._tracker.events.warning(PERSISTENT_VOLUMES, volume, "VolumeFailedDelete", message)
