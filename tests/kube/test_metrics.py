import threading

from prometheus_client import Counter

from elbowroom.kube import metrics

COUNTED = Counter("test_scrapes", "For this test.")


async def test_a_long_gauge_is_read_off_the_loop_and_only_when_it_is_asked_for():
    readers = []

    def rows():
        readers.append(threading.current_thread())
        yield ('a"b',), 2

    with metrics.collected(lambda: [metrics.long_gauge("test_long", "Long.", ["node"], rows())]):
        narrow = (await metrics.exposition(["test_scrapes_total"])).decode()
        assert "test_scrapes_total 0.0" in narrow
        assert "python_info" not in narrow
        assert not readers
        assert b'test_long{node="a\\"b"} 2.0\n' in await metrics.exposition([])
    assert len(readers) == 1
    assert readers[0] is not threading.current_thread()
