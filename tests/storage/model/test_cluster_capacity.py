"""ClusterCapacity against a real sequence of events, seen late and in any order."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from elbowroom.api.diskpool import TOPOLOGY_LABEL, VolumeGroup, topology_value
from elbowroom.api.diskvolume import PENDING_CHANGE, DiskVolume, DiskVolumeSpec, DiskVolumeStatus
from elbowroom.api.nodestorage import GroupReport
from elbowroom.cluster import wording
from elbowroom.kube import quantity
from elbowroom.kube.meta import ObjectMeta
from elbowroom.kube.objects.node import Node
from elbowroom.kube.selectors import LabelSelector, label_problem
from elbowroom.storage.model.cluster_capacity import ClusterCapacity
from elbowroom.storage.model.pools import Pool
from elbowroom.storage.model.volume_requests import VolumeRequest

EXTENT, SIZE = 4, 100


def capacity_of(**reserves):
    capacity = ClusterCapacity()
    for name, reserve in reserves.items():
        capacity.set_pool(name, Pool(name, (VolumeGroup("vg"),), reserve))
    capacity.set_node("n", Node(ObjectMeta("n", labels={TOPOLOGY_LABEL: "n"})))
    capacity.set_reports("n", [report({})])
    return capacity


def report(volumes):
    return GroupReport("vg", SIZE, SIZE - sum(volumes.values()), EXTENT, dict(volumes))


def disk_volume(name, size, removal=None):
    return DiskVolume(ObjectMeta(name), spec=DiskVolumeSpec("n", "a", "vg", size, removal=removal))


steps = st.lists(st.integers(1, 30), min_size=1, max_size=3) | st.sampled_from(
    ["record", "create", "delete", "remove", "report", "deliver"]
)


@pytest.mark.api
@settings(max_examples=300)
@given(st.lists(steps, min_size=20, max_size=80))
def test_what_is_admitted_can_always_be_made_and_in_the_end_every_byte_is_found(history):
    capacity, lvm = capacity_of(a=0), {}
    held, recorded, doomed, reports = [], {}, [], []
    for number, step in enumerate(
        [*history, *["record", "create", "remove"] * 60, "report", *["deliver"] * 81]
    ):
        unmade = [name for name in recorded if name not in lvm and name not in doomed]
        if isinstance(step, list):
            requests = [
                VolumeRequest(f"v{number}-{index}", "a", size) for index, size in enumerate(step)
            ]
            if capacity.fits("n", requests):
                capacity.hold("n", requests)
                held += requests
        elif step == "record" and held:
            request = held.pop(0)
            recorded[request.volume] = -(-request.size // EXTENT) * EXTENT
            capacity.set_volume(None, disk_volume(request.volume, recorded[request.volume]))
            capacity.release([request.volume])
        elif step == "create" and unmade:
            lvm[unmade[0]] = recorded[unmade[0]]
            assert sum(lvm.values()) <= SIZE
        elif step == "delete" and (alive := [name for name in lvm if name not in doomed]):
            doomed.append(alive[0])
            capacity.set_volume(None, disk_volume(alive[0], lvm[alive[0]], "Always"))
        elif step == "remove" and doomed:
            name = doomed.pop(0)
            capacity.set_volume(disk_volume(name, recorded.pop(name), "Always"), None)
            del lvm[name]
        elif step == "report":
            reports.append(report(lvm))
        elif step == "deliver" and reports:
            capacity.set_reports("n", [reports.pop(0)])
    assert capacity.free("n", "a") == SIZE - sum(lvm.values())


def test_pools_on_one_group_are_summed_under_the_larger_reserve():
    capacity = capacity_of(a=0, b=20)
    assert capacity.spare("n", [VolumeRequest("x", "a", 37), VolumeRequest("y", "b", 40)]) == 0
    assert capacity.spare("n", [VolumeRequest("x", "a", 41), VolumeRequest("y", "b", 40)]) == -4
    assert capacity.spare("n", [VolumeRequest("x", "other", 1)]) is None


def test_a_hold_keeps_others_out_and_never_its_own_claim():
    capacity, request = capacity_of(a=0), VolumeRequest("x", "a", 80)
    capacity.hold("n", [request])
    assert (capacity.fits("n", [request]), capacity.fits("n", [VolumeRequest("y", "a", 24)])) == (
        True,
        False,
    )
    assert (capacity.free("n", "a"), capacity.published_size("n", "a")) == (20, 80)


def pending(change, node, size):
    metadata = ObjectMeta("x", annotations={PENDING_CHANGE: change})
    return DiskVolume(metadata, spec=DiskVolumeSpec(node, "a", "vg", size))


@pytest.mark.parametrize(
    ("change", "node", "reserved", "cancelled"),
    [
        ('{"node":"n"}', "", 20, 0),
        ('{"size":60}', "n", 60, 20),
        ('{"removal":"IfUnused"}', "n", 20, 20),
        ("edited by hand", "", 0, 0),
        ('{"size":"large"}', "n", 20, 20),
    ],
)
def test_a_pending_change_reserves_its_space_until_it_is_cancelled(
    change, node, reserved, cancelled
):
    capacity, announced = capacity_of(a=0), pending(change, node, 20)
    capacity.set_volume(None, announced)
    assert capacity.free("n", "a") == SIZE - reserved
    capacity.set_volume(announced, DiskVolume(ObjectMeta("x"), spec=announced.spec))
    assert capacity.free("n", "a") == SIZE - cancelled


def test_a_volume_that_may_exist_unreported_counts_until_the_agent_has_removed_it():
    capacity, removing = capacity_of(a=0), disk_volume("x", 80, "IfUnused")
    capacity.set_volume(None, removing)
    assert capacity.free("n", "a") == 20
    removed = DiskVolumeStatus(phase="Removed")
    capacity.set_volume(removing, DiskVolume(removing.metadata, spec=removing.spec, status=removed))
    assert capacity.free("n", "a") == SIZE


def test_a_node_uses_the_first_entry_that_selects_it():
    groups = (VolumeGroup("fast", LabelSelector({"disk": "nvme"})), VolumeGroup("any"))
    assert [Pool("p", groups).group_for(labels) for labels in ({"disk": "nvme"}, {})] == [
        "fast",
        "any",
    ]


def test_long_node_names_get_distinct_valid_labels():
    values = {topology_value(f"{'a' * 45}.{'b' * 100}{end}") for end in "xy"}
    assert [label_problem("key", value) for value in values] == [None, None]


@pytest.mark.parametrize(
    ("amount", "rounded", "exact"),
    [
        (0, "0", "0"),
        (1000, "1000", "1000"),
        (10 << 30, "10Gi", "10Gi"),
        ((18 << 30) - (4 << 20), "17.99Gi", "18428Mi"),
    ],
)
def test_sizes_in_words(amount, rounded, exact):
    assert (wording.size(amount), quantity.binary(amount)) == (rounded, exact)
