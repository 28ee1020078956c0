"""A zone spread from groups at zero, under the real scheduler and the simulated cloud."""

import pytest

from elbowroom.api.nodegroup import NODE_GROUPS
from elbowroom.kube.objects.node import NODES
from elbowroom.kube.objects.pod import PODS
from elbowroom.kube.objects.templates import DEPLOYMENTS
from elbowroom.scheduling.placement import AWAITING_ZONES
from tests.support.waiting import eventually
from tests.support.workloads import ZONE, deployment, spread

pytestmark = pytest.mark.e2e


async def test_the_node_that_boots_first_does_not_get_every_replica(cluster, cloud, groups):
    async def refused_by_the_taint():
        conditions = [pod.unschedulable_condition for pod in await cluster.all(PODS)]
        taints = [x.key for node in await cluster.all(NODES) for x in node.spec.taints]
        return taints == [AWAITING_ZONES] and all(x and "taint" in x.message for x in conditions)

    async def placed():
        nodes = [pod.spec.node_name for pod in await cluster.all(PODS)]
        return all(nodes) and sorted(name[0] for name in nodes)

    async def untainted():
        return not any(node.spec.taints for node in await cluster.all(NODES))

    cloud.set(deploy_seconds=3600)
    await cluster.start_operator("--parts=addresses,nodes").until_leading()
    for zone in "abc":
        spec = {"scaling": {"max": 3}, "nodeTemplate": {"labels": {ZONE: zone}}}
        await groups.add(zone, None, spec)
        await groups.says("NoWall", name=zone, type="CanGrow")
    web = deployment(3, "default/web", cpu="100m", topologySpreadConstraints=spread(ZONE))
    await cluster.create(DEPLOYMENTS, web)
    await eventually(lambda: len(cloud.state.where("virtualmachine", state="Starting")) == 3)
    cloud.simulator._pending[0].due = 0
    cloud.simulator.run_due_jobs()
    await eventually(refused_by_the_taint)

    cloud.simulator.run_due_jobs(all=True)
    assert await eventually(placed) == ["a", "b", "c"]
    await eventually(untainted)
    assert [group.spec.replicas for group in await cluster.all(NODE_GROUPS)] == [1, 1, 1]
