"""Consolidation by the operator, on a real control plane and the simulated cloud."""

import asyncio
import contextlib
import json
from collections import Counter
from pathlib import Path

import pytest

from elbowroom.api.consolidation import CANDIDATE_COST, DELETION_COST, KEEP_UNTIL, RECORD, record_of
from elbowroom.api.headroom import HEADROOMS
from elbowroom.api.nodegroup import NODE_GROUPS, REMOVE_NODES
from elbowroom.kube import tasks
from elbowroom.kube.objects.node import NODES
from elbowroom.kube.objects.pod import PODS
from elbowroom.kube.objects.templates import DEPLOYMENTS
from elbowroom.scheduling.budgets import BUDGETS
from tests.support.headroom import headroom
from tests.support.outages import budget
from tests.support.waiting import eventually
from tests.support.workloads import HOST, deployment

pytestmark = pytest.mark.e2e

EXAMPLES = Path(__file__).parents[2] / "examples"
DO_NOT_DISRUPT = {"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}}


class Site:
    """A group `w` of four-core nodes, and a log of what happens to its nodes and pods."""

    def __init__(self, cluster, groups):
        self.cluster, self.groups, self.client = cluster, groups, cluster.client
        self.pods_seen, self.nodes_seen, self.most_cordoned = {}, set(), 0

    async def start(self, count, spec=None, **cloudstack):
        await self.cluster.kubectl("apply", "-f", EXAMPLES / "node-group-rbac.yaml")
        self.cluster.start_operator("--parts=addresses,headroom", "--no-leader-elect")
        self.kubeconfig = await self.cluster.kubeconfig_of("elbowroom")
        self.start_operator()
        # While `run` cordons nodes, a pod may wait for a moment, and must not add a node.
        scaling = {"max": count, "settleSeconds": 3600}
        await self.groups.add("w", count, {"scaling": scaling} | (spec or {}), **cloudstack)
        self.names = await self.groups.ready()

    def start_operator(self):
        flags = "--parts=nodes", "--no-leader-elect"
        self.operator = self.cluster.start_operator(*flags, kubeconfig=self.kubeconfig)

    async def run(self, name, cpu, *on, **spec):
        """Run a Deployment with a replica on each of these nodes, by cordoning the others."""
        spec |= {"cpu": cpu, "terminationGracePeriodSeconds": 0}
        await self.only_on(self.names[on[0]])
        made = await self.cluster.create(DEPLOYMENTS, in_default(deployment(1, name, **spec)))
        for count, index in enumerate(on, start=1):
            await self.only_on(self.names[index])
            await self.client.patch(DEPLOYMENTS, made, {"spec": {"replicas": count}})
            await self.running(name, count)

    async def only_on(self, name):
        for each in await self.cluster.all(NODES):
            closed = name not in (None, each.name)
            await self.client.patch(NODES, each, {"spec": {"unschedulable": closed or None}})

    async def running(self, name, count):
        async def holds():
            pods = [x for x in await self.pods() if x.metadata.labels.get("app") == name]
            return [x.status.phase for x in pods] == ["Running"] * count and pods

        return await eventually(holds, f"{count} pods of {name}")

    async def pods(self):
        return [x for x in await self.cluster.all(PODS) if not x.terminating]

    async def turn_on(self, **consolidation):
        await self.only_on(None)
        await self.groups.change(
            scaling={"max": 9, "settleSeconds": 2, "consolidation": consolidation}
        )

    async def rests_at(self, count, name="w"):
        """Wait until the group has so many nodes, no plan, no cordon and no taint."""

        async def holds():
            group = await self.client.get(NODE_GROUPS, name)
            sizes = group.spec.replicas, group.status.replicas, group.status.ready_replicas
            busy = group.metadata.annotations.keys() & {RECORD, REMOVE_NODES}
            marked = [
                x for x in await self.cluster.all(NODES) if x.spec.unschedulable or x.spec.taints
            ]
            waiting = [x for x in await self.pods() if x.status.phase != "Running"]
            return sizes == (count,) * 3 and not (busy or marked or waiting)

        await eventually(holds, f"{name} to rest at {count} nodes", 120)

    @contextlib.asynccontextmanager
    async def observed(self):
        async def observe():
            while True:
                machines = await self.cluster.all(NODES)
                self.nodes_seen |= {each.name for each in machines}
                self.most_cordoned = max(
                    self.most_cordoned, sum(x.spec.unschedulable for x in machines)
                )
                self.pods_seen |= {x.uid: x.metadata.labels.get("app") for x in await self.pods()}
                await asyncio.sleep(0.1)

        await self.only_on(None)
        self.before = Counter(x.metadata.labels.get("app") for x in await self.pods())
        async with tasks.background(observe()):
            yield

    @property
    def evictions(self):
        return Counter(self.pods_seen.values()) - self.before


def in_default(manifest):
    manifest["metadata"]["namespace"] = "default"
    return manifest


@pytest.fixture
def site(cluster, cloud, groups):
    return Site(cluster, groups)


async def test_nodes_go_one_at_a_time_and_no_pod_is_evicted_twice(site, cluster):
    await site.start(6, {"hourlyCost": "0.12"})
    await site.run("large", "2", 0, 1)
    await site.run("web", "50m", 2, 3, 4, 5)
    await cluster.create(BUDGETS.resource, budget(maxUnavailable=1))
    await site.only_on(site.names[5])
    await cluster.create(HEADROOMS, headroom({"replicas": 1}))
    await cluster.until(HEADROOMS, "spare", lambda spare: spare.status.held == 1)
    async with site.observed():
        await site.turn_on()
        await site.rests_at(2)
    assert site.nodes_seen == set(site.names) and site.most_cordoned == 1
    assert site.evictions == {"large": 1, "web": 3}
    await cluster.event(site.names[2], "Consolidated", "and 0.12 an hour")
    assert "forbidden" not in site.operator.log.read_text()


async def test_a_large_pod_is_evicted_before_the_small_ones_that_would_take_its_room(site, cluster):
    await site.start(3)
    await site.only_on(site.names[0])
    # The gaps are about 2.4 and 1.4 cores. The scheduler would put a small pod into the larger.
    await site.run("fixed-a", "1500m", 0, nodeSelector={HOST: site.names[0]})
    await site.run("fixed-b", "2500m", 1, nodeSelector={HOST: site.names[1]})
    await site.run("a-small", "600m", 2)
    await site.run("b-small", "600m", 2)
    await site.run("large", "2200m", 2)
    async with site.observed():
        await site.turn_on()
        await site.rests_at(2)
    assert site.nodes_seen == set(site.names)
    assert site.evictions == {"a-small": 1, "b-small": 1, "large": 1}


async def test_a_node_is_given_back_when_the_scheduler_places_pods_otherwise(site, cluster):
    await site.start(3)
    await site.run("fixed-a", "1500m", 0, nodeSelector={HOST: site.names[0]})
    await site.run("fixed-b", "2500m", 1, nodeSelector={HOST: site.names[1]})
    await site.run("large", "2200m", 2)
    # An admission change that the evicted pod does not show: its replacement is larger.
    path = "/spec/template/spec/containers/0/resources/requests/cpu"
    patch = json.dumps([{"op": "replace", "path": path, "value": "3"}])
    await cluster.kubectl("rollout", "pause", "deployment/large")
    [pod] = await site.running("large", 1)
    await cluster.kubectl("patch", "replicaset", pod.controller.name, "--type=json", "-p", patch)
    async with site.observed():
        await site.turn_on()
        await cluster.event("w", "ConsolidationCancelled", "waits for a node")
        await site.rests_at(3)
    assert site.nodes_seen == set(site.names) and site.evictions == {"large": 1}
    assert KEEP_UNTIL in (await cluster.client.get(NODES, site.names[2])).metadata.annotations


async def test_a_node_is_replaced_by_a_cheaper_one_that_is_ready_first(site, cluster, groups):
    await site.start(1, {"hourlyCost": "0.4"})
    await site.run("web", "200m", 0, 0)
    spec = {"scaling": {"max": 3, "settleSeconds": 1}, "hourlyCost": "0.1"}
    await groups.add("small", 0, spec, serviceOffering="small")
    await groups.ready("small")
    async with site.observed():
        await site.turn_on()
        await cluster.until(NODES, site.names[0], lambda node: node.spec.unschedulable)
        assert [x.ready for x in await cluster.all(NODES)] == [True, True]
        await site.rests_at(0)
        await site.rests_at(1, "small")
    assert len(site.nodes_seen) == 2 and site.evictions == {"web": 2}
    await cluster.event("w", "Consolidating", "0.3 an hour")


async def test_the_operator_is_killed_after_every_step(site, cluster):
    await site.start(3)
    await site.run("large", "3", 0, nodeSelector={HOST: site.names[0]})
    await site.run("web", "50m", 1, 1, 2)
    async with site.observed():
        await site.turn_on(maxNodes=2)
        seen, kills = None, 0

        async def next_record():
            group = await cluster.client.get(NODE_GROUPS, "w")
            return record_of(group) != seen and [record_of(group)]

        while seen or not kills:
            [seen] = await eventually(next_record, "the next step")
            site.operator.kill()
            site.start_operator()
            kills += 1
        await site.rests_at(1)
    assert kills >= 4 and site.nodes_seen == set(site.names) and site.evictions == {"web": 3}


async def test_a_deployment_that_scales_down_empties_the_candidate_first(site, cluster):
    await site.start(2)
    await site.run("large", "2", 0)
    await site.run("web", "50m", 1, 0, 0)
    await site.run("own", "50m", 1)
    [own] = await site.running("own", 1)
    await site.client.patch(PODS, own, {"metadata": {"annotations": {DELETION_COST: "5"}}})
    await site.client.patch(PODS, *await site.running("large", 1), DO_NOT_DISRUPT)

    async def costs_are(**wanted):
        async def holds():
            costs = {
                x.metadata.labels["app"]: cost for x in await site.pods() if (cost := _cost(x))
            }
            return costs == wanted

        await eventually(holds, f"the deletion costs {wanted}")

    await site.only_on(None)
    await site.groups.change(scaling={"consolidation": {}})
    await costs_are(web=CANDIDATE_COST, own="5")
    await site.groups.change(scaling={"consolidation": None})
    await costs_are(own="5")
    await site.groups.change(scaling={"consolidation": {}})
    await costs_are(web=CANDIDATE_COST, own="5")
    # Without the cost, the ReplicaSet would delete one of the two pods that share a node.
    await cluster.kubectl("scale", "deployment/web", "--replicas=2")
    assert {x.spec.node_name for x in await site.running("web", 2)} == {site.names[0]}


def _cost(pod):
    return pod.metadata.annotations.get(DELETION_COST)
