"""Snapshots and copies through the real snapshot controller, on simulated LVM."""

from datetime import datetime

import pytest

from elbowroom.api.diskpool import DRIVER
from elbowroom.api.diskvolume import DISK_VOLUMES
from elbowroom.kube.objects.pod import PODS
from elbowroom.kube.objects.snapshots import SNAPSHOT_CONTENTS
from elbowroom.kube.objects.storage import CLAIMS, PERSISTENT_VOLUMES
from elbowroom.storage.agent.commands import CommandFailed
from tests.storage.conftest import own, short_folder, ssd
from tests.support import disks, snapshot_controller
from tests.support.disks import bound, clone_of
from tests.support.foreign_kinds import from_snapshot
from tests.support.snapshot_controller import (
    SNAPSHOTS,
    content_when_ready,
    create,
    delete,
    take,
    until_status,
)

__all__ = ["own", "short_folder", "ssd"]
pytestmark = [pytest.mark.peer(*snapshot_controller.PEERS), pytest.mark.e2e]


@pytest.fixture
async def controller(cluster, ssd):
    async with snapshot_controller.running(cluster):
        await disks.operator_under_example_role(cluster)
        yield


@pytest.fixture
async def source(cluster, controller, own):
    """The thin volume of the claim `a-0`. It holds "a", and no pod uses it."""
    await disks.make_thin(cluster, own.name)
    name = await own.used_volume("a", "2Gi")
    await own.kubelet("NodeUnstageVolume", name)
    await cluster.kubectl("delete", "pod/a", "--force")
    return name


async def ask_for_copy(cluster, name, origin):
    await cluster.create(CLAIMS, disks.claim(name, "2Gi", dataSource=origin))


async def read(cluster, own, claim):
    await cluster.create(PODS, disks.pod(claim, claim, nodeName=own.name))
    return own.volumes[await bound(cluster, claim)].content


async def until_removed(cluster, own, content):
    await cluster.until_gone(SNAPSHOTS, content.spec.volume_snapshot_ref.name, "default")
    await cluster.until_gone(SNAPSHOT_CONTENTS, content.name)
    assert content.status.snapshot_handle not in own.volumes


async def test_snapshot_restore_clone_and_delete(cluster, own, source):
    content = await take(cluster, "s", "a-0")
    snapshot = await cluster.client.get(SNAPSHOTS, "s", "default")
    assert snapshot.status.restore_size == "2Gi"
    taken = datetime.fromisoformat(snapshot.status.creation_time)
    assert 0 <= (taken - snapshot.metadata.creation_timestamp).total_seconds() < 60

    own.volumes[source].content = "later"
    await ask_for_copy(cluster, "restored", from_snapshot("s"))
    await ask_for_copy(cluster, "clone", clone_of("a-0"))
    assert [await read(cluster, own, each) for each in ("restored", "clone")] == ["a", "later"]
    raw = disks.claim("raw", "2Gi", volumeMode="Block", dataSource=from_snapshot("s"))
    await cluster.create(CLAIMS, raw)
    await cluster.event("raw", "ProvisioningFailed", "has volumeMode Filesystem")

    await cluster.kubectl("delete", "pods", "--all", "--force")
    await cluster.kubectl("delete", "pvc", "--all")
    await cluster.until_gone(PERSISTENT_VOLUMES, source)
    assert own.volumes[content.status.snapshot_handle].content == "a"
    await delete(cluster, "s")
    await until_removed(cluster, own, content)
    await disks.no_disk_volumes(cluster)
    assert own.volumes.keys() == {"tp"}


async def test_a_retained_snapshot_comes_back_as_a_pre_provisioned_one(cluster, own, source):
    retained = await take(cluster, "s", "a-0", "retain")
    handle = retained.status.snapshot_handle
    await delete(cluster, "s")
    await cluster.until_gone(SNAPSHOTS, "s", "default")
    await cluster.client.delete(SNAPSHOT_CONTENTS, retained)
    await cluster.until_gone(SNAPSHOT_CONTENTS, retained.name)
    own.volumes[source].content = "later"

    names = {"name": "again", "namespace": "default"}
    spec = {"driver": DRIVER, "deletionPolicy": "Delete", "volumeSnapshotRef": names}
    spec["source"] = {"snapshotHandle": handle}
    await cluster.create(SNAPSHOT_CONTENTS, {"metadata": {"name": "kept"}, "spec": spec})
    origin = {"source": {"volumeSnapshotContentName": "kept"}}
    await cluster.create(SNAPSHOTS, {"metadata": names, "spec": origin})
    content = await content_when_ready(cluster, "again")
    await ask_for_copy(cluster, "restored", from_snapshot("again"))
    assert await read(cluster, own, "restored") == "a"
    await delete(cluster, "again")
    await until_removed(cluster, own, content)


async def test_sources_that_are_deleted_while_their_copies_wait(cluster, own, source):
    used, unused = [await take(cluster, each, "a-0") for each in ("used", "unused")]
    own.volumes[source].content = "later"
    await ask_for_copy(cluster, "restored", from_snapshot("used"))
    await ask_for_copy(cluster, "abandoned", from_snapshot("unused"))
    await ask_for_copy(cluster, "clone", clone_of("a-0"))
    await cluster.kubectl("delete", "pvc/a-0")
    for name in ("used", "unused"):
        await delete(cluster, name)
        await cluster.event(name, "SnapshotDeletePending")

    assert [await read(cluster, own, each) for each in ("restored", "clone")] == ["a", "later"]
    await cluster.kubectl("delete", "pvc/abandoned")
    for content in (used, unused):
        await until_removed(cluster, own, content)
    await cluster.until_gone(PERSISTENT_VOLUMES, source)


async def test_a_failed_snapshot_says_why_and_keeps_its_source_until_it_is_taken(
    cluster, own, source
):
    def fail(command):
        if "lvcreate" in command:
            raise CommandFailed("lvcreate", 5, "the disk is on fire")

    own.host.before = fail
    await create(cluster, "s", "a-0")
    await until_status(cluster, "s", lambda it: it.error and "on fire" in it.error.message)
    await cluster.kubectl("delete", "pvc/a-0", "--wait=false")
    own.host.before = lambda command: None
    content = await content_when_ready(cluster, "s")
    assert own.volumes[content.status.snapshot_handle].content == "a"
    await cluster.until_gone(PERSISTENT_VOLUMES, source)


async def test_a_snapshot_of_a_thick_volume_is_refused_and_leaves_nothing(cluster, controller, own):
    volume = await own.used_volume("a")
    await create(cluster, "s", "a-0")
    await until_status(cluster, "s", lambda it: it.error and "is thick" in it.error.message)
    await delete(cluster, "s")
    await cluster.until_gone(SNAPSHOTS, "s", "default")
    assert await cluster.all(SNAPSHOT_CONTENTS) == []
    assert [each.name for each in await cluster.all(DISK_VOLUMES)] == [volume]
    claim = await cluster.client.get(CLAIMS, "a-0", "default")
    assert claim.metadata.finalizers == ("kubernetes.io/pvc-protection",)
