"""Manifests for disks, and simulated machines to put them on."""

import asyncio
import itertools
from pathlib import Path

from elbowroom.api.diskpool import DISK_POOLS, TOPOLOGY_LABEL
from elbowroom.api.diskvolume import DISK_VOLUMES
from elbowroom.api.nodestorage import NODE_STORAGES
from elbowroom.kube.objects.node import NODES
from elbowroom.kube.objects.pod import PODS
from elbowroom.kube.objects.storage import CLAIMS
from elbowroom.rpc import csi_pb2, services
from elbowroom.sandbox.disks import pools
from elbowroom.sandbox.disks.host import SimulatedHost
from elbowroom.sandbox.disks.machines import machine_folder
from elbowroom.sandbox.machines.registration import Machine, node_manifest
from elbowroom.storage.agent import main as agent
from tests.support.ranges import manifest
from tests.support.waiting import eventually

GIB = 2**30
EXAMPLES = Path(__file__).parents[2] / "examples"
_numbers = itertools.count(1)


def pool(name, group, **spec):
    return manifest(DISK_POOLS, name, spec={"volumeGroups": [{"name": group}], **spec})


def storage_class(name, pool="ssd", fs_type=None, **fields):
    made = pools.storage_class(name, pool) | fields
    if fs_type:
        made["parameters"]["csi.storage.k8s.io/fstype"] = fs_type
    return made


def request(size):
    return {"spec": {"resources": {"requests": {"storage": size}}}}


def claim(name, size, storage_class="ssd", **spec):
    common = {"storageClassName": storage_class, "accessModes": ["ReadWriteOnce"]}
    return manifest(CLAIMS, name, "default", spec=common | request(size)["spec"] | spec)


def clone_of(name):
    return {"kind": "PersistentVolumeClaim", "name": name}


def pod(name, *claims, cpu="0", **spec):
    volumes = [
        {"name": f"v{i}", "persistentVolumeClaim": {"claimName": x}} for i, x in enumerate(claims)
    ]
    container = {
        "name": "app",
        "image": "example.test/app:1",
        "resources": {"requests": {"cpu": cpu}},
    }
    common = {"containers": [container], "volumes": volumes, "terminationGracePeriodSeconds": 1}
    return manifest(PODS, name, "default", spec=common | spec)


async def add_machine(cluster, cpu="4", labels=None, **gibibytes):
    """Add a Ready node under the simulated kubelet, with a volume group for each keyword."""
    number = next(_numbers)
    groups = {name: int(size * GIB) for name, size in gibibytes.items()}
    body = node_manifest(number, Machine(cpu, labels=labels or {}, volume_groups=groups))
    made = await cluster.create(NODES, body | {"spec": {"podCIDR": f"10.1.{number}.0/24"}})
    await pools.until_counted(cluster.client, [made])
    await cluster.until(NODES, made.name, lambda node: node.ready and not node.spec.taints)
    return made.name


async def operator_under_example_role(cluster, *flags):
    """Start an operator with the example RBAC, so that the test shows it to be enough."""
    roles = [x for name in ("operator", "disk") for x in ("-f", EXAMPLES / f"{name}-rbac.yaml")]
    assert (await cluster.kubectl("apply", *roles)).code == 0
    kubeconfig = await cluster.kubeconfig_of("elbowroom")
    operator = cluster.start_operator("--parts=disks", *flags, kubeconfig=kubeconfig)
    return await operator.until_leading()


async def make_thin(cluster, node):
    thin = {"spec": {"thin": {"pool": "tp", "overcommit": 2}}}
    await cluster.client.patch(DISK_POOLS, await cluster.client.get(DISK_POOLS, "ssd"), thin)
    await cluster.until(NODE_STORAGES, node, lambda x: x.status.volume_groups[0].thin_pools)


async def resize_claim(cluster, name, size):
    found = await cluster.client.get(CLAIMS, name, "default")
    await cluster.client.patch(CLAIMS, found, request(size))


def volumes_on(cluster, node):
    """Return the LVs that the simulated machine's LVM really holds."""
    file = machine_folder(cluster.plane.kubeconfig.parent, node) / "disks.json"
    groups = SimulatedHost({}, file).lvm.groups.values()
    return {name: volume for group in groups for name, volume in group.volumes.items()}


async def submit(cluster, name, *sizes, storage_class="ssd", **spec):
    """Create a pod with one PVC for each size, named NAME-0 and so on."""
    names = [f"{name}-{index}" for index in range(len(sizes))]
    for each, size in zip(names, sizes, strict=True):
        await cluster.create(CLAIMS, claim(each, size, storage_class))
    return await cluster.create(PODS, pod(name, *names, **spec))


async def node_running(cluster, name):
    found = await cluster.until(PODS, name, lambda x: x.status.phase == "Running", "default")
    return found.spec.node_name


async def bound(cluster, name):
    """Wait until the PVC is bound, and return its PV's name."""
    found = await cluster.until(CLAIMS, name, lambda x: x.status.phase == "Bound", "default")
    return found.spec.volume_name


async def no_disk_volumes(cluster):
    async def none():
        return not await cluster.all(DISK_VOLUMES)

    await eventually(none)


class FaultyHost(SimulatedHost):
    """`before` and `after` see each command that changes something, and may raise or wait."""

    def __init__(self, groups):
        super().__init__(groups)
        self.commands = []
        self.before = self.after = lambda command: None

    async def run(self, *command):
        if command[:2] == ("lvm", "fullreport") or command[0] in ("blkid", "lsblk"):
            return await super().run(*command)
        await _maybe(self.before(command))
        output = await super().run(*command)
        self.commands.append(command)
        await _maybe(self.after(command))
        return output

    def ran(self, program):
        return [each for each in self.commands if program in each[:2]]


async def _maybe(result):
    if asyncio.iscoroutine(result):
        await result


class OwnAgent:
    """The real agent in the test's process, on a Node that no kubelet serves."""

    def __init__(self, cluster, folder, gibibytes=10, client=None):
        self.name = f"own-{next(_numbers)}"
        self.host = FaultyHost({"ssd": gibibytes * GIB})
        self.volumes = self.host.lvm.groups["ssd"].volumes
        self.settings = agent.AgentSettings(
            self.name,
            folder / self.name,
            register=False,
            rescan_seconds=1,
            move_address="127.0.0.1",
        )
        self._cluster = cluster
        self._client = client or cluster.client
        self._task = None

    async def register(self):
        names = {"name": self.name, "labels": {TOPOLOGY_LABEL: self.name}}
        status = {"conditions": [{"type": "Ready", "status": "True"}]}
        return await self._cluster.create(NODES, {"metadata": names, "status": status})

    def start(self, lvm=None):
        self._task = asyncio.create_task(agent.run(self._client, self.host, self.settings, lvm))

    async def kill(self):
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])
            self._task = None

    async def kubelet(self, method, volume, **fields):
        """Call the agent's CSI Node service about the volume's staging folder."""
        folder = str(self.settings.kubelet_dir / volume)
        async with services.calling(self.settings.socket, csi_pb2, "Node") as call:
            return await call(method, volume_id=volume, staging_target_path=folder, **fields)

    async def stage(self, volume):
        capability = {"mount": {}, "access_mode": {"mode": csi_pb2.SINGLE_NODE_WRITER}}
        await self.kubelet("NodeStageVolume", volume, volume_capability=capability)

    async def used_volume(self, name, size="1Gi", **options):
        """Provision and stage the PVC NAME-0, write NAME to its LV, and return the LV's name."""
        await submit(self._cluster, name, size, nodeName=self.name, **options)
        volume = await bound(self._cluster, f"{name}-0")
        await self.stage(volume)
        self.volumes[volume].content = name
        return volume
