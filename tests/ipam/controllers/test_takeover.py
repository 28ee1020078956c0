"""The steps of docs/how-to/migrate-pod-ipam.md, with the real kube-controller-manager."""

import pytest

from elbowroom.api.podrange import POD_RANGES
from elbowroom.kube.objects.cluster import SERVICE_ACCOUNTS
from elbowroom.kube.objects.node import NODES
from elbowroom.kube.objects.pod import PODS
from tests.support.ranges import (
    add_range,
    assert_no_overlap,
    blocks_of,
    control_plane_pod,
    join,
    manifest,
    node,
    range_shows,
    range_state,
    waits,
)
from tests.support.waiting import eventually

BUILT_IN = ("--allocate-node-cidrs=true", "--cluster-cidr=10.244.0.0/22")


@pytest.fixture
def start_built_in(cluster):
    yield lambda: cluster.plane.start_controller_manager("--controllers=nodeipam", *BUILT_IN)
    cluster.plane.processes.pop("kube-controller-manager").kill()


async def all_blocks(cluster):
    return {each.name: each.pod_cidrs for each in await cluster.all(NODES)}


async def test_taking_over_and_the_way_back(cluster, start_built_in):
    built_in = start_built_in()
    await cluster.create(SERVICE_ACCOUNTS, manifest(SERVICE_ACCOUNTS, "default", "kube-system"))
    its_pod = await cluster.create(PODS, control_plane_pod("kube-controller-manager", *BUILT_IN))
    for name in "abc":
        await join(cluster, name)
    before = await all_blocks(cluster)

    operator = cluster.start_operator()
    await add_range(cluster, "original", "10.244.0.0/22 by 24")
    await range_state(cluster, "original", "AnotherAllocator")
    built_in.kill()
    await cluster.create(NODES, node("d"))
    await waits(cluster, "d", "--allocate-node-cidrs=false")
    await cluster.client.delete(PODS, its_pod)
    assert await blocks_of(cluster, "d") == ["10.244.3.0/24"]
    await range_shows(cluster, "original", nodes=4, free=0)
    await add_range(cluster, "second", "172.20.0.0/22 by 24")
    assert await join(cluster, "outside") == ["172.20.0.0/24"]
    assert before.items() <= (await all_blocks(cluster)).items()

    # Going back with a node outside --cluster-cidr fails, which is why that step comes first.
    built_in = start_built_in()
    await eventually(lambda: built_in.exit_code)
    assert "172.20.0.0/24" in built_in.log.read_text()

    await cluster.kubectl("delete", "podranges", "--all", "--wait=false")
    await cluster.kubectl("delete", "node", "outside", "d")
    await cluster.until_gone(POD_RANGES, "second")
    assert await operator.stop() == 0
    start_built_in()
    await cluster.kubectl(
        "patch", "podrange", "original", "--type=merge", '-p={"metadata":{"finalizers":null}}'
    )
    await cluster.until_gone(POD_RANGES, "original")
    assert await join(cluster, "e") == ["10.244.3.0/24"]
    assert before.items() <= (await all_blocks(cluster)).items()
    await assert_no_overlap(cluster)


async def test_an_allocator_that_runs_outside_any_pod_is_detected_by_its_field_manager(
    cluster, start_built_in
):
    await cluster.start_operator().until_leading()
    await add_range(cluster, "r", "10.244.0.0/22 by 24", labels={"selects": "none"})
    await cluster.create(NODES, node("by-hand"))
    await cluster.kubectl("patch", "node", "by-hand", '-p={"spec":{"podCIDR":"10.244.0.0/24"}}')
    await range_shows(cluster, "r", nodes=1, free=3)
    start_built_in()
    # The server tracks field managers only on a Node that began with a field, as a kubelet's does.
    await join(cluster, "a", labels={"kubernetes.io/hostname": "a"})
    state = await range_state(cluster, "r", "AnotherAllocator")
    assert state.message.startswith("kube-controller-manager gave a node its block")
