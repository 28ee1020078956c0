"""What thin, striped and mirrored volumes take from a volume group."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from elbowroom.api.diskpool import TOPOLOGY_LABEL, DiskPool
from elbowroom.api.diskvolume import DiskVolume, DiskVolumeSpec, Layout
from elbowroom.api.nodestorage import DiskReport, GroupReport, ThinPoolReport, VolumePlacement
from elbowroom.kube import meta
from elbowroom.kube.meta import ObjectMeta
from elbowroom.kube.objects.node import Node
from elbowroom.storage.model import node_scoring, thin
from elbowroom.storage.model.cluster_capacity import ClusterCapacity
from elbowroom.storage.model.pools import empty_report, pool_of
from elbowroom.storage.model.volume_requests import VolumeRequest

MIB, GIB = 2**20, 2**30
THIN = {"pool": "tp", "overcommit": 2.5}


def pool(**spec):
    body = {"metadata": {"name": "p"}, "spec": {"volumeGroups": [{"name": "vg"}]} | spec}
    return pool_of(meta.convert(body, DiskPool))


def group(*free, **fields):
    disks = [DiskReport(f"d{index}", 100, each) for index, each in enumerate(free)]
    return GroupReport("vg", 100 * len(free), sum(free), 4, disks=disks, **fields)


def capacity_of(report, **spec):
    capacity = ClusterCapacity()
    capacity.set_pool("p", pool(**spec))
    capacity.set_node("n", Node(ObjectMeta("n", labels={TOPOLOGY_LABEL: "n"})))
    capacity.set_reports("n", [report])
    return capacity


@pytest.mark.parametrize(
    ("spec", "free", "largest"),
    [
        ({}, (100, 40), 140),
        ({"raid1": {}}, (100, 40), 36),
        ({"raid1": {}}, (100, 40, 60), 56),
        ({"raid1": {}, "reserve": 100}, (100, 100), 44),
        ({"raid1": {"copies": 3}}, (100, 100), 0),
        ({"stripes": {"count": 2}}, (100, 40, 8), 80),
    ],
)
def test_the_largest_volume_depends_on_each_disk(spec, free, largest):
    assert capacity_of(group(*free), **spec).free("n", "p") == largest


@given(
    st.sampled_from([{}, {"raid1": {}}, {"stripes": {"count": 3}}, {"thin": THIN}]),
    st.lists(st.integers(0, 25).map(lambda x: 4 * x), min_size=1, max_size=4),
    st.lists(st.integers(1, 60), max_size=4),
)
def test_exactly_what_is_called_free_fits(spec, free, earlier):
    capacity = capacity_of(group(*free, thin_pools=[ThinPoolReport("tp", 40)]), **spec)
    for index, size in enumerate(earlier):
        if capacity.fits("n", requests := [VolumeRequest(f"v{index}", "p", size)]):
            capacity.hold("n", requests)
    largest = capacity.free("n", "p")
    assert not largest or capacity.fits("n", [VolumeRequest("x", "p", largest)])
    assert not capacity.fits("n", [VolumeRequest("x", "p", largest + 1)])


def test_a_mirror_grows_on_its_own_disks():
    placements = {"v": VolumePlacement(Layout(copies=2), ["d0", "d1"])}
    capacity = capacity_of(group(60, 20, 100, volumes={"v": 36}, placements=placements), raid1={})
    disk_volume = DiskVolume(ObjectMeta("v"), spec=DiskVolumeSpec("n", "p", "vg", 36))
    assert capacity.expansion_limits(disk_volume, 41) == (44, 56)


def test_a_thin_pool_is_overcommitted_up_to_its_limit_and_not_when_near_full():
    def with_usage(data, metadata):
        thin_pool = ThinPoolReport("tp", 100, 50, data, 10, metadata)
        return capacity_of(group(0, thin_pools=[thin_pool]), thin=THIN)

    assert node_scoring.totals(with_usage(89, 7), "p") == node_scoring.PoolTotals(1, 250, 200, 200)
    for usage, said in (((90, 0), "90% of its data"), ((0, 8), "80% of its metadata")):
        capacity, requests = with_usage(*usage), [VolumeRequest("x", "p", 4)]
        assert (capacity.fits("n", requests), capacity.published_size("n", "p")) == (False, 0)
        assert said in node_scoring.why_no_space(capacity, ["n"], requests)
    assert thin.near_full(ThinPoolReport("inactive", 100)) is None


def test_a_new_disk_loses_lvms_header_and_the_thin_pools_metadata():
    assert empty_report(pool(), "vg", GIB).free == 1020 * MIB
    report = empty_report(pool(thin=THIN), "vg", GIB)
    assert (report.thin_pools[0].size, report.free) == (900 * MIB, 104 * MIB)


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"thin": THIN, "raid1": {}}, "at most one"),
        ({"thin": {"pool": "tp", "overcommit": 0.5}}, "spec.thin.overcommit"),
        ({"thin": {"pool": "-f"}}, "spec.thin.pool"),
        ({"stripes": {"count": 0}}, "spec.stripes.count"),
        ({"stripes": {"count": 2, "size": "3Ki"}}, "spec.stripes.size"),
        ({"volumeGroups": [{"name": "a", "devices": {"paths": ["/dev/a"]}}]}, "nodeSelector"),
    ],
)
def test_a_bad_spec_names_its_field(spec, field):
    assert field in pool(**spec).problem


SIZES = st.lists(st.integers(1, 60), min_size=1, max_size=3)
CHANGES = st.tuples(st.sampled_from("hrmslp"), st.sampled_from("abc"), st.integers(0, 3))


@given(st.sampled_from([{}, {"reserve": 9}, {"raid1": {}}]), st.lists(CHANGES, max_size=12), SIZES)
def test_spares_equals_spare_for_each_node(spec, changes, sizes):
    capacity, names = ClusterCapacity(), list("abcd")
    capacity.set_pool("p", pool(**spec))
    for name in "abc":
        capacity.set_node(name, Node(ObjectMeta(name, labels={TOPOLOGY_LABEL: name})))
        capacity.set_reports(name, [group(100, 80)])
    requests = [VolumeRequest(f"v{index}", "p", size) for index, size in enumerate(sizes)]
    for change, name, number in changes:
        if change == "h" and capacity.node_pools(name):
            capacity.hold(name, [VolumeRequest(f"v{number}", "p", 10)], tentative=number % 2 == 0)
        elif change == "r":
            capacity.release([f"v{number}"])
        elif change == "m":
            capacity.set_reports(name, [group(80, 80, volumes={f"v{number}": 20})])
        elif change == "s":
            capacity.suspend(name, "a test", number > 1)
        elif change == "l":
            capacity.set_node(name, None)
        elif change == "p":
            capacity.set_pool("p", pool(**spec) if number else None)
        spares = [capacity.spare(each, requests) for each in names]
        assert capacity.spares(names, requests) == spares
        assert set(capacity.pool_capacities("p")) == {x for x in names if capacity.node_pools(x)}
        fitting = {x: n for x, n in zip(names, spares, strict=True) if n is not None and n >= 0}
        for scoring in ("spread", "pack") if fitting else ():
            assert (
                node_scoring.best(fitting, scoring)
                == node_scoring.best_first(capacity, names, requests, scoring)[0]
            )
