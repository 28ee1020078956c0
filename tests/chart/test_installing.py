"""The chart on the real API server and controllers. No container runs here: see tests/lab."""

import itertools
import json
import os

import pytest

from elbowroom.api.crds import all_crds
from elbowroom.api.diskvolume import DISK_VOLUMES
from elbowroom.api.nodegroup import FINALIZER as GROUP_FINALIZER
from elbowroom.api.nodegroup import NODE_GROUPS
from elbowroom.api.nodestorage import NODE_STORAGES
from elbowroom.api.podrange import FINALIZER as RANGE_FINALIZER
from elbowroom.api.podrange import POD_RANGES
from elbowroom.kube import errors, yamltext
from elbowroom.kube.client import connect
from elbowroom.kube.credentials import Credentials
from elbowroom.kube.objects.cluster import CRDS, NAMESPACES
from elbowroom.kube.objects.node import NODES
from elbowroom.kube.objects.pod import PODS
from elbowroom.sandbox.machines.registration import Machine, node_manifest
from tests.support import chart, commands, fleet, ranges
from tests.support.chart import PARTS, enabling
from tests.support.waiting import eventually

NAMESPACE = "elbowroom"


@pytest.fixture
async def helm(whole_plane, cluster):
    async def run(*arguments):
        result = await chart.helm("-n", NAMESPACE, *arguments, kubeconfig=whole_plane.kubeconfig)
        assert result.code == 0, result.err
        assert "Warning" not in result.err

    await cluster.client.apply(NAMESPACES, {"metadata": {"name": NAMESPACE}})
    yield run
    await run("uninstall", "it", "--ignore-not-found")


async def install(helm, *settings):
    settings = chart.setting(["crds.install=false", *settings])
    await helm("upgrade", "--install", "it", chart.CHART, *settings)


async def pods_of(cluster, component):
    return [
        pod
        for pod in await cluster.all(PODS, NAMESPACE)
        if pod.metadata.labels.get("app.kubernetes.io/component") == component
    ]


async def test_the_server_accepts_every_combination_of_parts(helm, cluster):
    objects = {}
    for count in range(1, len(PARTS) + 1):
        for parts in itertools.combinations(PARTS, count):
            options = ("disks.webhook", "nodes.clusterAutoscaler") * (count % 2)
            rendered = await chart.render(*enabling(*parts, *options))
            assert ("DaemonSet/elbowroom-agent" in rendered) == ("disks" in parts)
            assert [x for x in PARTS if f"ClusterRole/elbowroom-{x}" in rendered] == list(parts)
            objects |= {json.dumps(each): each for each in rendered.values()}
    # Without the agent, the operator fits the strictest Pod Security level.
    strict = {"name": "strict", "labels": {"pod-security.kubernetes.io/warn": "restricted"}}
    await cluster.client.apply(NAMESPACES, {"metadata": strict})
    confined = await chart.render(*enabling("headroom", "nodes"), namespace="strict")
    result = await cluster.kubectl(
        *("create", "--dry-run=server", "--validate=strict", "-f", "-"),
        stdin=yamltext.dump_all([*objects.values(), *confined.values()]),
    )
    assert (result.code, result.err) == (0, "")


async def test_on_one_node_without_a_block_the_operator_is_placed_and_rolls(helm, cluster):
    async def runs(tag):
        listed = await cluster.kubectl("get", "pods", "-n", NAMESPACE, "-o=json")
        pods = json.loads(listed.out)["items"]
        tags = {pod["spec"]["containers"][0]["image"].rpartition(":")[2] for pod in pods}
        phases = sorted(pod["status"]["phase"] for pod in pods)
        return tags == {tag} and phases == ["Pending", "Running"]

    taint = {"key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule"}
    node = await cluster.create(NODES, node_manifest(1, Machine()) | {"spec": {"taints": [taint]}})
    for tag in ("old", "new"):
        await install(helm, *enabling("addresses"), f"image.tag={tag}")
        await eventually(lambda tag=tag: runs(tag), f"the {tag} operator to run")
    assert not (await cluster.client.get(NODES, node.name)).ready


async def test_an_agent_changes_only_its_own_nodes_objects(helm, cluster):
    async def refusal(write):
        try:
            await write
        except errors.Forbidden as error:
            return str(error)
        return ""

    async def token_of(*flags):
        token = await cluster.kubectl("create", "token", "elbowroom-agent", "-n", NAMESPACE, *flags)
        file = cluster.folder / f"agent-{len(flags)}"
        return Credentials(cluster.plane.write_kubeconfig(file, {"token": token.out.strip()}))

    def volume(node):
        spec = {"node": node, "pool": "ssd", "volumeGroup": "vg", "size": 2**30}
        return ranges.manifest(DISK_VOLUMES, f"on-{node}", spec=spec)

    await install(helm, *enabling("disks"), "operator.replicas=0")
    mine = (await cluster.create(NODES, node_manifest(2, Machine()))).name

    async def placed():
        return [pod for pod in await pods_of(cluster, "agent") if pod.spec.node_name == mine]

    [pod] = await eventually(placed)
    bound = await token_of("--bound-object-kind=Pod", f"--bound-object-name={pod.name}")
    ours, theirs = [await cluster.create(DISK_VOLUMES, volume(node)) for node in (mine, "other")]
    storage = await cluster.create(NODE_STORAGES, {"metadata": {"name": "other"}})
    status = {"status": {"observedGeneration": 1}}

    async with connect(bound, "agent") as agent, connect(await token_of(), "agent") as unbound:
        # The server takes a moment to load a new policy.
        await eventually(lambda: refusal(agent.patch(NODE_STORAGES, storage, {})))
        for write in (
            agent.create(NODE_STORAGES, {"metadata": {"name": "third"}}),
            agent.apply(NODE_STORAGES, {"metadata": {"name": "other", "labels": {"a": "b"}}}),
            agent.patch(NODE_STORAGES, storage, status, subresource="status"),
            agent.patch(DISK_VOLUMES, theirs, status, subresource="status"),
        ):
            assert f"the agent on {mine} may change only" in await refusal(write)
        own = await agent.create(NODE_STORAGES, {"metadata": {"name": mine}})
        await agent.patch(NODE_STORAGES, own, status, subresource="status")
        await agent.patch(DISK_VOLUMES, ours, status, subresource="status")
        write = unbound.patch(DISK_VOLUMES, ours, status, subresource="status")
        assert "the token of a pod" in await refusal(write)


async def test_crds_are_adopted_upgraded_and_kept_and_the_manual_frees_their_objects(helm, cluster):
    name = "podranges.elbowroom.dev"
    outdated = '[{"op": "remove", "path": "/spec/versions/0/additionalPrinterColumns"}]'
    assert (await cluster.kubectl("patch", "crd", name, "--type=json", "-p", outdated)).code == 0
    block, group = ranges.pod_range("held", "10.1.0.0/16"), fleet.manifest("held")
    block["metadata"]["finalizers"] = [RANGE_FINALIZER]
    group["metadata"]["finalizers"] = [GROUP_FINALIZER]
    await cluster.create(POD_RANGES, block)
    await cluster.create(NODE_GROUPS, group)

    await helm("install", "it", chart.CHART, "--take-ownership", "--force-conflicts")
    await helm("uninstall", "it")
    assert "FREE" in (await cluster.kubectl("get", "podranges")).out
    assert not (await cluster.client.get(NODE_GROUPS, "held")).terminating

    script = chart.code_block("how-to/uninstall.md", "sh", "kubectl delete crd")
    env = {
        "PATH": f"{cluster.plane.binaries}:{os.environ['PATH']}",
        "KUBECONFIG": str(cluster.plane.kubeconfig),
        "KUBECACHEDIR": str(cluster.folder / "cache"),
    }
    result = await commands.run("sh", "-ec", script, env=env)
    assert result.code == 0, result
    assert await cluster.all(CRDS) == []
    await cluster.plane.install(cluster.client, all_crds())
