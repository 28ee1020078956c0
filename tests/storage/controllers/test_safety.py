"""Nothing but a released volume with policy Delete loses its data."""

import asyncio

import pytest

from elbowroom.api.crds import all_crds
from elbowroom.api.diskvolume import DISK_VOLUMES
from elbowroom.api.nodestorage import NODE_STORAGES
from elbowroom.kube.objects.cluster import CRDS
from elbowroom.kube.objects.pod import PODS
from elbowroom.kube.objects.storage import CLAIMS, PERSISTENT_VOLUMES, STORAGE_CLASSES
from elbowroom.sandbox.disks import pools
from elbowroom.storage.agent.commands import CommandFailed
from elbowroom.storage.model.tags import BLANK
from tests.support import disks
from tests.support.disks import add_machine, bound, node_running, submit, volumes_on
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("operator")


async def used_volume(cluster, own, name="p", **options):
    await submit(cluster, name, "1Gi", nodeName=own.name, **options)
    volume = await bound(cluster, f"{name}-0")
    own.volumes[volume].tags.remove(BLANK)
    own.volumes[volume].content = "precious"
    await cluster.until(DISK_VOLUMES, volume, lambda x: x.spec.provisioned and x.status_is_current)
    return volume


async def release(cluster, name="p"):
    await cluster.kubectl("delete", "pod", name, "--force", "--ignore-not-found")
    await cluster.kubectl("delete", "pvc", "--all")


async def set_policy(cluster, name, policy):
    volume = await cluster.client.get(PERSISTENT_VOLUMES, name)
    await cluster.client.patch(
        PERSISTENT_VOLUMES, volume, {"spec": {"persistentVolumeReclaimPolicy": policy}}
    )


async def test_a_retained_volume_outlives_its_claim_and_its_persistent_volume(cluster, own):
    await cluster.create(STORAGE_CLASSES, disks.storage_class("kept", reclaimPolicy="Retain"))
    name = await used_volume(cluster, own, storage_class="kept")
    await release(cluster)
    await cluster.until(PERSISTENT_VOLUMES, name, lambda x: x.status.phase == "Released")
    await cluster.kubectl("delete", "pv", name)
    await cluster.kubectl("delete", "diskvolume", name)
    await cluster.until(NODE_STORAGES, own.name, lambda x: x.status.orphans == [f"ssd/{name}"])
    assert own.volumes[name].content == "precious"


async def test_a_switch_to_retain_saves_a_volume_whose_agent_has_not_begun(cluster, own):
    name = await used_volume(cluster, own)
    await own.kill()
    await release(cluster)
    await cluster.until(DISK_VOLUMES, name, lambda x: x.spec.removal)
    await set_policy(cluster, name, "Retain")
    await cluster.until(DISK_VOLUMES, name, lambda x: not x.spec.removal)
    own.start()
    await cluster.until(DISK_VOLUMES, name, lambda x: x.status_is_current)
    assert own.volumes[name].content == "precious"
    await set_policy(cluster, name, "Delete")
    await cluster.until_gone(PERSISTENT_VOLUMES, name)
    assert (own.volumes, own.host.lvm.groups["ssd"].residue) == ({}, "")


async def test_deleting_the_persistent_volume_before_its_claim_leaks_nothing(cluster, own):
    name = await used_volume(cluster, own)
    await cluster.kubectl("delete", "pv", name, "--wait=false")
    await release(cluster)
    await cluster.until_gone(PERSISTENT_VOLUMES, name)
    assert own.volumes == {}


async def test_deleting_the_disk_volume_the_pool_the_node_or_the_crds_deletes_no_data(cluster, own):
    name = await used_volume(cluster, own)
    first = await cluster.client.get(DISK_VOLUMES, name)
    await cluster.kubectl("delete", f"diskvolume/{name}", "diskpool/ssd", f"node/{own.name}")
    await cluster.until(
        DISK_VOLUMES, name, lambda x: x.uid != first.uid and x.status.phase == "Ready"
    )
    for crd in await cluster.all(CRDS):
        await cluster.client.delete(CRDS, crd)
        await cluster.until_gone(CRDS, crd.name)
    await cluster.plane.install(cluster.client, all_crds())
    await own.register()
    await pools.ensure_pool(cluster.client, "ssd")
    await cluster.until(DISK_VOLUMES, name, lambda x: x.status.phase == "Ready")
    await cluster.until(NODE_STORAGES, own.name, lambda x: x.status.free == "9Gi")
    assert own.volumes[name].content == "precious"
    assert len(own.host.commands) == 1


async def test_a_missing_volume_is_reported_and_never_made_again(cluster, own):
    name = await used_volume(cluster, own)
    away = own.host.lvm.groups.pop("ssd")
    await cluster.event(name, "VolumeLost", "is missing")
    await release(cluster)
    await cluster.event(name, "VolumeFailedDelete", "volume group ssd is missing")
    own.host.lvm.groups["ssd"] = away
    await cluster.until_gone(PERSISTENT_VOLUMES, name)
    assert (len(own.host.ran("lvcreate")), own.volumes) == (1, {})


async def test_a_volume_without_our_tag_is_never_removed(cluster, own):
    name = await used_volume(cluster, own)
    own.volumes[name].tags = ["elbowroom.dev/cluster=another"]
    await release(cluster)
    await cluster.until_gone(PERSISTENT_VOLUMES, name)
    assert own.volumes[name].content == "precious"


async def test_a_volume_that_is_still_open_is_not_wiped(cluster, own):
    name = await used_volume(cluster, own)
    own.volumes[name].in_use = True
    await release(cluster)
    await cluster.event(name, "VolumeFailedDelete", "still mounted")
    assert own.volumes[name].content == "precious"


async def test_a_claim_that_goes_before_its_volume_is_made_leaks_nothing(cluster, own):
    await own.kill()
    await submit(cluster, "p", "1Gi", nodeName=own.name)
    await cluster.event("p-0", "Provisioning")
    await release(cluster)
    own.start()
    await disks.no_disk_volumes(cluster)
    assert own.volumes == {}


async def test_a_failed_create_rolls_back_the_pods_other_volume_and_the_pod_goes_elsewhere(
    cluster, own
):
    def fail_the_second(command):
        if "lvcreate" in command and own.host.ran("lvcreate"):
            raise CommandFailed("lvcreate", 5, "I/O error")

    own.host.before = fail_the_second
    healthy = await add_machine(cluster, ssd=4)
    await cluster.create(PODS, disks.pod("p", "a", "b"))
    for name in "ab":
        claim = disks.claim(name, "1Gi")
        claim["metadata"]["annotations"] = {"volume.kubernetes.io/selected-node": own.name}
        await cluster.create(CLAIMS, claim)
    assert await node_running(cluster, "p") == healthy
    await eventually(lambda: not own.volumes)
    assert (len(own.host.ran("lvremove")), len(volumes_on(cluster, healthy))) == (1, 2)


async def test_a_volume_whose_wiping_has_begun_is_never_served_again(cluster, own):
    def fail(command):
        if "blkdiscard" in command:
            raise CommandFailed("blkdiscard", 1, "I/O error")

    name = await used_volume(cluster, own)
    own.host.before = fail
    await release(cluster)
    await cluster.event(name, "VolumeFailedDelete", "I/O error")
    await set_policy(cluster, name, "Retain")
    await cluster.event(name, "VolumeLost", "partly wiped")
    own.host.before = lambda command: None
    await set_policy(cluster, name, "Delete")
    await cluster.until_gone(PERSISTENT_VOLUMES, name)
    assert own.volumes == {}


async def test_the_agent_wipes_nothing_on_a_removal_that_its_persistent_volume_contradicts(
    cluster, own, operator
):
    name = await used_volume(cluster, own)
    operator.kill()
    await cluster.kubectl(
        "patch", "diskvolume", name, "--type=merge", '-p={"spec":{"removal":"Always"}}'
    )
    await cluster.until(DISK_VOLUMES, name, lambda x: x.reason == "NotReleased")
    await set_policy(cluster, name, "Retain")
    await release(cluster)
    await cluster.until(PERSISTENT_VOLUMES, name, lambda x: x.status.phase == "Released")
    await own.kill()
    await cluster.kubectl(
        "patch", "diskvolume", name, "--type=merge", '-p={"spec":{"pool":"changed"}}'
    )
    own.start()
    disk_volume = await cluster.until(DISK_VOLUMES, name, lambda x: x.status_is_current)
    assert (disk_volume.reason, own.volumes[name].content) == ("NotReleased", "precious")


async def test_a_silent_agent_strands_no_pod_and_leaks_no_volume(cluster, own, operator):
    await operator.stop()
    await cluster.start_operator("--parts=disks", "--agent-timeout-seconds=8").until_leading()
    healthy = await add_machine(cluster, ssd=4)
    own.host.after = lambda command: asyncio.Event().wait()
    claim = disks.claim("a", "1Gi")
    claim["metadata"]["annotations"] = {"volume.kubernetes.io/selected-node": own.name}
    await cluster.create(CLAIMS, claim)
    await cluster.create(PODS, disks.pod("p", "a"))
    assert await node_running(cluster, "p") == healthy
    await cluster.event("a", "ProvisioningFailed", f"the agent on node {own.name} does not answer")
    assert list(own.volumes) == list(volumes_on(cluster, healthy))

    await own.kill()
    own.host.after = lambda command: None
    own.start()

    async def one_disk_volume():
        return [each.spec.node for each in await cluster.all(DISK_VOLUMES)] == [healthy]

    await eventually(one_disk_volume)
    assert (own.volumes, len(volumes_on(cluster, healthy))) == ({}, 1)
