"""What a user sees of the allocator, against the real API server."""

import pytest

from elbowroom.api.podrange import POD_RANGES
from elbowroom.kube import meta
from elbowroom.kube.objects.cluster import SERVICE_CIDRS
from elbowroom.kube.objects.node import NODES
from tests.support.ranges import (
    add_range,
    assert_no_overlap,
    blocks_of,
    join,
    manifest,
    node,
    pod_range,
    range_shows,
    range_state,
    waits,
)
from tests.support.waiting import eventually

SMALL = {"size": "small"}


@pytest.fixture(autouse=True)
async def operator(cluster):
    return await cluster.start_operator().until_leading()


async def test_a_waiting_node_says_why_and_is_served_by_a_new_range(cluster, operator):
    await add_range(cluster, "range-1", "10.1.0.0/24 by 24")
    await add_range(cluster, "range-2", "172.20.0.0/24 by 24")
    assert [await join(cluster, name) for name in "ab"] == [["10.1.0.0/24"], ["172.20.0.0/24"]]
    await cluster.create(NODES, node("c"))
    message = "no free /24 in range-1, range-2: add a PodRange"
    await waits(cluster, "c", message)
    waiting = await cluster.until(NODES, "c", lambda found: found.status.conditions)
    assert meta.find_condition(waiting.status.conditions, "PodBlockUnavailable").message == message
    assert await operator.metric("elbowroom_nodes_waiting_for_block") == 1

    await add_range(cluster, "range-3", "10.3.0.0/20 by 24")
    assert await blocks_of(cluster, "c") == ["10.3.0.0/24"]
    await cluster.until(NODES, "c", lambda found: not found.status.conditions)
    await range_shows(cluster, "range-3", nodes=1, free=15)
    assert await operator.metric("elbowroom_pod_range_free_blocks", range="range-3") == 15
    assert await operator.metric("elbowroom_nodes_waiting_for_block") == 0
    table = (await cluster.kubectl("get", "elbowroom", "--no-headers")).out.splitlines()
    assert table[-1].split()[1:-1] == ["10.3.0.0/20", "/24", "1", "15", "True", "Available"]


async def test_ipv6_and_dual_stack_have_a_mask_for_each_family(cluster):
    await add_range(cluster, "huge", "fd00::/8 by 120")
    await add_range(cluster, "dual", "10.1.0.0/20 by 25", "fc00:3::/48", labels=SMALL)
    assert await join(cluster, "six") == ["fd00::/120"]
    assert await join(cluster, "both", labels=SMALL) == ["10.1.0.0/25", "fc00:3::/64"]
    await range_shows(cluster, "huge", nodes=1, free=2**63 - 1)
    await range_shows(cluster, "dual", nodes=1, free=31)


async def test_blocks_follow_pod_capacity_and_waste_nothing(cluster):
    await add_range(cluster, "auto", "10.1.0.0/22")
    capacities = [30, 110, 30, 60, 250]
    blocks = [(await join(cluster, f"n{i}", pods=pods))[0] for i, pods in enumerate(capacities)]
    assert blocks == ["10.1.0.0/26", "10.1.1.0/24", "10.1.0.64/26", "10.1.0.128/25", "10.1.2.0/23"]


async def test_a_node_is_served_once_it_reports_its_capacity_or_gains_a_label(cluster):
    await add_range(cluster, "auto", "10.1.0.0/22", labels=SMALL)
    made = await cluster.create(NODES, node("late", pods=None))
    await waits(cluster, "late", "no range selects this node")
    await cluster.client.patch(NODES, made, {"metadata": {"labels": SMALL}})
    await waits(cluster, "late", "has reported none")
    status = {"status": {"capacity": {"pods": "16"}}}
    await cluster.client.patch(NODES, made, status, subresource="status")
    assert await blocks_of(cluster, "late") == ["10.1.0.0/27"]


async def test_a_disabled_range_gives_nothing_until_it_is_enabled(cluster):
    made = await add_range(cluster, "r", "10.1.0.0/20 by 24", disabled=True)
    await cluster.create(NODES, node("a"))
    await waits(cluster, "a", "no block from r: it is disabled")
    await range_shows(cluster, "r", nodes=0, free=0)
    await cluster.client.patch(POD_RANGES, made, {"spec": {"disabled": False}})
    assert await blocks_of(cluster, "a") == ["10.1.0.0/24"]


async def test_a_changed_mask_gives_no_overlap(cluster):
    made = await add_range(cluster, "r", "10.1.0.0/22 by 26")
    await join(cluster, "a")
    await cluster.client.patch(POD_RANGES, made, {"spec": {"ipv4": {"nodeMaskSize": 24}}})
    await range_shows(cluster, "r", nodes=1, free=3)
    assert await join(cluster, "b") == ["10.1.1.0/24"]


async def test_a_range_in_use_stays_and_gives_nothing_across_a_restart(cluster, operator):
    made = await add_range(cluster, "r", "10.1.0.0/20 by 24")
    await join(cluster, "holder")
    await cluster.client.delete(POD_RANGES, made)
    assert await operator.stop() == 0
    cluster.start_operator()
    await cluster.create(NODES, node("late"))
    await waits(cluster, "late", "it is being deleted")
    assert "delete its 1 node" in (await range_state(cluster, "r", "Terminating")).message
    await cluster.kubectl("delete", "node", "holder")
    await cluster.until_gone(POD_RANGES, "r")


async def test_an_unused_range_goes_at_once_though_it_overlaps_a_used_one(cluster):
    await add_range(cluster, "used", "10.1.0.0/20 by 24")
    await join(cluster, "a")
    await cluster.client.delete(POD_RANGES, await add_range(cluster, "slip", "10.0.0.0/8 by 24"))
    await cluster.until_gone(POD_RANGES, "slip")


async def test_a_block_is_freed_only_when_its_node_is_gone(cluster):
    await add_range(cluster, "r", "10.1.0.0/24 by 24")
    lingering = node("old")
    lingering["metadata"]["finalizers"] = ["example.test/linger"]
    old = await cluster.create(NODES, lingering)
    await blocks_of(cluster, "old")
    await cluster.client.delete(NODES, old)
    await cluster.create(NODES, node("new"))
    await waits(cluster, "new", "no free /24")
    await cluster.client.patch(NODES, old, {"metadata": {"finalizers": None}})
    assert await blocks_of(cluster, "new") == ["10.1.0.0/24"]


async def test_one_large_freed_block_serves_a_line_of_small_nodes(cluster):
    large = await cluster.create(NODES, node("large", "10.1.0.0/24"))
    await add_range(cluster, "r", "10.1.0.0/24 by 26")
    for name in "abcde":
        await cluster.create(NODES, node(name))
        await waits(cluster, name, "no free /26")
    await cluster.client.delete(NODES, large)
    for name in "abcd":
        await blocks_of(cluster, name)
    await range_shows(cluster, "r", nodes=4, free=0)
    await assert_no_overlap(cluster)


async def test_services_node_addresses_and_foreign_blocks_are_never_given(cluster):
    await cluster.create(
        SERVICE_CIDRS, manifest(SERVICE_CIDRS, "more", spec={"cidrs": ["10.1.0.0/24"]})
    )
    await cluster.create(NODES, node("foreign", "10.1.1.64/26", ip="10.1.2.7"))
    await cluster.create(NODES, node("outside", "192.168.0.0/24"))
    await add_range(cluster, "services", "10.96.0.0/20 by 24")
    await add_range(cluster, "r", "10.1.0.0/21 by 24")
    await range_shows(cluster, "r", nodes=1, free=5)
    await range_shows(cluster, "services", nodes=0, free=0)
    assert await join(cluster, "a", ip="10.1.3.9") == ["10.1.4.0/24"]


async def test_a_range_that_the_schema_cannot_judge_is_reported_and_stops_no_other(cluster):
    bad = await add_range(cluster, "bad", "10.1.0.0/24 by 24", labels={"not a key": "x"})
    await add_range(cluster, "good", "10.2.0.0/20 by 24")
    state = await range_state(cluster, "bad", "InvalidSpec")
    assert (state.status, state.message.split(":")[0]) == ("False", "spec.nodeSelector.matchLabels")
    assert await join(cluster, "a") == ["10.2.0.0/24"]
    await cluster.client.delete(POD_RANGES, bad)
    await cluster.until_gone(POD_RANGES, "bad")


async def test_an_edited_status_is_put_back(cluster):
    made = await add_range(cluster, "r", "10.1.0.0/20 by 24")
    await cluster.client.patch(POD_RANGES, made, {"status": {"nodes": 9}}, subresource="status")
    await range_shows(cluster, "r", nodes=0, free=16)


async def test_an_idle_cluster_gets_no_write_but_the_lease_and_the_history(
    cluster, operator, proxy
):
    await cluster.create(POD_RANGES, pod_range("r", "10.1.0.0/20 by 24"))
    await join(cluster, "a")
    await range_shows(cluster, "r", nodes=1, free=15)
    await operator.stop()
    await cluster.start_operator("--lease-seconds=5", kubeconfig=proxy.kubeconfig).until_leading()
    await eventually(lambda: len(proxy.sent("PATCH", "/leases/")) >= 5)
    assert proxy.unscheduled_writes() == []
