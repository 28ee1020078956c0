"""IO limits by StorageClass and VolumeAttributesClass, with the real binder."""

import pytest

from elbowroom.api.diskvolume import DISK_VOLUMES, IoLimits
from elbowroom.kube.objects.pod import PODS
from elbowroom.kube.objects.storage import (
    ATTRIBUTES_CLASSES,
    CLAIMS,
    PERSISTENT_VOLUMES,
    STORAGE_CLASSES,
)
from elbowroom.rpc import csi_pb2
from elbowroom.storage.agent.io_limits_cgroup import CgroupIoController
from tests.support import disks
from tests.support.io_limits import attributes_class, has_class, set_class, storage_class

DEFAULTS, GOLD = IoLimits(100, 200), IoLimits(5000, 200, 0, 2**20)


@pytest.fixture
async def classes(cluster):
    await cluster.create(STORAGE_CLASSES, storage_class("slow", read_iops="100", write_iops="200"))
    gold = attributes_class("gold", read_iops="5000", write_bytes_per_second="1Mi")
    await cluster.create(ATTRIBUTES_CLASSES, gold)


async def create(cluster, own, name, storage_class="slow", **spec):
    await cluster.create(CLAIMS, disks.claim(name, "32Mi", storage_class, **spec))
    await cluster.create(PODS, disks.pod(name, name, nodeName=own.name))


async def mounted(cluster, own, name):
    """Return the PVC's LV, once it is published."""
    volume = await disks.bound(cluster, name)
    await own.stage(volume)
    capability = {"mount": {}, "access_mode": {"mode": csi_pb2.SINGLE_NODE_WRITER}}
    target = str(own.settings.kubelet_dir / name)
    await own.kubelet("NodePublishVolume", volume, target_path=target, volume_capability=capability)
    return own.volumes[volume]


async def test_limits_change_in_use_and_outlast_the_storage_class_and_the_disk_volume(
    cluster, own, classes
):
    await disks.operator_under_example_role(cluster)
    await create(cluster, own, "a")
    lv, name = await mounted(cluster, own, "a"), await disks.bound(cluster, "a")
    assert lv.io_max == DEFAULTS
    await cluster.kubectl("delete", "storageclass", "slow")
    await set_class(cluster, "a", "gold")
    assert (await has_class(cluster, "a", "gold"), lv.io_max) == ({}, GOLD)
    pv = await cluster.client.get(PERSISTENT_VOLUMES, name)
    assert pv.spec.volume_attributes_class_name == "gold"
    await cluster.event("a", "VolumeModifySuccessful", "read-iops 5000, write-iops 200")

    old = await cluster.client.get(DISK_VOLUMES, name)
    await cluster.client.delete(DISK_VOLUMES, old)
    await cluster.until(DISK_VOLUMES, name, lambda x: x.uid != old.uid and x.spec.io_limits == GOLD)
    assert lv.io_max == GOLD

    await set_class(cluster, "a", "free")
    why = await has_class(cluster, "a", "gold", "free", "Pending")
    assert why == {"ModifyVolumeError": "VolumeAttributesClass free does not exist"}
    free = attributes_class("free", read_iops="unlimited", write_iops="unlimited")
    await cluster.create(ATTRIBUTES_CLASSES, free)
    assert (await has_class(cluster, "a", "free"), lv.io_max) == ({}, IoLimits())


async def test_a_change_that_fails_or_is_taken_back_leaves_the_defaults(
    cluster, own, classes, operator
):
    await create(cluster, own, "a")
    lv, name = await mounted(cluster, own, "a"), await disks.bound(cluster, "a")
    for bad, why in (
        (attributes_class("typo", read_iops="many"), "read-iops: 'many' is not a whole number"),
        (attributes_class("pool", pool="ssd"), "unknown parameter 'elbowroom.dev/pool'"),
        (attributes_class("theirs", "other.test", read_iops="5"), "driverName is other.test"),
    ):
        await cluster.create(ATTRIBUTES_CLASSES, bad)
        await set_class(cluster, "a", bad["metadata"]["name"])
        found = await has_class(cluster, "a", None, bad["metadata"]["name"], "Infeasible")
        assert why in found["ModifyVolumeError"]
        await cluster.event("a", "VolumeModifyFailed", why)
    assert lv.io_max == DEFAULTS

    await own.kill()
    await set_class(cluster, "a", "gold")
    found = await has_class(cluster, "a", None, "gold", "InProgress")
    assert found == {"ModifyingVolume": f"waiting for the agent on node {own.name} to apply gold"}
    await set_class(cluster, "a", None)
    assert await has_class(cluster, "a", None) == {}
    assert (await cluster.client.get(DISK_VOLUMES, name)).spec.io_limits == DEFAULTS

    await cluster.create(ATTRIBUTES_CLASSES, attributes_class("silver", write_iops="300"))
    for each in ("gold", "silver"):
        await set_class(cluster, "a", each)
        await has_class(cluster, "a", None, each, "InProgress")
    own.start()
    assert (await has_class(cluster, "a", "silver"), lv.io_max) == ({}, IoLimits(100, 300))


async def test_a_new_claim_waits_for_its_class_and_a_clone_has_its_own(
    cluster, own, classes, operator
):
    await disks.make_thin(cluster, own.name)
    await create(cluster, own, "a", "ssd", volumeAttributesClassName="late")
    await cluster.event("a", "ProvisioningFailed", "VolumeAttributesClass late does not exist")
    await cluster.create(ATTRIBUTES_CLASSES, attributes_class("late", read_iops="7"))
    assert (await mounted(cluster, own, "a")).io_max == IoLimits(7)
    assert await has_class(cluster, "a", "late") == {}
    source = disks.clone_of("a")
    await create(cluster, own, "b", dataSource=source, volumeAttributesClassName="gold")
    await create(cluster, own, "c", "ssd", dataSource=source, volumeAttributesClassName="")
    assert [(await mounted(cluster, own, x)).io_max for x in "bc"] == [GOLD, IoLimits()]


async def test_a_limit_that_is_not_enforced_shows_on_the_claim_until_it_is(
    cluster, own, classes, operator, tmp_path
):
    (tmp_path / "blkio").mkdir()
    working, own.host.io_controller = own.host.io_controller, CgroupIoController(tmp_path)
    await create(cluster, own, "a")
    lv = await mounted(cluster, own, "a")
    await set_class(cluster, "a", "gold")
    why = f"IO is not limited on node {own.name}: the node uses cgroup v1: boot it with cgroup v2"
    assert await has_class(cluster, "a", "gold") == {"IOLimitsNotEnforced": why}
    await cluster.event("a", "IOLimitsNotEnforced", why)
    own.host.io_controller = working
    await cluster.until(CLAIMS, "a", lambda x: not x.status.conditions, "default")
    assert lv.io_max == GOLD


@pytest.mark.parametrize(("code", "why"), [(403, ""), (404, "needs Kubernetes 1.34")])
async def test_defaults_work_where_the_classes_cannot_be_read(
    cluster, own, classes, proxy, code, why
):
    proxy.answer("GET", "/volumeattributesclasses", code, times=10**6)
    cluster.start_operator("--parts=disks", kubeconfig=proxy.kubeconfig)
    await create(cluster, own, "a")
    lv = await mounted(cluster, own, "a")
    await set_class(cluster, "a", "gold")
    found = (await has_class(cluster, "a", None, "gold", "Pending"))["ModifyVolumeError"]
    assert found.startswith("cannot read VolumeAttributesClass gold: ") and why in found
    assert lv.io_max == DEFAULTS
