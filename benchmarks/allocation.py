"""Nodes get their blocks: Elbowroom beside the built-in allocator and node-ipam-controller."""

import asyncio
import contextlib
import random
import statistics
import time

from benchmarks import harness
from benchmarks.table import REAL, REPLAYED, Row
from benchmarks.world import objects, restore
from benchmarks.world.cluster import FULL
from elbowroom.api.clustercidr import CLUSTER_CIDRS
from elbowroom.api.podrange import POD_RANGES
from elbowroom.kube.objects.node import ALL_NODES, NODES
from tests.support import node_ipam, peers, ranges

_ROUNDS = 5
_NEW_NODES = 300
# node-ipam-controller has client-go's default limit of 5 requests a second after a burst of 10, and
# no flag for it. So its backlog is small, and single nodes come slowly enough not to be held back.
_UPSTREAM_ROUNDS = 3
_UPSTREAM_BACKLOG = 300
_UPSTREAM_NEW_NODES = 100
_UPSTREAM_PAUSE = (0.22, 0.28)


@contextlib.asynccontextmanager
async def built_in(plane, *flags):
    allocates = ("--controllers=node-ipam-controller", "--allocate-node-cidrs")
    try:
        yield plane.start_controller_manager(
            *allocates, f"--cluster-cidr={objects.POD_NETWORK}", *flags
        )
    finally:
        plane.processes.pop("kube-controller-manager").kill()


@contextlib.asynccontextmanager
async def elbowroom(plane):
    async with harness.operator(plane, "--parts=addresses") as operator:
        yield operator.process


@contextlib.asynccontextmanager
async def upstream(plane):
    try:
        yield node_ipam.start(plane)
    finally:
        plane.processes.pop(node_ipam.PROGRAM).kill()


async def add_pod_range(plane, client):
    spec = {"ipv4": {"cidr": objects.POD_NETWORK, "nodeMaskSize": 24}}
    await client.create(POD_RANGES, {"metadata": {"name": "all"}, "spec": spec})


async def add_cluster_cidr(plane, client):
    await plane.install(client, node_ipam.crds())
    await client.create(CLUSTER_CIDRS, ranges.cluster_cidr("all", 8, ipv4=objects.POD_NETWORK))


async def backlog(allocator, nodes, add_range=add_pod_range):
    """The nodes served in a second, and the allocator's peak memory."""
    async with harness.fresh_api_server() as (plane, client):
        dice, served = random.Random(1), {}
        waiting = (restore.entry(NODES, objects.node(number, dice)) for number in range(nodes))
        await restore.restore(plane, waiting)
        await add_range(plane, client)
        watch = harness.changes(client, ALL_NODES, await client.latest_version(ALL_NODES))
        async with allocator(plane) as process, contextlib.aclosing(watch) as changes:
            async for change in changes:
                if change.object.spec.pod_cidr:
                    served.setdefault(change.object.spec.pod_cidr, time.monotonic())
                    if len(served) == nodes:
                        break
            assert len(served) == nodes, f"only {len(served)} distinct blocks were given"
            seconds = max(served.values()) - min(served.values())
            return (nodes - 1) / seconds, harness.peak_mib(process)


async def backlog_rows():
    runs = {built_in: [], elbowroom: []}
    for _ in range(_ROUNDS):
        for allocator, results in runs.items():
            results.append(await backlog(allocator, FULL))
            print(f"{allocator.__name__}: {results[-1][0]:.0f} nodes a second", flush=True)
    theirs, ours = (statistics.median(rate for rate, _ in each) for each in runs.values())
    cells = f"{ours:.0f} a second", f"{theirs:.0f}: the built-in allocator", ours / theirs
    yield Row("Blocks for 5,000 waiting nodes", REAL, *cells, "at least 1.0", ours >= theirs)
    theirs, ours = (max(mib for _, mib in each) for each in runs.values())
    cells = f"{ours:.0f} MiB", f"{theirs:.0f} MiB", ours / theirs, "under 150 MiB", ours < 150
    yield Row("Peak memory for that, addresses alone", REAL, *cells)


async def waits_of(client, numbers, pause):
    """The milliseconds from the creation of each node until a watch shows its block."""
    dice, waits, made = random.Random(1), [], []
    watch = harness.changes(client, ALL_NODES, await client.latest_version(ALL_NODES))
    async with contextlib.aclosing(watch) as changes:
        for number in numbers:
            body = objects.node(number, dice)
            began = time.monotonic()
            made.append(await client.create(NODES, body))
            async for change in changes:
                if change.object.uid == made[-1].uid and change.object.spec.pod_cidr:
                    break
            else:
                raise AssertionError(f"{made[-1].name} got no block")
            waits.append(1000 * (time.monotonic() - began))
            await asyncio.sleep(dice.uniform(*pause))
    # The first waits for the allocator's start, and does not count.
    return waits[1:], made


async def arrivals(world):
    """The p99 of the waits."""
    numbers = range(world.nodes, world.nodes + 1 + _NEW_NODES)
    async with world.churning():
        waits, made = await waits_of(world.client, numbers, (0.02, 0.08))
    for node in made:
        await world.client.delete(NODES, node)
    return harness.percentile(waits, 99)


async def new_node_rows(worlds):
    world = await worlds(FULL)
    async with built_in(world.plane, f"--kubeconfig={world.kubeconfig}"):
        theirs = await arrivals(world)
    async with world.operator() as operator:
        await operator.until_settled()
        ours = await arrivals(world)
    cells = f"{ours:.0f} ms", f"{theirs:.0f} ms: the built-in allocator", ours / theirs
    yield Row("A new node to its block, p99", REPLAYED, *cells, "within 2", ours <= 2 * theirs)


async def median_wait(allocator):
    async with harness.fresh_api_server() as (plane, client):
        await add_cluster_cidr(plane, client)
        async with allocator(plane):
            waits, _ = await waits_of(client, range(1 + _UPSTREAM_NEW_NODES), _UPSTREAM_PAUSE)
        return statistics.median(waits)


async def upstream_rows():
    """Both serve the same ClusterCIDR, of upstream's own CRD. Ours has no client rate limit."""
    peers.program(node_ipam.PROGRAM)
    peers.folder(node_ipam.SOURCE)
    runs = {upstream: [], elbowroom: []}
    for _ in range(_UPSTREAM_ROUNDS):
        for allocator, results in runs.items():
            results.append(await backlog(allocator, _UPSTREAM_BACKLOG, add_cluster_cidr))
            print(f"{allocator.__name__}: {results[-1][0]:.1f} nodes a second", flush=True)
    theirs, ours = (statistics.median(rate for rate, _ in each) for each in runs.values())
    baseline = f"{theirs:.1f}: node-ipam-controller, at its fixed limit of 5 requests a second"
    work = f"Blocks of a ClusterCIDR for {_UPSTREAM_BACKLOG} waiting nodes"
    yield Row(work, REAL, f"{ours:.0f} a second", baseline, ours / theirs)
    theirs, ours = (max(mib for _, mib in each) for each in runs.values())
    cells = f"{ours:.0f} MiB", f"{theirs:.0f} MiB: node-ipam-controller", ours / theirs
    yield Row(f"Peak memory for those {_UPSTREAM_BACKLOG} nodes", REAL, *cells)
    theirs, ours = [await median_wait(allocator) for allocator in runs]
    cells = f"{ours:.1f} ms", f"{theirs:.1f} ms: node-ipam-controller", ours / theirs
    yield Row("A new node to its block of a ClusterCIDR, median", REAL, *cells)
