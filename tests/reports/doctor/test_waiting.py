"""When a pod without a node is a finding, and when it is only unknown."""

from datetime import timedelta

import pytest

from elbowroom.kube.meta import utc_now
from elbowroom.reports.doctor import diagnosis
from tests.reports.plan.planning import OUR_DISKS, disk_node, storage_class
from tests.reports.why.asking import claim, local_volume, refused
from tests.support import traps, workloads
from tests.support.snapshots import snapshot_of

NODE = workloads.node("a")
ATTACH_LIMITS = ["csinodes", "volumeattachments"]


def diagnose(*objects, live=True, **options):
    return diagnosis.diagnose(snapshot_of(diagnosis.QUERIES, *objects, live=live, **options))


def created(pod, minutes_ago):
    at = utc_now() - timedelta(minutes=minutes_ago)
    return traps.edited(pod, creationTimestamp=at.isoformat(), resourceVersion="1")


def waiting(found):
    return [each.object for each in found.findings if each.id == "pod-waits"]


def about_waiting(found):
    return [each for each in found.unknown if "wait" in each]


def test_a_pod_is_a_finding_only_once_a_node_could_have_booted_for_it():
    young, old = (created(refused(x, cpu="9"), age) for x, age in (("young", 10), ("old", 20)))
    found = diagnose(NODE, young, old)
    assert waiting(found) == ["Pod/default/old"]
    assert about_waiting(found) == [
        "cannot tell yet whether these pods will keep waiting, which `elbowroom why` explains:"
        " default/young"
    ]


@pytest.mark.parametrize(("newest", "expected"), [(599, []), (500, ["Pod/default/p"])])
def test_in_a_dump_the_wait_is_counted_up_to_the_newest_pod(newest, expected):
    pods = created(refused(cpu="9"), 600), created(workloads.pod("other", "a"), newest)
    assert waiting(diagnose(NODE, *pods, live=False)) == expected


@pytest.mark.parametrize(
    "objects",
    [
        [NODE],
        [NODE, refused()],
        [*disk_node("a", 10), *OUR_DISKS, claim("d"), refused(claims=["d"])],
    ],
)
def test_attach_limits_are_not_missed_where_they_change_nothing(objects):
    found = diagnose(*objects, forbidden=[*ATTACH_LIMITS, "volumeattributesclasses"])
    assert [each for each in found.unknown if "wait" in each or "csinodes" in each] == []


def test_without_attach_limits_the_wait_of_a_pod_with_another_drivers_volume_is_unknown():
    volume = storage_class("ssd", "example.test"), *local_volume("d", "a")
    objects = NODE, *volume, refused(claims=["d"])
    assert about_waiting(diagnose(*objects)) == []
    assert about_waiting(diagnose(*objects, forbidden=ATTACH_LIMITS)) == [
        "cannot check why these pods wait: default/p"
    ]
