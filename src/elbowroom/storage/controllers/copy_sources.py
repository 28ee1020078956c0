"""Lets the deleted source of a clone or restore go once no PVC waits for it.

We put no finalizer on a source. Others do, and do not always remove it:

- The snapshot controller keeps a deleted VolumeSnapshot while a PVC waits for it, and looks at it
  again only when it changes, or after 15 minutes.
- external-provisioner leaves its finalizer on a cloned PVC until that PVC is deleted, by when this
  operator may have taken its place.
"""

import contextlib
from typing import Any

from elbowroom.api.diskpool import DRIVER
from elbowroom.kube import errors
from elbowroom.kube.cache import Cache
from elbowroom.kube.controller import Controller
from elbowroom.kube.finalizers import set_finalizer
from elbowroom.kube.objects.snapshots import VOLUME_SNAPSHOTS, VolumeSnapshot
from elbowroom.kube.objects.storage import CLAIMS, PersistentVolumeClaim
from elbowroom.storage.controllers.capacity_tracker import CapacityTracker
from elbowroom.storage.controllers.listers import awaited_source, source_key
from elbowroom.storage.controllers.node_hints import Rechecks
from elbowroom.storage.model.persistent_volume import handle_of

PROVISIONER_FINALIZERS = {
    CLAIMS.kind: "provisioner.storage.kubernetes.io/cloning-protection",
    VOLUME_SNAPSHOTS.kind: "provisioner.storage.kubernetes.io/volumesnapshot-as-source-protection",
}
SNAPSHOT_CONTROLLER_FINALIZER = "snapshot.storage.kubernetes.io/volumesnapshot-as-source-protection"


class SourceReleaser:
    """Reconciles the keys `KIND NAMESPACE/NAME`."""

    def __init__(self, tracker: CapacityTracker) -> None:
        self._tracker = tracker
        self._listers = tracker.listers
        self._controller = Controller("disk-sources", self._reconcile, workers=4)
        self._rechecks: dict[str, Rechecks] = {}

    async def run(self) -> None:
        async with (
            self._listers.claims.subscribed_async(self._on_claim),
            self._listers.snapshots.subscribed_async(self._on_snapshot),
        ):
            await self._controller.run()

    def _on_claim(
        self, old: PersistentVolumeClaim | None, new: PersistentVolumeClaim | None
    ) -> None:
        if new and new.terminating:
            self._controller.queue.add(source_key(CLAIMS.kind, new.key))
        for key in awaited_source(old) if old else ():
            self._controller.queue.add(key)

    def _on_snapshot(self, old: VolumeSnapshot | None, new: VolumeSnapshot | None) -> None:
        if (snapshot := new or old) and snapshot.terminating:
            self._controller.queue.add(source_key(VOLUME_SNAPSHOTS.kind, snapshot.key))

    async def _reconcile(self, key: str) -> float | None:
        kind, _, name = key.partition(" ")
        listers = self._listers
        cache: Cache[Any] = listers.claims if kind == CLAIMS.kind else listers.snapshots
        source = cache.get(name)
        if not (source and source.terminating and self._is_ours(source)) or listers.awaiting[key]:
            self._rechecks.pop(key, None)
            return None
        with contextlib.suppress(errors.NotFound):
            finalizer = PROVISIONER_FINALIZERS[kind]
            await set_finalizer(self._tracker.client, cache, source, finalizer, False)
            if kind != CLAIMS.kind and SNAPSHOT_CONTROLLER_FINALIZER in source.metadata.finalizers:
                # The snapshot controller may see the waiting PVC change late, so this repeats.
                rechecks = self._rechecks.setdefault(key, Rechecks())
                return await rechecks.request(self._tracker, VOLUME_SNAPSHOTS, source)
        return None

    def _is_ours(self, source: PersistentVolumeClaim | VolumeSnapshot) -> bool:
        if isinstance(source, PersistentVolumeClaim):
            pv = self._listers.persistent_volumes.get(source.spec.volume_name)
            return bool(pv and handle_of(pv))
        content = self._listers.contents.get(source.status.bound_volume_snapshot_content_name)
        return bool(content and content.spec.driver == DRIVER)
