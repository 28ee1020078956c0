"""Before Kubernetes 1.34 there is no VolumeAttributesClass, and a StorageClass's limits work."""

from elbowroom.api.diskvolume import IoLimits
from elbowroom.kube.objects.storage import STORAGE_CLASSES
from tests.support import disks, io_limits, versions

pytestmark = versions.on(versions.Version("1.31"))


async def test_a_storage_class_limits_its_volumes(cluster, operator):
    node = await disks.add_machine(cluster, ssd=10)
    await cluster.create(STORAGE_CLASSES, io_limits.storage_class("slow", write_iops="200"))
    await disks.submit(cluster, "p", "1Gi", storage_class="slow")
    await disks.node_running(cluster, "p")
    [lv] = disks.volumes_on(cluster, node).values()
    assert lv.io_max == IoLimits(write_iops=200)
    assert await io_limits.has_class(cluster, "p-0", None) == {}
