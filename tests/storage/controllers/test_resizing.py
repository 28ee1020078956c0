import pytest

from elbowroom.api.diskvolume import DISK_VOLUMES
from elbowroom.kube.objects.pod import PODS
from elbowroom.kube.objects.storage import CLAIMS, PERSISTENT_VOLUMES, PRE_RESIZE_CAPACITY
from elbowroom.storage.agent.commands import CommandFailed
from tests.support import disks
from tests.support.disks import (
    GIB,
    add_machine,
    bound,
    node_running,
    resize_claim,
    submit,
    volumes_on,
)

pytestmark = pytest.mark.usefixtures("operator")


async def state(cluster, name, wanted):
    await cluster.until(
        CLAIMS,
        name,
        lambda x: x.status.allocated_resource_statuses.get("storage") == wanted,
        "default",
    )


async def grown(cluster, name, size):
    claim = await cluster.until(CLAIMS, name, lambda x: x.capacity == size, "default")
    assert (claim.status.conditions, claim.status.allocated_resource_statuses) == ((), {})


async def test_an_expansion_past_the_free_space_is_explained_and_can_be_lowered(cluster):
    node = await add_machine(cluster, ssd=10)
    await submit(cluster, "p", "1Gi")
    await node_running(cluster, "p")
    await resize_claim(cluster, "p-0", "11Gi")
    await cluster.event(
        "p-0", "VolumeResizeFailed", f"needs 10Gi more, and node {node} has 9Gi free"
    )
    await state(cluster, "p-0", "ControllerResizeInfeasible")
    await resize_claim(cluster, "p-0", "2G")
    await grown(cluster, "p-0", 1908 << 20)
    await resize_claim(cluster, "p-0", "10Gi")
    await grown(cluster, "p-0", 10 * GIB)
    [volume] = volumes_on(cluster, node).values()
    assert volume.filesystem.size == 10 * GIB


async def test_two_claims_cannot_both_have_the_last_free_space(cluster):
    await add_machine(cluster, ssd=10)
    await submit(cluster, "p", "1Gi", "1Gi")
    await node_running(cluster, "p")
    for name in ("p-0", "p-1"):
        await resize_claim(cluster, name, "6Gi")
    await grown(cluster, "p-0", 6 * GIB)
    await cluster.event("p-1", "VolumeResizeFailed", "has 3Gi free")
    await cluster.kubectl("delete", "pod/p", "pvc/p-0")
    await state(cluster, "p-1", "NodeResizePending")
    await cluster.create(PODS, disks.pod("again", "p-1"))
    await grown(cluster, "p-1", 6 * GIB)


async def test_a_raw_volume_needs_no_kubelet_and_a_failed_lvextend_is_tried_again(cluster, own):
    def fail(command):
        if "lvextend" in command:
            raise CommandFailed("lvextend", 5, "the disk is on fire")

    await cluster.create(CLAIMS, disks.claim("raw", "1Gi", volumeMode="Block"))
    await cluster.create(PODS, disks.pod("p", "raw", nodeName=own.name))
    name = await bound(cluster, "raw")
    own.host.before = fail
    await resize_claim(cluster, "raw", "2Gi")
    await cluster.event("raw", "VolumeResizeFailed", "the disk is on fire")
    await cluster.until(DISK_VOLUMES, name, lambda x: x.spec.size == GIB)
    own.host.before = lambda command: None
    await grown(cluster, "raw", 2 * GIB)
    assert own.volumes[name].size == 2 * GIB


async def test_a_file_system_that_has_not_grown_yet_grows_under_the_volumes_next_claim(cluster):
    node = await add_machine(cluster, ssd=10)
    await submit(cluster, "p", "1Gi")
    await node_running(cluster, "p")
    name = await bound(cluster, "p-0")
    await cluster.kubectl("delete", "pod/p")
    for size in (2, 3):
        await resize_claim(cluster, "p-0", f"{size}Gi")
        volume = await cluster.until(
            PERSISTENT_VOLUMES, name, lambda x, size=size: x.capacity == size * GIB
        )
        assert volume.metadata.annotations[PRE_RESIZE_CAPACITY] == "1Gi"
    retain = {"spec": {"persistentVolumeReclaimPolicy": "Retain"}}
    await cluster.client.patch(PERSISTENT_VOLUMES, volume, retain)
    await cluster.kubectl("delete", "pvc/p-0")
    await cluster.client.patch(PERSISTENT_VOLUMES, volume, {"spec": {"claimRef": None}})

    await cluster.create(CLAIMS, disks.claim("next", "1Gi", volumeName=name))
    await state(cluster, "next", "NodeResizePending")
    await cluster.create(PODS, disks.pod("again", "next"))
    await grown(cluster, "next", 3 * GIB)
    assert volumes_on(cluster, node)[name].filesystem.size == 3 * GIB
    await cluster.until(
        PERSISTENT_VOLUMES, name, lambda x: PRE_RESIZE_CAPACITY not in x.metadata.annotations
    )


async def test_a_bound_claim_that_names_a_missing_attributes_class_is_told_and_still_grows(cluster):
    await add_machine(cluster, ssd=10)
    await submit(cluster, "p", "1Gi")
    await node_running(cluster, "p")
    claim = await cluster.client.get(CLAIMS, "p-0", "default")
    await cluster.client.patch(CLAIMS, claim, {"spec": {"volumeAttributesClassName": "gold"}})
    await cluster.event("p-0", "VolumeModifyFailed", "VolumeAttributesClass gold does not exist")
    await resize_claim(cluster, "p-0", "2Gi")
    claim = await cluster.until(CLAIMS, "p-0", lambda x: x.capacity == 2 * GIB, "default")
    assert [each.type for each in claim.status.conditions] == ["ModifyVolumeError"]
