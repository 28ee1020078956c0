import json

from elbowroom.api.diskpool import DISK_POOLS
from elbowroom.api.diskvolume import DISK_VOLUMES
from elbowroom.api.nodestorage import NODE_STORAGES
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


async def test_a_node_that_is_not_ready_has_no_free_space(cluster, own):
    operator = await disks.operator_under_example_role(cluster)
    pool = await cluster.until(DISK_POOLS, "ssd", lambda x: x.status.free not in ("", "0"))

    async def becomes(ready):
        status = {"status": {"conditions": [{"type": "Ready", "status": ready}]}}
        patch = ("patch", "node", own.name, "--subresource=status", "-p", json.dumps(status))
        assert (await cluster.kubectl(*patch)).code == 0

    await becomes("Unknown")
    storage = await cluster.until(NODE_STORAGES, own.name, lambda x: x.status.free == "0")
    assert storage.status.size != "0" and {x.free for x in storage.status.pools} == {0}
    down = await cluster.until(DISK_POOLS, "ssd", lambda x: x.status.free == "0")
    assert (down.status.size, down.status.largest_free) == (pool.status.size, "0")
    assert await operator.metric("elbowroom_disk_free_bytes", pool="ssd", node=own.name) == 0
    await becomes("True")
    await cluster.until(DISK_POOLS, "ssd", lambda x: x.status.free == pool.status.free)
