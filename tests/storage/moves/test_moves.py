"""Moves on a real control plane, under a workload that writes throughout."""

import pytest

from elbowroom.api.diskvolume import DISK_VOLUMES
from elbowroom.api.nodestorage import NODE_STORAGES
from elbowroom.api.volumemove import USED_WITH, VOLUME_MOVES
from elbowroom.kube import errors, pv_deletion
from elbowroom.kube.objects.node import NODES
from elbowroom.kube.objects.pod import PODS
from elbowroom.kube.objects.snapshots import SNAPSHOT_CONTENTS
from elbowroom.kube.objects.storage import CLAIMS, PERSISTENT_VOLUMES
from elbowroom.storage import pv_replacement
from elbowroom.storage.agent.commands import CommandFailed
from tests.support import admission, commands, disks, foreign_kinds, moves, workloads
from tests.support.moves import BUDGETS, REPLICA_SETS, STATEFUL_SETS
from tests.support.waiting import eventually

MOVED = "Succeeded", "Moved"


@pytest.fixture
async def old(machines, operator):
    """The node of pod db-0, which has the claims data-db-0 and wal-db-0."""
    await machines.add()
    return await machines.database()


async def identities(cluster):
    return {x.name: (x.uid, x.spec.volume_name) for x in await cluster.all(CLAIMS)}


async def test_a_pod_moves_with_all_its_volumes_and_back_under_the_example_roles(cluster, machines):
    await cluster.kubectl("apply", "-f", disks.EXAMPLES / "disk-move-rbac.yaml")
    operator = await disks.operator_under_example_role(cluster)
    await machines.add()
    old = await machines.database(block=["wal"])
    new, before = await machines.add(), await identities(cluster)

    dry = await cluster.elbowroom("disks", "move", "wal-db-0", "--dry-run")
    assert dry.out == (
        f"move default/data-db-0, default/wal-db-0 (64Mi) from node {old} to node {new}, the best"
        " one now; pod default/db-0 is evicted; expected stop: its restart, and about 1 s to read"
        " 64Mi again, at 500Mi/s\n"
    )
    assert (dry.code, await cluster.all(VOLUME_MOVES)) == (0, [])
    done = await cluster.elbowroom("disks", "move", "wal-db-0", "--yes")
    assert done.code == 0 and f"succeeded: moved from node {old} to node {new}\n" in done.out, done
    assert await machines.settled() == new
    [move] = await cluster.all(VOLUME_MOVES)
    assert move.status.copied_bytes == move.status.total_bytes > 0
    await cluster.event("data-db-0", "VolumeMoveSucceeded", move.name)

    # The DiskVolume of a moved volume is rebuilt from a PV that has another name.
    for volume in await cluster.all(DISK_VOLUMES):
        await cluster.client.delete(DISK_VOLUMES, volume)
    await machines.move("back", to=old)
    assert await machines.ended("back") == MOVED
    assert (await machines.settled(), await identities(cluster)) == (old, before)
    assert await operator.metric("elbowroom_volume_moves", phase="Succeeded") == 2
    assert await operator.metric("elbowroom_volume_move_stop_seconds_count") == 2

    await cluster.kubectl("delete", "statefulset/db", "pvc/data-db-0", "pvc/wal-db-0")
    await disks.no_disk_volumes(cluster)
    assert (machines.lvs(), await cluster.all(PERSISTENT_VOLUMES)) == (set(), [])
    assert "forbidden" not in operator.log.read_text()


async def test_claims_name_each_other_until_each_has_another_pod(cluster, old):
    async def links_are(**wanted):
        async def check():
            found = {
                x.name: x.metadata.annotations.get(USED_WITH) for x in await cluster.all(CLAIMS)
            }
            return all(found[f"{name}-db-0"] == other for name, other in wanted.items())

        await eventually(check)

    await links_are(data="wal-db-0", wal="data-db-0")
    await cluster.kubectl("delete", "statefulset/db", "--cascade=foreground")
    await cluster.create(PODS, disks.pod("first", "data-db-0"))
    await disks.node_running(cluster, "first")
    await links_are(data="wal-db-0", wal="data-db-0")
    await cluster.create(PODS, disks.pod("second", "wal-db-0"))
    await links_are(data=None, wal=None)
    await cluster.create(PODS, disks.pod("backup", "data-db-0", "wal-db-0"))
    await links_are(data="wal-db-0", wal="data-db-0")
    # These are queued later, so once they are linked, only the pod's end can queue the others.
    await disks.submit(cluster, "later", "4Mi", "4Mi")
    await cluster.until(CLAIMS, "later-0", lambda x: USED_WITH in x.metadata.annotations, "default")
    await cluster.kubectl("delete", "pod/backup")
    await links_are(data=None, wal=None)


async def test_a_budget_holds_the_stop_and_the_move_holds_a_resize_a_clone_and_a_snapshot(
    cluster, machines, operator
):
    await foreign_kinds.install(cluster)
    for _ in range(2):
        await disks.make_thin(cluster, await machines.add())
    old = await machines.database(claims=["data"])
    budget, pod = (
        await machines.forbid_evictions(),
        await cluster.client.get(PODS, "db-0", "default"),
    )
    await machines.move()
    [entry] = (await machines.waits("DisruptionBudget")).status.volumes

    await machines.move("second")
    assert await machines.ended("second") == ("Failed", "OverlappingMove")
    await disks.resize_claim(cluster, "data-db-0", "64Mi")
    await cluster.until(CLAIMS, "data-db-0", lambda x: "being moved" in str(x.status), "default")
    await foreign_kinds.create_snapshot(cluster, "s", {"volumeHandle": entry.source})
    await cluster.event("s", "VolumeMoving", "taken afterwards")
    assert not (await cluster.client.get(SNAPSHOT_CONTENTS, "s")).status.error
    labels = {"move": "m", "stage": "Copying", "reason": "DisruptionBudget"}
    assert await operator.metric("elbowroom_volume_move_state", phase="Copying", **labels) == 1
    await cluster.create(
        CLAIMS, disks.claim("clone", "64Mi", dataSource=disks.clone_of("data-db-0"))
    )
    await cluster.event("clone", "ProvisioningFailed", "being moved")
    await cluster.client.delete(CLAIMS, await cluster.client.get(CLAIMS, "clone", "default"))
    assert (await cluster.client.get(PODS, "db-0", "default")).uid == pod.uid
    assert not (await cluster.client.get(NODES, old)).spec.taints

    await cluster.client.delete(BUDGETS, budget)
    assert await machines.ended() == MOVED
    assert await machines.settled() != old
    await cluster.until(CLAIMS, "data-db-0", lambda x: x.capacity == 64 * 2**20, "default")

    taken = await cluster.until(SNAPSHOT_CONTENTS, "s", lambda x: x.status.ready_to_use)
    snapshot = await cluster.client.get(DISK_VOLUMES, taken.status.snapshot_handle)
    assert snapshot.spec.source == entry.target
    # The DiskVolume that takes its place does not name its source.
    await cluster.client.delete(DISK_VOLUMES, snapshot)
    await cluster.until(DISK_VOLUMES, snapshot.name, lambda x: x.status.phase == "Ready")
    await machines.move("third")
    assert await machines.ended("third") == ("Failed", "HasSnapshots")


async def test_a_drain_stops_one_replica_at_a_time(cluster, machines, operator):
    old = await machines.add()
    await machines.database(claims=["data"], replicas=2)
    await machines.database("web", claims=["data"])
    await machines.forbid_evictions(allowed=1)
    blocked = await cluster.elbowroom("disks", "drain", old, "--dry-run")
    assert blocked.code == 1 and "blocked: no other node is Ready" in blocked.out
    assert "(for default/data-web-0)" in blocked.out
    new = await machines.add()
    drained = await cluster.elbowroom("disks", "drain", old, "--yes")
    assert (drained.code, drained.out.count("succeeded: moved")) == (0, 3), drained
    assert [await machines.settled(pod) for pod in ("db-0", "db-1", "web-0")] == [new] * 3
    moves_of_db = [x.status for x in await cluster.all(VOLUME_MOVES) if "db" in x.name]
    first, second = sorted(moves_of_db, key=lambda status: status.stop_time)
    assert first.switch_time <= second.stop_time


async def test_a_pod_that_tolerates_the_taint_does_not_stay_on_the_source(
    cluster, machines, operator
):
    await machines.add()
    await machines.database(tolerations=[{"operator": "Exists"}])
    new = await machines.add()
    await machines.move()
    assert (await machines.ended(), await machines.settled()) == (MOVED, new)


async def test_a_replica_set_s_pod_moves_though_its_replacement_is_bound_to_the_source(
    cluster, machines, operator
):
    await machines.add()
    await cluster.create(CLAIMS, disks.claim("data", moves.SIZE))
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    spec = workloads.pod_spec("10m", tolerations=[{"operator": "Exists"}], volumes=volumes)
    await cluster.create(REPLICA_SETS, workloads.workload("ReplicaSet", "default/web", 1, spec))
    await eventually(lambda: machines.written["data"])
    new = await machines.add()
    await machines.move(claim="data")
    assert await machines.ended() == MOVED

    async def moved():
        return [(x.spec.node_name, x.status.phase) for x in await cluster.all(PODS)] == [
            (new, "Running")
        ]

    await eventually(moved)
    assert await machines.writing((await cluster.all(PODS))[0].name, "data") == new
    await cluster.kubectl("delete", "replicaset", "web")


async def test_a_pod_that_is_bound_to_the_source_after_the_move_is_deleted_is_evicted(
    cluster, machines, old, operator
):
    rule = {"resources": ["pods/eviction"], "resourceNames": ["late"], "operations": ["CREATE"]}
    await admission.deny(cluster, "late", "default", **rule)

    async def is_denied():
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "late"}}
        path = PODS.path("default", "late", "eviction")
        return (
            admission.KIND
            in (await cluster.kubectl("create", "--raw", path, "-f-", stdin=eviction)).err
        )

    await eventually(is_denied)
    await machines.add()
    move = await machines.move()
    assert await machines.ended() == MOVED
    await cluster.client.delete(VOLUME_MOVES, move)
    await cluster.until_gone(VOLUME_MOVES, move.name)
    late = disks.pod("late", "data-db-0", nodeName=old)
    owner = {"apiVersion": "example.test/v1", "kind": "App", "name": "a", "uid": "a"}
    late["metadata"]["ownerReferences"] = [owner | {"controller": True}]
    await cluster.create(PODS, late)
    await eventually(lambda: "cannot evict pod default/late" in operator.log.read_text())
    await admission.allow(cluster, "late")
    await cluster.until_gone(PODS, "late", "default")


async def test_a_volume_that_a_second_pv_names_is_refused(cluster, machines, old):
    await machines.add()
    claim = await cluster.client.get(CLAIMS, "data-db-0", "default")
    _, manifest = await pv_replacement.read_pv(cluster.client, claim.spec.volume_name)
    spec = manifest["spec"] | {"claimRef": None} | pv_deletion.RETAIN["spec"]
    await cluster.create(PERSISTENT_VOLUMES, {"metadata": {"name": "second"}, "spec": spec})
    await cluster.until(PERSISTENT_VOLUMES, "second", lambda x: x.status.phase == "Available")
    await machines.move()
    assert await machines.ended() == ("Failed", "SharedVolume")


async def test_a_pod_that_would_not_come_back_is_refused(cluster, machines, operator):
    old = await machines.add()
    await machines.database(nodeName=old)
    await disks.submit(cluster, "bare", moves.SIZE)
    await disks.node_running(cluster, "bare")
    new = await machines.add()
    await machines.move()
    await machines.move("bare", "bare-0")
    assert await machines.ended() == ("Failed", "PodNamesNode")
    assert await machines.ended("bare") == ("Failed", "BarePod")
    await cluster.event("bare-0", "VolumeMoveFailed", "has no controller")
    refused = await cluster.elbowroom("disks", "move", "bare-0", "--yes")
    commands.assert_could_not_run(refused, "pod default/bare has no controller")

    await cluster.kubectl("delete", "pod", "bare")
    await machines.move("unused", "bare-0")
    assert await machines.ended("unused") == MOVED
    await cluster.create(PODS, disks.pod("bare-0", "bare-0"))
    assert await machines.settled("bare-0") == new


async def test_a_target_that_fails_leaves_the_pod_running_and_no_volume(cluster, machines, old):
    created, pod = [], await cluster.client.get(PODS, "db-0", "default")

    def only_one(command):
        created.extend(command[1:2] if "lvcreate" in command else ())
        if "lvcreate" in command and created[1:]:
            raise CommandFailed("lvcreate", 5, "insufficient free space")

    machines.hosts[await machines.add()].before = only_one
    await machines.move()
    assert (await machines.ended())[0] == "Failed"
    assert await machines.settled() == old
    assert (await cluster.client.get(PODS, "db-0", "default")).uid == pod.uid


async def test_a_moved_volume_whose_pv_is_lost_is_adopted_for_its_claim(cluster, machines, old):
    new = await machines.add()
    await machines.move()
    assert await machines.ended() == MOVED
    before = await identities(cluster)
    for pv in await cluster.all(PERSISTENT_VOLUMES):
        await pv_deletion.delete_pv(cluster.client, pv)

    async def orphaned():
        await cluster.kubectl("delete", "diskvolumes", "--all")
        return len((await cluster.client.get(NODE_STORAGES, new)).status.orphans) == 2

    await eventually(orphaned)
    adopted = await cluster.elbowroom("disks", "adopt", "--from", "orphans", "--yes")
    assert adopted.code == 0, adopted
    assert {x.name for x in await cluster.all(PERSISTENT_VOLUMES)} == {
        x[1] for x in before.values()
    }
    assert await identities(cluster) == before
    again = await cluster.elbowroom("disks", "adopt", "--from", "orphans", "--dry-run")
    assert again.out == "nothing to do\n"


@pytest.mark.parametrize("lost", ["source", "target", "claim"])
async def test_deleting_a_part_of_the_move_rolls_it_back(cluster, machines, old, lost):
    await machines.add()
    await machines.forbid_evictions()
    await machines.move()
    entry = (await machines.waits("DisruptionBudget")).status.volumes[0]
    if lost == "claim":
        await cluster.client.delete(STATEFUL_SETS, (await cluster.all(STATEFUL_SETS))[0])
        await cluster.kubectl("delete", "pvc", "--all")
    else:
        await cluster.kubectl("delete", "diskvolume", getattr(entry, lost))
    await machines.ended()
    if lost == "claim":
        await disks.no_disk_volumes(cluster)
        assert not machines.lvs()
    else:
        assert (await machines.ended(), await machines.settled()) == (
            ("Failed", "VolumeChanged"),
            old,
        )


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"claims": ["other"]}, "cannot be changed"),
        ({"toNode": "n1"}, "cannot be changed"),
        ({"namespace": "shop"}, "cannot be changed"),
        ({"maxBytesPerSecond": "fast"}, "must be a size such as 200Mi"),
        ({"maxBytesPerSecond": 0}, "must be a size such as 200Mi"),
    ],
)
async def test_only_the_bandwidth_can_be_changed(cluster, spec, cause):
    move = await moves.Machines(cluster).move()
    await cluster.client.patch(VOLUME_MOVES, move, {"spec": {"maxBytesPerSecond": "1Mi"}})
    with pytest.raises(errors.Invalid, match=cause):
        await cluster.client.patch(VOLUME_MOVES, move, {"spec": spec})
