"""Takes and deletes snapshots, in place of the csi-snapshotter sidecar.

The stock snapshot controller makes a VolumeSnapshotContent for each VolumeSnapshot, copies its
status back, and deletes it. This writes that status, and removes the finalizer once the LV is gone.
"""

import contextlib

from elbowroom.api.diskvolume import DiskVolume
from elbowroom.kube import errors, meta
from elbowroom.kube.controller import Controller
from elbowroom.kube.finalizers import set_finalizer
from elbowroom.kube.meta import Json
from elbowroom.kube.objects.snapshots import SNAPSHOT_CONTENTS, VolumeSnapshotContent
from elbowroom.kube.status import patch_status
from elbowroom.storage.controllers.capacity_tracker import CapacityTracker
from elbowroom.storage.controllers.listers import snapshot_handle_of
from elbowroom.storage.model import copies

FINALIZER = "snapshot.storage.kubernetes.io/volumesnapshotcontent-bound-protection"
# Set by the snapshot controller once no VolumeSnapshot needs the content any more.
BEING_DELETED = "snapshot.storage.kubernetes.io/volumesnapshot-being-deleted"
_RETRY_SECONDS = 5


async def take(tracker: CapacityTracker, name: str, source: DiskVolume) -> DiskVolume:
    return await tracker.volumes.create_volume(name, copies.snapshot_spec(tracker.capacity, source))


class Snapshotter:
    def __init__(self, tracker: CapacityTracker, agent_seconds: float) -> None:
        self._agent_seconds = agent_seconds
        self._tracker = tracker
        self._volumes = tracker.listers.disk_volumes
        self._contents = tracker.listers.contents
        self._by_handle = tracker.listers.contents_by_handle
        self._controller = Controller("disk-snapshots", self._reconcile, workers=8)
        # By content: when to try again after the agent has failed.
        self._not_before: dict[str, float] = {}

    async def run(self) -> None:
        async with (
            self._contents.subscribed_async(self._on_content),
            self._volumes.subscribed_async(self._on_disk_volume),
        ):
            await self._controller.run()

    def _on_content(
        self, old: VolumeSnapshotContent | None, new: VolumeSnapshotContent | None
    ) -> None:
        if new and snapshot_handle_of(new):
            self._controller.queue.add(new.name)
        elif old:
            self._not_before.pop(old.name, None)

    def _on_disk_volume(self, old: DiskVolume | None, new: DiskVolume | None) -> None:
        if volume := new or old:
            for content in self._by_handle[volume.name]:
                self._controller.queue.add(content.name)

    async def _reconcile(self, key: str) -> float | None:
        content = self._contents.get(key)
        if content is None or not snapshot_handle_of(content) or not self._volumes.installed:
            return None
        [name] = snapshot_handle_of(content)
        with contextlib.suppress(errors.NotFound):
            if content.terminating:
                return await self._delete(content, name)
            try:
                return await self._ensure_snapshot(content, name)
            except copies.SourceIsMoving as error:
                # Not in the status, since backup programs give up on a snapshot with an error.
                message = f"{error}, and the snapshot is taken afterwards"
                self._tracker.events.normal(SNAPSHOT_CONTENTS, content, "VolumeMoving", message)
                return _RETRY_SECONDS
            except (errors.BadInput, copies.NoSpaceForCopy) as error:
                await self._fail(content, str(error))
                return _RETRY_SECONDS
        return None

    async def _ensure_snapshot(self, content: VolumeSnapshotContent, name: str) -> float | None:
        is_new = not (content.status.snapshot_handle or content.spec.source.snapshot_handle)
        volume = self._volumes.get(name) if is_new else await self._tracker.volumes.recover(name)
        if volume is None and is_new:
            return await self._take(content, name)
        if volume is None or not volume.spec.snapshot:
            raise errors.BadInput(f"no node reports a snapshot called {name}")
        if volume.spec.removal:
            return None
        if volume.status.phase == "Pending":
            now = self._tracker.clock()
            waited = (now - (volume.metadata.creation_timestamp or now)).total_seconds()
            if waited < self._agent_seconds:
                return self._agent_seconds - waited
            raise errors.BadInput(f"the agent on node {volume.spec.node} has not answered")
        if volume.status.phase != "Ready":
            if not volume.spec.provisioned:
                self._not_before[content.name] = self._tracker.monotonic() + _RETRY_SECONDS
                await self._tracker.volumes.set_removal(volume, "Always")
            raise errors.BadInput(f"on node {volume.spec.node}: {volume.message}")
        if not volume.spec.provisioned:
            await self._tracker.volumes.patch_spec(volume, provisioned=True)
        if not content.status.ready_to_use or content.status.error:
            made = volume.status.made or self._tracker.clock()
            status = {"snapshotHandle": name, "restoreSize": volume.status.size, "error": None}
            nanoseconds = int(made.timestamp()) * 10**9
            ready = {"readyToUse": True, "creationTime": nanoseconds}
            await self._patch_status(content, status | ready)
        return None

    async def _take(self, content: VolumeSnapshotContent, name: str) -> float | None:
        if (wait := self._not_before.get(content.name, 0) - self._tracker.monotonic()) > 0:
            return wait
        await set_finalizer(self._tracker.client, self._contents, content, FINALIZER, True)
        handle = self._tracker.listers.current_handle(content.spec.source.volume_handle)
        if (source := self._volumes.get(handle)) is None:
            raise errors.BadInput(f"there is no volume {handle}")
        await take(self._tracker, name, source)
        return None

    async def _delete(self, content: VolumeSnapshotContent, name: str) -> float | None:
        spec = content.spec
        unbound = spec.source.snapshot_handle and not spec.volume_snapshot_ref.uid
        if not (unbound or BEING_DELETED in content.metadata.annotations):
            return None
        if spec.deletion_policy == "Delete" and not await self._remove(content, name):
            return _RETRY_SECONDS
        await set_finalizer(self._tracker.client, self._contents, content, FINALIZER, False)
        return None

    async def _remove(self, content: VolumeSnapshotContent, name: str) -> bool:
        """Have the agent remove the snapshot's LV. Return whether the LV is gone."""
        volume = self._volumes.get(name)
        if not (volume and volume.spec.removal):
            # The cache may not yet know of a switch to Retain, or that the content is gone.
            fresh = await self._tracker.client.get(SNAPSHOT_CONTENTS, content.name)
            if (fresh.uid, fresh.spec.deletion_policy) != (content.uid, "Delete"):
                return False
        # A node may still report a snapshot that is gone. A DiskVolume that is made for it has
        # spec.removal from the start, since the content may not last until a second write.
        volume = await self._tracker.volumes.recover(name, snapshot_removal="Always")
        # A content that was written by hand may name a live volume.
        if not (volume and volume.spec.snapshot) or volume.status.phase == "Removed":
            return True
        if not volume.spec.removal:
            await self._tracker.volumes.set_removal(volume, "Always")
        elif volume.status_is_current and volume.status.phase != "Removing":
            self._warn(content, "SnapshotDeleteError", volume.message)
        return False

    async def _fail(self, content: VolumeSnapshotContent, message: str) -> None:
        self._warn(content, "SnapshotCreationFailed", message)
        if not content.status.error or content.status.error.message != message:
            error = {"message": message, "time": meta.timestamp(self._tracker.clock())}
            await self._patch_status(content, {"readyToUse": False, "error": error})

    async def _patch_status(self, content: VolumeSnapshotContent, status: Json) -> None:
        await patch_status(self._tracker.client, self._contents, content, status)

    def _warn(self, content: VolumeSnapshotContent, reason: str, message: str) -> None:
        self._tracker.events.warning(SNAPSHOT_CONTENTS, content, reason, message)
