import pytest

from elbowroom.kube.batching import WatchBatching


def pauses(batching, rate, lines=1, size=8000, start=0):
    """Return the pause after each read, for two seconds of reads."""
    return [batching.pause_after(lines, size, start + step / rate) for step in range(2 * rate)]


@pytest.mark.parametrize(
    ("rate", "lines", "size", "held"),
    [(500, 1, 8000, True), (50, 10, 80_000, True), (50, 1, 8000, False), (50, 100, 800_000, False)],
)
def test_only_a_busy_stream_that_we_keep_up_with_is_held_back(rate, lines, size, held):
    first, *_, last = pauses(WatchBatching(), rate, lines, size)
    assert (first, bool(last)) == (0, held)


def test_the_first_event_after_a_burst_is_not_held_back():
    batching = WatchBatching()
    assert pauses(batching, 500)[-1]
    assert not any(pauses(batching, 5, start=3))
