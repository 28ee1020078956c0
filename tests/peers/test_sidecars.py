"""The Controller service beside the stock sidecars, with the documented flags and role."""

import contextlib

import pytest

from elbowroom.api.diskpool import TOPOLOGY_LABEL
from elbowroom.api.diskvolume import DISK_VOLUMES, IoLimits
from elbowroom.kube import quantity
from elbowroom.kube.managers import managers_of
from elbowroom.kube.objects.cluster import EVENTS
from elbowroom.kube.objects.pod import PODS
from elbowroom.kube.objects.storage import (
    ATTRIBUTES_CLASSES,
    CLAIMS,
    PERSISTENT_VOLUMES,
    STORAGE_CAPACITIES,
    STORAGE_CLASSES,
)
from elbowroom.storage.controllers import copy_sources
from tests.storage.conftest import short_folder, ssd
from tests.support import disks, io_limits, sidecars, snapshot_controller
from tests.support.disks import (
    GIB,
    add_machine,
    bound,
    clone_of,
    node_running,
    resize_claim,
    submit,
    volumes_on,
)
from tests.support.foreign_kinds import from_snapshot
from tests.support.snapshot_controller import SNAPSHOTS, peer_running
from tests.support.waiting import eventually

SIDECARS = ("csi-provisioner", "csi-resizer", "csi-snapshotter")
__all__ = ["short_folder", "ssd"]
pytestmark = [
    pytest.mark.peer(*SIDECARS, *snapshot_controller.PEERS),
    pytest.mark.e2e,
    pytest.mark.timeout(600),
]


@pytest.fixture
async def beside(cluster, ssd, short_folder):
    """Runs the operator's pod."""
    socket = short_folder / "csi.sock"

    @contextlib.asynccontextmanager
    async def pod(own_loops=False, stock_capacity=False):
        role = disks.EXAMPLES / "disk-sidecar-rbac.yaml"
        assert (await cluster.kubectl("apply", "-f", role)).code == 0
        flags = {name: sidecars.arguments(name, socket) for name in sidecars.ARGUMENTS}
        if own_loops:
            flags["operator"] = [f"--csi-socket={socket}"]
        if stock_capacity:
            flags["operator"] += ["--no-capacity"]
            flags["csi-provisioner"] += ["--enable-capacity", "--capacity-ownerref-level=-1"]
        operator = await disks.operator_under_example_role(cluster, *flags["operator"])
        await eventually(socket.exists, "the socket")
        account = {
            "kubeconfig": await cluster.kubeconfig_of("elbowroom"),
            "env": {"NAMESPACE": "kube-system"},
        }
        with contextlib.ExitStack() as stack:
            running = [
                stack.enter_context(peer_running(cluster, name, *flags[name], **account))
                for name in SIDECARS
            ]
            yield
        assert [each.name for each in running if "is forbidden" in each.log.read_text()] == []
        assert await operator.stop() == 0

    async with snapshot_controller.running(cluster):
        yield pod


async def grown(cluster, name, size):
    await resize_claim(cluster, name, f"{size}Gi")
    return await cluster.until(
        CLAIMS,
        name,
        lambda it: it.capacity == size * GIB and not it.status.allocated_resource_statuses,
        "default",
    )


async def start_copy(cluster, name, size, origin):
    await cluster.create(CLAIMS, disks.claim(name, size, dataSource=origin))
    await cluster.create(PODS, disks.pod(name, name))


async def assert_one_volume_each(cluster, *nodes):
    wanted = sorted(f"pvc-{claim.uid}" for claim in await cluster.all(CLAIMS))
    made = [name for node in nodes for name in volumes_on(cluster, node)]
    assert sorted(name for name in made if name != "tp" and "snap-" not in name) == wanted
    assert sorted(each.name for each in await cluster.all(PERSISTENT_VOLUMES)) == wanted


async def delete_everything(cluster, *nodes):
    async def all_gone():
        return not await cluster.all(PERSISTENT_VOLUMES) and not await cluster.all(SNAPSHOTS)

    await cluster.kubectl("delete", "pods,pvc,volumesnapshots", "--all", "--wait=false")
    await eventually(all_gone)
    await disks.no_disk_volumes(cluster)
    assert {name for node in nodes for name in volumes_on(cluster, node)} <= {"tp"}


async def test_provision_restore_clone_grow_and_delete(cluster, beside):
    async with beside():
        home = await add_machine(cluster, ssd=20)
        await disks.make_thin(cluster, home)
        await submit(cluster, "a", "2Gi")
        await node_running(cluster, "a")
        source = await bound(cluster, "a-0")
        snapshot = (await snapshot_controller.take(cluster, "s", "a-0")).status.snapshot_handle

        # The scheduler prefers this node, and knows nothing of a copy's source.
        other = await add_machine(cluster, cpu="64", ssd=500)
        await cluster.create(PODS, disks.pod("busy", cpu="3", nodeName=home))
        await start_copy(cluster, "restored", "3Gi", from_snapshot("s"))
        await start_copy(cluster, "clone", "2Gi", clone_of("a-0"))
        for name, origin, size in (("restored", snapshot, 3), ("clone", source, 2)):
            assert await node_running(cluster, name) == home
            copy = volumes_on(cluster, home)[await bound(cluster, name)]
            assert f"elbowroom.dev/copy-of={origin}" in copy.tags
            assert copy.filesystem.size == size * GIB

        await resize_claim(cluster, "a-0", "100Gi")
        await cluster.event("a-0", "VolumeResizeFailed", f"needs 98Gi more, and node {home}")
        claim = await grown(cluster, "a-0", 4)
        assert volumes_on(cluster, home)[source].filesystem.size == 4 * GIB
        await cluster.create(
            STORAGE_CLASSES, disks.storage_class("now", volumeBindingMode="Immediate")
        )
        await cluster.create(CLAIMS, disks.claim("raw", "1Gi", "now", volumeMode="Block"))
        raw = await bound(cluster, "raw")
        await grown(cluster, "raw", 2)
        assert volumes_on(cluster, other)[raw].size == 2 * GIB

        await assert_one_volume_each(cluster, home, other)
        volume = await cluster.client.get(PERSISTENT_VOLUMES, source)
        writers = [
            await managers_of(cluster.client, PERSISTENT_VOLUMES, volume, "spec", "csi"),
            await managers_of(cluster.client, CLAIMS, claim, "status", "allocatedResources"),
        ]
        assert list(map(set, writers)) == [{"csi-provisioner"}, {"csi-resizer"}]
        await delete_everything(cluster, home, other)


async def test_a_volume_waits_for_room_on_a_node_that_its_pod_can_run_on(cluster, beside):
    async with beside():
        small = await add_machine(cluster, labels={"wanted": "yes"}, ssd=10)
        large = await add_machine(cluster, ssd=100)
        await submit(cluster, "p", "6Gi", "6Gi", nodeSelector={"wanted": "yes"})

        async def refused():
            about = f"node {small} has 4Gi free"
            return [x for x in await cluster.all(EVENTS) if about in x.message]

        await eventually(refused)
        assert (len(volumes_on(cluster, small)), volumes_on(cluster, large)) == (1, {})
        await delete_everything(cluster, small, large)


async def test_limits_are_set_and_changed_by_class(cluster, beside):
    async with beside():
        node = await add_machine(cluster, ssd=10)
        await cluster.create(STORAGE_CLASSES, io_limits.storage_class("slow", write_iops="200"))
        for name, value in (("gold", "5000"), ("silver", "500"), ("typo", "many")):
            made = io_limits.attributes_class(name, read_iops=value)
            await cluster.create(ATTRIBUTES_CLASSES, made)
        claim = disks.claim("a", "1Gi", "slow", volumeAttributesClassName="gold")
        await cluster.create(CLAIMS, claim)
        await cluster.create(PODS, disks.pod("a", "a"))
        await node_running(cluster, "a")
        name = await bound(cluster, "a")
        assert (await cluster.client.get(DISK_VOLUMES, name)).spec.io_limits == IoLimits(5000, 200)
        await io_limits.set_class(cluster, "a", "typo")
        found = await io_limits.has_class(cluster, "a", "gold", "typo", "Infeasible")
        assert "'many' is not a whole number" in found["ModifyVolumeError"]
        await io_limits.set_class(cluster, "a", "silver")
        assert await io_limits.has_class(cluster, "a", "silver") == {}
        assert volumes_on(cluster, node)[name].io_max == IoLimits(500, 200)
        pv = await cluster.client.get(PERSISTENT_VOLUMES, name)
        field = "spec", "volumeAttributesClassName"
        assert set(await managers_of(cluster.client, PERSISTENT_VOLUMES, pv, *field)) == {
            "csi-resizer"
        }
        await delete_everything(cluster, node)


async def test_the_scheduler_follows_the_capacity_that_the_provisioner_publishes(cluster, beside):
    async with beside(stock_capacity=True):
        nodes = [await add_machine(cluster, ssd=size) for size in (10, 100)]

        async def published():
            found = await cluster.all(STORAGE_CAPACITIES)
            offers = sorted(
                (
                    x.node_topology.match_labels[TOPOLOGY_LABEL],
                    quantity.value(x.maximum_volume_size),
                )
                for x in found
            )
            return offers == sorted(zip(nodes, (10 * GIB, 100 * GIB), strict=True))

        await eventually(published, seconds=180)
        await submit(cluster, "p", "50Gi")
        assert await node_running(cluster, "p") == nodes[1]


async def test_sidecars_beside_our_own_loops_make_no_second_volume(cluster, beside):
    """As when the operator's `--no-` flags are forgotten."""
    async with beside(own_loops=True):
        nodes = [await add_machine(cluster, ssd=20) for _ in range(2)]
        await disks.make_thin(cluster, nodes[0])
        for name in "abc":
            await submit(cluster, name, "1Gi", "2Gi")
        for name in "abc":
            await node_running(cluster, name)
        await grown(cluster, "a-0", 3)
        content = await snapshot_controller.take(cluster, "s", "a-0")
        await start_copy(cluster, "restored", "3Gi", from_snapshot("s"))
        await node_running(cluster, "restored")
        await assert_one_volume_each(cluster, *nodes)
        taken = [each.name for each in await cluster.all(DISK_VOLUMES) if each.spec.snapshot]
        assert taken == [content.status.snapshot_handle]
        await delete_everything(cluster, *nodes)


async def test_the_operator_takes_over_what_the_sidecars_made(cluster, beside):
    async with beside():
        node = await add_machine(cluster, ssd=20)
        await disks.make_thin(cluster, node)
        await submit(cluster, "a", "1Gi")
        await node_running(cluster, "a")
        await snapshot_controller.take(cluster, "s", "a-0")
        await start_copy(cluster, "clone", "1Gi", clone_of("a-0"))
        await node_running(cluster, "clone")
    await disks.operator_under_example_role(cluster)
    await start_copy(cluster, "restored", "1Gi", from_snapshot("s"))
    await node_running(cluster, "restored")
    claim = await grown(cluster, "a-0", 2)
    assert copy_sources.PROVISIONER_FINALIZERS[CLAIMS.kind] in claim.metadata.finalizers
    await delete_everything(cluster, node)
