"""A pass over all pods gives its memory back as it ends, with no help from the collector."""

import gc

import pytest

from elbowroom.autoscaling.model import decision
from elbowroom.autoscaling.model.groups import ScaleDownCandidates
from elbowroom.reports.status import status_report
from tests.autoscaling.model.test_decision import group, waiting
from tests.support.headroom import headroom, machine, pod
from tests.support.ranges import pod_range
from tests.support.snapshots import snapshot_of


@pytest.mark.parametrize(
    "work", [status_report.status, lambda seen: decision.decide(seen, ScaleDownCandidates())]
)
def test_a_pass_leaves_no_cycle(work):
    manifests = [pod_range("r", "10.0.0.0/16 by 24"), group(), *waiting(3)]
    manifests += [headroom({"percentOfRequests": 5}), machine(1), pod("a", "1", "n1")]
    snapshot = snapshot_of((*status_report.QUERIES, *decision.QUERIES), *manifests, live=True)
    work(snapshot)
    gc.collect()
    gc.disable()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        work(snapshot)
        gc.collect()
        assert {x for x in map(type, gc.garbage) if x.__module__.startswith("elbowroom")} == set()
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
        gc.enable()
