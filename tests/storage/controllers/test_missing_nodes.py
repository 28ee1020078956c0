from elbowroom.api.diskvolume import DISK_VOLUMES
from elbowroom.kube.objects.node import NODES
from tests.support import disks


async def test_a_volume_is_not_available_while_its_node_is_gone(cluster, own):
    await disks.operator_under_example_role(cluster)
    name = await own.used_volume("p")
    await own.kill()
    await cluster.client.delete(NODES, await cluster.client.get(NODES, own.name))
    volume = await cluster.until(DISK_VOLUMES, name, lambda x: x.reason == "NodeGone")
    assert volume.status.conditions[0].status == "False"
    assert f"elbowroom disks retire {own.name}" in volume.message
    await own.register()
    own.start()
    await cluster.until(DISK_VOLUMES, name, lambda x: x.reason == "Available")
