"""Nodes get their blocks: Elbowroom beside kube-controller-manager's range allocator."""

import asyncio
import contextlib
import random
import statistics
import time

from benchmarks import harness
from benchmarks.table import REAL, REPLAYED, Row
from benchmarks.world import objects, restore
from benchmarks.world.cluster import FULL
from elbowroom.api.podrange import POD_RANGES
from elbowroom.kube.objects.node import ALL_NODES, NODES

_ROUNDS = 5
_NEW_NODES = 300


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


async def backlog(allocator, nodes):
    """The nodes served in a second, and the allocator's peak memory."""
    async with harness.fresh_api_server() as (plane, client):
        dice, served = random.Random(1), {}
        waiting = (restore.entry(NODES, objects.node(number, dice)) for number in range(nodes))
        await restore.restore(plane, waiting)
        spec = {"ipv4": {"cidr": objects.POD_NETWORK, "nodeMaskSize": 24}}
        await client.create(POD_RANGES, {"metadata": {"name": "all"}, "spec": spec})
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
    yield Row(
        "Blocks for 5,000 waiting nodes", REAL, *cells, "at least 0.95", ours >= 0.95 * theirs
    )
    theirs, ours = (max(mib for _, mib in each) for each in runs.values())
    cells = f"{ours:.0f} MiB", f"{theirs:.0f} MiB", ours / theirs, "under 150 MiB", ours < 150
    yield Row("Peak memory for that, addresses alone", REAL, *cells)


async def arrivals(world):
    """The p99 in milliseconds from the creation of a node until a watch shows its block."""
    client, dice, waits, made = world.client, random.Random(1), [], []
    watch = harness.changes(client, ALL_NODES, await client.latest_version(ALL_NODES))
    async with world.churning(), contextlib.aclosing(watch) as changes:
        # The first waits for the allocator's start, and does not count.
        for number in range(world.nodes, world.nodes + 1 + _NEW_NODES):
            body = objects.node(number, dice)
            began = time.monotonic()
            made.append(await client.create(NODES, body))
            async for change in changes:
                if change.object.uid == made[-1].uid and change.object.spec.pod_cidr:
                    break
            else:
                raise AssertionError(f"{made[-1].name} got no block")
            waits.append(time.monotonic() - began)
            await asyncio.sleep(dice.uniform(0.02, 0.08))
    for node in made:
        await client.delete(NODES, node)
    return 1000 * harness.percentile(waits[1:], 99)


async def new_node_rows(worlds):
    world = await worlds(FULL)
    async with built_in(world.plane, f"--kubeconfig={world.kubeconfig}"):
        theirs = await arrivals(world)
    async with world.operator() as operator:
        await operator.until_settled()
        ours = await arrivals(world)
    cells = f"{ours:.0f} ms", f"{theirs:.0f} ms: the built-in allocator", ours / theirs
    yield Row("A new node to its block, p99", REPLAYED, *cells, "within 2", ours <= 2 * theirs)
