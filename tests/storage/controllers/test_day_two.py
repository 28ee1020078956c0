"""Thin pools, copies, automatic expansion and failing disks, through the operator and the agent."""

import json

import pytest

from elbowroom.api.diskpool import DISK_POOLS
from elbowroom.api.diskvolume import DISK_VOLUMES
from elbowroom.api.nodestorage import NODE_STORAGES
from elbowroom.kube.objects.pod import PODS
from elbowroom.kube.objects.snapshots import SNAPSHOT_CONTENTS
from elbowroom.kube.objects.storage import CLAIMS, PERSISTENT_VOLUMES, STORAGE_CLASSES
from elbowroom.sandbox.disks.state import SimulatedDisk
from tests.support import disks, foreign_kinds
from tests.support.commands import assert_could_not_run
from tests.support.disks import (
    GIB,
    add_machine,
    bound,
    clone_of,
    make_thin,
    node_running,
    submit,
    volumes_on,
)
from tests.support.foreign_kinds import delete_snapshot, from_snapshot, snapshot_of

pytestmark = pytest.mark.e2e


@pytest.fixture
async def operator(cluster, ssd):
    await foreign_kinds.install(cluster)
    return await disks.operator_under_example_role(cluster)


async def test_copies_take_their_pods_to_the_sources_node(cluster, operator):
    home = await add_machine(cluster, ssd=10)
    await make_thin(cluster, home)
    await submit(cluster, "a", "2Gi")
    await node_running(cluster, "a")
    source = await bound(cluster, "a-0")
    await add_machine(cluster, ssd=500)

    await cluster.create(CLAIMS, disks.claim("restored", "3Gi", dataSource=from_snapshot("s")))
    await cluster.create(CLAIMS, disks.claim("beside", "1Gi"))
    await cluster.create(PODS, disks.pod("b", "restored", "beside"))
    await cluster.event("restored", "ProvisioningFailed", "VolumeSnapshot s, does not exist")
    snapshot = await snapshot_of(cluster, "s", source)
    await cluster.create(CLAIMS, disks.claim("clone", "2Gi", dataSource=clone_of("a-0")))
    await cluster.create(PODS, disks.pod("c", "clone"))
    assert [await node_running(cluster, each) for each in "bc"] == [home, home]
    restored = volumes_on(cluster, home)[await bound(cluster, "restored")]
    assert (restored.filesystem.size, f"elbowroom.dev/copy-of={snapshot}" in restored.tags) == (
        3 * GIB,
        True,
    )
    for name, size, fields, refusal in (
        ("small", "1Gi", {}, "at least 2Gi"),
        ("raw", "2Gi", {"volumeMode": "Block"}, "volumeMode Filesystem"),
        ("large", "9Gi", {}, f"node {home} has 7.9"),
    ):
        await cluster.create(CLAIMS, disks.claim(name, size, dataSource=clone_of("a-0"), **fields))
        await cluster.event(name, "ProvisioningFailed", refusal)


async def test_a_snapshots_life_and_a_thin_pool_that_fills_up(cluster, operator, own):
    await make_thin(cluster, own.name)
    source = await own.used_volume("a", "5Gi")
    kept = await snapshot_of(cluster, "kept", source, "Retain")
    own.volumes[source].content = "later"
    dropped = await snapshot_of(cluster, "dropped", source)
    assert (own.volumes[kept].content, own.volumes[dropped].content) == ("a", "later")
    await foreign_kinds.create_snapshot(cluster, "third", {"volumeHandle": source})
    await cluster.event("third", "SnapshotCreationFailed", "raise spec.thin.overcommit")

    # Without its DiskVolume, only the node's report says where the snapshot is.
    await cluster.until(
        NODE_STORAGES, own.name, lambda x: dropped in x.status.volume_groups[0].volumes
    )
    await cluster.kubectl("delete", "diskvolume", dropped)
    await delete_snapshot(cluster, "dropped")
    await cluster.until(SNAPSHOT_CONTENTS, "third", lambda x: x.status.ready_to_use)
    await delete_snapshot(cluster, "third")
    await delete_snapshot(cluster, "kept")
    await foreign_kinds.create_snapshot(cluster, "live", {"snapshotHandle": source})
    await cluster.event("live", "SnapshotCreationFailed", "no node reports a snapshot")
    await delete_snapshot(cluster, "live")
    assert own.volumes.keys() == {"tp", source, kept}
    await foreign_kinds.create_snapshot(cluster, "again", {"snapshotHandle": kept})
    await cluster.until(SNAPSHOT_CONTENTS, "again", lambda x: x.status.ready_to_use)

    own.volumes[source].filesystem.filler = int(8.5 * GIB)
    pool = await cluster.until(DISK_POOLS, "ssd", lambda x: x.status.free == "0")
    assert "near full: 94% of its data" in pool.status.conditions[0].message
    assert await operator.metric("elbowroom_disk_thin_used_bytes", part="data") > 8.4 * GIB
    await submit(cluster, "b", "1Gi", nodeName=own.name)
    await cluster.event("b-0", "ProvisioningFailed", "near full")


async def test_a_disk_volume_that_was_recovered_for_a_deleted_snapshot_goes(cluster, operator, own):
    await make_thin(cluster, own.name)
    await foreign_kinds.create_snapshot(cluster, "named", {"snapshotHandle": "snap-named"})
    await cluster.event("named", "SnapshotCreationFailed", "no node reports a snapshot")
    spec = {"node": own.name, "pool": "", "volumeGroup": "ssd", "size": GIB}
    for name, fields in (("snap-named", {}), ("snap-taken", {"pool": "ssd"}), ("snap-gone", {})):
        stored = spec | {"snapshot": True, "provisioned": True} | fields
        await cluster.create(DISK_VOLUMES, {"metadata": {"name": name}, "spec": stored})
        if name != "snap-gone":
            await cluster.until(DISK_VOLUMES, name, lambda x: x.status.phase == "Lost")
    await cluster.until_gone(DISK_VOLUMES, "snap-gone")
    assert {x.name for x in await cluster.all(DISK_VOLUMES)} == {"snap-named", "snap-taken"}


async def test_a_claim_grows_by_steps_to_its_limit_and_its_spec_stays(cluster, operator, own):
    name = await own.used_volume("a")
    filesystem = own.volumes[name].filesystem
    filesystem.filler = int(1.6 * GIB)
    await cluster.kubectl("annotate", "pvc", "a-0", "elbowroom.dev/grow-by=1Gi")
    await cluster.event("a-0", "AutoGrowthFailed", "grow-limit is missing")
    await cluster.kubectl("annotate", "pvc", "a-0", "elbowroom.dev/grow-limit=2500Mi")
    for size in (2048, 2500):
        claim = await cluster.until(
            CLAIMS,
            "a-0",
            lambda x: "NodeResizePending" in x.status.allocated_resource_statuses.values(),
            "default",
        )
        volume = await cluster.client.get(PERSISTENT_VOLUMES, name)
        assert volume.capacity == own.volumes[name].size == size * 2**20
        # The kubelet's part.
        filesystem.size, filesystem.filler = volume.capacity, int(0.9 * volume.capacity)
        done = {"capacity": volume.spec.capacity, "allocatedResourceStatuses": None}
        await cluster.client.patch(CLAIMS, claim, {"status": done}, subresource="status")
    await cluster.event("a-0", "AutoGrowthFailed", "at its limit")
    filesystem.filler = GIB
    await cluster.until(DISK_VOLUMES, name, lambda x: x.status.used_percent == 40)
    await cluster.kubectl("annotate", "pvc", "a-0", "elbowroom.dev/grow-limit=9Gi", "--overwrite")
    await cluster.kubectl(
        "annotate", "pvc", "a-0", *(f"elbowroom.dev/grow-{x}-" for x in ("by", "limit"))
    )
    disk_volume = await cluster.until(DISK_VOLUMES, name, lambda x: x.status.used_percent is None)
    assert (disk_volume.spec.size, claim.requested) == (2500 * 2**20, GIB)


async def test_a_mirror_is_built_from_devices_degraded_and_replaced(cluster, operator, own):
    loose = own.host.lvm.loose
    loose |= {f"/dev/sd{x}": SimulatedDisk(4 * GIB) for x in "ab"} | {
        "/dev/sdc": SimulatedDisk(4 * GIB, "xfs")
    }
    entry = {"name": "safe", "devices": {"paths": ["/dev/sd*"]}}
    pool = disks.pool("safe", "", raid1={}, volumeGroups=[entry])
    assert "needs a nodeSelector" in (await cluster.kubectl("apply", "-f-", stdin=pool)).err
    entry["nodeSelector"] = {}
    await cluster.create(DISK_POOLS, pool)
    await cluster.create(STORAGE_CLASSES, disks.storage_class("safe", "safe"))
    storage = await cluster.until(NODE_STORAGES, own.name, lambda x: x.status.skipped_disks)
    assert [(x.path, "signature (xfs)" in x.reason) for x in storage.status.skipped_disks] == [
        ("/dev/sdc", True)
    ]
    await submit(cluster, "a", "1Gi", nodeName=own.name, storage_class="safe")
    name, group = await bound(cluster, "a-0"), own.host.lvm.groups["safe"]
    await cluster.until(DISK_POOLS, "safe", lambda x: x.status.free == "2.98Gi")

    group.disks["/dev/sdb"].missing = True
    await cluster.event("a-0", "VolumeDegraded", "lacks one of its copies")
    await cluster.until(DISK_POOLS, "safe", lambda x: x.status.conditions[1].status == "True")
    assert await operator.metric("elbowroom_disk_degraded", node=own.name) == 1
    loose |= {"/dev/small": SimulatedDisk(GIB), "/dev/sdd": SimulatedDisk(4 * GIB)}
    replace = ("disks", "replace", own.name, "/dev/sdb")
    refused = await cluster.elbowroom(*replace, "/dev/small", "--yes")
    assert (refused.code, "1Gi must move" in refused.err) == (2, True), refused
    assert "rebuild the mirrors" in (await cluster.elbowroom(*replace, "/dev/sdd", "--dry-run")).out
    assert {"/dev/small", "/dev/sdd"} < loose.keys()
    assert (await cluster.elbowroom(*replace, "/dev/sdd", "--yes")).code == 0
    assert [list(leg) for leg in group.volumes[name].legs] == [["/dev/sda"], ["/dev/sdd"]]
    await cluster.until(NODE_STORAGES, own.name, lambda x: not x.degraded)


async def test_a_node_that_comes_back_empty_says_so_and_is_retired(cluster, operator, own):
    name = await own.used_volume("db")
    await own.kubelet("NodeUnstageVolume", name)
    data = own.volumes.pop(name)
    lost = await cluster.until(NODE_STORAGES, own.name, lambda x: x.degraded)
    assert (lost.degraded.reason, own.volumes) == ("VolumesLost", {})
    await cluster.event("db-0", "VolumeLost", "No blank volume")
    own.volumes[name] = data
    await cluster.until(DISK_VOLUMES, name, lambda x: x.status.phase == "Ready")

    await cluster.kubectl("delete", "pod", "db", "--force")
    healthy = await add_machine(cluster, ssd=10)
    template = disks.pod("db")["spec"] | {
        "tolerations": [{"key": "node.kubernetes.io/not-ready", "operator": "Exists"}]
    }
    labels = {"app": "db"}
    claim = disks.claim("data", "1Gi")
    pinned = {"volume.kubernetes.io/selected-node": own.name}
    await cluster.create(
        CLAIMS,
        claim | {"metadata": claim["metadata"] | {"name": "data-db-0", "annotations": pinned}},
    )
    second = await bound(cluster, "data-db-0")
    spec = {
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": template},
        "volumeClaimTemplates": [claim],
    }
    stateful = {"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "db"}}
    pod_slots = {"status": {"allocatable": {"pods": "9"}}}
    await cluster.kubectl(
        "patch", "node", own.name, "--subresource=status", "-p", json.dumps(pod_slots)
    )
    await cluster.kubectl("apply", "-f-", stdin=stateful | {"spec": spec})
    await cluster.until(PODS, "db-0", lambda x: x.spec.node_name == own.name, "default")

    retire = ("disks", "retire", own.name)
    assert_could_not_run(await cluster.elbowroom(*retire, "--yes"), "is Ready")
    await own.kill()
    dead = {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}], "allocatable": None}}
    await cluster.kubectl("patch", "node", own.name, "--subresource=status", "-p", json.dumps(dead))
    await cluster.kubectl("cordon", own.name)
    unasked = await cluster.elbowroom(*retire)
    assert (unasked.code, "delete claim default/data-db-0 (1Gi" in unasked.out) == (2, True)
    assert (await cluster.elbowroom(*retire, "--yes")).code == 0
    assert await node_running(cluster, "db-0") == healthy
    await cluster.kubectl("delete", "statefulset", "db", "--cascade=orphan")

    own.start()
    await cluster.until(NODE_STORAGES, own.name, lambda x: len(x.status.orphans) == 2)
    adopted = await cluster.elbowroom("disks", "adopt", "--from=orphans", "--yes")
    assert f"{second} (1Gi) on node {own.name} is left: claim default/data-db-0" in adopted.out
    await cluster.create(CLAIMS, disks.claim("db-0", "1Gi"))
    assert await bound(cluster, "db-0") == name
    await own.stage(name)
    assert own.volumes[name].content == "db"


async def test_a_snapshot_on_a_silent_node_says_so_and_is_taken_later(cluster, operator, own):
    await make_thin(cluster, own.name)
    source = await own.used_volume("a")
    await own.kill()
    await operator.stop()
    cluster.start_operator("--parts=disks", "--agent-timeout-seconds=1")
    await foreign_kinds.create_snapshot(cluster, "s", {"volumeHandle": source})
    await cluster.event("s", "SnapshotCreationFailed", f"{own.name} has not answered")
    own.start()
    await cluster.until(SNAPSHOT_CONTENTS, "s", lambda x: x.status.ready_to_use)
    await delete_snapshot(cluster, "s")


async def test_a_copy_whose_source_grows_first_is_admitted_at_the_new_size(cluster, operator, own):
    await make_thin(cluster, own.name)
    source = await own.used_volume("a")
    await own.kill()
    await foreign_kinds.create_snapshot(cluster, "s", {"volumeHandle": source})
    name = "snap-" + (await cluster.client.get(SNAPSHOT_CONTENTS, "s")).uid
    await cluster.until(DISK_VOLUMES, name, lambda x: x.spec.node and x.spec.size == GIB)
    own.volumes[source].size = 2 * GIB
    own.start()
    await cluster.until(SNAPSHOT_CONTENTS, "s", lambda x: x.status.ready_to_use)
    snapshot = await cluster.client.get(DISK_VOLUMES, name)
    assert (snapshot.spec.size, own.volumes[name].size) == (2 * GIB, 2 * GIB)
    await cluster.event("s", "SnapshotCreationFailed", "has grown since")
    await delete_snapshot(cluster, "s")


async def test_an_orphan_whose_name_a_newer_volume_has_can_be_adopted(cluster, operator, own):
    first = await own.used_volume("first")
    await submit(cluster, "a", "1Gi", nodeName=await add_machine(cluster, ssd=10))
    name = await bound(cluster, "a-0")
    [owner] = (tag for tag in own.volumes[first].tags if "/cluster=" in tag)
    own.host.lvm.run("lvcreate", "-n", name, "-L", f"{GIB}b", "--addtag", owner, "ssd")
    await cluster.until(NODE_STORAGES, own.name, lambda x: x.status.orphans)
    listed = await cluster.elbowroom("disks", "adopt", "--from=orphans", "--yes")
    assert "a newer volume on another node has its name" in listed.out
    plain = (f"--node={own.name}", f"--lv=ssd/{name}", "--claim=default/saved", "--yes")
    assert (await cluster.elbowroom("disks", "adopt", *plain)).code == 0
    saved = await cluster.client.get(DISK_VOLUMES, await bound(cluster, "saved"))
    assert (saved.spec.node, saved.name != name) == (own.name, True)
