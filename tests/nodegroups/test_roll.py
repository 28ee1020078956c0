"""Rolls and repairs by the operator, on a real control plane and the simulated cloud."""

import pytest

from elbowroom.api.nodegroup import NODE_GROUPS
from elbowroom.api.podrange import POD_RANGES
from elbowroom.kube import tasks
from elbowroom.kube.cache import Cache
from elbowroom.kube.meta import Object
from elbowroom.kube.objects.node import NODES
from elbowroom.kube.objects.pod import ALL_PODS
from elbowroom.kube.objects.workloads import DEPLOYMENTS
from elbowroom.kube.resource import Resource
from elbowroom.scheduling.eviction import is_healthy
from elbowroom.scheduling.surge import is_released
from tests.support import workloads
from tests.support.cloud import OFFICE
from tests.support.groups import Groups
from tests.support.ranges import pod_range
from tests.support.waiting import eventually

pytestmark = pytest.mark.e2e

BUDGETS = Resource("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets", Object, True)


async def test_ten_nodes_roll_under_a_budget_and_a_dead_one_is_replaced(
    cluster, cloud, groups, operator
):
    await groups.add(replicas=10, spec={"rollout": {"maxSurge": 3}, "repair": {"afterSeconds": 0}})
    old = await groups.ready()
    labels, names = {"app": "web"}, {"name": "web", "namespace": "default"}
    container = {"name": "c", "image": "none", "resources": {"requests": {"cpu": "3"}}}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [container]}}
    selected = {"selector": {"matchLabels": labels}}
    spec = selected | {"replicas": 10, "template": template, "strategy": {"type": "Recreate"}}
    await cluster.create(DEPLOYMENTS, {"metadata": names, "spec": spec})
    await cluster.create(BUDGETS, {"metadata": names, "spec": selected | {"minAvailable": 8}})

    pods, counts, vms, ports, faults = Cache(cluster.client, ALL_PODS), [], [], {}, []

    def running():
        return sum(pod.status.phase == "Running" and not pod.terminating for pod in pods)

    def check_ssh():
        """After every job of the cloud. A node survives for as long as it runs a pod."""
        ssh_targets = cloud.ssh_targets(OFFICE)
        vms.append(len(cloud.vm_names("w-")))
        for port, name in ssh_targets.items():
            if ports.setdefault(name, port) != port:
                faults.append(f"{name} moved")
        in_use = {pod.spec.node_name for pod in pods if not pod.terminating}
        surviving = (in_use | (ports.keys() - set(old))) & ports.keys()
        faults.extend(f"{x} lost its port" for x in surviving if ssh_targets.get(ports[x]) != x)

    async with tasks.background(pods.run()):
        await eventually(lambda: running() == 10)
        cloud.simulator.observers.append(check_ssh)
        with pods.subscribed(lambda *_: counts.append(running())):
            await groups.change(cloudstack={"serviceOffering": "large"})
            for left in (7, 4, 1):
                await eventually(lambda left=left: len(cloud.vm_names() & set(old)) <= left)
            new = await groups.ready()
            await eventually(lambda: running() == 10)
        cloud.simulator.observers.clear()
    assert 8 <= min(counts) < 10 and max(vms) == 13 and faults == []
    assert len(new) == 10 and cloud.vm_names("w-") == await groups.node_names() == set(new)
    assert sorted(cloud.ssh_targets(OFFICE).values()) == sorted(new)
    assert {node.status.allocatable["cpu"] for node in await cluster.all(NODES)} == {"16"}
    status = (await cluster.client.get(NODE_GROUPS, "w")).status
    assert (status.updated_replicas, status.new_node.allocatable["cpu"]) == (10, "16")

    await cluster.kubectl("delete", "deployment", "web", "--cascade=foreground")
    await groups.change(repair={"afterSeconds": 1})
    cloud.vm(new[0])["state"] = "Stopped"
    await cluster.event("w", "Repairing", new[0])
    await cluster.until_gone(NODES, new[0])
    assert (await groups.ready())[:9] == new[1:] and len(cloud.vm_names("w-")) == 10


async def test_a_roll_keeps_a_single_replica_ready_though_the_operator_is_killed(
    cluster, groups, operator
):
    await groups.add(replicas=1)
    old = await groups.ready()
    web = workloads.workload("Deployment", "default/web", 1, workloads.pod_spec())
    await cluster.create(DEPLOYMENTS, web | {"spec": web["spec"] | {"minReadySeconds": 2}})
    spec = {"selector": web["spec"]["selector"], "minAvailable": 1}
    await cluster.create(BUDGETS, {"metadata": web["metadata"], "spec": spec})
    pods, counts = Cache(cluster.client, ALL_PODS), []
    async with tasks.background(pods.run()):
        await eventually(lambda: any(map(is_healthy, pods)))
        with pods.subscribed(lambda *_: counts.append(sum(map(is_healthy, pods)))):
            await groups.change(cloudstack={"serviceOffering": "large"})
            await eventually(lambda: any(map(is_released, pods)))
            operator.kill()
            cluster.start_operator("--parts=addresses,nodes", "--no-leader-elect")
            new = await groups.ready()
        assert [pod.spec.node_name for pod in pods] == new != old
    assert (min(counts), max(counts)) == (1, 2)
    await cluster.kubectl("delete", "deployment", "web", "--cascade=foreground")


async def test_a_surge_waits_for_a_pod_block(cluster, cloud):
    groups = Groups(cluster)
    cluster.start_operator("--parts=addresses,nodes")
    await cluster.create(POD_RANGES, pod_range("two", "10.64.0.0/23 by 24"))
    await groups.add(replicas=2)
    old = await groups.ready()
    await groups.change(nodeTemplate={"labels": {"tier": "new"}})
    await groups.says("NoPodBlock", "add a PodRange")
    assert cloud.vm_names("w-") == set(old)
    await groups.change(rollout={"maxUnavailable": 1})
    assert not set(await groups.ready()) & set(old)
    assert [node.metadata.labels["tier"] for node in await cluster.all(NODES)] == ["new"] * 2
    assert cloud.simulator.writes["deployVirtualMachine"] == 4
