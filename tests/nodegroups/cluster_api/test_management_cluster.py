"""The MachineDeployment is in another cluster, where the operator has the example's rights."""

import pytest

from elbowroom.kube.objects.secret import SECRETS
from tests.nodegroups.cluster_api.test_scaling import grows_and_removes_the_marked_node
from tests.support import disks
from tests.support.cluster import Cluster
from tests.support.cluster_api import kinds, rig
from tests.support.cluster_api.real import ONLY_WITH_PEERS

pytestmark = [pytest.mark.e2e, ONLY_WITH_PEERS]


@pytest.fixture
async def capi(cluster, site, remote_capi):
    management = Cluster(remote_capi.plane, remote_capi.client, cluster.folder)
    rights = (disks.EXAMPLES / "cluster-api-management-rbac.yaml").read_text()
    rights = rights.replace("namespace: default", f"namespace: {kinds.NAMESPACE}")
    assert (await management.kubectl("apply", "-f", "-", stdin=rights)).code == 0
    token = await management.kubectl("create", "token", "elbowroom", "-n", kinds.NAMESPACE)
    file = management.plane.write_kubeconfig(cluster.folder / "m", {"token": token.out.strip()})
    await cluster.client.apply(SECRETS, rig.secret(rig.KUBECONFIG_SECRET, "kube-system", file))
    await site.start_operators(rights_here=False)
    return remote_capi


async def test_a_group_grows_and_removes_the_node_that_it_chose(cluster, site, capi):
    await grows_and_removes_the_marked_node(cluster, site, capi)


async def test_a_rollout_keeps_the_data(site, capi):
    old = await site.with_database(capi, 1, 1)
    claims = await site.claims()
    await capi.roll(cpu="8")
    new = await site.rests_at(capi, 1, without=old)
    assert (await site.claims(), await site.volume_nodes()) == (claims, {*new})
    await site.machines.settled()
