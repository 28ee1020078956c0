"""The real TopoLVM: its chart, installed by Helm, and its programs with the chart's flags.

The chart's pods run nothing under simulated kubelets, so the programs run beside the control plane.
"""

import base64
import contextlib
import json
import shutil
import tempfile
from pathlib import Path

import aiohttp
import yaml

from elbowroom.api.diskpool import TOPOLOGY_LABEL
from elbowroom.kube.meta import Json, Object
from elbowroom.kube.objects.cluster import CONFIG_MAPS
from elbowroom.kube.objects.node import HOSTNAME_LABEL, NODES
from elbowroom.kube.objects.pod import PODS
from elbowroom.kube.objects.storage import CSI_NODES, STORAGE_CAPACITIES
from elbowroom.kube.objects.workloads import DEPLOYMENTS
from elbowroom.kube.resource import Query, Resource
from elbowroom.sandbox import polling
from elbowroom.sandbox.machines.registration import Machine, node_manifest
from elbowroom.sandbox.processes import free_port
from elbowroom.storage.admin import shared_steps
from tests.support import chart, lvm_command, peers
from tests.support.foreign_kinds import TOPOLVM
from tests.support.waiting import eventually

PEERS = ("hypertopolvm", "csi-provisioner", "topolvm-source")
NAMESPACE = "topolvm-system"
TOPOLOGY = f"topology.{TOPOLVM}/node"

_WEBHOOKS = Resource(
    "admissionregistration.k8s.io/v1",
    "MutatingWebhookConfiguration",
    "mutatingwebhookconfigurations",
    Object,
)


class _Whole(Object):
    spec: Json = {}


def require():
    """Raises PeerMissing before anything is started."""
    return peers.program(PEERS[0]), peers.program(PEERS[1]), peers.folder(PEERS[2])


def chart_in(folder):
    """A copy without the dependency on cert-manager, which is off by default."""
    copy = shutil.copytree(peers.folder("topolvm-source") / "charts/topolvm", folder / "chart")
    about = yaml.safe_load((copy / "Chart.yaml").read_text())
    (copy / "Chart.yaml").write_text(json.dumps(about | {"dependencies": []}))
    return copy


def with_extender(plane):
    """The values that TopoLVM's manual gives for topolvm-scheduler."""
    authority = base64.b64encode(plane.authority.pair.certificate.read_bytes()).decode()
    webhook = {"certManager": False, "secretName": "webhook", "caBundle": authority}
    return {
        "scheduler": {"enabled": True},
        "controller": {"storageCapacityTracking": {"enabled": False}},
        "webhook": webhook | {"podMutatingWebhook": {"enabled": True}},
    }


def storage_class(name, fs_type=None, **parameters):
    """An entry of the chart's `storageClasses`."""
    named = {f"{TOPOLVM}/{key.replace('_', '-')}": x for key, x in parameters.items()}
    common = {"volumeBindingMode": "WaitForFirstConsumer", "allowVolumeExpansion": True}
    fields = {"fsType": fs_type, "additionalParameters": named}
    return {"name": name, "storageClass": common | fields}


async def add_node(cluster, name, number):
    """For a simulated kubelet, with our node plugin's label."""
    labels = {TOPOLOGY_LABEL: name, HOSTNAME_LABEL: name}
    body = node_manifest(number, Machine(labels=labels))
    body["metadata"]["name"] = name
    await cluster.create(NODES, body | {"spec": {"podCIDR": f"10.1.{number}.0/24"}})


async def kubectl(cluster, *arguments, **options):
    result = await cluster.kubectl(*arguments, **options)
    assert result.code == 0, result
    return result.out


async def drain(cluster, node):
    flags = ("--ignore-daemonsets", "--delete-emptydir-data", "--force")
    await kubectl(cluster, "drain", node, *flags)


async def remove_plugin_pod(cluster, node):
    """With the commands of docs/how-to/migrate-from-topolvm.md."""

    async def gone():
        pods = await shared_steps.pods_on(cluster.client, node)
        return not any(each.name.startswith("topolvm-node-") for each in pods)

    patch = chart.code_block("how-to/migrate-from-topolvm.md", "yaml", "nodeAffinity")
    await kubectl(cluster, "-n", NAMESPACE, "patch", "daemonset", "topolvm-node", "-p", patch)
    await kubectl(cluster, "label", "node", node, "no-topolvm=true")
    await eventually(gone, seconds=300, every=0.3)


class TopoLvm:
    def __init__(self, plane, client, folder, lvm):
        self.plane, self.client = plane, client
        self.program, self._provisioner, self._source = require()
        self.controller_socket = folder / "controller.sock"
        self.provisioner_url = f"http://127.0.0.1:{free_port()}"
        # For kube-scheduler's configuration.
        self.extenders = []
        self._folder, self._lvm = folder, lvm
        self.chart = chart_in(folder)

    async def helm(self, *arguments, values=None):
        options = {"kubeconfig": self.plane.kubeconfig, "values": values}
        result = await chart.helm(*arguments, "-n", NAMESPACE, **options)
        assert result.code == 0, result.err
        return result.out

    async def install(self, values):
        """There is one controller, and no kubelet to start it again if it lost an election."""
        settings = ["controller.replicaCount=1", "controller.leaderElection.enabled=false"]
        release = ("--create-namespace", "topolvm", self.chart)
        await self.helm("install", *release, *chart.setting(settings), values=values)
        whole = await self.client.get(
            DEPLOYMENTS.viewed_as(_Whole), "topolvm-controller", NAMESPACE
        )
        flags = {x["name"]: x["command"][1:] for x in whole.spec["template"]["spec"]["containers"]}
        await self._start_controller(flags["topolvm-controller"])
        await self._start_provisioner(flags["csi-provisioner"])
        if values.get("scheduler"):
            await self._start_scheduler()

    async def lvmd_config(self):
        found = await self.client.get(CONFIG_MAPS, "topolvm-lvmd-0", NAMESPACE)
        return yaml.safe_load(found.data["lvmd.yaml"])

    async def start_node(self, node, lvm):
        """lvmd and topolvm-node, over a SimulatedLvm."""
        socket, config = self._folder / f"{node}-lvmd.sock", self._folder / f"{node}.json"
        place = {"socket-name": str(socket), "lvm-command-prefix": self._lvm.prefix(node, lvm)}
        config.write_text(json.dumps(await self.lvmd_config() | place))
        socket.unlink(missing_ok=True)
        self._run(f"lvmd-{node}", "lvmd", f"--config={config}", "--metrics-bind-address=")
        await self._until_listening(socket)
        self._run(
            f"node-{node}",
            "topolvm-node",
            f"--nodename={node}",
            f"--csi-socket={self._folder / node}.sock",
            f"--lvmd-socket={socket}",
            "--metrics-bind-address=0",
        )
        await self.register(node)

    async def stop_node(self, node):
        for program in ("node", "lvmd"):
            self.plane.processes.pop(f"topolvm-{program}-{node}").kill()
        await self.deregister(node)

    async def register(self, node):
        """As the kubelet does, once the node plugin has reported its capacity."""

        async def reported():
            found = await self.client.get(NODES, node)
            notes = found.metadata.annotations
            return any(x.startswith(f"capacity.{TOPOLVM}/") for x in notes) and found

        found = await self.until(f"TopoLVM on node {node}", reported)
        await self.client.patch(NODES, found, {"metadata": {"labels": {TOPOLOGY: node}}})
        await self._list_drivers(
            node, [{"name": TOPOLVM, "nodeID": node, "topologyKeys": [TOPOLOGY]}]
        )

    async def deregister(self, node):
        await self._list_drivers(node, [])

    async def until_published(self, count):
        """Until there are so many CSIStorageCapacity objects."""

        async def published():
            found = await self.client.list(Query(STORAGE_CAPACITIES, NAMESPACE))
            return len(found.items) >= count

        await self.until("TopoLVM's capacities", published)

    async def until(self, what, probe):
        async def checked():
            for process in self.plane.processes.values():
                process.check()
            return await probe()

        return await polling.until(what, checked, seconds=900, every=0.1, slowest=0.5)

    def stop(self):
        for name in [x for x in self.plane.processes if x.startswith("topolvm-")]:
            self.plane.processes.pop(name).kill()

    async def _list_drivers(self, node, drivers):
        body = {"metadata": {"name": node}, "spec": {"drivers": drivers}}
        await self.client.apply(CSI_NODES, body)

    def _run(self, name, *arguments, program=None, variables=()):
        """Of a flag that is given twice the last counts, which moves each listener to loopback."""
        env = ("env", f"KUBECONFIG={self.plane.kubeconfig}", *variables)
        self.plane.run(f"topolvm-{name}", *env, program or self.program, *arguments)

    async def _start_controller(self, flags):
        webhook, health = (f"127.0.0.1:{free_port()}" for _ in range(2))
        shutil.copy(self.plane.serving.certificate, self._folder / "tls.crt")
        shutil.copy(self.plane.serving.key, self._folder / "tls.key")
        self._run(
            "controller",
            "topolvm-controller",
            *flags,
            f"--csi-socket={self.controller_socket}",
            f"--cert-dir={self._folder}",
            f"--webhook-addr={webhook}",
            f"--health-probe-bind-address={health}",
            "--metrics-bind-address=0",
        )
        await self._until_answering(f"http://{health}/readyz")
        await self._until_listening(self.controller_socket)
        if hooks := await self.client.find(_WEBHOOKS, "topolvm-hook"):
            target = {"service": None, "url": f"https://{webhook}/pod/mutate"}
            patch = {"webhooks": [{"name": f"pod-hook.{TOPOLVM}", "clientConfig": target}]}
            await self.client.patch(_WEBHOOKS, hooks, patch, strategic=True)

    async def _start_provisioner(self, flags):
        async def its_pod():
            pods = (await self.client.list(Query(PODS, NAMESPACE))).items
            return next((x for x in pods if x.name.startswith("topolvm-controller-")), None)

        pod = await self.until("the controller's pod", its_pod)
        self._run(
            "provisioner",
            *flags,
            f"--csi-address={self.controller_socket}",
            f"--http-endpoint={self.provisioner_url.removeprefix('http://')}",
            program=self._provisioner,
            variables=(f"NAMESPACE={NAMESPACE}", f"POD_NAME={pod.name}"),
        )
        await self._until_answering(f"{self.provisioner_url}/metrics")

    async def _start_scheduler(self):
        listen, config = f"127.0.0.1:{free_port()}", self._folder / "scheduler.json"
        found = await self.client.get(CONFIG_MAPS, "topolvm-scheduler-options", NAMESPACE)
        options = yaml.safe_load(found.data["scheduler-options.yaml"])
        config.write_text(json.dumps(options | {"listen": listen}))
        self._run("scheduler", "topolvm-scheduler", f"--config={config}")
        await self._until_answering(f"http://{listen}/status")
        theirs = self._source / "deploy/scheduler-config/scheduler-config.yaml"
        [extender] = yaml.safe_load(theirs.read_text())["extenders"]
        self.extenders = [extender | {"urlPrefix": f"http://{listen}"}]

    async def _until_listening(self, socket):
        async def listening():
            return socket.is_socket()

        await self.until(socket.name, listening)

    async def _until_answering(self, url):
        async def answering():
            with contextlib.suppress(aiohttp.ClientConnectionError):
                async with aiohttp.request("GET", url) as response:
                    return response.ok

        await self.until(url, answering)


@contextlib.asynccontextmanager
async def installed(plane, client, values):
    # A short path, for the sockets.
    with tempfile.TemporaryDirectory(prefix="topolvm-") as folder:
        async with lvm_command.serving() as lvm:
            topolvm = TopoLvm(plane, client, Path(folder), lvm)
            try:
                await topolvm.install(values)
                yield topolvm
            finally:
                topolvm.stop()
