"""The consolidation benchmark's measures and lower bound, on cases worked out by hand."""

import pytest

from benchmarks.consolidation import bound, traces
from benchmarks.consolidation.meter import Meter, PodState
from benchmarks.consolidation.traces import BOOT, HOUR, WAIT, Size, Step, Trace, Workload

NODE = Size(4000, 8000)
WEB = Workload("web", Size(1000, 0), min_available=2)
READY, GONE = PodState("web", ready=True), PodState("web")
EVICTED = PodState("web", evicted=True)


def trace(*steps):
    return Trace("test", NODE, 3 * HOUR, [Step(time, WEB, count) for time, count in steps])


def running(replicas):
    meter = Meter(trace((0, replicas), (HOUR, replicas)))
    meter.scale("web", replicas)
    meter.node_joined()
    for number in range(replicas):
        meter.pod_changed(number, READY)
    return meter


@pytest.mark.parametrize(
    ("size", "count", "nodes"),
    [(Size(1000, 0), 9, 3), (Size(0, 4000), 5, 3), (Size(2001, 0), 5, 5), (Size(1, 1), 111, 2)],
)
def test_the_bound_is_that_of_the_scarcest_resource(size, count, nodes):
    assert bound.fewest_nodes({Workload("web", size): count}, NODE) == nodes


def test_the_wait_bridges_a_short_dip_and_follows_a_peak():
    load = trace((0, 4), (HOUR, 8), (1.5 * HOUR, 4), (1.5 * HOUR + WAIT / 2, 8), (2 * HOUR, 4))
    assert bound.node_hours(load) == pytest.approx(4 - WAIT / 2 / HOUR)
    assert bound.node_hours_with_wait(load) == pytest.approx(4 + WAIT / HOUR)


def test_an_eviction_of_the_only_replica_counts_until_the_next_is_ready():
    meter = running(1)
    meter.pod_changed(0, EVICTED)
    meter.pod_changed(1, PodState("web", pending=True))
    meter.advance(5)
    meter.pod_changed(1, GONE)
    meter.advance(25)
    meter.pod_changed(1, READY)
    meter.advance(100)
    found = meter.result()
    assert (found.evictions, found.seconds_with_no_ready_replica) == (1, 25)
    assert found.pod_seconds_pending == 5


def test_a_surge_counts_as_an_eviction_and_a_scale_down_does_not():
    meter = running(3)
    meter.scale("web", 2)
    meter.pod_changed(2, GONE)
    meter.pod_changed(3, READY)
    meter.pod_changed(0, GONE)
    assert (meter.result().evictions, meter.result().budgets_broken) == (1, 0)
    meter.pod_changed(1, EVICTED)
    assert meter.result().budgets_broken == 1


def test_a_node_is_paid_for_from_its_boot_and_counts_if_bought_soon_after_a_removal():
    meter = running(2)
    for removed, bought in ((100, 200), (1000, 1001 + WAIT), (2 * HOUR, 2 * HOUR + WAIT)):
        meter.advance(removed)
        meter.node_removed()
        meter.advance(bought + BOOT)
        meter.node_joined()
    meter.advance(4 * HOUR)
    found = meter.result()
    assert (found.bought_after_a_removal, found.bought_after_a_removal_while_steady) == (2, 1)
    assert found.node_hours == pytest.approx(3 - (101 + 2 * WAIT) / HOUR)


@pytest.mark.parametrize("seed", range(3))
def test_peaks_end_steady_and_never_break_their_own_budgets(seed):
    load = traces.with_peaks(seed, 4 * HOUR)
    assert load.steady_from < 0.83 * load.seconds
    assert all(step.replicas > step.workload.min_available for step in load.steps)


def test_a_files_days_are_laid_over_each_other(tmp_path):
    rows = ("0,,1000", "86500,86600,2000", "86500,86600,5000", "90000,90001,3000")
    (file := tmp_path / "pods.csv").write_text(
        "\n".join(("creation_time,deletion_time,cpu_milli", *rows))
    )
    steps = traces.from_file(file, HOUR, from_day=0, days=2, node_cores=4).steps
    found = [(step.time, step.workload.size.millicores, step.replicas) for step in steps]
    assert found == [(0, 1000, 1), (0, 1000, 1), (100, 2000, 1), (200, 2000, 0)]
