"""`plan --drain` and `--lose` agree with the real eviction API, controllers and scheduler."""

import asyncio
import contextlib
import itertools
from dataclasses import dataclass, field

import pytest

from elbowroom.kube import errors, meta
from elbowroom.kube.objects.node import ALL_NODES, NODES
from elbowroom.kube.objects.pod import ALL_PODS, PODS
from elbowroom.kube.resource import Query, Resource
from elbowroom.reports import sources
from elbowroom.reports.plan import queries
from elbowroom.reports.plan.node_failure import plan_outage
from elbowroom.sandbox.machines import registration
from elbowroom.scheduling.budgets import BUDGETS
from elbowroom.scheduling.eviction import BudgetCounts, is_healthy
from tests.support import workloads as made
from tests.support.snapshots import thing
from tests.support.static_volumes import volume
from tests.support.waiting import eventually
from tests.support.workloads import HOST, ZONE

pytestmark = pytest.mark.e2e

_numbers = itertools.count(1)


@dataclass
class Case:
    """Three replicas on a node that is drained, beside one other node."""

    budgets: list
    # What the real drain leaves: pods on the node, and pods with no node.
    outcome: tuple
    kind: str = "Deployment"
    unready: int = 0
    other_cpu: str = "4"
    spec: dict = field(default_factory=dict)
    other_zone: str = "a"
    # The node label to which each replica's PV is tied. Each node has three such PVs.
    volumes_by: str = ""


ALWAYS = {"unhealthyPodEvictionPolicy": "AlwaysAllow"}
CASES = {
    "one-at-a-time": Case([{"minAvailable": 2}], (0, 0)),
    "rounds-up-to-two": Case([{"minAvailable": "66%"}], (0, 0)),
    "rounds-up-to-three": Case([{"minAvailable": "67%"}], (3, 0)),
    "rounds-up-to-one": Case([{"maxUnavailable": "1%"}], (0, 0), kind="StatefulSet"),
    "sets-nothing": Case([{}], (3, 0)),
    "two-budgets": Case([{"maxUnavailable": 1}, {"minAvailable": 1}], (3, 0)),
    "job-with-number": Case([{"minAvailable": 2}], (0, 0), kind="Job"),
    "job-with-share": Case([{"maxUnavailable": 1}], (3, 0), kind="Job"),
    "too-few-healthy": Case([{"minAvailable": 2}], (3, 0), unready=2),
    "none-healthy": Case([{"maxUnavailable": 3}], (3, 0), unready=3),
    "always-allow": Case([{"minAvailable": 2} | ALWAYS], (0, 0), unready=3),
    "no-room": Case([], (0, 2), other_cpu="1"),
    "no-room-with-budget": Case([{"maxUnavailable": 1}], (1, 1), other_cpu="1"),
    "local-volumes": Case([], (0, 3), kind="StatefulSet", volumes_by=HOST),
    "local-with-budget": Case([{"maxUnavailable": 1}], (2, 1), "StatefulSet", volumes_by=HOST),
    "same-zone": Case([], (0, 0), kind="StatefulSet", volumes_by=ZONE),
    "other-zone": Case([], (0, 3), kind="StatefulSet", volumes_by=ZONE, other_zone="b"),
    "cordon-in-spread": Case(
        [], (0, 1), spec={"topologySpreadConstraints": made.spread(HOST, skew=2)}
    ),
}


class Site:
    """A namespace with nodes of its own."""

    def __init__(self, client, name):
        self.client, self.name = client, name

    async def apply(self, body):
        kind, namespaced = body["kind"], "namespace" in body["metadata"]
        plural = kind.lower() + ("es" if kind.endswith("s") else "s")
        resource = Resource(body["apiVersion"], kind, plural, meta.Object, namespaced)
        await self.client.apply(resource, body)

    async def create(self):
        await self.apply(thing("v1", "Namespace", self.name))
        await self.apply(thing("v1", "ServiceAccount", f"{self.name}/default"))

    async def add_node(self, cpu="4", zone="a"):
        number = next(_numbers)
        machine = registration.Machine(cpu, labels={"site": self.name, ZONE: zone})
        body = registration.node_manifest(number, machine)
        await self.client.create(NODES, body | {"spec": {"podCIDR": f"10.0.{number}.0/24"}})

        async def schedulable():
            node = await self.client.get(NODES, f"n{number}")
            return node if node.ready and not node.spec.taints else None

        return await eventually(schedulable, "a new node")

    async def add_volumes(self, node, key):
        fields = {"provisioner": "kubernetes.io/no-provisioner"}
        fields["volumeBindingMode"] = "WaitForFirstConsumer"
        await self.apply(thing("storage.k8s.io/v1", "StorageClass", self.name, **fields))
        rule = {"key": key, "operator": "In", "values": [node.metadata.labels[key]]}
        affinity = {"required": {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}}
        for name in (f"{node.name}-{number}" for number in range(3)):
            await self.apply(volume(name, storageClassName=self.name, nodeAffinity=affinity))

    async def run(self, kind, name, replicas, *, with_claims=False, **spec):
        template = made.pod_spec(nodeSelector={"site": self.name}, **spec)
        body = made.workload(kind, f"{self.name}/{name}", replicas, template)
        if with_claims:
            body["spec"]["volumeClaimTemplates"] = [made.claim_template("data", "1Gi", self.name)]
            body["spec"]["podManagementPolicy"] = "Parallel"
        if kind == "Job":
            body["spec"]["backoffLimit"] = 100
            ignored = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}
            body["spec"]["podFailurePolicy"] = {"rules": [ignored]}
        await self.apply(body)

    async def list(self, resource):
        return (await self.client.list(Query(resource, self.name))).items

    async def settled(self, replicas):
        """Wait until each pod runs or is unschedulable, and the budgets have seen that."""

        async def pods_at_rest():
            pods, budgets = await self.list(PODS), await self.list(BUDGETS.resource)
            resting = [x for x in pods if x.status.phase == "Running" or x.unschedulable]
            healthy = sum(map(is_healthy, pods))
            counted = all(
                each.status.conditions
                and (each.status.current_healthy == healthy or _fails_to_sync(each))
                for each in budgets
            )
            at_rest = len(resting) == len(pods) == replicas and not any(x.terminating for x in pods)
            return pods if at_rest and counted else None

        return await eventually(pods_at_rest, f"the pods of {self.name}", 180)

    async def snapshot(self):
        snapshot = await sources.from_cluster(self.client, queries.QUERIES)
        snapshot[ALL_PODS] = [x for x in snapshot[ALL_PODS] if x.metadata.namespace == self.name]
        snapshot[ALL_NODES] = [
            x for x in snapshot[ALL_NODES] if x.metadata.labels["site"] == self.name
        ]
        return snapshot

    async def drain(self, node):
        """Evict pods for as long as the API lets one go, and wait for each replacement."""
        await self.client.patch(NODES, node, {"spec": {"unschedulable": True}})

        async def tainted():
            return (await self.client.get(NODES, node.name)).spec.taints

        await eventually(tainted, "the cordon's taint")
        while True:
            pods = await self.settled(3)
            left = [pod for pod in pods if pod.spec.node_name == node.name]
            for pod in left:
                with contextlib.suppress(errors.ApiError):
                    await self.client.evict(pod)
                    break
            else:
                return len(left), sum(not pod.spec.node_name for pod in pods)


def _fails_to_sync(budget):
    return budget.status.conditions[0].reason == "SyncFailed"


async def check_drain(client, name, case):
    site = Site(client, name)
    await site.create()
    node = await site.add_node()
    if case.volumes_by:
        await site.add_volumes(node, case.volumes_by)
    await site.run(case.kind, "web", 3, with_claims=bool(case.volumes_by), **case.spec)
    unready = {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}
    for pod in (await site.settled(3))[: case.unready]:
        await client.patch(PODS, pod, unready, subresource="status")
    other = await site.add_node(case.other_cpu, case.other_zone)
    if case.volumes_by:
        await site.add_volumes(other, case.volumes_by)
    for number, spec in enumerate(case.budgets):
        spec = spec | {"selector": {"matchLabels": {"app": "web"}}}
        await site.apply(thing("policy/v1", "PodDisruptionBudget", f"{name}/b{number}", spec=spec))
    pods, snapshot = await site.settled(3), await site.snapshot()
    statuses = {each.key: each.status for each in snapshot[BUDGETS]}
    plan = plan_outage(snapshot, drain=[node.name])
    # A budget from a file has no status, and must be counted the same.
    for budget in snapshot[BUDGETS]:
        budget.status = type(budget.status)()
    for count in BudgetCounts(snapshot).of(pods[0]):
        status = statuses[count.budget.key]
        assert (count.expected, count.desired) == (status.expected_pods, status.desired_healthy), (
            name
        )
    left, pending = await site.drain(node)
    assert (left, pending) == case.outcome, name
    assert (plan.fits, plan.count) == (not left + pending, 3 - left - pending), name
    assert bool(plan.budgets) == bool(left), name


async def test_a_drain_ends_as_predicted(whole_plane):
    async with whole_plane.connect() as client:
        await asyncio.gather(*(check_drain(client, *each) for each in CASES.items()))


async def test_the_pods_of_a_lost_node_return_as_predicted(whole_plane):
    forever = {"key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute"}
    at_once = {"cpu": "100m", "tolerations": [forever | {"tolerationSeconds": 0}]}
    async with whole_plane.connect() as client:
        site = Site(client, "lost")
        await site.create()
        node = await site.add_node()
        await site.run("Deployment", "plain", 1, **at_once)
        await site.run("StatefulSet", "stateful", 1, **at_once)
        await site.run("Deployment", "tolerant", 1, cpu="100m", tolerations=[forever])
        apart = made.pod_rule("podAntiAffinity", "apart", ZONE)
        await site.run("Deployment", "apart", 1, affinity=apart, **at_once)
        await site.settled(4)
        other = await site.add_node()
        plan = plan_outage(await site.snapshot(), lose=[node.name])

        async def apps(holds):
            return {pod.metadata.labels["app"] for pod in await site.list(PODS) if holds(pod)}

        async def returned():
            return await apps(lambda pod: pod.spec.node_name == other.name)

        async def at_rest():
            evicted, refused = (
                await apps(lambda x: x.terminating),
                await apps(lambda x: x.unschedulable),
            )
            return len(evicted) == 3 and refused and await returned()

        async def all_returned():
            return len(await returned()) == 4

        await client.patch(
            NODES, node, {"metadata": {"annotations": {registration.SIMULATED: None}}}
        )
        unknown = {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}
        await client.patch(NODES, node, unknown, subresource="status")
        assert await eventually(at_rest, "the evictions", 120) == {"plain"}
        assert plan.fits
        assert {each.pod.split("-")[0]: each.cause for each in plan.delayed} == {
            "lost/apart": "AntiAffinity",
            "lost/stateful": "StatefulSet",
            "lost/tolerant": "ToleratesUnreachable",
        }
        node = await client.get(NODES, node.name)
        out = {"key": "node.kubernetes.io/out-of-service", "effect": "NoExecute"}
        taints = [*({"key": x.key, "effect": x.effect} for x in node.spec.taints), out]
        await client.patch(NODES, node, {"spec": {"taints": taints}})
        await eventually(all_returned, "the delayed pods", 120)
