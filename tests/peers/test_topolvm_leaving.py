"""docs/how-to/migrate-from-topolvm.md for three nodes of the real TopoLVM, on simulated LVM."""

import tempfile
from pathlib import Path

import pytest

from elbowroom.api.diskpool import DISK_POOLS, DRIVER
from elbowroom.api.nodestorage import NODE_STORAGES
from elbowroom.kube.objects.cluster import CRDS
from elbowroom.kube.objects.node import HOSTNAME_LABEL, NODES
from elbowroom.kube.objects.pod import PODS
from elbowroom.kube.objects.storage import PERSISTENT_VOLUMES, STORAGE_CLASSES
from elbowroom.kube.objects.workloads import PRIORITY_CLASSES
from tests.support import disks, topolvm
from tests.support.topolvm import kubectl

pytestmark = [pytest.mark.e2e, pytest.mark.peer(*topolvm.PEERS), pytest.mark.timeout(900)]
CLASS = "topolvm-provisioner"
LVMD = {"lvmd": {"deviceClasses": [{"name": "ssd", "volume-group": "ssd", "default": True}]}}


@pytest.fixture
async def peer(whole_plane, cluster):
    values = topolvm.with_extender(whole_plane) | LVMD
    async with topolvm.installed(whole_plane, cluster.client, values) as peer:
        whole_plane.start_scheduler(peer.extenders)
        yield peer


@pytest.fixture
async def agents(cluster, peer):
    """TopoLVM likes the first best, and has no room on the last: it keeps 10 GiB spare."""
    with tempfile.TemporaryDirectory() as folder:
        agents = [disks.OwnAgent(cluster, Path(folder), gib) for gib in (500, 30, 10)]
        try:
            for number, each in enumerate(agents, 1):
                await topolvm.add_node(cluster, each.name, number)
                await peer.start_node(each.name, each.host.lvm)
                each.start()
            yield agents
        finally:
            for each in agents:
                await each.kill()


async def leave(cluster, peer, agent):
    await cluster.until(
        NODE_STORAGES, agent.name, lambda it: len(it.status.unmanaged) == len(agent.volumes)
    )
    await topolvm.drain(cluster, agent.name)
    await topolvm.remove_plugin_pod(cluster, agent.name)
    await peer.stop_node(agent.name)
    adopted = await cluster.elbowroom(
        "disks", "adopt", "--from=topolvm", "-y", "--node", agent.name
    )
    assert adopted.code == 0, adopted
    await kubectl(cluster, "uncordon", agent.name)


async def test_topolvm_works_until_the_last_node_and_leaves_nothing_behind(cluster, peer, agents):
    first, second, empty = agents
    await cluster.create(DISK_POOLS, disks.pool("ssd", "ssd"))
    await cluster.start_operator("--parts=disks").until_leading()
    for name, agent in (("a", first), ("b", second)):
        here = {HOSTNAME_LABEL: agent.name}
        await disks.submit(cluster, name, "1Gi", storage_class=CLASS, nodeSelector=here)
        await disks.node_running(cluster, name)

    await leave(cluster, peer, first)
    await disks.submit(cluster, "c", "1Gi", storage_class=CLASS)
    await cluster.until(PODS, "c", lambda it: it.status.phase == "Running", "default", 120)
    assert (len(first.volumes), len(second.volumes)) == (1, 2)
    await leave(cluster, peer, second)
    await leave(cluster, peer, empty)

    # Helm cannot merge the chart's Service with the URL that the webhook has here.
    await kubectl(cluster, "delete", "mutatingwebhookconfiguration", "topolvm-hook")
    await kubectl(cluster, "annotate", "storageclass", CLASS, "helm.sh/resource-policy=keep")
    without_classes = ("--reuse-values", "--set-json", "storageClasses=[]")
    await peer.helm("upgrade", "topolvm", peer.chart, *without_classes)
    await peer.helm("uninstall", "topolvm")
    peer.stop()
    await cluster.until_gone(CRDS, "logicalvolumes.topolvm.io")
    assert await cluster.client.find(PRIORITY_CLASSES, "topolvm") is None
    assert (await cluster.client.get(STORAGE_CLASSES, CLASS)).provisioner == DRIVER
    drivers = [each.spec.csi.driver for each in await cluster.all(PERSISTENT_VOLUMES)]
    assert (drivers, len(first.volumes), len(second.volumes)) == ([DRIVER] * 3, 1, 2)
    await cluster.client.delete(NODES, await cluster.client.get(NODES, empty.name))
    await cluster.until_gone(NODES, empty.name)
