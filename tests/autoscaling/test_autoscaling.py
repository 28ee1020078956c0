"""Both kinds of scaling by the operator, on a real control plane and the simulated cloud."""

import contextlib
import math
import shutil
from pathlib import Path

import grpc
import pytest

from elbowroom.api.headroom import HEADROOMS
from elbowroom.api.nodegroup import NODE_GROUPS, REMOVE_NODES
from elbowroom.api.podrange import POD_RANGES
from elbowroom.autoscaling.model.annotations import keeping_node
from elbowroom.kube import quantity
from elbowroom.kube.objects.node import NODES
from elbowroom.kube.objects.pod import PODS
from elbowroom.kube.objects.storage import CLAIMS, STORAGE_CAPACITIES
from elbowroom.kube.objects.templates import DAEMON_SETS
from elbowroom.rpc import externalgrpc_pb2
from elbowroom.rpc.services import Caller, RpcError
from elbowroom.sandbox.pki import Authority
from elbowroom.sandbox.processes import free_port
from tests.support import disks
from tests.support.commands import assert_could_not_run
from tests.support.groups import Groups
from tests.support.headroom import headroom, pod, workload
from tests.support.ranges import pod_range
from tests.support.waiting import eventually

pytestmark = pytest.mark.e2e

EXAMPLES = Path(__file__).parents[2] / "examples"


def scaled(disk=None, **scaling):
    sizes = [{"pool": "ssd", "size": disk, "diskOffering": "local-ssd"}] if disk else []
    return {"scaling": {"max": 5, "settleSeconds": 1} | scaling, "nodeTemplate": {"disks": sizes}}


async def has(cluster, replicas, name="w"):
    def holds(group):
        status = group.status
        return group.spec.replicas == status.replicas == status.ready_replicas == replicas

    group = await cluster.until(NODE_GROUPS, name, holds)
    return [member.name for member in group.status.members]


async def test_pods_add_nodes_past_a_failing_group_and_empty_nodes_go(cluster, cloud, groups):
    await cluster.kubectl("apply", "-f", EXAMPLES / "node-group-rbac.yaml")
    cluster.start_operator("--parts=addresses,headroom", "--no-leader-elect")
    kubeconfig = await cluster.kubeconfig_of("elbowroom")
    operator = cluster.start_operator("--parts=nodes", kubeconfig=kubeconfig)
    daemon = workload("daemon")
    del daemon["spec"]["replicas"]
    daemon["spec"]["template"]["spec"]["containers"][0]["resources"] = {"requests": {"cpu": "1"}}
    daemon["spec"]["template"]["spec"]["tolerations"] = [{"operator": "Exists"}]
    await cluster.create(DAEMON_SETS, {key: daemon[key] for key in ("metadata", "spec")})
    # It wastes least, and its VMs never join.
    bad = {"serviceOffering": "small", "template": "no-kubeadm", "joinTimeoutSeconds": 1}
    await groups.add("bad", None, scaled(settleSeconds=3600), **bad)
    await groups.add("w", None, scaled(settleSeconds=3600))
    await groups.says("NoWall", type="CanGrow")
    await groups.says("NoWall", name="bad", type="CanGrow")
    small = await cluster.create(PODS, pod("small", "1"))
    [first] = await has(cluster, 1)
    # While it is in the scheduler's backoff, a later pod could take its place.
    assert await disks.node_running(cluster, "small") == first
    await cluster.event("bad", "NeverJoined")
    await groups.change("bad", scaling={"settleSeconds": 1})
    await has(cluster, 0, "bad")

    # Beside the DaemonSet's pod a node has room for one of these, and for no placeholder more.
    pods = [await cluster.create(PODS, pod(f"big-{number}", "2")) for number in range(2)]
    await cluster.create(HEADROOMS, headroom({"replicas": 1}))
    await cluster.until(HEADROOMS, "spare", lambda spare: spare.status.held == 1)
    await has(cluster, 3)

    async def all_run():
        running = [x for x in await cluster.all(PODS) if x.status.phase == "Running"]
        return sum(not each.terminating for each in running) == 7

    await eventually(all_run)
    await cluster.create(PODS, pod("huge", "4"))
    await cluster.event("huge", "GrowthBlocked", "the wall is CPU")
    await groups.says("NodeTooSmall", "default/huge", type="CanGrow")

    placed = {x.name: await disks.node_running(cluster, x.name) for x in pods}
    [emptied] = set(placed.values()) - {first}
    await groups.change(scaling={"settleSeconds": 1})
    await cluster.client.delete(PODS, next(x for x in pods if placed[x.name] == emptied))
    await cluster.until_gone(NODES, emptied)
    assert first in await has(cluster, 2)
    await groups.pin_volume("data", first)
    for each in (small, *pods):
        await cluster.client.delete(PODS, each)
    await cluster.kubectl("delete", "headroom", "spare")
    assert await has(cluster, 1) == [first]
    await cluster.until(NODE_GROUPS, "w", lambda x: REMOVE_NODES not in x.metadata.annotations)
    assert len([line for line in operator.logged("step done") if _deploys(line, "w")]) == 3
    assert "forbidden" not in operator.log.read_text()


async def test_a_cks_group_scales_up_for_pods_and_removes_its_empty_workers(cluster, cloud, groups):
    prod = cloud.state.named("kubernetescluster", "prod")
    cloud.set(cks_joins="prod", cks_scan_seconds=math.inf)
    operator = cluster.start_operator("--parts=addresses,nodes")
    for name in prod["_nodes"]:
        await cluster.until(NODES, name, lambda node: node.ready)
    external = await cluster.client.get(NODES, "prod-gpu")
    await cluster.client.patch(NODES, external, {"spec": {"unschedulable": True}})
    cks = {"cluster": "prod", "credentialsSecret": "cloudstack"}
    spec = {"cks": cks, "scaling": {"max": 5, "settleSeconds": 3600}}
    await cluster.create(NODE_GROUPS, {"metadata": {"name": "prod"}, "spec": spec})
    await has(cluster, 1, "prod")

    # A worker has room for one of these.
    pods = [await cluster.create(PODS, pod(f"big-{number}", "3")) for number in range(3)]
    placed = [await disks.node_running(cluster, each.name) for each in pods]
    assert await has(cluster, 3, "prod") == [
        *sorted(placed, key=[*prod["_nodes"]].index),
        "prod-gpu",
    ]
    assert prod["size"] == len(placed) + 1

    kept = max(placed, key=[*prod["_nodes"]].index)
    for each, node in zip(pods, placed, strict=True):
        if node != kept:
            await cluster.client.delete(PODS, each)
    await groups.change("prod", scaling={"settleSeconds": 1})
    assert await has(cluster, 1, "prod") == [kept, "prod-gpu"]
    await groups.ready("prod")
    for name in set(placed) - {kept}:
        await cluster.until_gone(NODES, name)
    assert cloud.vm_names("prod-node-") == {kept}
    assert await disks.node_running(cluster, pods[placed.index(kept)].name) == kept
    assert [name for _, name in cloud.forwards("203.0.113.10")][1:] == [kept, "prod-gpu"]
    assert not operator.logged("step failed")


def _deploys(line, group):
    return (line["step"], line["key"]) == ("deploy", group)


async def test_a_pod_that_comes_before_the_cordon_is_not_evicted(cluster, groups):
    cluster.start_operator("--parts=addresses,nodes")
    await groups.add(spec=scaled(settleSeconds=3600))
    [name] = await has(cluster, 1)
    await groups.run_pod("late", name)
    patch = {"metadata": {"annotations": {REMOVE_NODES: name}}, "spec": {"replicas": 0}}
    await cluster.client.patch(NODE_GROUPS, await cluster.client.get(NODE_GROUPS, "w"), patch)
    await cluster.event("w", "Resized", f"keeps {name}")
    assert await has(cluster, 1) == [name]
    await cluster.until(NODES, name, lambda node: not node.spec.unschedulable)
    assert not (await cluster.client.get(PODS, "late", "default")).terminating


async def test_disk_adds_a_node_only_where_it_fits_and_a_probes_node_stays(
    cluster, cloud, groups, ssd
):
    cluster.start_operator()
    await groups.add("w", 1, scaled("10Gi", min=1))
    await has(cluster, 1)
    # Each claim fits the node, so the scheduler sees no shortage.
    await disks.submit(cluster, "db", "6Gi", "6Gi")
    await cluster.event("db", "GrowthBlocked", "the wall is local disk")
    await groups.says("DiskTooSmall", "default/db", type="CanGrow")
    await groups.add("big", 0, scaled("20Gi", settleSeconds=3600))
    assert [await disks.node_running(cluster, "db")] == await has(cluster, 1, "big")

    spare = headroom({"replicas": 0}, disk={"pool": "ssd", "size": "15Gi", "nodes": 1})
    await cluster.create(HEADROOMS, spare)
    kept = await has(cluster, 2, "big")
    await cluster.until(HEADROOMS, "spare", lambda x: "Enough" in str(x.status.conditions))
    await groups.change("big", scaling={"settleSeconds": 1})
    # A node that nothing needs comes later and goes, so the probe's node has had its time to.
    await groups.change(replicas=2)
    await cluster.event("w", "Resized", "left empty")
    await has(cluster, 1)
    assert await has(cluster, 2, "big") == kept
    assert cloud.simulator.writes["deployVirtualMachine"] == 4


@contextlib.asynccontextmanager
async def calling(port, authority, pair):
    identity = (pair.key.read_bytes(), pair.certificate.read_bytes()) if pair else ()
    tls = grpc.ssl_channel_credentials(authority.pair.certificate.read_bytes(), *identity)
    options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
    async with grpc.aio.secure_channel(f"127.0.0.1:{port}", tls, options) as channel:
        yield Caller(channel, externalgrpc_pb2, "CloudProvider")


def install(authority, folder):
    pair = authority.issue("server")
    files = {"tls.key": pair.key, "tls.crt": pair.certificate, "ca.crt": authority.pair.certificate}
    for name, source in files.items():
        shutil.copy(source, folder / name)


async def test_the_cluster_autoscalers_service(cluster, cloud, ssd, tmp_path):
    groups, port = Groups(cluster), free_port()
    ours, other = Authority(tmp_path, "ours"), Authority(tmp_path, "other")
    flags = (f"--autoscaler-listen=127.0.0.1:{port}", f"--autoscaler-cert-dir={tmp_path}")
    assert_could_not_run(await cluster.elbowroom("operator", flags[0]), "--autoscaler-cert-dir")
    assert_could_not_run(await cluster.elbowroom("operator", *flags), "cannot load tls.crt")
    install(ours, tmp_path)
    operator = cluster.start_operator(*flags)
    await cluster.create(POD_RANGES, pod_range("four", "10.64.0.0/22 by 24"))
    await groups.add("w", None, scaled("10Gi", by="ClusterAutoscaler"), externalNodes=["gpu-box"])
    await groups.add("bad", 0, scaled(by="ClusterAutoscaler", max=2), template="missing")
    await groups.add("plain", 1)
    [plain] = await has(cluster, 1, "plain")
    await has(cluster, 0)
    await groups.says("NotFound", name="bad")
    await operator.until_ready()

    for pair in (None, other.issue("stranger")):
        async with calling(port, ours, pair) as call:
            with pytest.raises(RpcError):
                await call("NodeGroups")

    async with calling(port, ours, ours.issue("autoscaler")) as call:

        async def most():
            return {x.id: x.max_size for x in (await call("NodeGroups")).groups}

        async def instances(id="w"):
            return (await call("NodeGroupNodes", id=id)).instances

        async def group_of(**node):
            return (await call("NodeGroupForNode", node=node)).group.id

        assert await most() == {"w": 3, "bad": 2}
        reply = await call("NodeGroupTemplateNodeInfo", id="w")
        allocatable = {x.name: x.amount.text for x in reply.node.status.allocatable}
        assert (allocatable["cpu"], allocatable["pods"]) == (
            "4",
            "110",
        ) and reply.node_bytes == reply.node

        async def templates():
            every = await cluster.all(STORAGE_CAPACITIES)
            return [x for x in every if x.node_topology.matches(dict(reply.node.metadata.labels))]

        [capacity] = await eventually(templates)
        assert quantity.value(capacity.maximum_volume_size) == 10 * 2**30 - 4 * 2**20

        await call("NodeGroupIncreaseSize", id="bad", delta=2)
        assert await most() == {"w": 1, "bad": 2}
        with pytest.raises(RpcError, match=r"room for 1 more node.*add a PodRange"):
            await call("NodeGroupIncreaseSize", id="w", delta=2)
        failed = await instances("bad")
        assert [x.status.error.code for x in failed] == ["NotFound"] * 2
        assert await group_of(provider_id=failed[0].id) == "bad"
        await call("NodeGroupDeleteNodes", id="bad", nodes=[{"provider_id": failed[0].id}])
        await call("NodeGroupDecreaseTargetSize", id="bad", delta=-1)

        await call("NodeGroupIncreaseSize", id="w", delta=3)
        gone, held, kept = [x for x in await has(cluster, 3) if x != "gpu-box"]
        ids = {x.spec.provider_id for x in await cluster.all(NODES) if x.name != plain}
        assert {(x.id, x.status.state) for x in await instances()} == {(x, 1) for x in ids}
        assert [await group_of(name=x) for x in (kept, plain, "gpu-box")] == ["w", "", ""]
        await groups.pin_volume("data", held)
        for node, cause in ((plain, "not a node of w"), ("gpu-box", "not a node of w")):
            with pytest.raises(RpcError, match=cause):
                await call("NodeGroupDeleteNodes", id="w", nodes=[{"name": node}])
        with pytest.raises(RpcError, match="call NodeGroupDeleteNodes instead"):
            await call("NodeGroupDecreaseTargetSize", id="w", delta=-1)
        for _ in range(2):
            with contextlib.suppress(RpcError):
                await call("NodeGroupDeleteNodes", id="w", nodes=[{"name": gone}])
        assert set(await has(cluster, 2)) == {held, kept, "gpu-box"}
        with pytest.raises(RpcError, match="holds local volumes"):
            await call("NodeGroupDeleteNodes", id="w", nodes=[{"name": held}])
        assert [x.uid for x in await templates()] == [capacity.uid]
        await cluster.until(NODES, held, keeping_node)

        async def at_most(size):
            return (await most())["w"] == size

        await eventually(lambda: at_most(3))
        await cluster.create(CLAIMS, disks.claim("data", "1Gi", "", volumeName="data"))
        await cluster.create(PODS, disks.pod("tied", "data", cpu="5"))
        await eventually(lambda: at_most(2))

        install(other, tmp_path)
        async with calling(port, other, other.issue("renewed")) as renewed:
            assert (await renewed("NodeGroupTargetSize", id="w")).size == 2
        await groups.change(scaling=None)

        async def withdrawn():
            return not await templates()

        await eventually(withdrawn)
