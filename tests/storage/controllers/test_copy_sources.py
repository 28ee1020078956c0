"""A source that is deleted while its copy waits."""

import pytest

from elbowroom.kube import meta
from elbowroom.kube.objects.pod import PODS
from elbowroom.kube.objects.snapshots import VOLUME_SNAPSHOTS
from elbowroom.kube.objects.storage import CLAIMS, PERSISTENT_VOLUMES
from elbowroom.storage.controllers import copy_sources
from elbowroom.storage.controllers.node_hints import RECHECK
from tests.support import disks, foreign_kinds
from tests.support.disks import bound, clone_of
from tests.support.waiting import eventually

pytestmark = pytest.mark.e2e


@pytest.fixture
async def source(cluster, own):
    """The volume of the claim `a-0`, which no pod uses."""
    await foreign_kinds.install(cluster)
    await disks.operator_under_example_role(cluster)
    await disks.make_thin(cluster, own.name)
    name = await own.used_volume("a", "2Gi")
    await own.kubelet("NodeUnstageVolume", name)
    await cluster.kubectl("delete", "pod/a", "--force")
    return name


async def add_finalizers(cluster, resource, name, *finalizers):
    found = await cluster.client.get(resource, name, "default")
    patch = {"metadata": {"finalizers": [*found.metadata.finalizers, *finalizers]}}
    await cluster.client.patch(resource, found, patch)


async def test_a_clone_gets_its_source_that_was_deleted_with_no_operator(cluster, own, source):
    await cluster.operators[0].stop()
    clone = await cluster.create(CLAIMS, disks.claim("clone", "2Gi", dataSource=clone_of("a-0")))
    await cluster.kubectl("delete", "pvc/a-0")
    await cluster.until(PERSISTENT_VOLUMES, source, lambda x: x.is_to_be_deleted)
    await disks.operator_under_example_role(cluster)
    await cluster.event(source, "VolumeDeletePending", "default/clone")

    # As a StatefulSet would. Times have whole seconds.
    await eventually(lambda: (meta.utc_now() - clone.metadata.creation_timestamp).seconds)
    await own.used_volume("a", "2Gi")
    own.volumes[await bound(cluster, "a-0")].content = "another"
    await cluster.create(PODS, disks.pod("b", "clone", nodeName=own.name))
    assert own.volumes[await bound(cluster, "clone")].content == "a"
    await cluster.until_gone(PERSISTENT_VOLUMES, source)
    assert source not in own.volumes


async def test_only_an_earlier_valid_clone_keeps_the_source(cluster, own, source):
    for name, size in (("clone", "2Gi"), ("small", "1Gi")):
        await cluster.create(CLAIMS, disks.claim(name, size, dataSource=clone_of("a-0")))
    await cluster.event("small", "ProvisioningFailed", "at least 2Gi")
    await cluster.kubectl("delete", "pvc/a-0")
    await cluster.event(source, "VolumeDeletePending", "default/clone")
    status = (await cluster.client.get(PERSISTENT_VOLUMES, source)).status
    await eventually(lambda: (meta.utc_now() - status.last_phase_transition_time).seconds)
    await cluster.create(CLAIMS, disks.claim("late", "2Gi", dataSource=clone_of("a-0")))
    await cluster.event("late", "ProvisioningFailed", "a-0, does not exist")
    assert source in own.volumes
    await cluster.kubectl("delete", "pvc/clone")
    await cluster.until_gone(PERSISTENT_VOLUMES, source)
    assert own.volumes.keys() == {"tp"}


async def test_finalizers_of_others_do_not_outlast_the_copy(cluster, own, source):
    await foreign_kinds.snapshot_of(cluster, "s", source)
    stock, controllers = (
        copy_sources.PROVISIONER_FINALIZERS,
        copy_sources.SNAPSHOT_CONTROLLER_FINALIZER,
    )
    await cluster.create(CLAIMS, disks.claim("foreign", "1Gi", "another-driver"))
    for name in ("foreign", "a-0"):
        await add_finalizers(cluster, CLAIMS, name, stock[CLAIMS.kind])
    await add_finalizers(cluster, VOLUME_SNAPSHOTS, "s", stock[VOLUME_SNAPSHOTS.kind], controllers)
    origin = foreign_kinds.from_snapshot("s")
    await cluster.create(CLAIMS, disks.claim("restored", "2Gi", dataSource=origin))
    doomed = ("volumesnapshots.snapshot.storage.k8s.io/s", "pvc/foreign", "pvc/a-0")
    assert (await cluster.kubectl("delete", "--wait=false", *doomed)).code == 0
    await cluster.until_gone(PERSISTENT_VOLUMES, source)
    held = (await cluster.client.get(VOLUME_SNAPSHOTS, "s", "default")).metadata
    assert (len(held.finalizers), held.annotations) == (2, {})

    await cluster.create(PODS, disks.pod("b", "restored", nodeName=own.name))
    assert own.volumes[await bound(cluster, "restored")].content == "a"
    rechecked = await cluster.until(
        VOLUME_SNAPSHOTS, "s", lambda x: RECHECK in x.metadata.annotations, "default"
    )
    assert rechecked.metadata.finalizers == (controllers,)
    foreign = await cluster.client.get(CLAIMS, "foreign", "default")
    assert stock[CLAIMS.kind] in foreign.metadata.finalizers
