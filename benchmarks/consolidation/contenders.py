"""Starts each autoscaler on a control plane of its own, with the same node size, boot and wait.

A run is `SPEED` times as fast as its trace. Karpenter looks every 10 s and checks each move again
after 15 s, which no setting shortens. So those 15 s count towards its wait, and no autoscaler has
a limit on the nodes that go at once, which would make it pay them again for each few nodes.
"""

import json
import shutil

from benchmarks.consolidation.traces import BOOT, POD_SLOTS, WAIT
from elbowroom.api.nodegroup import NODE_GROUPS
from elbowroom.api.podrange import POD_RANGES
from elbowroom.kube import tasks, yamltext
from elbowroom.kube.meta import Object
from elbowroom.kube.resource import Resource
from elbowroom.sandbox.cloud import launch, seed, server
from elbowroom.sandbox.cloud.boot import Booter
from elbowroom.sandbox.cloud.simulator import Simulator
from elbowroom.sandbox.machines.registration import SIMULATED
from elbowroom.sandbox.pki import Authority
from elbowroom.sandbox.processes import Process, free_port, python_module
from tests.support import peers
from tests.support.workloads import ZONE

SPEED = 20
_WAIT, _BOOT = WAIT // SPEED, BOOT // SPEED
_MOST_NODES = 200
_POD_RANGE = "10.64.0.0/16"
_KARPENTER_VALIDATION = 15
# What Karpenter's kwok provider takes off each node.
_RESERVED_MILLICORES, _RESERVED_MEBIBYTES = 100, 10
_NODE_POOLS = Resource("karpenter.sh/v1", "NodePool", "nodepools", Object)
_NODE_CLASSES = Resource("karpenter.kwok.sh/v1alpha1", "KWOKNodeClass", "kwoknodeclasses", Object)


async def elbowroom(stack, plane, client, node):
    scaling = {"settleSeconds": _WAIT, "consolidation": {"maxNodes": "100%"}}
    await _node_group(stack, plane, client, node, scaling)


async def cluster_autoscaler(stack, plane, client, node):
    """Through the operator's externalgrpc service. Its default times are divided by the speed."""
    folder, port = plane.kubeconfig.parent, free_port()
    authority = Authority(folder, "autoscaler-ca")
    ours, theirs = authority.issue("server"), authority.issue("autoscaler")
    ca = authority.pair.certificate
    for name, source in {"tls.key": ours.key, "tls.crt": ours.certificate, "ca.crt": ca}.items():
        shutil.copy(source, folder / name)
    flags = (f"--autoscaler-listen=127.0.0.1:{port}", f"--autoscaler-cert-dir={folder}")
    await _node_group(stack, plane, client, node, {"by": "ClusterAutoscaler"}, *flags)
    files = {"cert": theirs.certificate, "key": theirs.key, "cacert": ca}
    config = {"address": f"localhost:{port}"} | {key: str(x) for key, x in files.items()}
    (folder / "cloud.yaml").write_text(yamltext.dump_all([config]))
    plane.run(
        "cluster-autoscaler",
        peers.program("cluster-autoscaler"),
        *("--cloud-provider", "externalgrpc", "--cloud-config", folder / "cloud.yaml"),
        f"--kubeconfig={plane.kubeconfig}",
        f"--address=127.0.0.1:{free_port()}",
        "--leader-elect=false",
        "--kube-client-qps=200",
        "--kube-client-burst=300",
        "--scan-interval=1s",
        f"--scale-down-unneeded-time={_WAIT}s",
        f"--scale-down-delay-after-add={_WAIT}s",
        f"--scale-down-delay-after-failure={180 / SPEED}s",
        f"--unremovable-node-recheck-timeout={300 / SPEED}s",
        f"--node-delete-delay-after-taint={5 / SPEED}s",
        f"--max-scale-down-parallelism={_MOST_NODES}",
        f"--max-drain-parallelism={_MOST_NODES}",
    )


async def _node_group(stack, plane, client, node, scaling, *flags):
    simulator = Simulator("key", "secret")
    seed.populate(simulator.state)
    cores, memory = node.millicores // 1000, node.mebibytes
    simulator.state.add("serviceoffering", name="replay", cpunumber=cores, memory=memory)
    simulator.state.settings.deploy_seconds = _BOOT
    url = await stack.enter_async_context(server.serving(simulator, free_port()))
    await launch.prepare(plane, client, url, "key", "secret")
    booter = Booter(simulator.state, client, plane.port, plane.authority.pair.certificate)
    await stack.enter_async_context(tasks.background(booter.run()))
    plane.start_controller_manager()
    spec = {"ipv4": {"cidr": _POD_RANGE, "nodeMaskSize": 24}}
    await client.create(POD_RANGES, {"metadata": {"name": "all"}, "spec": spec})
    cloud = launch.GROUP_SETTINGS | {"serviceOffering": "replay"}
    spec = {"cloudstack": cloud, "scaling": {"max": _MOST_NODES} | scaling}
    await client.create(NODE_GROUPS, {"metadata": {"name": "w"}, "spec": spec})
    flags += (f"--kubeconfig={plane.kubeconfig}", f"--listen=127.0.0.1:{free_port()}")
    flags += ("--parts=addresses,nodes", "--no-leader-elect")
    plane.run("operator", *python_module("elbowroom", "operator", *flags))

    async def is_counted():
        return (await client.get(NODE_GROUPS, "w")).status.new_node

    await plane.until("the NodeGroup", is_counted)


async def karpenter(stack, plane, client, node, after=_WAIT - _KARPENTER_VALIDATION):
    """Its kwok provider, whose Nodes get the sandbox's kubelets."""
    plane.start_controller_manager("--allocate-node-cidrs", f"--cluster-cidr={_POD_RANGE}")
    source = peers.folder("karpenter-source")
    files = (*source.glob("pkg/apis/crds/*.yaml"), *source.glob("kwok/apis/crds/*.yaml"))
    await plane.install(client, [x for file in files for x in yamltext.load_all(file.read_text())])
    on_demand = {"key": "karpenter.sh/capacity-type", "operator": "In", "values": ["on-demand"]}
    zone = {"key": ZONE, "operator": "In", "values": ["zone-1"]}
    instance_type = {
        "name": "replay",
        "offerings": [{"Price": 1, "Available": True, "Requirements": [on_demand, zone]}],
        "architecture": "amd64",
        "operatingSystems": ["linux"],
        "resources": {
            "cpu": f"{node.millicores + _RESERVED_MILLICORES}m",
            "memory": f"{node.mebibytes + _RESERVED_MEBIBYTES}Mi",
            "pods": str(POD_SLOTS),
        },
    }
    types = plane.kubeconfig.with_name("instance-types.json")
    types.write_text(json.dumps([instance_type]))
    names = {"name": "replay"}
    spec = {"nodeRegistrationDelay": f"{_BOOT}s"}
    await client.create(_NODE_CLASSES, {"metadata": names, "spec": spec})
    node_class = {"group": "karpenter.kwok.sh", "kind": _NODE_CLASSES.kind, **names}
    template = {
        "metadata": {"annotations": {SIMULATED: "true"}},
        "spec": {"nodeClassRef": node_class, "requirements": [on_demand]},
    }
    disruption = {
        "consolidationPolicy": "WhenEmptyOrUnderutilized",
        "consolidateAfter": f"{after}s",
        "budgets": [{"nodes": "100%"}],
    }
    spec = {"template": template, "disruption": disruption}
    await client.create(_NODE_POOLS, {"metadata": names, "spec": spec})
    command = (
        peers.program("karpenter"),
        "--disable-leader-election",
        f"--instance-types-file-path={types}",
        f"--metrics-port={free_port()}",
        f"--health-probe-port={free_port()}",
        # As long as the operator waits for a burst of pods.
        "--batch-idle-duration=500ms",
        "--batch-max-duration=500ms",
    )
    environment = {"KUBECONFIG": str(plane.kubeconfig)}
    plane.processes["karpenter"] = Process("karpenter", command, plane.logs, environment)
    plane.processes["karpenter"].start()


async def karpenter_at_once(stack, plane, client, node):
    """With its default, `consolidateAfter: 0s`."""
    await karpenter(stack, plane, client, node, after=0)


# By name, how each starts and the peer that it needs.
CONTENDERS = {
    "elbowroom": (elbowroom, None),
    "cluster-autoscaler": (cluster_autoscaler, "cluster-autoscaler"),
    "karpenter": (karpenter, "karpenter"),
    "karpenter-0s": (karpenter_at_once, "karpenter"),
}
