"""The operator, with only its example roles, buys no node while Calico's pool is full."""

import pytest

from elbowroom.ipam.model.calico import kinds
from elbowroom.kube.objects.cluster import CONFIG_MAPS
from elbowroom.kube.objects.pod import PODS
from elbowroom.reports import queries, sources
from elbowroom.reports.plan import adding
from tests.nodegroups.conftest import cloud, groups
from tests.support import cni_pools as c
from tests.support.chart import ROOT
from tests.support.waiting import eventually

__all__ = ["cloud", "groups"]
pytestmark = pytest.mark.e2e


async def test_a_roll_and_a_scale_up_wait_until_the_fix_is_applied(cluster, cloud, groups):
    await cluster.plane.install(cluster.client, c.calico_crds())
    for name in ("operator-rbac.yaml", "node-group-rbac.yaml"):
        assert (await cluster.kubectl("apply", "-f", ROOT / "examples" / name)).code == 0
    account = await cluster.kubeconfig_of("elbowroom")
    operator = cluster.start_operator("--parts=addresses,nodes", kubeconfig=account)
    await groups.add(replicas=1, spec={"scaling": {"min": 1, "max": 3}})
    [node] = await groups.ready()
    await cluster.create(kinds.V1.pools.resource, c.ip_pool("first", "10.8.0.0/26"))
    await cluster.create(kinds.V1.blocks.resource, c.block("10.8.0.0/26", node, 64))
    await cluster.create(CONFIG_MAPS, c.CALICO)

    async def is_full():
        return await operator.metric("elbowroom_wall_free", wall="addresses") == 0

    await eventually(is_full, "the metric of the full pool")
    pod = c.pod("web", "")
    await cluster.create(PODS, pod | {"spec": pod["spec"] | {"nodeSelector": {"tier": "new"}}})
    await groups.change(nodeTemplate={"labels": {"tier": "new"}})
    await groups.says("NoPodBlock", "or a CNI pool")
    await groups.says("OutOfAddresses", "IPPool first: add an IPPool", type="CanGrow")
    assert cloud.vm_names("w-") == {node}
    fix = adding.add_nodes(await sources.from_cluster(cluster.client, queries.QUERIES), 2, None)
    assert (await cluster.kubectl("apply", "-f", "-", stdin=fix.fix)).code == 0

    async def has_deployed():
        return cloud.vm_names("w-") > {node}

    await eventually(has_deployed, "a new VM")
