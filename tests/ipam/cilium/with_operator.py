"""Runs cilium-operator and an API server, and plays the agents. It needs a network namespace."""

import asyncio
import itertools
import subprocess
import sys
from pathlib import Path

from elbowroom.ipam.model.cilium import kinds
from elbowroom.kube import errors
from elbowroom.kube.objects.cluster import CONFIG_MAPS, LEASES
from elbowroom.kube.objects.node import NODES
from elbowroom.kube.resource import Query
from elbowroom.reports import queries, sources
from elbowroom.reports.plan import adding
from elbowroom.sandbox.control_plane import ControlPlane
from tests.support import cni_pools as c
from tests.support.snapshots import cilium, thing
from tests.support.waiting import eventually

BOTH = {"enable_ipv4": "true", "enable_ipv6": "true"}
CONFIGS = {
    "cluster-pool": c.cluster_pool(
        "10.8.0.0/24 10.9.0.0/25",
        26,
        cluster_pool_ipv6_cidr="fd00:8::/117",
        cluster_pool_ipv6_mask_size="120",
        **BOTH,
    ),
    "multi-pool": cilium(ipam="multi-pool", enable_ipv4="true", enable_ipv6="false"),
}
FLAGS = ("--enable-gops=false", "--enable-metrics=false", "--k8s-namespace=kube-system")


class Cilium:
    def __init__(self, plane, client, program, folder):
        self.plane, self.client, self.program, self.folder = plane, client, program, folder
        self._numbers, self._starts, self._process = itertools.count(), itertools.count(), None

    async def restart(self):
        """Start the operator with the ConfigMap as its pod would mount it."""
        if self._process:
            self._process.kill()
            for lease in (await self.client.list(Query(LEASES, "kube-system"))).items:
                await self.client.delete(LEASES, lease)
        config = await self.client.get(CONFIG_MAPS, "cilium-config", "kube-system")
        folder = self.folder / f"config-{next(self._starts)}"
        folder.mkdir()
        for key, value in config.data.items():
            (folder / key).write_text(value)
        paths = f"--config-dir={folder}", f"--k8s-kubeconfig-path={self.plane.kubeconfig}"
        self._process = self.plane.run(folder.name, self.program, *paths, *FLAGS)

    async def create(self, resource, manifest):
        """Wait for the CRD, which the operator installs."""

        async def created():
            self._process.check()
            try:
                return await self.client.create(resource, manifest)
            except errors.NotFound:
                return None

        await eventually(created, f"the CRD of {resource.kind}", 120)

    async def join(self):
        """Add a node, and return whether it gets its blocks."""
        name = f"n{next(self._numbers)}"
        await self.client.create(NODES, c.node(name))
        # What a new agent in multi-pool mode asks for: its own two addresses, rounded up, and 8.
        pools = {"requested": [{"pool": "default", "needed": {"ipv4-addrs": 16}}]}
        manifest = thing("cilium.io/v2", "CiliumNode", name, spec={"ipam": {"pools": pools}})
        await self.create(kinds.NODES.resource, manifest)
        return not (await self.until(name, lambda x: x.was_refused or has_blocks(x))).was_refused

    async def until(self, name, holds):
        async def probe():
            item = await self.client.get(kinds.NODES.resource, name)
            return item if holds(item) else None

        return await eventually(probe, f"the operator's answer for {name}", 120)

    async def fill(self):
        count = 0
        while await self.join():
            count += 1
        return count

    async def plan(self, nodes):
        snapshot = await sources.from_cluster(self.client, queries.QUERIES)
        return adding.add_nodes(snapshot, nodes, None)

    async def until_all_served(self):
        for each in (await self.client.list(kinds.NODES)).items:
            await self.until(each.name, lambda x: has_blocks(x) and not x.was_refused)


def has_blocks(item):
    return item.spec.ipam.pod_cidrs or item.spec.ipam.pools.allocated


async def compare(cilium, mode):
    client = cilium.client
    await client.create(CONFIG_MAPS, CONFIGS[mode])
    await cilium.restart()
    if mode == "multi-pool":
        pool = c.pod_ip_pool("default", ["10.8.0.0/25", "10.9.0.0/26"], 28)
        too_small = c.pod_ip_pool("broken", ["10.7.0.0/29"], 28)
        for each in (too_small, pool):
            await cilium.create(kinds.POOLS.resource, each)
    assert await cilium.join()
    predicted = await cilium.plan(50)
    assert (predicted.count, predicted.wall) == (await cilium.fill(), "addresses"), predicted
    assert predicted.count == 5
    fix = await cilium.plan(1)
    assert fix.count == 0
    [change] = fix.changes
    resource = CONFIG_MAPS if change.kind == "ConfigMap" else kinds.POOLS.resource
    await client.patch(
        resource, await client.get(resource, change.name, change.namespace), change.body
    )
    if mode == "cluster-pool":
        stalled = await cilium.plan(1)
        assert (stalled.count, "rollout restart" in stalled.fix) == (0, True), stalled
        await cilium.restart()
    await cilium.until_all_served()
    predicted = await cilium.plan(50)
    assert 0 < predicted.count == await cilium.fill(), predicted


async def main(mode, binaries, program, folder):
    plane = ControlPlane(binaries, folder / "state", folder / "logs")
    try:
        await plane.start_api_server()
        async with plane.connect() as client:
            await compare(Cilium(plane, client, program, folder), mode)
    finally:
        plane.stop()
    print("as predicted")


if __name__ == "__main__":
    subprocess.run(("ip", "link", "set", "lo", "up"), check=True)
    asyncio.run(main(sys.argv[1], *map(Path, sys.argv[2:])))
