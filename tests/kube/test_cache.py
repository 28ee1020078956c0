import asyncio
import contextlib

import pytest
from prometheus_client import REGISTRY
from structlog.testing import capture_logs

from elbowroom.kube import cache as cache_module
from elbowroom.kube import client, tasks
from elbowroom.kube.cache import Cache
from elbowroom.kube.meta import Object, ObjectMeta
from elbowroom.kube.objects.cluster import CONFIG_MAPS
from elbowroom.kube.objects.secret import SECRETS
from elbowroom.kube.resource import Query
from elbowroom.kube.store import Store
from tests.support.waiting import eventually

MAPS = Query(CONFIG_MAPS, "default")


@pytest.fixture
def following(proxy, proxied):
    """Run a cache, and give it with the (old name, new name) of each call to its handler."""

    @contextlib.asynccontextmanager
    async def follow(query=MAPS):
        cache, announced = Cache(proxied, query), []
        with cache.subscribed(lambda *pair: announced.append(tuple(x and x.name for x in pair))):
            async with tasks.background(cache.run()):
                await eventually(lambda: proxy.streams)
                yield cache, announced

    return follow


def names(cache):
    return sorted(each.name for each in cache)


async def test_changes_reach_the_store_its_indexes_and_its_handlers(cluster, add, following):
    first = await add("a", colour="red")
    async with following() as (cache, announced):
        by_colour = cache.index(lambda each: [each.data["colour"]])
        second = await add("b", colour="red", large="x" * 1_000_000)
        await cluster.client.patch(CONFIG_MAPS, second, {"data": {"colour": "blue"}})
        await cluster.client.delete(CONFIG_MAPS, first)
        await eventually(lambda: len(announced) == 4)
        assert announced == [(None, "a"), (None, "b"), ("b", "b"), ("a", None)]
        assert (names(by_colour["red"]), names(by_colour["blue"])) == ([], ["b"])


async def test_a_relist_after_410_reports_deleted_and_replaced_objects(
    cluster, add, proxy, following
):
    gone, replaced, _ = await add("gone"), await add("replaced"), await add("same")
    async with following() as (cache, announced):
        announced.clear()
        expiry = proxy.answer("GET", "watch=true", 410)
        relist = proxy.hold("GET", "limit=500")
        proxy.cut_watches()
        await eventually(lambda: expiry.hits and relist.hits)
        await cluster.client.delete(CONFIG_MAPS, gone)
        await cluster.client.delete(CONFIG_MAPS, replaced)
        await add("replaced")
        relist.lift()
        await eventually(lambda: names(cache) == ["replaced", "same"])
        assert announced == [("replaced", None), (None, "replaced"), ("gone", None)]


async def test_a_cut_watch_resumes_without_a_list(add, proxy, following):
    async with following() as (cache, _):
        proxy.answer("GET", "watch=true", 429, headers={"Retry-After": "1"})
        proxy.cut_watches()
        await add("a")
        await eventually(lambda: names(cache) == ["a"])
        assert len(proxy.sent("GET", "limit=500")) == 1


async def test_a_silent_connection_is_given_up(add, proxy, following, monkeypatch):
    monkeypatch.setattr(cache_module, "WATCH_SECONDS", (1, 1))
    monkeypatch.setattr(client, "_WATCH_GRACE_SECONDS", 0.2)
    async with following() as (cache, _):
        proxy.mute_watches()
        await add("a")
        await eventually(lambda: names(cache) == ["a"])


async def test_a_cache_survives_a_restart_of_the_api_server(cluster, add, following):
    old = await add("old")
    async with following() as (cache, _):
        away = cluster.plane.processes["kube-apiserver"]
        away.kill()
        away.start()
        await cluster.plane.until_serving(cluster.client)
        await cluster.client.delete(CONFIG_MAPS, old)
        await add("new")
        await eventually(lambda: names(cache) == ["new"])


async def test_a_cache_relists_after_an_etcd_restore(add, proxy, following):
    async with following() as (cache, _):
        # What a cache holds after etcd was restored from a backup.
        cache._version += 10**9
        proxy.cut_watches()
        await add("a")
        await eventually(lambda: names(cache) == ["a"])


async def test_our_own_write_is_not_undone_by_a_lagging_watch(cluster, add, proxy, following):
    made = await add("a", step="0")
    async with following() as (cache, _):
        lag = proxy.hold("GET", "watch=true")
        proxy.cut_watches()
        await eventually(lambda: lag.hits)
        await cluster.client.patch(CONFIG_MAPS, made, {"data": {"step": "1"}})
        cache.assume(await cluster.client.patch(CONFIG_MAPS, made, {"data": {"step": "2"}}))
        steps = []
        with cache.subscribed(lambda _, new: steps.append(new.data["step"])):
            lag.lift()
            await add("b", step="last")
            await eventually(lambda: "last" in steps)
        assert steps == ["2", "last"]


async def test_a_late_reply_does_not_bring_back_a_deleted_object(cluster, add, following):
    async with following() as (cache, announced):
        made = await add("a")
        await cluster.client.delete(CONFIG_MAPS, made)
        await eventually(lambda: ("a", None) in announced)
        cache.assume(made)
        assert names(cache) == []


async def test_refresh_does_not_depend_on_the_watch(add, proxy, following):
    async with following() as (cache, _):
        proxy.mute_watches()
        await add("a")
        await asyncio.gather(cache.refresh(), cache.refresh())
        assert names(cache) == ["a"]


async def test_an_unreadable_object_or_a_failing_handler_stops_nothing(add, following):
    class Strict(Object):
        data: dict[str, int] = {}

    await add("bad-listed", a="text")
    async with following(Query(CONFIG_MAPS.viewed_as(Strict), "default")) as (cache, _):
        with cache.subscribed(lambda *_: 1 / 0):
            await add("bad-watched", a="text")
            await add("good")
            await add("later")
            await eventually(lambda: names(cache) == ["good", "later"])


async def test_an_unreadable_object_is_named_once_and_known_until_it_is_mended_or_deleted(
    cluster, add, following
):
    class Strict(Object):
        data: dict[str, int] = {}

    query = Query(CONFIG_MAPS.viewed_as(Strict), "default")

    def counted():
        return REGISTRY.get_sample_value("kube_unreadable_objects", {"query": str(query)})

    listed = await add("listed", a="text")
    with capture_logs() as logs:
        async with following(query) as (cache, _):
            watched = await add("watched", a="text")
            await cluster.client.patch(CONFIG_MAPS, listed, {"data": {"a": "other"}})
            await add("good")
            await eventually(lambda: names(cache) == ["good"])
            await cache.refresh()
            assert (names(cache.unreadable), counted()) == (["listed", "watched"], 2)
            await cluster.client.patch(CONFIG_MAPS, listed, {"data": None})
            await cluster.client.delete(CONFIG_MAPS, watched)
            await eventually(lambda: not cache.unreadable)
            assert (names(cache), counted()) == (["good", "listed"], 0)
    named = [each["key"] for each in logs if each["event"] == "cannot read an object"]
    assert named == ["default/listed", "default/watched"]


async def test_refreshes_during_a_list_let_it_finish_and_share_the_next(add, proxy, following):
    async with following() as (cache, _):
        proxy.mute_watches()
        proxy.requests.clear()
        under_way = proxy.hold("GET", "limit=500")
        first = asyncio.create_task(cache.refresh())
        await eventually(lambda: under_way.hits)
        following_list = proxy.hold("GET", "limit=500")
        later = []
        for name in "abc":
            later.append(asyncio.create_task(cache.refresh()))
            await add(name)
        assert not following_list.hits
        under_way.lift()
        await first
        await eventually(lambda: following_list.hits)
        assert not any(each.done() for each in later)
        await add("d")
        following_list.lift()
        await asyncio.gather(*later)
        assert (names(cache), len(proxy.sent("GET", "limit=500"))) == (list("abcd"), 2)


@pytest.mark.e2e
async def test_a_large_cache_catches_up_without_a_list(cluster, add, proxy, following, monkeypatch):
    monkeypatch.setattr(cache_module, "_SHORT_RELIST_OBJECTS", -1)
    monkeypatch.setattr(cache_module, "_CATCH_UP_SECONDS", 60)
    # The sandbox's etcd is too old to report its progress on request. kubeadm sets this flag too.
    etcd = cluster.plane.processes["etcd"]
    etcd.kill()
    etcd.command.append("--experimental-watch-progress-notify-interval=1s")
    etcd.start()
    await cluster.plane.until_serving(cluster.client)
    async with following() as (cache, _):
        lag = proxy.hold("GET", "watch=true")
        proxy.cut_watches()
        await eventually(lambda: lag.hits)
        await add("a")
        # The server's version is now one that no ConfigMap has.
        await cluster.create(SECRETS, {"metadata": {"name": "s", "namespace": "default"}})
        catching_up = asyncio.create_task(cache.catch_up())
        await eventually(lambda: proxy.sent("GET", "timeoutSeconds=3$"))
        assert not catching_up.done()
        lag.lift()
        await catching_up
        assert (names(cache), len(proxy.sent("GET", "limit=500"))) == (["a"], 1)


@pytest.mark.parametrize("fault", ["silent watch", "refused watch"])
async def test_a_large_cache_lists_if_its_watch_does_not_catch_up(
    add, proxy, following, monkeypatch, fault
):
    monkeypatch.setattr(cache_module, "_SHORT_RELIST_OBJECTS", -1)
    monkeypatch.setattr(cache_module, "_CATCH_UP_SECONDS", 0.5)
    async with following() as (cache, _):
        proxy.mute_watches()
        if fault == "refused watch":
            proxy.answer("GET", "watch=true", 410)
        await add("a")
        await cache.catch_up()
        assert names(cache) == ["a"]


async def test_an_object_that_the_query_no_longer_keeps_is_removed(cluster, add, following):
    made = await add("a", wanted="yes")
    async with following(Query(CONFIG_MAPS, "default", keep=lambda x: bool(x.data))) as (cache, _):
        assert names(cache) == ["a"]
        await cluster.client.patch(CONFIG_MAPS, made, {"data": None})
        await eventually(lambda: names(cache) == [])


async def test_a_list_that_expires_half_way_leaves_no_trace(
    cluster, add, proxy, following, monkeypatch
):
    monkeypatch.setattr(client, "PAGE_SIZE", 2)
    monkeypatch.setattr(tasks, "_TURN_SECONDS", -1)
    old, _ = await add("b"), await add("c")
    async with following() as (cache, announced):
        announced.clear()
        proxy.mute_watches()
        brief = await add("a")
        expiry = proxy.answer("GET", "continue=", 410)
        first_page = proxy.hold("GET", "limit=2$")
        refresh = asyncio.create_task(cache.refresh())
        await eventually(lambda: first_page.hits)
        again = proxy.hold("GET", "limit=2$")
        first_page.lift()
        await eventually(lambda: expiry.hits and again.hits)
        await cluster.client.delete(CONFIG_MAPS, brief)
        await cluster.client.delete(CONFIG_MAPS, old)
        again.lift()
        await refresh
        assert (names(cache), announced) == (["c"], [("b", None)])


async def test_changes_during_a_replay_reach_the_handler_once_and_in_order(monkeypatch):
    monkeypatch.setattr(tasks, "_TURN_SECONDS", -1)
    store, told = Store(), []

    def put(name, version):
        meta = ObjectMeta(name=name, uid=name, resource_version=str(version))
        store._set(name, Object(meta) if version else None)

    def handler(old, new):
        told.append(((new or old).name, old and old.version, new and new.version))

    def meanwhile():
        for name, version in (("a", 2), ("b", 2), ("c", None), ("d", 1)):
            put(name, version)

    for name in "abc":
        put(name, 1)
    asyncio.get_running_loop().call_soon(meanwhile)
    async with store.subscribed_async(handler):
        put("b", None)
    put("a", 3)
    assert told == [("a", None, 1), ("a", 1, 2), ("d", None, 1), ("b", None, 2), ("b", 2, None)]


async def test_a_long_relist_uses_full_pages_if_no_watch_could_follow_the_last(
    add, proxy, following, monkeypatch
):
    monkeypatch.setattr(cache_module, "_LONG_RELIST_OBJECTS", 0)
    async with following() as (cache, _):
        await add("a")
        await eventually(lambda: names(cache) == ["a"])
        proxy.requests.clear()
        proxy.answer("GET", "watch=true", 410, times=2)
        proxy.cut_watches()
        await eventually(lambda: sum("watch=true" in each.url for each in proxy.requests) == 3)
    limits = [each.url.partition("limit=")[2] for each in proxy.requests]
    assert [each for each in limits if each not in ("", "1")] == ["125", "500"]
