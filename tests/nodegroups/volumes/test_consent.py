"""A pod whose volumes are given up during a roll starts on a new node."""

import pytest

from elbowroom.kube.objects.node import HOSTNAME_LABEL, NODES
from tests.support.waiting import eventually

pytestmark = pytest.mark.e2e


@pytest.mark.parametrize("rollout", [{"maxSurge": 1}, {"maxSurge": 0, "maxUnavailable": 1}])
async def test_the_pod_avoids_an_outdated_node_that_it_prefers(cluster, groups, database, rollout):
    old = await database.start(2, 2, "Keep", rollout=rollout)
    expression = {"key": HOSTNAME_LABEL, "operator": "In", "values": old}
    preferred = [{"weight": 100, "preference": {"matchExpressions": [expression]}}]
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}}
    home = await database.machines.database("cache", ["cache"], affinity=affinity)
    await groups.change(cloudstack={"serviceOffering": "large"})
    await groups.says("LocalVolumes")
    await cluster.elbowroom("nodes", "mark", home, "--destroy-local-volumes", "--yes")
    await eventually(lambda: database.homes().get("cache-0", home) != home, seconds=120)
    assert database.homes()["cache-0"] not in old
    [other] = {*old} - {home}
    await cluster.until(NODES, other, lambda node: not node.spec.unschedulable, seconds=90)
