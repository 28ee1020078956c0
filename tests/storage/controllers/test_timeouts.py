"""When an agent has timed out and a node as suspended, on a clock that the test moves."""

import types

import pytest

from elbowroom.api.diskpool import TOPOLOGY_LABEL
from elbowroom.kube.cache import Caches
from elbowroom.storage.controllers.capacity_tracker import CapacityTracker
from elbowroom.storage.controllers.listers import Listers
from elbowroom.storage.controllers.pv_creation import PvCreator
from elbowroom.storage.model.volume_requests import VolumeRequest
from tests.support import disks, traps
from tests.support.caches import put


@pytest.fixture
def clock():
    return types.SimpleNamespace(now=0)


@pytest.fixture
async def tracker(clock):
    tracker = CapacityTracker(
        None, None, Listers(Caches(None), "kube-system"), monotonic=lambda: clock.now
    )
    async with tracker.subscribed():
        yield tracker


def timed_out(tracker, generation, answered, node="a"):
    """Stores this state of one DiskVolume, which was created long ago."""
    spec = {"node": node, "pool": "ssd", "volumeGroup": "ssd", "size": disks.GIB}
    manifest = traps.ours("DiskVolume", "v", spec, status={"observedGeneration": answered})
    manifest = traps.aged(traps.edited(manifest, generation=generation))
    return PvCreator(tracker, None, 60).agent_timed_out(
        put(tracker.listers.disk_volumes.cache, manifest)
    )


async def test_a_new_spec_on_an_old_volume_gets_the_whole_timeout(tracker, clock):
    assert not timed_out(tracker, generation=1, answered=0)
    assert not timed_out(tracker, generation=1, answered=1)
    clock.now = 500
    assert not timed_out(tracker, generation=2, answered=1)
    clock.now = 560
    assert not timed_out(tracker, generation=2, answered=1)
    clock.now = 561
    assert timed_out(tracker, generation=2, answered=1)
    assert not timed_out(tracker, generation=2, answered=2)


async def test_a_further_spec_does_not_restart_the_wait_but_any_answer_does(tracker, clock):
    assert not timed_out(tracker, generation=1, answered=0)
    clock.now = 61
    assert timed_out(tracker, generation=2, answered=0)
    assert not timed_out(tracker, generation=2, answered=1)


async def test_the_wait_starts_when_the_volume_has_a_node(tracker, clock):
    assert not timed_out(tracker, generation=1, answered=0, node="")
    clock.now = 61
    assert not timed_out(tracker, generation=2, answered=0)


async def test_a_second_failed_create_extends_the_suspension(tracker, clock):
    group = {"name": "ssd", "size": 10 * disks.GIB, "free": 10 * disks.GIB, "extentSize": 2**22}
    put(tracker.listers.pools, disks.pool("ssd", "ssd"))
    put(tracker.listers.nodes, traps.edited(traps.machine("a"), labels={TOPOLOGY_LABEL: "a"}))
    put(
        tracker.listers.storages,
        traps.ours("NodeStorage", "a", {}, status={"volumeGroups": [group]}),
    )

    def takes_volumes_at(seconds):
        clock.now = seconds
        tracker.review_suspension("a")
        return tracker.capacity.fits("a", [VolumeRequest("v", "ssd", disks.GIB)])

    assert takes_volumes_at(0)
    tracker.suspend("a")
    assert not takes_volumes_at(50)
    tracker.suspend("a")
    assert not takes_volumes_at(60)
    assert not takes_volumes_at(109)
    assert takes_volumes_at(110)
