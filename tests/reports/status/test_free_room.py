"""Free room, told apart from room that not every pod can use, in total and by a label."""

import msgspec
import pytest

from elbowroom.api.diskpool import TOPOLOGY_LABEL
from elbowroom.api.nodegroup import GROUP_LABEL
from elbowroom.api.volumemove import TAINT_PREFIX
from elbowroom.kube.errors import BadInput
from elbowroom.kube.meta import ObjectMeta
from elbowroom.kube.objects.node import ALL_NODES, CONTROL_PLANE_LABEL
from elbowroom.kube.objects.pod import ALL_PODS
from elbowroom.kube.unreadable import Unreadable
from elbowroom.reports import metrics
from elbowroom.reports.doctor import diagnosis
from elbowroom.reports.html import render
from elbowroom.reports.status import display, status_report
from elbowroom.reports.status.node_states import Unavailable
from tests.support.headroom import ZONE, machine, pod
from tests.support.ranges import pod_range
from tests.support.snapshots import snapshot_of
from tests.support.traps import manager
from tests.support.walls import (
    GIB,
    disk,
    disk_pool,
    group,
    machines,
    snapshot,
    status_of,
    storage_class,
)

DB = [{"key": "db", "effect": "NoSchedule"}]
MIXED = [
    machine(0, "4", {ZONE: "a"}, taints=[{"key": "x", "effect": "PreferNoSchedule"}]),
    machine(1, "8", {ZONE: "a"}, taints=DB),
    machine(2, "16", {ZONE: "b"}, unschedulable=True, taints=DB),
    machine(3, "32", ready=False, unschedulable=True, podCIDR="10.0.3.0/24"),
    pod("web", "3", "n0"),
    pod("db", "2", "n1"),
]


def test_each_node_counts_under_one_state():
    found = status_of(*MIXED)
    cpu, row = found.compute.cpu, display.of(found).compute[0]
    assert (cpu.allocatable, cpu.requested, cpu.free) == (60_000, 5000, 1000)
    assert cpu.unavailable == Unavailable(
        cordoned=16_000, tainted=6000, not_ready=32_000, used=2000
    )
    assert (row.used, row.free, row.gauge.share) == ("5", "1", 0.75)
    assert row.remarks == ["+6 tainted", "+16 cordoned", "+32 not Ready"]
    assert "by" not in msgspec.to_builtins(found)


def test_a_move_s_taint_counts_even_if_every_node_is_tainted():
    moving = {"key": f"{TAINT_PREFIX}1", "effect": "NoSchedule"}
    nodes = machine(0, "4", taints=DB), machine(1, "8", taints=[*DB, moving])
    cpu = status_of(*nodes, pod("db", "1", "n0")).compute.cpu
    assert (cpu.free, cpu.unavailable.tainted) == (3000, 8000)


def test_the_metrics_have_the_same_figures():
    seen = snapshot(*MIXED)
    samples = {
        (x.name.removeprefix("elbowroom_wall_"), x.labels.get("state")): x.value
        for family in metrics.families(status_report.status(seen), seen.time)
        for x in family.samples
        if x.labels.get("wall") == "cpu" and x.name.startswith("elbowroom_wall_")
    }
    assert samples == {
        ("used", None): 5,
        ("free", None): 1,
        ("used_ratio", None): 0.75,
        ("unavailable", "tainted"): 6,
        ("unavailable", "cordoned"): 16,
        ("unavailable", "notReady"): 32,
    }


def test_room_elsewhere_does_not_hide_that_cpu_has_run_out():
    found = status_of(*MIXED, pod("last", "1", "n0"))
    assert found.summary == "CPU has run out on the nodes that accept any pod."


def test_taints_that_every_worker_has_do_not_count():
    control_plane = machine(9, labels={CONTROL_PLANE_LABEL: ""}, taints=DB)
    cpu = status_of(*machines(2, taints=DB), control_plane, pod("p", "1", "n0")).compute.cpu
    assert (cpu.free, cpu.unavailable.tainted) == (7000, 4000)


def test_the_disk_of_a_dead_node_is_not_free():
    def node(number, **fields):
        annotations = {"capacity.topolvm.io/00default": str((5 + number) * GIB)}
        return machine(
            number, "4", {TOPOLOGY_LABEL: f"n{number}"}, annotations, taints=DB, **fields
        )

    nodes = node(0), node(1, ready=False), machine(2)
    disks = disk_pool("ssd"), disk("n0", 100, 40), disk("n1", 100, 80)
    ours, theirs = status_of(*nodes, *disks, storage_class("lvm", "topolvm.io")).disks
    assert (ours.used, ours.free, ours.largest_free) == (80 * GIB, 40 * GIB, 40 * GIB)
    assert ours.unavailable == Unavailable(not_ready=80 * GIB, used=20 * GIB)
    assert (theirs.free, theirs.largest_free) == (5 * GIB, 5 * GIB)
    assert theirs.unavailable.not_ready == 6 * GIB


def test_the_values_of_a_label_add_up_to_the_cluster():
    found = status_report.status(snapshot(*MIXED), ZONE)
    assert [
        (x.value, x.nodes, x.compute.cpu.allocatable, x.compute.cpu.free) for x in found.by
    ] == [
        ("a", 2, 12_000, 1000),
        ("b", 1, 16_000, 0),
        (None, 1, 32_000, 0),
    ]
    assert display.by_label(found)[-1][0] == f"no {ZONE}: 1 node"
    assert f"{ZONE}=a: 2 nodes" in render.status_page(snapshot(*MIXED), ZONE)


@pytest.mark.parametrize("key", ["zone", "Zone", "topology.kubernetes.io/zones", f"{ZONE}=a"])
def test_a_key_that_no_node_has(key):
    with pytest.raises(BadInput, match=f"no node has the label {key}; did you mean {ZONE}"):
        status_report.status(snapshot(*MIXED), key)


def test_what_cannot_be_read_makes_only_its_own_figures_unknown():
    seen = snapshot(*MIXED, live=True)
    seen.note_unreadable(ALL_PODS, [Unreadable(ObjectMeta("odd", "x"), "spec: odd", node="n2")])
    found = status_report.status(seen, ZONE)
    assert [x.compute.cpu.requested for x in found.by] == [5000, None, 0]
    assert (found.compute.cpu.allocatable, found.compute.cpu.free) == (60_000, None)
    assert display.of(found).compute[0].remarks == ["at least 5 used"]
    seen.note_unreadable(ALL_NODES, [Unreadable(ObjectMeta("n4"), "status: odd")])
    assert status_report.status(seen).nodes == 5
    assert status_report.status(snapshot(*MIXED, forbidden=["nodes"]), ZONE).by is None


def test_the_count_of_more_nodes_names_the_groups_that_can_grow():
    nodes = machines(4, labels={GROUP_LABEL: "a"})
    found = status_of(
        pod_range("r", "10.0.0.0/20 by 24"), *nodes, group("a", 4, 4), group("b", 0, 3)
    )
    assert found.summary == "3 more nodes in NodeGroup b fit before it reaches its maximum."


def test_a_redacted_pod_cidr_makes_only_the_addresses_unknown():
    node = machine(0, podCIDR="***HIDDEN***/24")
    node["metadata"]["resourceVersion"] = "1"
    manifests = node, pod_range("r", "10.0.0.0/22 by 24"), pod("p", "1", "n0")
    found = status_of(*manifests)
    [range] = found.addresses.ranges
    assert (found.addresses.free_blocks, range.nodes, range.free_blocks) == (None, None, None)
    assert found.compute.cpu.free == 3000
    unknown = diagnosis.diagnose(snapshot_of(diagnosis.QUERIES, *manifests)).unknown
    assert any(line.startswith("cannot check every podCIDR: Node n0") for line in unknown)


def test_the_ready_condition_outranks_a_taint_that_has_yet_to_follow_it():
    node = machine(0, taints=[{"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}])
    assert status_of(node, pod("p", "1", "n0")).compute.cpu.free == 3000


def test_a_groups_maximum_is_no_yes_while_the_pod_addresses_are_unknown():
    manifests = *machines(4, labels={GROUP_LABEL: "a"}), group("a", 4, 6)
    assert status_of(*manifests).summary.startswith("At most 2 more nodes fit")
    assert status_of(*manifests, manager("10.9.0.0/16")).more_nodes.count is None
