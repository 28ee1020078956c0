import asyncio

import pytest

from elbowroom.kube import errors, tasks
from elbowroom.kube.election import Election
from elbowroom.kube.objects.cluster import CONFIG_MAPS, LEASES
from elbowroom.kube.resource import Query
from elbowroom.kube.term import Handover
from tests.support.waiting import eventually


@pytest.fixture
def candidate(cluster):
    cluster.wipe_afterwards(Query(LEASES, "default"))

    def make(identity, client=cluster.client, duration=6):
        options = {"namespace": "default", "name": "test", "clean_mark": "example.test/handover"}
        return Election(client, identity=identity, duration=duration, **options)

    return make


async def test_a_leader_that_is_cut_off_stops_writing_before_its_rival_starts(
    cluster, add, candidate, proxy, proxied
):
    made = await add("a")
    leader = candidate("leader", proxied)
    term = await leader.acquire()
    keeping = asyncio.create_task(leader.keep_renewing(term))
    rival = asyncio.create_task(candidate("rival").acquire())
    await eventually(lambda: len(proxy.sent("PATCH")) >= 10)
    assert term.active
    assert not rival.done(), "the renewals have outlasted the duration"

    proxy.hold(".*", "", times=10**6)
    assert (await rival).handover is Handover.UNCLEAN
    assert keeping.done()
    with pytest.raises(errors.NotLeader):
        await cluster.client.gated(term.gate).patch(CONFIG_MAPS, made, {"data": {"a": "b"}})


async def test_the_gate_shuts_by_the_clock_even_if_nothing_else_runs(cluster, add, candidate):
    term = await candidate("frozen", duration=2).acquire()
    await candidate("rival").acquire()
    with pytest.raises(errors.NotLeader):
        await cluster.client.gated(term.gate).delete(CONFIG_MAPS, await add("a"))


@pytest.mark.parametrize(
    ("fenced", "lose_a_reply", "handover"),
    [
        (True, False, Handover.CLEAN),
        (True, True, Handover.UNCLEAN),
        (False, False, Handover.UNCLEAN),
    ],
)
async def test_a_release_is_clean_only_if_no_write_can_still_land(
    add, candidate, proxy, proxied, fenced, lose_a_reply, handover
):
    leader = candidate("leader", duration=3600)
    term = await leader.acquire()
    assert term.handover is Handover.UNKNOWN
    term.fenced = fenced
    if lose_a_reply:
        proxy.lose_request("PATCH", "")
        with pytest.raises(errors.OutcomeUnknown):
            await proxied.gated(term.gate).patch(CONFIG_MAPS, await add("a"), {})
    await leader.release(term)
    assert (await candidate("next").acquire()).handover is handover


async def test_a_lost_reply_to_a_renewal_does_not_end_the_term(candidate, proxy, proxied):
    leader = candidate("leader", proxied)
    term = await leader.acquire()
    proxy.lose_reply("PATCH", "")
    async with tasks.background(leader.keep_renewing(term)):
        await eventually(lambda: len(proxy.sent("PATCH")) >= 8)
        assert term.active


async def test_a_slow_renewal_is_awaited_and_a_silent_one_is_repeated(candidate, proxy, proxied):
    leader = candidate("leader", proxied, duration=12)
    term = await leader.acquire()
    slow = proxy.hold("PATCH", "")
    silent = proxy.hold(".*", "", times=10**6)
    async with tasks.background(leader.keep_renewing(term)):
        first_deadline = term.deadline
        await eventually(lambda: silent.hits)
        slow.lift()
        await eventually(lambda: term.deadline > first_deadline or not term.active)
        assert term.deadline > first_deadline


async def test_a_release_outlasts_a_late_renewal(cluster, candidate, proxy, proxied, monkeypatch):
    monkeypatch.setattr("elbowroom.kube.election._RELEASE_SECONDS", 60)
    leader = candidate("leader", proxied, duration=3600)
    term = await leader.acquire()
    held = proxy.hold("PATCH", "")
    releasing = asyncio.create_task(leader.release(term))
    await eventually(lambda: held.hits)
    lease = await cluster.client.get(LEASES, "test", "default")
    await cluster.client.patch(
        LEASES, lease, {"spec": {"renewTime": "2030-01-01T00:00:00.000000Z"}}
    )
    held.lift()
    await releasing
    assert not (await cluster.client.get(LEASES, "test", "default")).spec.holder_identity


async def test_a_leader_steps_down_when_the_lease_names_another(cluster, candidate):
    leader = candidate("leader")
    term = await leader.acquire()
    lease = await cluster.client.get(LEASES, "test", "default")
    await cluster.client.patch(LEASES, lease, {"spec": {"holderIdentity": "other"}})
    await leader.keep_renewing(term)
    await leader.release(term)
    assert not term.active
    assert (await cluster.client.get(LEASES, "test", "default")).spec.holder_identity == "other"


async def test_a_deleted_lease_is_put_back_by_its_holder_and_not_seized(
    cluster, candidate, proxy, proxied
):
    leader = candidate("leader")
    async with tasks.background(leader.keep_renewing(await leader.acquire())):
        rival = asyncio.create_task(candidate("rival", proxied).acquire())
        await eventually(lambda: len(proxy.requests) >= 2)
        await cluster.client.delete(LEASES, await cluster.client.get(LEASES, "test", "default"))
        lease = await cluster.until(LEASES, "test", bool, "default")
        assert (lease.spec.holder_identity, rival.done()) == ("leader", False)
        rival.cancel()
