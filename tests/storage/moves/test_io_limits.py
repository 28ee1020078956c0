from elbowroom.api.diskvolume import IoLimits
from elbowroom.kube.objects.storage import ATTRIBUTES_CLASSES, STORAGE_CLASSES
from tests.support.io_limits import attributes_class, has_class, set_class, storage_class


async def test_a_volume_keeps_its_limits_and_its_class_through_a_move(cluster, machines, operator):
    await cluster.kubectl("delete", "storageclass", "ssd")
    await cluster.create(STORAGE_CLASSES, storage_class("ssd", write_iops="200"))
    await cluster.create(ATTRIBUTES_CLASSES, attributes_class("gold", read_iops="5000"))
    await machines.add()
    await machines.database(claims=["data"])
    await set_class(cluster, "data-db-0", "gold")
    await has_class(cluster, "data-db-0", "gold")
    new = await machines.add()
    await machines.move()
    assert await machines.ended() == ("Succeeded", "Moved")
    assert await machines.settled() == new
    [lv] = machines.hosts[new].lvm.groups["ssd"].volumes.values()
    assert lv.io_max == IoLimits(5000, 200)
    assert await has_class(cluster, "data-db-0", "gold") == {}
