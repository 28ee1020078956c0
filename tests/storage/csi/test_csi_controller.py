"""The calls that the stock sidecars make."""

import asyncio

import pytest
from grpc import StatusCode

from elbowroom.api.diskpool import DISK_POOLS, TOPOLOGY_LABEL
from elbowroom.api.diskvolume import DISK_VOLUMES
from elbowroom.api.nodestorage import NODE_STORAGES
from elbowroom.kube.objects.snapshots import SNAPSHOT_CONTENTS
from elbowroom.kube.objects.storage import CLAIMS, PERSISTENT_VOLUMES, STORAGE_CAPACITIES
from elbowroom.rpc import csi_pb2, services
from elbowroom.storage.model import persistent_volume
from tests.support import disks, foreign_kinds
from tests.support.disks import GIB, add_machine, submit, volumes_on
from tests.support.waiting import eventually

MOUNT = {"mount": {}, "access_mode": {"mode": csi_pb2.SINGLE_NODE_WRITER}}
POOL = {"elbowroom.dev/pool": "ssd", "csi.storage.k8s.io/pvc/name": "data"}


@pytest.fixture
async def call(cluster, ssd, short_folder, proxy):
    socket = short_folder / "csi.sock"
    cluster.start_operator(
        "--parts=disks",
        f"--csi-socket={socket}",
        "--no-provisioner",
        "--no-resizer",
        "--no-capacity",
        kubeconfig=proxy.kubeconfig,
    )
    await eventually(socket.exists, "the socket")
    async with services.calling(socket, csi_pb2, "Controller") as call:
        yield call


def create(call, name, size, limit=0, **fields):
    fields = {"volume_capabilities": [MOUNT], "parameters": POOL} | fields
    return call(
        "CreateVolume",
        name=name,
        capacity_range={"required_bytes": size, "limit_bytes": limit},
        **fields,
    )


async def code_of(work):
    with pytest.raises(services.RpcError) as refusal:
        await work
    return refusal.value.code


async def test_a_volume_is_created_listed_expanded_and_deleted(cluster, call):
    await add_machine(cluster, ssd=100)
    node = await add_machine(cluster, ssd=10)
    there = {"segments": {TOPOLOGY_LABEL: node}}
    await submit(cluster, "left-to-the-sidecar", "1Gi", nodeName=node)
    where = {"accessibility_requirements": {"preferred": [there]}}
    volume = (await create(call, "any name/at all", GIB, **where)).volume
    assert (await create(call, "any name/at all", GIB)).volume == volume
    assert list(volumes_on(cluster, node)) == [volume.volume_id]
    assert volume.accessible_topology[0].segments == there["segments"]
    assert [each.volume for each in (await call("ListVolumes")).entries] == [volume]

    def expand(size):
        return call(
            "ControllerExpandVolume",
            volume_id=volume.volume_id,
            capacity_range={"required_bytes": size},
        )

    assert (await expand(3 * GIB - 1)).capacity_bytes == 3 * GIB
    assert await code_of(expand(11 * GIB)) == StatusCode.OUT_OF_RANGE
    capacity = await call("GetCapacity", parameters=POOL, accessible_topology=there)
    assert (capacity.available_capacity, capacity.maximum_volume_size.value) == (7 * GIB, 7 * GIB)
    assert await cluster.all(STORAGE_CAPACITIES) == []

    await cluster.until(NODE_STORAGES, node, lambda x: x.status.volume_groups[0].volumes)
    await cluster.kubectl("delete", "diskvolume", volume.volume_id)
    await cluster.until(NODE_STORAGES, node, lambda x: x.status.orphans)
    for _ in range(2):
        await call("DeleteVolume", volume_id=volume.volume_id)
    assert volumes_on(cluster, node) == {}
    await disks.no_disk_volumes(cluster)


async def test_refusals_carry_the_codes_that_the_sidecars_act_on(cluster, call):
    await add_machine(cluster, ssd=10)
    await create(call, "a", GIB)
    shared = {"mount": {}, "access_mode": {"mode": 5}}
    assert await code_of(create(call, "a", 2 * GIB)) == StatusCode.ALREADY_EXISTS
    assert await code_of(create(call, "b", 10 * GIB)) == StatusCode.RESOURCE_EXHAUSTED
    assert await code_of(create(call, "b", GIB + 1, GIB + 2)) == StatusCode.OUT_OF_RANGE
    assert (
        await code_of(create(call, "b", GIB, volume_capabilities=[shared]))
        == StatusCode.INVALID_ARGUMENT
    )
    assert await code_of(create(call, "b", GIB, parameters={})) == StatusCode.INVALID_ARGUMENT
    assert await code_of(create(call, "", GIB)) == StatusCode.INVALID_ARGUMENT
    assert len(await cluster.all(DISK_VOLUMES)) == 1


async def test_snapshots_and_copies(cluster, call):
    await cluster.create(DISK_POOLS, disks.pool("thin", "vg", thin={"pool": "tp"}))
    node = await add_machine(cluster, ssd=10, vg=10)
    await cluster.until(DISK_POOLS, "thin", lambda x: x.status.free.endswith("Gi"))
    thin = {"parameters": {"elbowroom.dev/pool": "thin"}}
    source = (await create(call, "a", 3 * GIB, **thin)).volume.volume_id
    thick = (await create(call, "thick", GIB)).volume.volume_id

    def snap(name, volume):
        return call("CreateSnapshot", name=name, source_volume_id=volume)

    snapshot = (await snap("s", source)).snapshot
    assert (snapshot.ready_to_use, snapshot.size_bytes) == (True, 3 * GIB)
    assert (await snap("s", source)).snapshot == snapshot
    listed = await call("ListSnapshots", source_volume_id=source)
    assert [each.snapshot for each in listed.entries] == [snapshot]
    assert len((await call("ListVolumes")).entries) == 2
    origin = {"volume_content_source": {"snapshot": {"snapshot_id": snapshot.snapshot_id}}}
    for work, code in (
        (snap("s", thick), StatusCode.ALREADY_EXISTS),
        (snap("t", thick), StatusCode.INVALID_ARGUMENT),
        (snap("t", "nothing"), StatusCode.NOT_FOUND),
        (snap("t", source), StatusCode.RESOURCE_EXHAUSTED),
        (create(call, "b", 3 * GIB, **origin), StatusCode.INVALID_ARGUMENT),
    ):
        assert await code_of(work) == code

    await call("DeleteSnapshot", snapshot_id=thick)
    # The status is written late, and before the snapshot it had the figure that is awaited below.
    await cluster.until(DISK_POOLS, "thin", lambda x: x.status.free.startswith("2."))
    await call("DeleteVolume", volume_id=source)
    await cluster.until(DISK_POOLS, "thin", lambda x: x.status.free.startswith("5."))
    copy = (await create(call, "b", 3 * GIB, **thin, **origin)).volume
    assert copy.content_source.snapshot.snapshot_id == snapshot.snapshot_id
    await call("DeleteSnapshot", snapshot_id=snapshot.snapshot_id)
    assert volumes_on(cluster, node).keys() == {"tp", thick, copy.volume_id}


async def test_a_name_is_free_as_soon_as_its_delete_is_answered(cluster, call, proxy):
    node = await add_machine(cluster, ssd=10)
    name = (await create(call, "a", GIB)).volume.volume_id
    forgetting = proxy.hold("DELETE", "/diskvolumes/")
    await call("DeleteVolume", volume_id=name)
    again = asyncio.create_task(create(call, "a", 2 * GIB))
    await eventually(lambda: forgetting.hits)
    assert list((await call("ListVolumes")).entries) == []
    forgetting.lift()
    assert (await again).volume.capacity_bytes == volumes_on(cluster, node)[name].size == 2 * GIB


async def test_only_a_copy_goes_to_another_node_than_the_schedulers(cluster, call):
    claims = [await cluster.create(CLAIMS, disks.claim(name, "1Gi")) for name in "ab"]
    first, second = (f"pvc-{claim.uid}" for claim in claims)
    small, large = [await add_machine(cluster, ssd=size) for size in (10, 100)]
    await disks.make_thin(cluster, large)
    await cluster.until(DISK_POOLS, "ssd", lambda x: x.status.free.startswith("19"))

    def selecting(*nodes):
        every = [{"segments": {TOPOLOGY_LABEL: node}} for node in nodes]
        return {"accessibility_requirements": {"requisite": every, "preferred": every}}

    too_large = create(call, first, 50 * GIB, **selecting(small, large))
    assert await code_of(too_large) == StatusCode.RESOURCE_EXHAUSTED
    await create(call, first, GIB, **selecting(large, small))
    origin = {"volume_content_source": {"volume": {"volume_id": first}}}
    await create(call, second, GIB, **selecting(small, large), **origin)
    records = await cluster.all(DISK_VOLUMES)
    assert {(x.spec.claim.name, x.spec.node) for x in records} == {("a", large), ("b", large)}


async def test_a_volume_that_was_retained_in_time_can_be_used_again(cluster, call):
    await add_machine(cluster, ssd=10)
    name = (await create(call, "a", GIB)).volume.volume_id
    record = await cluster.client.get(DISK_VOLUMES, name)
    spec = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"]}
    spec |= persistent_volume.location(name, record.spec, "ext4")
    await cluster.create(PERSISTENT_VOLUMES, {"metadata": {"name": name}, "spec": spec})
    assert await code_of(call("DeleteVolume", volume_id=name)) == StatusCode.FAILED_PRECONDITION
    await cluster.until(DISK_VOLUMES, name, lambda x: not x.spec.removal)
    size = {"required_bytes": 2 * GIB}
    grown = await call("ControllerExpandVolume", volume_id=name, capacity_range=size)
    assert grown.capacity_bytes == 2 * GIB


async def test_a_contents_snapshot_has_the_name_that_our_own_snapshotter_gives_it(cluster, call):
    await foreign_kinds.install(cluster)
    await cluster.create(DISK_POOLS, disks.pool("thin", "vg", thin={"pool": "tp"}))
    await add_machine(cluster, ssd=10, vg=10)
    await cluster.until(DISK_POOLS, "thin", lambda it: it.status.free.endswith("Gi"))
    thin = {"parameters": {"elbowroom.dev/pool": "thin"}}
    source = (await create(call, "a", GIB, **thin)).volume.volume_id
    await foreign_kinds.create_snapshot(cluster, "snapcontent-1", {"volumeHandle": source})
    content = await cluster.client.get(SNAPSHOT_CONTENTS, "snapcontent-1")
    reply = await call("CreateSnapshot", name="snapshot-1", source_volume_id=source)
    assert reply.snapshot.snapshot_id == f"snap-{content.uid}"
