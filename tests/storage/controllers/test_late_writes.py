"""A write that reaches the API server late never takes space that another volume has got."""

import math

import pytest
from grpc import StatusCode

from elbowroom.api.diskvolume import DISK_VOLUMES
from elbowroom.api.nodestorage import NODE_STORAGES
from elbowroom.kube import errors
from elbowroom.kube.objects.snapshots import SNAPSHOT_CONTENTS
from elbowroom.kube.objects.storage import CLAIMS, STORAGE_CLASSES
from elbowroom.rpc import csi_pb2, services
from elbowroom.storage.controllers.snapshots import BEING_DELETED
from elbowroom.storage.model.auto_resize import LIMIT
from tests.storage.controllers.test_day_two import make_thin
from tests.storage.csi.test_csi_controller import code_of, create
from tests.support import disks, foreign_kinds
from tests.support.disks import GIB, bound, submit
from tests.support.ranges import manifest
from tests.support.waiting import eventually

pytestmark = pytest.mark.e2e

FLAGS = ("--parts=disks", "--no-leader-elect")
# The writes that create a DiskVolume, give it its node, and raise its size.
CREATE = {"method": "POST", "url": "/diskvolumes"}
CONFIRM = {"method": "PATCH", "url": "/diskvolumes", "body": b'"spec":{"node"'}
GROW = {"method": "PATCH", "url": "/diskvolumes", "body": b'"spec":{"size"'}


@pytest.fixture
def first(cluster, own, proxy):
    return cluster.start_operator(*FLAGS, kubeconfig=proxy.kubeconfig)


async def kill_during(operator, write):
    await eventually(lambda: write.hits)
    operator.kill()


async def land(write):
    """The API server's answer."""
    await eventually(lambda: write.hits)
    write.lift()
    return (await eventually(lambda: write.statuses))[0]


async def reserved_bytes(cluster, node):
    return sum(x.spec.size for x in await cluster.all(DISK_VOLUMES) if x.spec.node == node)


async def until_disk_volumes_are(cluster, *names):
    async def only_those():
        return {each.name for each in await cluster.all(DISK_VOLUMES)} == set(names)

    await eventually(only_those)


async def delete_app(cluster, name):
    await cluster.kubectl("delete", "pod", name, "--force")
    await cluster.kubectl("delete", "pvc", f"{name}-0")


async def resize(cluster, name, size):
    claim = await cluster.client.get(CLAIMS, name, "default")
    await cluster.client.patch(CLAIMS, claim, disks.request(size))


@pytest.mark.parametrize(("write", "status"), [(CREATE, 201), (CONFIRM, 404)])
async def test_a_dead_leaders_volume_is_not_made(cluster, own, proxy, first, write, status):
    late = proxy.hold(**write)
    await submit(cluster, "z", "6Gi", nodeName=own.name)
    await kill_during(first, late)
    await delete_app(cluster, "z")
    await submit(cluster, "a", "6Gi", nodeName=own.name)
    second = cluster.start_operator(*FLAGS)
    kept = await bound(cluster, "a-0")
    await until_disk_volumes_are(cluster, kept)
    second.kill()
    tried = []
    own.host.before = tried.append
    assert await land(late) == status
    assert await reserved_bytes(cluster, own.name) == 6 * GIB
    cluster.start_operator(*FLAGS)
    await until_disk_volumes_are(cluster, kept)
    assert (list(own.volumes), tried) == ([kept], [])


async def test_the_next_leader_reserves_the_space_of_a_write_that_it_cannot_fence(
    cluster, own, proxy, first
):
    late = proxy.hold(**CONFIRM)
    await submit(cluster, "z", "6Gi", nodeName=own.name)
    await kill_during(first, late)
    proxy.answer("PATCH", r"/diskvolumes/", 403, body=b'change":null', times=math.inf)
    await submit(cluster, "a", "6Gi", nodeName=own.name)
    cluster.start_operator(*FLAGS, kubeconfig=proxy.kubeconfig)
    await cluster.event("a-0", "ProvisioningFailed")
    assert await land(late) == 200
    assert [await bound(cluster, "z-0")] == list(own.volumes)


@pytest.mark.parametrize("automatic", [False, True])
async def test_a_dead_leaders_expansion_is_refused(cluster, own, proxy, first, automatic):
    name = await own.used_volume("z")
    await cluster.until(DISK_VOLUMES, name, lambda x: x.spec.provisioned and x.status_is_current)
    late = proxy.hold(**GROW)
    if automatic:
        own.volumes[name].filesystem.filler = GIB * 9 // 10
        step = "elbowroom.dev/grow-by=5Gi"
        await cluster.kubectl("annotate", "pvc", "z-0", f"{LIMIT}=6Gi", step)
    else:
        await resize(cluster, "z-0", "6Gi")
    await kill_during(first, late)
    await submit(cluster, "a", "6Gi", nodeName=own.name)
    cluster.start_operator(*FLAGS, "--no-resizer")
    await bound(cluster, "a-0")
    assert await land(late) == 409
    assert await reserved_bytes(cluster, own.name) == 7 * GIB


@pytest.mark.parametrize("write", [CREATE, CONFIRM])
async def test_a_dead_leaders_snapshot_is_not_taken_once_it_is_deleted(cluster, own, proxy, write):
    await foreign_kinds.install(cluster)
    first = cluster.start_operator(*FLAGS, kubeconfig=proxy.kubeconfig)
    await make_thin(cluster, own.name)
    source = await own.used_volume("a")
    late = proxy.hold(**write)
    await foreign_kinds.create_snapshot(cluster, "s", {"volumeHandle": source})
    await kill_during(first, late)
    await cluster.kubectl("annotate", SNAPSHOT_CONTENTS.plural, "s", f"{BEING_DELETED}=yes")
    await cluster.client.delete(SNAPSHOT_CONTENTS, await cluster.client.get(SNAPSHOT_CONTENTS, "s"))
    cluster.start_operator(*FLAGS)
    await cluster.until_gone(SNAPSHOT_CONTENTS, "s")
    await land(late)
    assert await reserved_bytes(cluster, own.name) == GIB
    await until_disk_volumes_are(cluster, source)
    assert own.volumes.keys() == {"tp", source}


async def test_a_dead_leaders_rollback_does_not_remove_a_volume_that_gets_its_pv(
    cluster, own, proxy
):
    await own.kill()
    late = proxy.hold("PATCH", "/diskvolumes", body=b'"spec":{"removal"')
    first = cluster.start_operator(*FLAGS, "--agent-timeout-seconds=1", kubeconfig=proxy.kubeconfig)
    await submit(cluster, "a", "1Gi", nodeName=own.name)
    await kill_during(first, late)
    [disk_volume] = await cluster.all(DISK_VOLUMES)
    cluster.start_operator(*FLAGS)
    await cluster.until(DISK_VOLUMES, disk_volume.name, lambda x: x.version > disk_volume.version)
    assert await land(late) == 409
    own.start()
    assert [await bound(cluster, "a-0")] == list(own.volumes)


async def test_a_dead_leaders_persistent_volume_takes_no_space_once_its_claim_is_gone(
    cluster, own, proxy, first
):
    await cluster.create(STORAGE_CLASSES, disks.storage_class("kept", reclaimPolicy="Retain"))
    late = proxy.hold("POST", "/persistentvolumes")
    await submit(cluster, "z", "6Gi", storage_class="kept", nodeName=own.name)
    await kill_during(first, late)
    [disk_volume] = await cluster.all(DISK_VOLUMES)
    await cluster.until(NODE_STORAGES, own.name, lambda x: x.status.volume_groups[0].volumes)
    await delete_app(cluster, "z")
    await submit(cluster, "a", "6Gi", nodeName=own.name)
    cluster.start_operator(*FLAGS)
    await until_disk_volumes_are(cluster, await bound(cluster, "a-0"))
    assert await land(late) == 201
    await cluster.until(DISK_VOLUMES, disk_volume.name, lambda x: x.status.phase == "Lost")
    assert await reserved_bytes(cluster, own.name) == 6 * GIB


@pytest.mark.parametrize("write", [CONFIRM, GROW])
async def test_space_stays_reserved_while_the_outcome_of_a_csi_call_is_unknown(
    cluster, own, proxy, short_folder, write
):
    socket = short_folder / "csi.sock"
    cluster.start_operator(*FLAGS, f"--csi-socket={socket}", kubeconfig=proxy.kubeconfig)
    await eventually(socket.exists, "the socket")
    async with services.calling(socket, csi_pb2, "Controller") as call:
        volume = (await create(call, "small", GIB)).volume.volume_id
        await cluster.until(DISK_VOLUMES, volume, lambda x: x.status_is_current)
        late = proxy.hold(**write, hang_up=True)
        cancel = proxy.hold("PATCH", "/diskvolumes", body=b'change":null')
        if write is GROW:
            size = {"required_bytes": 6 * GIB}
            unknown = call("ControllerExpandVolume", volume_id=volume, capacity_range=size)
        else:
            unknown = create(call, "z", 5 * GIB)
        assert await code_of(unknown) == StatusCode.UNAVAILABLE
        assert await code_of(create(call, "a", 6 * GIB)) == StatusCode.RESOURCE_EXHAUSTED
        await cluster.until(NODE_STORAGES, own.name, lambda x: x.status.free == "4Gi")
        assert await land(cancel) == 200
        await cluster.until(NODE_STORAGES, own.name, lambda x: x.status.free == "9Gi")
        await create(call, "a", 6 * GIB)
        assert await land(late) in (404, 409)
        assert await reserved_bytes(cluster, own.name) == 7 * GIB


async def test_an_older_releases_late_volume_is_rolled_back_if_its_space_has_gone(
    cluster, own, first
):
    """That release creates a DiskVolume with its node, which nothing can fence."""
    await submit(cluster, "a", "6Gi", nodeName=own.name)
    kept = await bound(cluster, "a-0")
    own.volumes[kept].content = "precious"
    await submit(cluster, "z", "6Gi", nodeName=own.name)
    waiting = await cluster.client.get(CLAIMS, "z-0", "default")
    tried = []
    own.host.before = tried.append
    spec = {"node": own.name, "pool": "ssd", "volumeGroup": "ssd", "size": 6 * GIB}
    spec["claim"] = {"namespace": "default", "name": "z-0", "uid": waiting.uid}
    await cluster.create(DISK_VOLUMES, manifest(DISK_VOLUMES, f"pvc-{waiting.uid}", spec=spec))
    await eventually(lambda: any("lvcreate" in command for command in tried))
    await until_disk_volumes_are(cluster, kept)
    assert {name: each.content for name, each in own.volumes.items()} == {kept: "precious"}
    assert not (await cluster.client.get(CLAIMS, "z-0", "default")).spec.volume_name


@pytest.mark.parametrize("other", ["b", ""])
async def test_a_volumes_node_is_set_only_once(cluster, ssd, other):
    spec = {"node": "", "pool": "ssd", "volumeGroup": "ssd", "size": GIB}
    disk_volume = await cluster.create(DISK_VOLUMES, manifest(DISK_VOLUMES, "v", spec=spec))
    await cluster.client.patch(DISK_VOLUMES, disk_volume, {"spec": {"node": "a"}})
    with pytest.raises(errors.Invalid, match=r"spec\.node.*cannot be changed"):
        await cluster.client.patch(DISK_VOLUMES, disk_volume, {"spec": {"node": other}})
