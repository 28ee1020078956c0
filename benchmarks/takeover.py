"""How soon the parts do waiting work: after a cold start, and after a standby takes the Lease."""

import asyncio
import contextlib
import random
import signal
import time

from benchmarks import harness, start
from benchmarks.table import REPLAYED, Row
from benchmarks.world import objects
from benchmarks.world.cluster import FULL, GROUP_NAME, MEMBERS
from benchmarks.world.population import node_name
from elbowroom.api import leadership
from elbowroom.api.diskpool import DRIVER
from elbowroom.api.diskvolume import DISK_VOLUMES
from elbowroom.api.headroom import HEADROOMS
from elbowroom.api.nodegroup import GROUP_LABEL, NODE_GROUPS
from elbowroom.kube import errors
from elbowroom.kube.objects.cluster import LEASES
from elbowroom.kube.objects.node import NODES
from elbowroom.kube.objects.storage import CLAIMS, SELECTED_NODE, STORAGE_PROVISIONER
from elbowroom.kube.objects.workloads import DEPLOYMENTS
from elbowroom.kube.resource import Query
from elbowroom.storage.model.volume_requests import volume_name
from tests.support.headroom import pod

_NAMESPACE = "kube-system"


class Work:
    """One piece of work for each part. Each probe tells whether it has been done."""

    def __init__(self, world, number):
        self._world, self._client, self._number = world, world.client, number

    async def add(self):
        world, client, name = self._world, self._client, f"takeover-{self._number}"
        self._node = await client.create(
            NODES, objects.node(world.nodes + self._number, random.Random(0))
        )
        claim = objects.claim(name, "default", 1)
        notes = {SELECTED_NODE: node_name(0), STORAGE_PROVISIONER: DRIVER}
        claim["metadata"]["annotations"] = notes
        self._claim = await client.create(CLAIMS, claim)
        self._vms = world.cloud.writes["deployVirtualMachine"]
        await world.replay([_one_to_a_member(f"{name}-{n}") for n in range(MEMBERS + 1)])
        self._placeholders = await self._replicas()
        await self._set_headroom(6 + self._number)

    async def block(self):
        return (await self._client.get(NODES, self._node.name)).pod_cidrs

    async def volume(self):
        found = await self._client.find(DISK_VOLUMES, volume_name(self._claim))
        return found and found.spec.node

    async def node(self):
        return self._world.cloud.writes["deployVirtualMachine"] > self._vms

    async def placeholders(self):
        return await self._replicas() > self._placeholders

    async def done_at(self):
        """By part, the time on the wall clock, which the Lease has too."""

        async def when(probe):
            await harness.until(self._world.plane, f"the {probe.__name__}", probe)
            return probe.__name__, time.time()

        probes = self.block, self.volume, self.node, self.placeholders
        return dict(await asyncio.gather(*map(when, probes)))

    async def undo(self, operator):
        """Leaves the cluster as the other benchmarks expect it."""
        client = self._client

        async def shrunk():
            group = await client.get(NODE_GROUPS, GROUP_NAME)
            await client.patch(NODE_GROUPS, group, {"spec": {"replicas": MEMBERS}})
            return len(group.status.members) == MEMBERS and not group.status.purchases

        await self._world.replay(strand=0)
        await self._set_headroom(5)
        volume = await client.get(DISK_VOLUMES, volume_name(self._claim))
        # No agent or controller manager runs to remove the finalizers.
        for resource, item in ((CLAIMS, self._claim), (DISK_VOLUMES, volume), (NODES, self._node)):
            await client.delete(resource, item)
            with contextlib.suppress(errors.NotFound):
                await client.patch(resource, item, {"metadata": {"finalizers": None}})
        await operator.until("the group to shrink", shrunk, every=1)
        await operator.until_settled()

    async def _set_headroom(self, percent):
        headroom = await self._client.get(HEADROOMS, "spare")
        patch = {"spec": {"size": {"percentOfRequests": percent}}}
        await self._client.patch(HEADROOMS, headroom, patch)

    async def _replicas(self):
        listed = await self._client.list(Query(DEPLOYMENTS, _NAMESPACE))
        return sum(each.spec["replicas"] for each in listed.items)


def _one_to_a_member(name):
    body = pod(name, "100m", phase="Pending", nodeSelector={GROUP_LABEL: GROUP_NAME})
    body["metadata"]["uid"] = name
    body["spec"]["containers"][0]["ports"] = [{"hostPort": 8080}]
    return body


async def measure(world):
    """The seconds to each part's work, from a start and from taking the Lease of a dead leader."""
    first, second = Work(world, 0), Work(world, 1)
    await first.add()
    began = time.time()
    async with world.operator() as leader:
        cold = {part: at - began for part, at in (await first.done_at()).items()}
        await first.undo(leader)
        async with world.operator(name="standby") as standby:
            await standby.until_ready()
            await leader.end(signal.SIGKILL)
            await second.add()
            added = time.time()
            done_at = await second.done_at()
            lease = await world.client.get(LEASES, leadership.LEASE_NAME, _NAMESPACE)
            taken = lease.spec.acquire_time.timestamp()
            assert added < taken, "the work did not wait for the standby"
            await second.undo(standby)
    return cold, {part: at - taken for part, at in done_at.items()}


def _figure(seconds):
    each = ", ".join(f"{part} {value:.1f}" for part, value in seconds.items())
    return f"{max(seconds.values()):.1f} s ({each})"


async def rows(worlds):
    world = await worlds(FULL)
    bare, (cold, warm) = await start.baseline(world.kubeconfig), await measure(world)
    slowest = max(cold.values())
    ratio = slowest / (bare["fetch"] + bare["untyped"])
    theirs = f"{bare['fetch']:.1f} s to fetch and {bare['untyped']:.1f} s to decode"
    work = "Start until every part works, full size"
    yield Row(work, REPLAYED, _figure(cold), theirs, ratio, "within 1.5", ratio <= 1.5)
    del warm["placeholders"]
    ratio = max(warm.values()) / slowest
    work = "From the Lease to a standby's block, volume and node, full size"
    cells = _figure(warm), f"{slowest:.1f} s: that start", ratio, "within 0.2"
    yield Row(work, REPLAYED, *cells, ratio <= 0.2)
