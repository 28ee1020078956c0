"""Two nodes never overlap, whatever happens to the operator or its requests."""

import asyncio
import random
import signal

import pytest

from elbowroom.api.podrange import POD_RANGES
from elbowroom.kube.objects.node import NODES
from tests.support.ranges import (
    add_range,
    assert_no_overlap,
    blocks_of,
    join,
    node,
    pod_range,
    range_shows,
    range_state,
    waits,
)
from tests.support.waiting import eventually

pytestmark = pytest.mark.e2e

GRANT = b"podCIDR"
ONLY_BLOCK = "10.1.0.0/24"
SHORT_LEASE = "--lease-seconds=6"


@pytest.fixture
async def operator(cluster, proxy):
    return await cluster.start_operator(kubeconfig=proxy.kubeconfig).until_leading()


@pytest.mark.parametrize("fault", ["frozen", "killed", "stopped", "killed without election"])
async def test_a_late_patch_of_the_last_leader_cannot_land(cluster, proxy, fault):
    flag = "--no-leader-elect" if fault == "killed without election" else SHORT_LEASE
    old = await cluster.start_operator(flag, kubeconfig=proxy.kubeconfig).until_leading()
    made = await add_range(cluster, "r", f"{ONLY_BLOCK} by 24")
    held = proxy.hold("PATCH", "/nodes/victim", body=GRANT)
    await cluster.create(NODES, node("victim"))
    await eventually(lambda: held.hits)
    if fault == "stopped":
        assert await old.stop() == 0
    else:
        old.signal(signal.SIGSTOP if fault == "frozen" else signal.SIGKILL)

    # The successor gives the block to another node. It writes nothing else to the victim,
    # so only the fence can have moved its version.
    await cluster.client.patch(
        POD_RANGES, made, {"spec": {"nodeSelector": {"matchLabels": {"a": "b"}}}}
    )
    proxy.answer("PATCH", "/nodes/victim/status", 403, times=1000)
    cluster.start_operator(flag, kubeconfig=proxy.kubeconfig)
    assert await join(cluster, "rival", labels={"a": "b"}) == [ONLY_BLOCK]

    held.lift()
    assert await eventually(lambda: held.statuses) == [409]
    if fault == "frozen":
        old.signal(signal.SIGCONT)
        await eventually(lambda: old.logged("no longer leading"))
    assert [x for x in proxy.sent("PATCH", "/nodes/victim") if GRANT in x.body] == held.hits
    await assert_no_overlap(cluster)


async def test_a_late_patch_that_lands_just_before_the_fence_keeps_its_block(cluster, proxy):
    flag = "--no-leader-elect"
    old = await cluster.start_operator(flag, kubeconfig=proxy.kubeconfig).until_leading()
    await add_range(cluster, "r", "10.1.0.0/23 by 24")
    late = proxy.hold("PATCH", "/nodes/z", body=GRANT)
    await cluster.create(NODES, node("z"))
    await eventually(lambda: late.hits)
    old.signal(signal.SIGKILL)
    await cluster.create(NODES, node("a"))
    fence = proxy.hold("PATCH", "/nodes/z", body=b"fence")
    cluster.start_operator(flag, kubeconfig=proxy.kubeconfig)
    await eventually(lambda: fence.hits)
    proxy.mute_watches()
    late.lift()
    assert await eventually(lambda: late.statuses) == [200]
    proxy.requests.clear()
    fence.lift()
    assert await blocks_of(cluster, "a") == ["10.1.1.0/24"]
    assert not proxy.sent("GET", "/nodes\\?limit=500")


async def test_a_clean_handover_needs_no_fence(cluster, proxy):
    old = await cluster.start_operator().until_leading()
    await add_range(cluster, "r", f"{ONLY_BLOCK} by 24")
    await join(cluster, "a")
    await cluster.create(NODES, node("b"))
    await waits(cluster, "b", "no free /24")
    new = await cluster.start_operator(kubeconfig=proxy.kubeconfig).until_ready()
    assert await old.stop() == 0
    await add_range(cluster, "more", "10.2.0.0/24 by 24")
    assert await blocks_of(cluster, "b") == ["10.2.0.0/24"]
    assert new.logged("leading")[0]["handover"] == "clean"
    assert all(GRANT in each.body for each in proxy.sent("PATCH", "/nodes/b\\?"))


async def test_a_standby_whose_watch_lags_lists_before_it_gives(cluster, proxy):
    old = await cluster.start_operator().until_leading()
    await add_range(cluster, "r", "10.1.0.0/23 by 24")
    await cluster.start_operator(kubeconfig=proxy.kubeconfig).until_ready()
    await eventually(lambda: proxy.sent("GET", "/nodes.*watch=true"))
    proxy.mute_watches()
    await join(cluster, "a")
    await old.stop()
    assert await join(cluster, "b") == ["10.1.1.0/24"]


async def test_a_lost_reply_keeps_the_block_for_its_node(cluster, proxy, operator):
    await add_range(cluster, "r", "10.1.0.0/23 by 24")
    lost = proxy.lose_reply("PATCH", "/nodes/a", body=GRANT)
    assert await join(cluster, "a") == ["10.1.0.0/24"]
    assert await join(cluster, "b") == ["10.1.1.0/24"]
    assert lost.statuses == [200]


async def test_a_patch_in_doubt_is_repeated_with_the_same_block(cluster, proxy, operator):
    await add_range(cluster, "r", f"{ONLY_BLOCK} by 24")
    lost = proxy.lose_request("PATCH", "/nodes/a", body=GRANT, times=1000)
    await cluster.create(NODES, node("a"))
    await eventually(lambda: len(lost.hits) >= 2)
    await cluster.create(NODES, node("b"))
    await waits(cluster, "b", "no free /24")
    lost.lift()
    assert await blocks_of(cluster, "a") == [ONLY_BLOCK]


async def test_a_patch_in_doubt_is_voided_before_its_range_may_go(cluster, proxy, operator):
    made = await add_range(cluster, "r", f"{ONLY_BLOCK} by 24")
    late = proxy.hold("PATCH", "/nodes/a", body=GRANT, hang_up=True)
    proxy.lose_request("PATCH", "/nodes/a", body=GRANT, times=1000)
    proxy.answer("PATCH", "/nodes/a/status", 403, times=1000)
    await cluster.create(NODES, node("a"))
    await eventually(lambda: late.hits)
    await cluster.client.delete(POD_RANGES, made)
    await cluster.until_gone(POD_RANGES, "r")
    late.lift()
    assert await eventually(lambda: late.statuses) == [409]


async def test_a_node_made_again_under_its_name_inherits_nothing(cluster, proxy, operator):
    await add_range(cluster, "r", f"{ONLY_BLOCK} by 24")
    late = proxy.hold("PATCH", "/nodes/a", body=GRANT)
    first = await cluster.create(NODES, node("a"))
    await eventually(lambda: late.hits)
    await cluster.client.delete(NODES, first)
    assert await join(cluster, "b") == [ONLY_BLOCK]
    await cluster.create(NODES, node("a"))
    late.lift()
    await waits(cluster, "a", "no free /24")
    await assert_no_overlap(cluster)


async def test_a_block_that_someone_else_gave_first_wins(cluster, proxy, operator):
    await add_range(cluster, "r", "10.1.0.0/23 by 24")
    late = proxy.hold("PATCH", "/nodes/a", body=GRANT)
    made = await cluster.create(NODES, node("a"))
    await eventually(lambda: late.hits)
    await cluster.client.patch(NODES, made, {"spec": {"podCIDR": "10.1.1.0/24"}})
    late.lift()
    assert await join(cluster, "b") == ["10.1.0.0/24"]
    assert await blocks_of(cluster, "a") == ["10.1.1.0/24"]


async def test_a_node_that_may_not_be_patched_keeps_no_block_from_others(cluster, proxy, operator):
    await add_range(cluster, "r", f"{ONLY_BLOCK} by 24")
    proxy.answer("PATCH", "/nodes/locked", 403, body=GRANT, times=1000)
    await cluster.create(NODES, node("locked"))
    await waits(cluster, "locked", "refuses the node's block")
    assert await join(cluster, "b") == [ONLY_BLOCK]


async def test_a_range_that_cannot_get_its_finalizer_is_skipped(cluster, proxy, operator):
    refusal = proxy.answer("PATCH", "/podranges/first\\?", 403, times=1000)
    await add_range(cluster, "first", f"{ONLY_BLOCK} by 24")
    await add_range(cluster, "second", "10.2.0.0/20 by 24")
    assert await join(cluster, "a") == ["10.2.0.0/24"]
    refusal.lift()
    await range_state(cluster, "first", "Available")


async def test_kills_in_the_middle_of_a_burst_lose_and_repeat_no_block(cluster, proxy):
    dice = random.Random(7)
    await cluster.create(POD_RANGES, pod_range("r", "10.1.0.0/16 by 24"))
    await asyncio.gather(*(cluster.create(NODES, node(f"n{number}")) for number in range(256)))

    def patches():
        return sum(GRANT in each.body for each in proxy.requests)

    for _ in range(3):
        enough = patches() + dice.randint(1, 40)
        operator = cluster.start_operator("--no-leader-elect", kubeconfig=proxy.kubeconfig)
        await eventually(lambda enough=enough: patches() >= enough)
        operator.kill()
    cluster.start_operator("--no-leader-elect")

    async def all_served():
        return all(each.pod_cidrs for each in await cluster.all(NODES))

    await eventually(all_served)
    await range_shows(cluster, "r", nodes=256, free=0)
    await assert_no_overlap(cluster)
