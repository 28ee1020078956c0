"""Keeps each DiskVolume in step with its PV, and reclaims a released volume."""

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
from elbowroom.storage.controllers.listers import awaited_source
from elbowroom.storage.model import move_state, persistent_volume
from elbowroom.storage.model.persistent_volume import FINALIZER, PROVISIONED_BY, handle_of
from elbowroom.storage.model.volume_requests import volume_name

_RETRY_SECONDS = 15


class VolumeReconciler:
    def __init__(self, tracker: CapacityTracker, reclaims: bool) -> None:
        """Without `reclaims`, deletion is left to external-provisioner."""
        self._tracker = tracker
        self._client = tracker.client
        self._listers = tracker.listers
        self._reclaims = reclaims
        self._controller = Controller("disk-volumes", self._reconcile, workers=16)
        # Since when each removal has awaited its agent's first answer.
        self._awaited: dict[str, float] = {}

    async def run(self) -> None:
        async with (
            self._listers.persistent_volumes.subscribed_async(self._on_pv),
            self._listers.disk_volumes.subscribed_async(self._on_disk_volume),
            self._listers.claims.subscribed_async(self._on_claim),
        ):
            await self._controller.run()

    def _on_pv(self, old: PersistentVolume | None, new: PersistentVolume | None) -> None:
        if pv := new or old:
            for handle in handle_of(pv):
                self._controller.queue.add(handle)

    def _on_disk_volume(self, old: DiskVolume | None, new: DiskVolume | None) -> None:
        if volume := new or old:
            self._controller.queue.add(volume.name)

    def _on_claim(
        self, old: PersistentVolumeClaim | None, new: PersistentVolumeClaim | None
    ) -> None:
        volume = self._listers.disk_volumes.get(volume_name(old)) if old else None
        if volume and not volume.spec.provisioned:
            self._controller.queue.add(volume.name)
        for key in awaited_source(old) if old else ():
            for pv in self._listers.released[key]:
                self._on_pv(None, pv)

    async def _reconcile(self, name: str) -> float | None:
        pvs, volume = self._listers.by_handle[name], self._listers.disk_volumes.get(name)
        if not pvs:
            self._awaited.pop(name, None)
            if volume and volume.spec.leftover:
                return await self._reconcile_leftover(volume)
            if volume:
                await self._reconcile_without_pv(volume)
            return None
        volume = volume or await self._rebuild(name, pvs[0])
        if volume is None:
            return _RETRY_SECONDS
        if not volume.spec.provisioned:
            volume = await self._tracker.volumes.patch_spec(volume, provisioned=True, removal=None)
        self._warn_if_unhealthy(volume, pvs[0])
        ours = [x for x in pvs if x.metadata.annotations.get(PROVISIONED_BY) == DRIVER]
        kept = volume.status_is_current and volume.status.phase == "Ready"
        if not self._reclaims and volume.spec.removal and kept and not pvs[0].is_to_be_deleted:
            # A switch to Retain came in time, and CSI has no call to take a deletion back.
            await self._tracker.volumes.patch_spec(volume, removal=None)
        if not self._reclaims or not ours:
            return None
        if volume.spec.transfer or self._listers.switching[name]:
            # The move first settles which LV is the PV's, and removes the other.
            return _RETRY_SECONDS
        with contextlib.suppress(errors.NotFound):
            return await self._reclaim(volume, ours[0], shared=len(pvs) > 1)
        return None

    def _warn_if_unhealthy(self, volume: DiskVolume, pv: PersistentVolume) -> None:
        if volume.status.phase == "Lost":
            reason, message = "VolumeLost", volume.message
        elif degraded := find_condition(volume.status.conditions, DEGRADED):
            reason, message = "VolumeDegraded", f"on node {volume.spec.node}: {degraded.message}"
        else:
            return
        self._tracker.events.warning(PERSISTENT_VOLUMES, pv, reason, message)
        if claim := self._listers.claim_on(volume.name):
            self._tracker.events.warning(CLAIMS, claim, reason, message)

    async def _rebuild(self, name: str, pv: PersistentVolume) -> DiskVolume | None:
        """Recreate a DiskVolume that was deleted, alone or with its CRD. This never makes an LV."""
        if not self._listers.disk_volumes.installed:
            return None
        records = filter(None, map(move_state.recorded_move, self._listers.switching[name]))
        if any(each.source == name for move in records for each in move.status.volumes):
            # A DiskVolume without the transfer would unseal a source whose copy is in use.
            return None
        spec = persistent_volume.recorded_in(pv)
        fresh = await self._client.find(PERSISTENT_VOLUMES, pv.name)
        if fresh is None or fresh.uid != pv.uid:
            return None
        if spec and not self._listers.claim_on(name) and self._is_missing(name, spec):
            # As when a dead leader's PV lands after its LV was removed.
            spec.size = 0
        tracker = self._tracker
        return await (tracker.writes.create(name, spec) if spec else tracker.volumes.recover(name))

    def _is_missing(self, name: str, spec: DiskVolumeSpec) -> bool:
        storage = self._listers.storages.get(spec.node)
        groups = storage.status.volume_groups if storage else ()
        return any(x.name == spec.volume_group and name not in x.volumes for x in groups)

    async def _reconcile_leftover(self, volume: DiskVolume) -> float | None:
        answered = volume.status.phase == "Removed" or volume.reason == HOLDS_DATA
        if not answered and self._listers.nodes.get(volume.spec.node):
            return _RETRY_SECONDS
        await self._client.delete(DISK_VOLUMES, volume)
        return None

    async def _reconcile_without_pv(self, volume: DiskVolume) -> None:
        claim = volume.spec.claim
        removed = volume.status.phase == "Removed" and volume.spec.removal
        if removed or self._is_for_deleted_snapshot(volume):
            await self._client.delete(DISK_VOLUMES, volume)
        elif (
            volume.spec.removal == "IfUnused"
            and volume.status_is_current
            and volume.reason == HOLDS_DATA
        ):
            await self._tracker.volumes.patch_spec(volume, provisioned=True, removal=None)
        elif claim and not (volume.spec.provisioned or volume.spec.removal or volume.spec.transfer):
            cached = self._listers.claims.get(claim.key)
            if cached and cached.uid == claim.uid and not cached.spec.volume_name:
                return
            # The PVC was deleted, or bound another PV, before this volume got its PV.
            found = await self._client.find(CLAIMS, claim.name, claim.namespace)
            waits = found and found.uid == claim.uid and found.spec.volume_name in ("", volume.name)
            if not waits and not await self._client.find(PERSISTENT_VOLUMES, volume.name):
                await self._tracker.volumes.set_removal(volume, "IfUnused")

    def _is_for_deleted_snapshot(self, volume: DiskVolume) -> bool:
        """Whether it was recovered from a node's stale report of a snapshot that is gone.

        Release 0.1.0 left such DiskVolumes, and each reserves space. Deleting one removes no LV.
        """
        if not volume.spec.snapshot or volume.spec.pool or volume.status.phase != "Lost":
            return False
        return not self._listers.contents_by_handle[volume.name]

    async def _reclaim(
        self, volume: DiskVolume, pv: PersistentVolume, shared: bool
    ) -> float | None:
        cache = self._listers.persistent_volumes
        if not pv.is_to_be_deleted:
            if volume.spec.removal:
                # A switch to Retain, or a new PVC, saves the data if the agent has not begun.
                await self._tracker.volumes.patch_spec(volume, removal=None)
            deletes = pv.spec.persistent_volume_reclaim_policy == "Delete"
            wanted = deletes and not (pv.terminating and pv.spec.claim_ref is None)
            if not (wanted and pv.terminating):
                await set_finalizer(self._client, cache, pv, FINALIZER, wanted)
            return None
        if shared:
            self._warn(pv, "another PersistentVolume names the same volume: delete one of them")
        elif bad := next(iter(cache.unreadable), None):
            self._warn(pv, f"PersistentVolume {bad.name} is unreadable, and may be the same volume")
        elif volume.spec.removal != "Always" and (
            clones := self._listers.clones_awaiting(pv, self._tracker.capacity)
        ):
            message = f"kept until its clone, claim {clones[0].key}, is bound or deleted"
            self._tracker.events.normal(PERSISTENT_VOLUMES, pv, "VolumeDeletePending", message)
        elif volume.spec.removal != "Always":
            # Read the PV again: the cache may not yet know of a switch to Retain.
            fresh = await self._client.get(PERSISTENT_VOLUMES, pv.name)
            if fresh.uid == pv.uid and fresh.is_to_be_deleted:
                await self._tracker.volumes.set_removal(volume, "Always")
        elif volume.status.phase == "Removed":
            if not pv.terminating:
                await self._client.delete(PERSISTENT_VOLUMES, pv)
            fresh = await self._client.get(PERSISTENT_VOLUMES, pv.name)
            await set_finalizer(self._client, cache, fresh, FINALIZER, False)
            return None
        elif volume.status_is_current and volume.status.phase != "Removing":
            self._warn(pv, volume.message)
        elif not volume.status_is_current:
            since = self._awaited.setdefault(volume.name, self._tracker.monotonic())
            if self._tracker.monotonic() - since >= _RETRY_SECONDS:
                self._warn(pv, f"waiting for the agent on node {volume.spec.node} to wipe the LV")
        return _RETRY_SECONDS

    def _warn(self, pv: PersistentVolume, message: str) -> None:
        self._tracker.events.warning(PERSISTENT_VOLUMES, pv, "VolumeFailedDelete", message)
