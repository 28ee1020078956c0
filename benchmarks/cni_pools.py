"""What 10,000 Calico blocks add to the operator's memory and to the time of `status`."""

import contextlib
import json
import statistics

from benchmarks import commands, harness, start
from benchmarks.table import REPLAYED, Row
from benchmarks.world.cluster import FULL
from elbowroom.ipam.model.calico.kinds import V1
from elbowroom.kube import tasks
from elbowroom.kube.cidr import Block
from elbowroom.kube.objects.cluster import CONFIG_MAPS
from elbowroom.kube.objects.node import ALL_NODES
from tests.support import cni_pools

_POOL, _MASK = Block.parse("100.64.0.0/12"), 26
_BLOCKS_PER_NODE, _ADDRESSES_PER_BLOCK = 2, 15
_MOST_MIB, _ROUNDS = 30, 5


async def _add_blocks(world, names):
    async def create(number):
        cidr = Block(_POOL.width, _POOL.start + (number << _POOL.width - _MASK), _MASK)
        block = cni_pools.block(str(cidr), names[number % len(names)], _ADDRESSES_PER_BLOCK)
        for index, each in enumerate(block["spec"]["attributes"]):
            each["handle_id"] = f"k8s-pod-network.{number:032x}{index:032x}"
        await world.client.create(V1.blocks.resource, block)

    await tasks.for_each(range(len(names) * _BLOCKS_PER_NODE), create, at_once=16)


@contextlib.asynccontextmanager
async def _calico(world):
    """Without a pool, nothing reads the blocks."""
    made = [
        (V1.pools.resource, cni_pools.ip_pool("default", str(_POOL), _MASK)),
        (CONFIG_MAPS, cni_pools.CALICO),
    ]
    made = [(resource, await world.client.create(resource, body)) for resource, body in made]
    try:
        yield
    finally:
        for resource, item in made:
            await world.client.delete(resource, item)


async def rows(worlds, nodes=FULL):
    world = await worlds(nodes)
    names = [node.name for node in (await world.client.list(ALL_NODES)).items]
    await world.plane.install(world.client, cni_pools.calico_crds())
    await _add_blocks(world, names)
    mib = (await start.measure(world)).mib
    async with _calico(world):
        output, _ = await harness.command(
            commands.ELBOWROOM, "status", "-o", "json", f"--kubeconfig={world.kubeconfig}"
        )
        blocks = json.loads(output)["addresses"]["usedBlocks"]
        assert blocks == len(names) * _BLOCKS_PER_NODE, blocks
        with_mib = (await start.measure(world)).mib
    without, with_blocks = [], []
    for _ in range(_ROUNDS):
        without.append((await commands.reading(world.kubeconfig))[0])
        async with _calico(world):
            with_blocks.append((await commands.reading(world.kubeconfig))[0])
    seconds, with_seconds = statistics.median(without), statistics.median(with_blocks)
    work, ratio = f"{blocks:,} Calico blocks", with_seconds / seconds
    cells = f"{with_seconds:.1f} s", f"{seconds:.1f} s: without them", ratio, "within 1.1"
    yield Row(f"`status`, {work}", REPLAYED, *cells, ratio <= 1.1)
    cells = f"{with_mib:.0f} MiB", f"{mib:.0f} MiB: without them", None, f"{_MOST_MIB} MiB more"
    yield Row(f"Operator's peak, {work}", REPLAYED, *cells, with_mib - mib <= _MOST_MIB)
