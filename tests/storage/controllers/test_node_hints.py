"""All of a pod's claims on one node, or none, with a stock scheduler."""

import asyncio

import pytest

from elbowroom.api.diskpool import DISK_POOLS
from elbowroom.api.diskvolume import DISK_VOLUMES
from elbowroom.kube.objects.pod import PODS
from elbowroom.kube.objects.storage import CLAIMS, SELECTED_NODE, STORAGE_CLASSES
from elbowroom.storage.controllers.node_hints import HINT
from tests.support import disks
from tests.support.disks import add_machine, node_running, submit, volumes_on

pytestmark = [pytest.mark.e2e, pytest.mark.usefixtures("operator")]


def preferring(node):
    term = {
        "matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]
    }
    wish = [{"weight": 100, "preference": term}]
    return {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": wish}}


def with_exclusive_disk(pod):
    """The scheduler puts no two such pods on one node, by a rule that the operator lacks."""
    pod["spec"]["volumes"].append({"name": "exclusive", "gcePersistentDisk": {"pdName": "one"}})
    return pod


async def test_a_burst_with_just_enough_space_strands_nothing(cluster, operator):
    nodes = [await add_machine(cluster, ssd=size) for size in (13, 13, 7, 7)]
    await asyncio.gather(*(submit(cluster, f"p{number}", "2Gi", "2Gi") for number in range(8)))
    for number in range(8):
        await node_running(cluster, f"p{number}")
    assert [len(volumes_on(cluster, node)) for node in nodes] == [6, 6, 2, 2]
    assert await operator.metric("elbowroom_disk_failed_creates_total") == 0


async def test_a_pod_is_led_past_nodes_that_lack_disk_or_cpu_or_that_the_scheduler_refuses(cluster):
    preferred = await add_machine(cluster, ssd=3)
    await add_machine(cluster, cpu="1", ssd=100)
    refused = await add_machine(cluster, ssd=50)
    right = await add_machine(cluster, ssd=4)
    pods = [
        disks.pod("rival", nodeName=refused),
        disks.pod("p", "a", "b", cpu="2", affinity=preferring(preferred)),
    ]
    for name in "ab":
        await cluster.create(CLAIMS, disks.claim(name, "2Gi"))
    for pod in pods:
        await cluster.create(PODS, with_exclusive_disk(pod))
    assert await node_running(cluster, "p") == right
    assert {each.spec.node for each in await cluster.all(DISK_VOLUMES)} == {right}
    await cluster.event("a", "Steering", refused)


async def test_claims_that_fit_only_apart_get_no_volume_until_a_node_has_space(cluster):
    await add_machine(cluster, ssd=3)
    await add_machine(cluster, ssd=3)
    await submit(cluster, "p", "2Gi", "2Gi")
    await cluster.event("p-0", "ProvisioningFailed", "2 claims need 4Gi in pool ssd on one node")
    assert await cluster.all(DISK_VOLUMES) == []
    fitting = await add_machine(cluster, ssd=4)
    assert await node_running(cluster, "p") == fitting


@pytest.mark.parametrize("ours", [True, False])
async def test_a_half_annotated_set_on_a_node_that_is_gone_starts_again(cluster, ours):
    node = await add_machine(cluster, ssd=4)
    stuck = disks.claim("a", "1Gi")
    stuck["metadata"]["annotations"] = {SELECTED_NODE: "gone"} | ({HINT: "gone"} if ours else {})
    await cluster.create(PODS, disks.pod("p", "a", "b"))
    await cluster.create(CLAIMS, stuck)
    await cluster.create(CLAIMS, disks.claim("b", "1Gi"))
    assert await node_running(cluster, "p") == node


async def test_two_pods_that_share_a_claim_end_up_together(cluster):
    for _ in range(2):
        await add_machine(cluster, ssd=10)
    for name in ("common", "a", "b"):
        await cluster.create(CLAIMS, disks.claim(name, "1Gi"))
    await asyncio.gather(*(cluster.create(PODS, disks.pod(name, "common", name)) for name in "ab"))
    assert await node_running(cluster, "a") == await node_running(cluster, "b")
    assert len(await cluster.all(DISK_VOLUMES)) == 3


async def test_a_choice_made_for_a_pod_that_has_gone_is_dropped_even_after_a_restart(
    cluster, operator
):
    await add_machine(cluster, ssd=10)
    await cluster.until(DISK_POOLS, "ssd", lambda x: x.status.nodes)
    operator.kill()
    await submit(cluster, "p", "6Gi", "6Gi")
    await cluster.until(CLAIMS, "p-1", lambda x: x.selected_node, "default")
    await cluster.kubectl("delete", "pod", "p")
    cluster.start_operator("--parts=disks", "--no-leader-elect")
    for name in ("p-0", "p-1"):
        await cluster.until(CLAIMS, name, lambda x: not x.selected_node, "default")
    assert await cluster.all(DISK_VOLUMES) == []


@pytest.mark.parametrize("apart_by", ["cpu", "anti-affinity"])
async def test_immediate_claims_do_not_tie_rival_pods_to_one_node(cluster, apart_by):
    nodes = {await add_machine(cluster, ssd=size) for size in (100, 10, 10)}
    await cluster.create(
        STORAGE_CLASSES, disks.storage_class("eager", volumeBindingMode="Immediate")
    )
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {}}
    anti = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    spec = {"cpu": "3"} if apart_by == "cpu" else {"affinity": anti}
    await asyncio.gather(
        *(submit(cluster, name, "1Gi", storage_class="eager", **spec) for name in "abc")
    )
    assert {await node_running(cluster, name) for name in "abc"} == nodes
    await submit(cluster, "d", "1Gi", storage_class="eager", **spec)
    await cluster.event("d-0", "ProvisioningFailed", "rule out the 3 nodes with space")
    assert len(await cluster.all(DISK_VOLUMES)) == 3
