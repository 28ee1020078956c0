"""A node still reports a snapshot that has been removed, and whose DiskVolume is gone."""

import pytest

from elbowroom.api.diskvolume import ALL_DISK_VOLUMES, DISK_VOLUMES
from elbowroom.kube import meta
from elbowroom.kube.cache import Caches
from elbowroom.kube.objects.snapshots import SNAPSHOT_CONTENTS
from elbowroom.storage.controllers.capacity_tracker import CapacityTracker
from elbowroom.storage.controllers.listers import Listers
from elbowroom.storage.controllers.snapshots import BEING_DELETED, Snapshotter
from tests.support import disks, foreign_kinds, traps
from tests.support.caches import put


@pytest.mark.parametrize("content_is_gone", [True, False])
async def test_no_disk_volume_is_made_that_would_outlive_its_content(cluster, content_is_gone):
    await foreign_kinds.install(cluster)
    cluster.wipe_afterwards(ALL_DISK_VOLUMES)
    await foreign_kinds.create_snapshot(cluster, "s", {"snapshotHandle": "snap-1"})
    content = await cluster.client.get(SNAPSHOT_CONTENTS, "s")
    if content_is_gone:
        await cluster.client.delete(SNAPSHOT_CONTENTS, content)
    content.metadata.annotations = {BEING_DELETED: "yes"}
    content.metadata.deletion_timestamp = meta.utc_now()

    tracker = CapacityTracker(cluster.client, None, Listers(Caches(cluster.client), "kube-system"))
    group = {"name": "ssd", "size": disks.GIB, "volumes": {"snap-1": disks.GIB}, "free": 0}
    status = {"volumeGroups": [group | {"extentSize": 2**22}]}
    async with tracker.subscribed():
        put(tracker.listers.storages, traps.ours("NodeStorage", "a", {}, status=status))
        tracker.listers.contents.assume(content)
        await Snapshotter(tracker, 60)._reconcile("s")
    disk_volume = await cluster.client.find(DISK_VOLUMES, "snap-1")
    # Generation 2 is the create's second write, so spec.removal needed no write of its own.
    made = disk_volume and (disk_volume.spec.removal, disk_volume.metadata.generation)
    assert made == (None if content_is_gone else ("Always", 2))
