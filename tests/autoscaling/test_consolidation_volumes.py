"""Consolidation of a node with volumes, by the operator and the real agents."""

import pytest

from elbowroom.api.nodegroup import NODE_GROUPS
from elbowroom.kube.objects.node import NODES
from tests.nodegroups.volumes.conftest import database, machines, short_folder, ssd, whole_plane

__all__ = ["database", "machines", "short_folder", "ssd", "whole_plane"]

pytestmark = pytest.mark.e2e


async def test_a_node_goes_after_its_volumes_have_moved(cluster, groups, database):
    names = await database.start(2, 1, scaling={"max": 2, "settleSeconds": 3600})
    [(pod, old)] = database.homes().items()
    [other] = set(names) - {old}
    claims = await database.claims()
    await groups.run_pod("anchor", other)
    await groups.change(scaling={"settleSeconds": 1, "consolidation": {}})
    await cluster.until_gone(NODES, old, seconds=120)
    await cluster.until(NODE_GROUPS, "w", lambda x: x.spec.replicas == x.status.replicas == 1)
    assert database.homes()[pod] == other and await database.claims() == claims
    assert [move.status.phase for move in database.moves] == ["Succeeded"]
    await database.machines.settled(pod)
