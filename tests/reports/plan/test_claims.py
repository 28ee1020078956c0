"""PVCs in a release: alone, growing, and changed in ways that the API server refuses."""

import pytest

from elbowroom.api.diskvolume import DISK_VOLUMES
from elbowroom.kube import meta
from elbowroom.kube.objects.node import ALL_NODES, Node
from elbowroom.reports import sources
from elbowroom.reports.plan import plan_report, queries
from tests.reports.plan.planning import OUR_DISKS, cluster, disk_node, outcome, plan, storage_class
from tests.support import disks, ranges
from tests.support.snapshots import thing
from tests.support.workloads import node, pod, stateful_set

EXPANDING = [OUR_DISKS[0], OUR_DISKS[1] | {"allowVolumeExpansion": True}]


def claim(name, size, **spec):
    spec = {"storageClassName": "ssd", "accessModes": ["ReadWriteOnce"]} | spec
    spec["resources"] = {"requests": {"storage": size}}
    return thing("v1", "PersistentVolumeClaim", f"default/{name}", spec=spec)


def bound(name, gibibytes):
    size = f"{gibibytes}Gi"
    status = {"phase": "Bound", "capacity": {"storage": size}}
    csi = {"driver": "lvm.elbowroom.dev", "volumeHandle": name}
    spec = {"node": "a", "pool": "ssd", "volumeGroup": "ssd", "size": gibibytes * disks.GIB}
    return [
        claim(name, size, volumeName=name) | {"status": status},
        thing("v1", "PersistentVolume", name, spec={"csi": csi, "capacity": {"storage": size}}),
        ranges.manifest(DISK_VOLUMES, name, spec=spec),
    ]


def test_lone_claims_share_the_disks_and_need_no_pod_slot():
    snapshot = cluster(*OUR_DISKS, *disk_node("a", 100, pods=0))
    answer = plan(snapshot, claim("one", "60Gi"), claim("two", "60Gi"))
    assert [(x.name, x.fits, x.wall) for x in answer.workloads] == [
        ("two", False, "disk"),
        ("one", True, None),
    ]


def test_a_lone_claim_of_a_missing_class_is_a_no():
    answer = plan(cluster(node("a"), live=True), claim("one", "1Gi"))
    assert (answer.fits, "StorageClass ssd" in answer.reason) == (False, True)


def test_growth_is_limited_by_the_volumes_own_node():
    objects = *EXPANDING, *disk_node("a", 100), *disk_node("b", 900), pod("p", "a"), *bound("x", 40)
    assert plan_report.finished(plan(cluster(*objects), claim("x", "100Gi"))).sure
    answer = plan(cluster(*objects), claim("x", "101Gi"))
    assert answer.summary == (
        "Resizing PersistentVolumeClaim default/x from 40Gi to 101Gi does not fit:"
        " it needs 61Gi more, and node a has 60Gi free in pool ssd."
    )
    assert answer.fix.startswith("Ask for at most 100Gi")


def test_growth_takes_space_from_other_claims_and_from_new_pods():
    snapshot = cluster(*EXPANDING, *disk_node("a", 100), *bound("x", 20), *bound("y", 20))
    assert outcome(plan(snapshot, claim("x", "60Gi"), claim("y", "60Gi"))) == (1, "disk")
    assert plan(snapshot, stateful_set("10Gi"), claim("x", "60Gi")).count == 2


def test_growth_of_another_drivers_volume_takes_from_its_published_capacity():
    fields = {"storageClassName": "ssd", "nodeTopology": {}, "capacity": "5Gi"}
    published = thing("storage.k8s.io/v1", "CSIStorageCapacity", "csi/c", **fields)
    objects = (
        node("a"),
        storage_class("ssd", "other.test", allowVolumeExpansion=True),
        *bound("x", 9)[:2],
    )
    assert plan(cluster(*objects, published), claim("x", "14Gi")).fits
    assert outcome(plan(cluster(*objects, published), claim("x", "15Gi"))) == (0, "disk")
    assert "not published" in plan(cluster(*objects), claim("x", "15Gi")).not_modelled[0]


def test_a_quota_counts_only_the_growth():
    limits = thing("v1", "ResourceQuota", "default/q", spec={"hard": {"requests.storage": "50Gi"}})
    snapshot = cluster(*EXPANDING, *disk_node("a", 100), *bound("x", 40), limits)
    assert plan(snapshot, claim("x", "50Gi")).fits
    answer = plan(snapshot, claim("x", "55Gi"))
    assert answer.changes[0].body == {"spec": {"hard": {"requests.storage": "55Gi"}}}


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        (claim("x", "50Gi"), "StorageClass ssd does not set allowVolumeExpansion"),
        (claim("x", "30Gi"), "refuses to shrink"),
        (claim("x", "40Gi", storageClassName="other"), "refuses to change spec.storageClassName"),
        (claim("waits", "2Gi"), "not bound"),
    ],
)
def test_a_change_that_the_api_server_refuses_is_a_no(document, cause):
    snapshot = cluster(*OUR_DISKS, *disk_node("a", 100), *bound("x", 40), claim("waits", "1Gi"))
    assert plan(snapshot, claim("x", "40Gi")).fits
    assert cause in plan(snapshot, document).reason


def test_a_changed_claim_template_is_a_no():
    stored = stateful_set("10Gi", replicas=1)
    stored["metadata"]["namespace"] = "default"
    snapshot = cluster(*OUR_DISKS, *disk_node("a", 100), stored)
    assert plan(snapshot, stateful_set("10240Mi", replicas=2)).fits
    assert plan(snapshot, stateful_set("20Gi", replicas=1)).reason == (
        "the API server refuses to change volumeClaimTemplates, and v0 goes from 10Gi to 20Gi"
    )


async def test_the_api_server_refuses_the_same_changes(cluster):
    async def kubectl(verb, *documents):
        return await cluster.kubectl(
            *verb.split(), "-f", "-", stdin=thing("v1", "List", "", items=documents)
        )

    grows = storage_class("grows", "other.test", allowVolumeExpansion=True)
    stored = {"x": claim("x", "9Gi", volumeName="x"), "waits": claim("waits", "1Gi")}
    stored["y"] = claim("y", "9Gi", volumeName="y", storageClassName="grows")
    created = await kubectl(
        "apply",
        storage_class("ssd", "other.test"),
        grows,
        stateful_set("1Gi", replicas=1),
        *stored.values(),
    )
    assert created.code == 0, created
    status = '{"status":{"phase":"Bound","capacity":{"storage":"9Gi"}}}'
    await cluster.kubectl("patch", "pvc", "x", "y", "--subresource=status", "-p", status)
    snapshot = await sources.from_cluster(cluster.client, queries.QUERIES)
    snapshot[ALL_NODES] = [meta.convert(node("a"), Node)]
    for document, accepted in [
        (stored["x"], True),
        (claim("x", "10Gi", volumeName="x"), False),
        (claim("y", "10Gi", volumeName="y", storageClassName="grows"), True),
        (claim("y", "8Gi", volumeName="y", storageClassName="grows"), False),
        (claim("waits", "2Gi"), False),
        (claim("waits", "1Gi", accessModes=["ReadWriteMany"]), False),
        (stateful_set("1024Mi", replicas=2), True),
        (stateful_set("2Gi", replicas=1), False),
        (stateful_set("1Gi", replicas=1, storage_class="grows"), False),
    ]:
        applied = await kubectl("apply --dry-run=server", document)
        assert (applied.code == 0, plan(snapshot, document).fits) == (accepted, accepted), applied


def test_a_disk_pool_names_the_volume_group_that_a_node_lacks():
    nodes = cluster(*disk_node("a", 100))
    assert plan(nodes, disks.pool("fast", "ssd")).fits
    answer = plan(nodes, disks.pool("fast", "data"))
    assert (answer.fits, answer.reason) == (False, "its volume group is not reported on a")
    assert [each.reason for each in answer.nodes] == ["reports no volume group named data"]
