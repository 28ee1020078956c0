"""What a cache does when a handler or an index raises."""

import pytest
from prometheus_client import REGISTRY

from elbowroom.kube import meta
from elbowroom.kube.cache import Caches
from elbowroom.kube.objects.pod import ALL_PODS, Pod


@pytest.fixture
def pods():
    caches = Caches(None)
    cache = caches.of(ALL_PODS)
    cache.ended = []
    caches.on_handler_failure = lambda: cache.ended.append(True)
    return cache


def put(cache, name, priority):
    body = {
        "metadata": {"name": name, "uid": name},
        "spec": {"priority": priority, "nodeName": "n"},
    }
    cache._set(name, meta.convert(body, Pod))


class Total:
    """Fails on a pod of priority 0."""

    value = 0

    def __call__(self, old, new):
        self.value += (new and 12 // new.spec.priority) or 0
        self.value -= (old and 12 // old.spec.priority) or 0


def test_a_failure_on_a_change_is_counted_and_told_and_other_handlers_still_run(pods):
    before, seen = REGISTRY.get_sample_value("kube_handler_failures_total"), []
    with pods.subscribed(Total()), pods.subscribed(lambda _, new: seen.append(new.name)):
        put(pods, "bad", 0)
    assert (pods.ended, seen) == ([True], ["bad"])
    assert REGISTRY.get_sample_value("kube_handler_failures_total") == before + 1


@pytest.mark.parametrize(("last", "wanted"), [(None, 12), (2, 18)])
async def test_after_a_rebuild_the_handler_goes_on_without_the_object(pods, last, wanted):
    put(pods, "bad", 0)
    put(pods, "good", 1)
    async with pods.subscribed_async(total := Total()):
        put(pods, "bad", 0)
        assert total.value == 12
        assert [each.name for each in pods.unreadable.on_node("n")] == ["bad"]
        if last:
            put(pods, "bad", last)
        else:
            pods._set("bad", None)
        assert (total.value, len(pods.unreadable), pods.ended) == (wanted, 0, [])


def test_an_index_goes_on_without_the_object_that_it_fails_on(pods):
    index = pods.index(lambda pod: [12 // pod.spec.priority])
    for name, priority in (("a", 1), ("b", 1), ("a", 0), ("a", 0)):
        put(pods, name, priority)
    assert ([x.name for x in index[12]], [x.name for x in pods.unreadable]) == (["b"], ["a"])
    put(pods, "a", 1)
    assert ([x.name for x in index[12]], list(pods.unreadable)) == (["b", "a"], [])
