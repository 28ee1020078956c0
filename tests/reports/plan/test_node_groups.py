"""NodeGroups in a release, and releases that are planned with more nodes or fewer."""

import json

import msgspec
import pytest

from elbowroom.api.diskpool import TOPOLOGY_LABEL
from elbowroom.api.diskvolume import DiskVolumeSpec
from elbowroom.api.nodegroup import NodeGroup
from elbowroom.ipam.model.address_capacity import capacity_of
from elbowroom.kube import meta
from elbowroom.kube.manifests import parse
from elbowroom.nodegroups.model.template import revision
from elbowroom.reports.plan import adding, files, node_failure
from elbowroom.reports.status import more_nodes
from elbowroom.storage.model.persistent_volume import location
from tests.reports.plan.planning import (
    OUR_DISKS,
    cluster,
    disk_node,
    group,
    member,
    plan,
    rows,
)
from tests.support import workloads as made
from tests.support.ranges import pod_range
from tests.support.snapshots import thing
from tests.support.workloads import HOST, deployment, node, pod, stateful_set

WIDE, FOUR_BLOCKS = pod_range("r", "10.1.0.0/16 by 24"), pod_range("r", "10.1.0.0/22 by 24")
NEWER = {"labels": {"new": "yes"}}


def fleet(size=3, **template):
    names = [f"w{i}" for i in range(size)]
    stored = group(most=0, replicas=size, members=names, template=template)
    for each in stored["status"]["members"]:
        each["revision"] = revision(meta.convert(stored, NodeGroup))
    return [stored, *(member(x, podCIDR=f"10.1.{i}.0/24") for i, x in enumerate(names))]


def changed(size=3, template=NEWER, **rollout):
    manifest = group(most=0, replicas=size, template=template)
    manifest["spec"]["rollout"] = rollout
    return manifest


def volume_on(name):
    term = {"matchExpressions": [{"key": HOST, "operator": "In", "values": [name]}]}
    spec = {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}
    spec["claimRef"] = {"namespace": "shop", "name": f"data-{name}"}
    return thing("v1", "PersistentVolume", f"pvc-{name}", spec=spec)


def test_the_groups_of_one_plan_share_the_addresses():
    answer = plan(
        cluster(node("n", podCIDR="10.1.0.0/24")), group("a", 2), group("b", 2), FOUR_BLOCKS
    )
    assert rows(answer)[0] == ("NodeGroup", "b", 2, 1, "addresses")


def test_a_cluster_cidr_is_planned_and_serves_a_group():
    spec = {"ipv4": "10.2.0.0/22", "perNodeHostBits": 8}
    cidr = thing("networking.x-k8s.io/v1", "ClusterCIDR", "c", spec=spec)
    snapshot = cluster(FOUR_BLOCKS, node("n", podCIDR="10.1.0.0/24"))
    assert plan(snapshot, cidr).summary.startswith("ClusterCIDR c adds 4 blocks")
    assert plan(snapshot, cidr, group(most=7)).fits


def test_only_a_changed_template_replaces_nodes():
    snapshot = cluster(WIDE, *fleet())
    assert "replace" not in plan(snapshot, changed(template={})).summary
    assert "replace" not in plan(snapshot, changed(paused=True)).summary
    answer = plan(snapshot, changed())
    assert answer.fits
    assert answer.summary.startswith("NodeGroup w would replace 3 nodes.")


def test_local_volumes_stall_a_roll_and_are_named_by_their_claims():
    answer = plan(cluster(WIDE, *fleet(), volume_on("w1")), changed())
    assert (answer.fits, answer.reason) == (False, "local volumes are on w1 (shop/data-w1)")


def with_database(free=8, moves=True):
    """A cluster whose nodes w0 and w1 each run a pod with 4 bytes of Elbowroom's own."""
    objects = fleet(2)
    for name in ("w0", "w1"):
        names = {"name": f"data-{name}", "namespace": "default", "uid": name}
        place = DiskVolumeSpec(name, "ssd", "ssd", 4, provisioned=True)
        pv = location(name, place, "ext4") | {"claimRef": names}
        space = {"name": "ssd", "volumeGroup": "ssd", "size": 16, "free": free}
        source = {"name": "data", "persistentVolumeClaim": {"claimName": names["name"]}}
        ours, made = "elbowroom.dev/v1alpha1", {"phase": "Ready", "size": 4}
        objects += [
            thing("v1", "PersistentVolume", name, spec=pv),
            thing("v1", "PersistentVolumeClaim", name, metadata=names, spec={"volumeName": name}),
            thing(ours, "DiskVolume", name, spec=msgspec.to_builtins(place), status=made),
            thing(ours, "NodeStorage", name, status={"movesEnabled": moves, "pools": [space]}),
            pod(f"db-{name}", name, owner="StatefulSet/db", volumes=[source]),
        ]
    for each in objects[1:3]:
        each["metadata"]["labels"][TOPOLOGY_LABEL] = each["metadata"]["name"]
    return cluster(WIDE, *objects)


def test_a_group_that_moves_its_volumes_stalls_only_if_they_cannot_move():
    roll, shrink = changed(2), changed(1, {})
    assert "set spec.localVolumes to Move" in plan(with_database(), roll).fix
    for each in (roll, shrink):
        each["spec"]["localVolumes"] = "Move"
        answer = plan(with_database(), each)
        assert answer.fits and any("would move the volumes" in x for x in answer.notes)
        assert "disks.moves.enabled=true" in plan(with_database(moves=False), each).fix
    assert "no other node has space" in plan(with_database(free=3), shrink).reason


def test_a_budget_that_allows_no_eviction_stalls_a_roll():
    spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": "db"}}}
    budget = thing("policy/v1", "PodDisruptionBudget", "default/db", spec=spec)
    snapshot = cluster(WIDE, *fleet(), budget, pod("db", "w0", {"app": "db"}, "StatefulSet/db"))
    assert plan(snapshot, changed()).reason.startswith("PodDisruptionBudget default/db needs 1")


def test_a_roll_needs_addresses_for_one_more_node_unless_it_may_remove_one_first():
    snapshot = cluster(FOUR_BLOCKS, *fleet(4))
    answer = plan(snapshot, changed(4))
    assert (answer.wall, "kind: PodRange" in answer.fix) == ("addresses", True)
    assert plan(snapshot, changed(4, maxUnavailable=1)).fits


def test_a_roll_that_takes_a_pods_label_away_is_a_no():
    picky = pod("p", "w0", nodeSelector={"old": "yes"})
    assert "Pod default/p" in plan(cluster(WIDE, *fleet(), picky), changed()).reason


@pytest.mark.parametrize(("held", "fits"), [(["w0"], True), (["w0", "w1"], False)])
def test_a_shrink_passes_over_nodes_with_volumes(held, fits):
    snapshot = cluster(WIDE, *fleet(), *map(volume_on, held), pod("p", "w0"))
    answer = plan(snapshot, changed(1, {}))
    assert (answer.fits, answer.summary.startswith("NodeGroup w would remove 2 nodes")) == (
        fits,
        True,
    )


def test_the_pods_of_a_shrinking_group_must_fit_and_go_before_the_release():
    pods = [pod(f"p{i}", f"w{i}", cpu="2", owner="ReplicaSet/r") for i in range(3)]
    snapshot = cluster(WIDE, *fleet(), *pods)
    assert plan(snapshot, changed(1, {})).wall == "cpu"
    assert plan(snapshot, deployment(), changed(2, {})).count == 2


@pytest.mark.parametrize("addresses", [WIDE, FOUR_BLOCKS])
def test_more_nodes_fit_as_status_says(addresses):
    full = group("a", most=1, replicas=1, members=["a1"]), member("a1", "a", podCIDR="10.1.0.0/24")
    snapshot = cluster(addresses, *full, group("b", most=2), group("c", most=3))
    count = more_nodes.report(snapshot, capacity_of(snapshot))[0].count
    assert count == (5 if addresses is WIDE else 3)
    assert adding.add_nodes(snapshot, count, None).fits
    assert adding.add_nodes(snapshot, count + 1, None).count == count
    assert adding.add_nodes(snapshot, 1, "a1").fits is False


def test_a_release_may_use_the_nodes_that_are_added():
    objects = FOUR_BLOCKS, *OUR_DISKS, *disk_node("a", 10, podCIDR="10.1.0.0/24")
    db = stateful_set("8Gi", replicas=9)
    assert plan(cluster(*objects), db, more_nodes=(2, None)).count == 3
    assert plan(cluster(*objects), db, more_nodes=(9, None)).count == 4
    assert plan(cluster(WIDE, *fleet(1)), deployment(), more_nodes=(2, None)).count == 12


@pytest.mark.parametrize(
    ("workload", "survives"),
    [
        (deployment(4), True),
        (deployment(5), False),
        (deployment(2, affinity=made.pod_rule("podAntiAffinity", "web", HOST)), False),
        (stateful_set("1Gi", replicas=2), False),
    ],
)
def test_an_outage_is_planned_with_the_release_in_place(workload, survives):
    snapshot = cluster(*OUR_DISKS, *disk_node("a", 10), *disk_node("b", 10))
    manifests = parse(json.dumps(workload).encode())
    assert files.plan_file(snapshot, manifests, "default", None, settle=True).fits
    assert node_failure.plan_outage(snapshot, lose_busiest=1).fits is survives
