"""The controllers that replay no pods still find the work that the last leader has left."""

import asyncio

import pytest

from elbowroom.api.consolidation import CANDIDATE_COST, CANDIDATE_TAINT, DELETION_COST
from elbowroom.api.nodegroup import ALL_NODE_GROUPS
from elbowroom.autoscaling.controllers.deletion_costs import DeletionCosts
from elbowroom.kube import tasks
from elbowroom.kube.cache import Caches
from elbowroom.kube.events import Recorder
from elbowroom.kube.objects.cluster import SERVICE_ACCOUNTS
from elbowroom.kube.objects.node import ALL_NODES, NODES
from elbowroom.kube.objects.pod import ALL_PODS, PODS
from elbowroom.nodegroups.cluster_cache import CachedClusterState
from elbowroom.nodegroups.controllers.released_pods import ReleasedPods
from elbowroom.scheduling import surge
from tests.support.headroom import machine, pod
from tests.support.waiting import eventually


@pytest.fixture
async def add_pod(cluster):
    await cluster.client.apply(
        SERVICE_ACCOUNTS, {"metadata": {"name": "default", "namespace": "default"}}
    )

    async def add(name, node, kind, annotations):
        body = pod(name, node=node)
        owner = {"apiVersion": "apps/v1", "kind": kind, "name": "x", "uid": "x", "controller": True}
        body["metadata"] |= {"ownerReferences": [owner], "annotations": annotations}
        await cluster.create(PODS, body)

    return add


async def test_deletion_costs_are_set_and_removed(cluster, add_pod):
    taint = {"key": CANDIDATE_TAINT, "effect": "PreferNoSchedule"}
    going = await cluster.create(NODES, machine(1, taints=[taint]))
    staying = await cluster.create(NODES, machine(2))
    await add_pod("going", going.name, "ReplicaSet", {})
    await add_pod("staying", staying.name, "ReplicaSet", {DELETION_COST: CANDIDATE_COST})
    caches = Caches(cluster.client)
    nodes, pods = caches.of(ALL_NODES), caches.of(ALL_PODS)

    def with_cost():
        return [each.name for each in pods if DELETION_COST in each.metadata.annotations]

    async with tasks.background(caches.run()):
        await caches.until_loaded()
        async with tasks.background(DeletionCosts(cluster.client, nodes, pods).run()):
            await eventually(lambda: with_cost() == ["going"])


async def test_a_cost_is_removed_if_the_taint_goes_while_nodes_are_replayed(
    cluster, add_pod, monkeypatch
):
    taint = {"key": CANDIDATE_TAINT, "effect": "PreferNoSchedule"}
    await cluster.create(NODES, machine(1))
    last = await cluster.create(NODES, machine(2, taints=[taint]))
    await add_pod("web", last.name, "ReplicaSet", {DELETION_COST: CANDIDATE_COST})
    caches = Caches(cluster.client)
    nodes, pods = caches.of(ALL_NODES), caches.of(ALL_PODS)
    await tasks.first(caches.run(), caches.until_loaded())
    untainted = await cluster.client.patch(NODES, last, {"spec": {"taints": None}})
    # As in a large cluster, the replay pauses before it has reached the last node.
    monkeypatch.setattr(tasks, "_TURN_SECONDS", -1)
    async with tasks.background(DeletionCosts(cluster.client, nodes, pods).run()):
        await asyncio.sleep(0)
        nodes.assume(untainted)
        await eventually(lambda: not pods.get("default/web").metadata.annotations)


async def test_a_released_pod_whose_replica_set_is_gone_is_evicted(cluster, add_pod):
    await add_pod("released", "gone", "Deployment", {surge.RELEASED: "{}"})
    caches, events = Caches(cluster.client), Recorder(cluster.client, "test")
    groups, state = caches.of(ALL_NODE_GROUPS), CachedClusterState(caches)
    async with tasks.background(caches.run()):
        await caches.until_loaded()
        assert state.pods.get("default/released")
        async with tasks.background(ReleasedPods(cluster.client, events, groups, state).run()):
            await eventually(lambda: not state.pods.get("default/released"))
