"""Taking over TopoLVM's volumes, and plain ones."""

import contextlib
import itertools

import pytest

from elbowroom.api.diskpool import DISK_POOLS, DRIVER, POOL_PARAMETER, TOPOLOGY_LABEL
from elbowroom.api.diskvolume import DISK_VOLUMES
from elbowroom.api.nodestorage import NODE_STORAGES
from elbowroom.kube.objects.node import NODES
from elbowroom.kube.objects.pod import PODS
from elbowroom.kube.objects.storage import CLAIMS, CSI_NODES, PERSISTENT_VOLUMES, STORAGE_CLASSES
from elbowroom.sandbox.disks.state import Filesystem
from elbowroom.storage.admin import change_driver, journal, shared_steps
from elbowroom.storage.admin.migration import Migration
from elbowroom.storage.admin.storage_state import StorageState
from tests.support import disks, foreign_kinds
from tests.support.commands import assert_could_not_run
from tests.support.disks import GIB, bound
from tests.support.foreign_kinds import LOGICAL_VOLUMES, TOPOLVM
from tests.support.waiting import eventually

pytestmark = [pytest.mark.e2e, pytest.mark.usefixtures("operator")]
ADOPT = ("disks", "adopt", "--from=topolvm")


async def foreign_lv(cluster, own, name):
    own.host.lvm.run("lvcreate", "-n", name, "-L", f"{GIB}b", "--addtag", "theirs", "ssd")
    volume = own.volumes[name]
    volume.filesystem, volume.content = Filesystem("ext4", GIB), "precious"
    await cluster.until(
        NODE_STORAGES, own.name, lambda x: name in [lv.name for lv in x.status.unmanaged]
    )
    return volume


@pytest.fixture
async def theirs(cluster, own):
    """The PersistentVolume's name and the logical volume of TopoLVM's claim `data`."""
    await foreign_kinds.install(cluster)
    await cluster.create(STORAGE_CLASSES, foreign_kinds.topolvm_class("old"))
    name, lv = await foreign_kinds.topolvm_volume(cluster, own.name, "data", "1Gi", "old")
    yield name, await foreign_lv(cluster, own, lv)
    for entry in await journal.read(cluster.client):
        await journal.drop(cluster.client, entry)


async def node_plugin(cluster, name, driver=TOPOLVM):
    """Write what topolvm-node and the kubelet write once it runs. Return the CSINode."""
    capacities = {f"capacity.{driver}/{each}": str(GIB) for each in ("00default", "ssd")}
    marks = {"finalizers": [f"{driver}/node"], "annotations": capacities}
    await cluster.client.patch(NODES, await cluster.client.get(NODES, name), {"metadata": marks})
    drivers = {"drivers": [{"name": driver, "nodeID": name}]}
    return await cluster.create(CSI_NODES, {"metadata": {"name": name}, "spec": drivers})


async def marks_on(cluster, node):
    metadata = (await cluster.client.get(NODES, node)).metadata
    return [x for x in (*metadata.finalizers, *metadata.annotations) if "topolvm" in x]


async def state(cluster, name, lv):
    """Return everything that shows which driver owns the volume."""
    volume = await cluster.client.get(PERSISTENT_VOLUMES, name)
    record = await cluster.client.get(LOGICAL_VOLUMES, name)
    return {
        "spec": volume.spec,
        "going": volume.terminating or change_driver.IN_TRANSIT in volume.metadata.annotations,
        "class": (await cluster.client.get(STORAGE_CLASSES, "old")).parameters,
        "their record": (record.uid, record.spec, record.metadata.finalizers),
        "our record": await cluster.client.find(DISK_VOLUMES, name) is not None,
        "journal": [each.phase for each in await journal.read(cluster.client)],
        "lv": (list(lv.tags), lv.content),
    }


async def test_a_volume_is_adopted_used_expanded_and_given_back(cluster, own, theirs):
    name, lv = theirs
    plugin = await node_plugin(cluster, own.name)
    pod = await cluster.create(PODS, disks.pod("p", "data", nodeName=own.name))
    before = await state(cluster, name, lv)
    assert_could_not_run(await cluster.elbowroom(*ADOPT, "--yes"), "TopoLVM runs on node")
    preview = await cluster.elbowroom(*ADOPT, "--dry-run")
    assert (preview.code, "blocked: pod default/p uses claim" in preview.out) == (1, True)
    assert await state(cluster, name, lv) == before

    await cluster.client.delete(CSI_NODES, plugin)
    await cluster.client.delete(PODS, pod, grace_seconds=0)
    adopted = await cluster.elbowroom(*ADOPT, "--node", own.name, "--yes")
    assert adopted.code == 0, adopted
    assert await bound(cluster, "data") == name
    spec = (await cluster.client.get(PERSISTENT_VOLUMES, name)).spec
    assert (spec.csi.driver, spec.persistent_volume_reclaim_policy) == (DRIVER, "Delete")
    [term] = (await cluster.client.get(STORAGE_CLASSES, "old")).allowed_topologies
    assert term.match_label_expressions[0].key == TOPOLOGY_LABEL
    assert await marks_on(cluster, own.name) == []
    assert not (await cluster.client.get(LOGICAL_VOLUMES, name)).metadata.finalizers
    await own.stage(name)
    await own.kubelet("NodeUnstageVolume", name)
    claim = await cluster.client.get(CLAIMS, "data", "default")
    await cluster.client.patch(CLAIMS, claim, disks.request("2Gi"))
    await cluster.until(PERSISTENT_VOLUMES, name, lambda x: x.capacity == 2 * GIB)

    assert (await cluster.elbowroom(*ADOPT, "--undo", "--yes")).code == 0
    before["spec"].capacity["storage"] = before["their record"][1].size = "2Gi"
    assert (await state(cluster, name, lv), await bound(cluster, "data")) == (before, name)


async def test_a_node_without_volumes_is_released_once_topolvm_has_stopped_there(cluster):
    others = {"finalizers": ["example.test/keep"], "annotations": {"example.test/note": "kept"}}
    await cluster.create(NODES, {"metadata": {"name": "empty"} | others})
    plugin = await node_plugin(cluster, "empty", "topolvm.cybozu.com")
    node = await cluster.client.get(NODES, "empty")
    finalizers = [*node.metadata.finalizers, *others["finalizers"]]
    await cluster.client.patch(NODES, node, {"metadata": {"finalizers": finalizers}})
    early = await cluster.elbowroom(*ADOPT, "--yes")
    assert "node empty keeps TopoLVM's finalizer" in early.out
    assert len(await marks_on(cluster, "empty")) == 3

    await cluster.client.delete(CSI_NODES, plugin)
    assert (await cluster.elbowroom(*ADOPT, "--yes")).code == 0
    left = (await cluster.client.get(NODES, "empty")).metadata
    assert await marks_on(cluster, "empty") == []
    assert list(left.finalizers) == others["finalizers"]
    assert others["annotations"].items() <= left.annotations.items()


@pytest.mark.parametrize(("device_class", "flags"), [("SSD", ()), ("", ("--pool=ssd",))])
async def test_an_option_class_goes_to_the_pool_that_import_names_after_it(
    cluster, theirs, device_class, flags
):
    name, _ = theirs
    await cluster.create(DISK_POOLS, disks.pool("ssd-two-copies", "ssd", raid1={}))
    spec = {"deviceClass": device_class, "lvcreateOptionClass": "two_copies"}
    record = await cluster.client.get(LOGICAL_VOLUMES, name)
    await cluster.client.patch(LOGICAL_VOLUMES, record, {"spec": spec})
    unused = foreign_kinds.topolvm_class("unused")
    unused["parameters"]["topolvm.io/lvcreate-option-class"] = "two_copies"
    await cluster.create(STORAGE_CLASSES, unused)
    adopted = await cluster.elbowroom(*ADOPT, *flags, "--yes")
    assert adopted.code == 0, adopted
    classes = [await cluster.client.get(STORAGE_CLASSES, each) for each in ("old", "unused")]
    pools = {each.parameters[POOL_PARAMETER] for each in classes}
    assert pools == {(await cluster.client.get(DISK_VOLUMES, name)).spec.pool} == {"ssd-two-copies"}


class Killed(BaseException):
    pass


async def run(cluster, *, undo, writes=None):
    """Run the plan, and crash after `writes` writes. Return whether it got to the end."""
    count = itertools.count()

    @contextlib.contextmanager
    def gate():
        if next(count) == writes:
            raise Killed
        yield

    client = cluster.client.gated(gate)

    async def unblocked():
        """Plan again: the agent's report can lag behind the last adoption or its undoing."""
        migration = Migration(client, await StorageState.load(client), None)
        await migration.load()
        plan = migration.plan_undo() if undo else await migration.plan_adoption(None)
        return None if plan.blockers else plan

    plan = await eventually(unblocked)
    with contextlib.suppress(Killed):
        for step in plan.steps:
            await step.run()
        return True
    return False


@pytest.mark.timeout(600)
async def test_either_direction_is_cut_off_at_each_write_and_resumed_or_reversed(
    cluster, own, theirs, monkeypatch
):
    monkeypatch.setattr(shared_steps, "_POLL_SECONDS", 0.01)
    name, lv = theirs

    async def go(undo):
        await run(cluster, undo=undo)
        return await state(cluster, name, lv)

    ends = {True: await state(cluster, name, lv), False: await go(undo=False)}
    assert (ends[False]["spec"].csi.driver, ends[False]["lv"][1]) == (DRIVER, "precious")
    for undo, then in itertools.product((True, False), repeat=2):
        for writes in itertools.count(1):
            assert await go(not undo) == ends[not undo]
            if await run(cluster, undo=undo, writes=writes):
                break
            assert await go(then) == ends[then], (undo, writes, then)
        assert writes > 12
    assert await bound(cluster, "data") == name


async def test_a_plain_volume_is_adopted_under_any_name_and_given_back(cluster, own):
    lv = await foreign_lv(cluster, own, "My_Data")
    adopt = ("disks", "adopt", f"--node={own.name}", "--lv=ssd/My_Data", "--yes")
    lv.in_use = True
    refused = await cluster.elbowroom(*adopt, "--claim=default/data")
    assert (refused.code, "mounted or open" in refused.err, lv.tags) == (2, True, ["theirs"])
    lv.in_use = False
    assert (await cluster.elbowroom(*adopt, "--claim=default/data")).code == 0
    name = await bound(cluster, "data")
    await own.stage(name)
    await own.kubelet("NodeUnstageVolume", name)
    assert_could_not_run(await cluster.elbowroom(*adopt, "--claim=default/b"), "belongs to")
    assert (await cluster.elbowroom(*adopt, "--undo")).code == 0
    assert (lv.tags, lv.content, await cluster.all(PERSISTENT_VOLUMES)) == (
        ["theirs"],
        "precious",
        [],
    )
