"""Behaviour that needs several parts, in a whole sandbox and under the chart's permissions."""

from pathlib import Path

import pytest

from elbowroom.api.diskpool import DISK_POOLS
from elbowroom.api.diskvolume import DISK_VOLUMES
from elbowroom.api.headroom import HEADROOMS
from elbowroom.api.nodegroup import NODE_GROUPS
from elbowroom.api.podrange import POD_RANGES
from elbowroom.kube import meta, yamltext
from elbowroom.kube.objects.cluster import NAMESPACES
from elbowroom.kube.objects.pod import PODS
from elbowroom.kube.objects.secret import SECRETS
from elbowroom.kube.objects.storage import STORAGE_CLASSES
from elbowroom.sandbox import cluster as sandbox_cluster
from elbowroom.sandbox.layout import SandboxLayout
from tests.support import chart, disks, ranges
from tests.support.cluster import Cluster
from tests.support.waiting import eventually

pytestmark = pytest.mark.e2e

EXAMPLES = Path(__file__).parents[2] / "examples"
NAMESPACE = "elbowroom"


@pytest.fixture
async def sandbox(kube_bin, tmp_path):
    async with (
        sandbox_cluster.running(SandboxLayout(tmp_path / "box"), kube_bin) as running,
        running.plane.connect() as client,
    ):
        await client.create(POD_RANGES, ranges.pod_range("pods", "10.1.0.0/16"))
        cluster = Cluster(running.plane, client, tmp_path)
        await confine_the_operator(cluster)
        yield cluster
    log = (running.layout.logs / "operator.log").read_text()
    assert not [line for line in log.splitlines() if "Traceback" in line or "forbidden" in line]


async def confine_the_operator(cluster):
    """Restart the operator as the chart would: in its own namespace, with its ServiceAccount."""
    plane, client = cluster.plane, cluster.client
    administrator = plane.processes["operator"]
    administrator.kill()
    await client.create(NAMESPACES, {"metadata": {"name": NAMESPACE}})
    keys = (await client.get(SECRETS, "cloudstack", "kube-system")).data
    await client.create(SECRETS, ranges.manifest(SECRETS, "cloudstack", NAMESPACE, data=keys))
    objects = await chart.render(*chart.enabling(*chart.PARTS), namespace=NAMESPACE)
    rights = [x for name, x in objects.items() if "Role" in name or "ServiceAccount" in name]
    applied = await cluster.kubectl("create", "-f", "-", stdin=yamltext.dump_all(rights))
    assert applied.code == 0, applied
    token = (await cluster.kubectl("create", "token", "elbowroom", "-n", NAMESPACE)).out.strip()
    kubeconfig = plane.write_kubeconfig(cluster.folder / "confined", {"token": token})
    command = [word for word in administrator.command if not word.startswith("--kubeconfig")]
    plane.run("operator", *command, f"--kubeconfig={kubeconfig}", f"--namespace={NAMESPACE}")


async def add_node(sandbox, disk):
    added = await sandbox.elbowroom(
        "sandbox", "add-nodes", "1", "--dir", sandbox.folder / "box", "--disk", disk
    )
    assert added.code == 0, added


async def doctor_finds_nothing(sandbox):
    result = await sandbox.elbowroom("doctor")
    assert (result.code, result.out) == (0, "No finding.\n")


async def test_headroom_asks_for_a_node_while_volumes_use_up_the_disk(sandbox):
    def disk_is(status):
        def holds(headroom):
            condition = meta.find_condition(headroom.status.conditions, "DiskAvailable")
            return condition and condition.status == status

        return sandbox.until(HEADROOMS, "spare", holds)

    async def probes():
        return [pod for pod in await sandbox.all(PODS, NAMESPACE) if pod.spec.volumes]

    async def probe_is_unschedulable():
        return any(pod.unschedulable for pod in await probes())

    async def no_probe():
        return not await probes()

    await add_node(sandbox, "ssd=10Gi")
    spec = {
        "placeholder": {"requests": {"cpu": "1"}},
        "size": {"replicas": 1},
        "disk": {"pool": "ssd", "size": "6Gi", "nodes": 1},
    }
    await sandbox.create(HEADROOMS, ranges.manifest(HEADROOMS, "spare", spec=spec))
    await disk_is("True")
    await disks.submit(sandbox, "db", "5Gi")
    await disks.node_running(sandbox, "db")
    await disk_is("False")
    await eventually(probe_is_unschedulable)
    await add_node(sandbox, "ssd=10Gi")
    await disk_is("True")
    await eventually(no_probe)
    assert [each.spec.claim.name for each in await sandbox.all(DISK_VOLUMES)] == ["db-0"]
    await doctor_finds_nothing(sandbox)


async def test_a_node_groups_data_disk_serves_volumes_and_keeps_its_node(sandbox):
    assert (await sandbox.kubectl("apply", "-f", EXAMPLES / "node-group.yaml")).code == 0
    await sandbox.until(
        DISK_POOLS, "ssd", lambda it: (it.status.nodes, it.status.size) == (3, "600Gi")
    )
    await sandbox.create(STORAGE_CLASSES, disks.storage_class("ssd"))
    await disks.submit(sandbox, "db", "150Gi")
    holder = await disks.node_running(sandbox, "db")
    await sandbox.until(NODE_GROUPS, "workers", lambda it: it.status.ready_replicas == 3)
    await doctor_finds_nothing(sandbox)
    await sandbox.kubectl("scale", "nodegroup", "workers", "--replicas=0")

    def only_volumes_hold_it_up(group):
        ready = meta.find_condition(group.status.conditions, "Ready")
        return ready.reason == "LocalVolumes" and group.status.replicas == 1

    await sandbox.until(NODE_GROUPS, "workers", only_volumes_hold_it_up)
    assert await disks.node_running(sandbox, "db") == holder
