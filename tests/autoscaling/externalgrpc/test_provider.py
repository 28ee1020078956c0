"""Each call of the CloudProvider service, over a socket and without the rest of the operator."""

import tempfile
from pathlib import Path

import pytest
from grpc import StatusCode

from elbowroom.api.nodegroup import NODE_GROUPS
from elbowroom.autoscaling.externalgrpc.provider import CloudProviderService
from elbowroom.kube import tasks
from elbowroom.kube.cache import Caches
from elbowroom.rpc import externalgrpc_pb2 as pb
from elbowroom.rpc import services
from tests.support import fleet

BACKOFF = {"reason": "QuotaExceeded", "message": "no quota", "failures": 1, "generation": 1}
STATUS = {
    "newNode": {"allocatable": {"cpu": "4"}},
    "setback": BACKOFF | {"time": "2026-01-01T00:00:00Z"},
}


@pytest.fixture
async def call(cluster):
    """Serve the group `w`, which wants two VMs and has none, and `new`, which has no newNode."""
    spec = {"scaling": {"max": 5, "by": "ClusterAutoscaler"}}
    for name, replicas, status in (("new", 0, {}), ("w", 2, STATUS)):
        group = await cluster.create(NODE_GROUPS, fleet.manifest(name, replicas, spec))
        patch = {"status": {"replicas": 0} | status}
        await cluster.client.patch(NODE_GROUPS, group, patch, subresource="status")
    caches = Caches(cluster.client)
    service = CloudProviderService(caches, cluster.client).service()
    with tempfile.TemporaryDirectory() as folder:
        async with (
            tasks.background(caches.run()),
            services.serving(Path(folder, "s"), service),
            services.calling(Path(folder, "s"), pb, "CloudProvider") as call,
        ):
            await caches.until_loaded()
            yield call


async def test_groups_instances_and_the_template_node_are_described(call):
    groups = (await call("NodeGroups")).groups
    assert [(x.id, x.min_size, x.max_size) for x in groups] == [("new", 0, 5), ("w", 0, 5)]
    first, _ = (await call("NodeGroupNodes", id="w")).instances
    error = pb.Error(code="QuotaExceeded", message="no quota", error_class=pb.OUT_OF_RESOURCES)
    assert first.status == pb.State(state=pb.CREATING, error=error)
    assert (await call("NodeGroupForNode", node={"provider_id": first.id})).group == groups[1]
    unknown = await call("NodeGroupForNode", node={"name": "unknown"})
    assert (unknown.HasField("group"), unknown.group.id) == (True, "")

    template = await call("NodeGroupTemplateNodeInfo", id="w")
    assert {x.name: x.amount.text for x in template.node.status.allocatable}["cpu"] == "4"
    assert template.node_bytes == template.node
    with pytest.raises(services.RpcError, match=r"new has no status\.newNode") as raised:
        await call("NodeGroupTemplateNodeInfo", id="new")
    assert raised.value.code == StatusCode.UNIMPLEMENTED
    assert await call("Refresh") == pb.Empty()


async def test_the_target_size_follows_each_write(call):
    async def size_after(method, **fields):
        await call(method, id="w", **fields)
        return (await call("NodeGroupTargetSize", id="w")).size

    assert await size_after("NodeGroupIncreaseSize", delta=2) == 4
    with pytest.raises(services.RpcError, match="NodeGroup w has room for 1 more node"):
        await call("NodeGroupIncreaseSize", id="w", delta=2)
    assert await size_after("NodeGroupDecreaseTargetSize", delta=-1) == 3
    unnamed = (await call("NodeGroupNodes", id="w")).instances[0]
    assert await size_after("NodeGroupDeleteNodes", nodes=[{"provider_id": unnamed.id}]) == 2
