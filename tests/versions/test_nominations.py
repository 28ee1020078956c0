"""From 1.35 the scheduler sets a pod's nominatedNodeName while it waits for the pod's volumes."""

from elbowroom.kube.objects.pod import PODS
from elbowroom.kube.objects.storage import CLAIMS
from elbowroom.kube.resource import Query
from tests.storage.controllers.test_node_hints import preferring, with_exclusive_disk
from tests.support import disks, versions
from tests.support.disks import add_machine, node_running

pytestmark = versions.on(versions.LATER)


async def test_a_nomination_is_no_refusal_of_the_hint(cluster, operator):
    loved = await add_machine(cluster, ssd=3)
    refused = await add_machine(cluster, ssd=50)
    right = await add_machine(cluster, ssd=4)
    hinted, _ = [await cluster.create(CLAIMS, disks.claim(name, "2Gi")) for name in "ab"]
    rival = disks.pod("rival", nodeName=refused)
    for pod in (rival, disks.pod("p", "a", "b", affinity=preferring(loved))):
        await cluster.create(PODS, with_exclusive_disk(pod))
    assert await node_running(cluster, "p") == right
    history = cluster.client.watch(Query(CLAIMS, "default", name="a"), hinted.version, seconds=1)
    nodes = [change.object.selected_node async for change in history if change.object]
    assert refused in nodes
    assert set(nodes[nodes.index(right) :]) == {right}
