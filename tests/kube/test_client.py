import contextlib

import pytest

from elbowroom.kube import client, errors
from elbowroom.kube.objects.cluster import CONFIG_MAPS
from elbowroom.kube.resource import Query
from tests.support.ranges import config_map
from tests.support.waiting import eventually

MAPS = Query(CONFIG_MAPS, "default")
AT_ONCE = {"Retry-After": "0"}


async def test_a_list_is_paged_and_starts_again_when_its_token_expires(
    add, proxy, proxied, monkeypatch
):
    monkeypatch.setattr(client, "PAGE_SIZE", 2)
    for name in "abcde":
        await add(name)
    expiry = proxy.answer("GET", "continue=", 410)
    assert [each.name for each in (await proxied.list(MAPS)).items] == list("abcde")
    assert (len(expiry.hits), len(proxy.requests)) == (1, 5)


async def test_throttling_is_waited_out_ten_times_and_no_more(add, proxy, proxied):
    made = await add("a")
    proxy.answer("PATCH", "", 429, times=10, headers=AT_ONCE)
    assert (await proxied.patch(CONFIG_MAPS, made, {"data": {"a": "b"}})).data == {"a": "b"}
    proxy.answer("GET", "", 429, times=11, headers=AT_ONCE)
    with pytest.raises(errors.TooManyRequests):
        await proxied.list(MAPS)


async def test_after_a_broken_connection_a_read_is_repeated_and_a_write_is_not(add, proxy, proxied):
    made = await add("a")
    proxy.lose_reply("GET", "", times=2)
    assert await proxied.get(CONFIG_MAPS, "a", "default") == made
    proxy.lose_reply("PATCH", "")
    with pytest.raises(errors.OutcomeUnknown):
        await proxied.patch(CONFIG_MAPS, made, {"data": {"a": "b"}})
    assert len(proxy.sent("PATCH")) == 1


async def test_a_patch_with_if_unchanged_conflicts_once_the_object_has_changed(add, cluster):
    made = await add("a")
    await cluster.client.patch(CONFIG_MAPS, made, {"data": {"a": "1"}})
    with pytest.raises(errors.Conflict):
        await cluster.client.patch(CONFIG_MAPS, made, {"data": {"a": "2"}}, if_unchanged=True)


async def test_writes_never_reach_a_new_object_of_the_same_name(add, cluster):
    old = await add("a")
    await cluster.client.delete(CONFIG_MAPS, old)
    new = await add("a")
    with pytest.raises(errors.Conflict):
        await cluster.client.patch(CONFIG_MAPS, old, {"data": {"a": "b"}})
    await cluster.client.delete(CONFIG_MAPS, old)
    assert await cluster.client.get(CONFIG_MAPS, "a", "default") == new


async def test_apply_removes_the_fields_that_we_no_longer_send(add, cluster):
    await add("a", theirs="1")
    await cluster.client.apply(CONFIG_MAPS, config_map("default", "a", {"old": "2"}))
    applied = await cluster.client.apply(CONFIG_MAPS, config_map("default", "a", {"new": "3"}))
    assert applied.data == {"theirs": "1", "new": "3"}


async def test_a_name_stays_one_piece_of_the_path(add, proxy, proxied):
    with pytest.raises(errors.Refused):
        await proxied.get(CONFIG_MAPS, "a/b?watch=true", "default")
    assert proxy.requests[0].url.endswith("/configmaps/a%2Fb%3Fwatch%3Dtrue")


async def test_a_gentle_list_has_small_pages_until_it_expires(add, proxy, proxied, monkeypatch):
    monkeypatch.setattr(client, "_GENTLE_PAGE_SIZE", 1)
    for name in "abc":
        await add(name)
    proxy.answer("GET", "continue=", 410)
    assert [len(page.items) async for page in proxied.pages(MAPS, gently=True)] == [1, 3]


async def test_the_next_page_is_prefetched(add, proxy, proxied, monkeypatch):
    monkeypatch.setattr(client, "PAGE_SIZE", 2)
    for name in "abc":
        await add(name)
    async with contextlib.aclosing(proxied.pages(MAPS)) as pages:
        await anext(pages)
        await eventually(lambda: len(proxy.requests) == 2)
        assert [each.name async for page in pages for each in page.items] == ["c"]
    assert len(proxy.requests) == 2
