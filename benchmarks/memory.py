"""The operator's peak memory while it does all of its largest work at once."""

import contextlib

from benchmarks import harness, start
from benchmarks.table import REPLAYED, Row
from benchmarks.world.cluster import FULL, GROUP_NAME
from elbowroom.api.nodegroup import NODE_GROUPS

MOST_MIB = 300
_DECISIONS = 'controller_reconciles_total{controller="growth"'


@contextlib.asynccontextmanager
async def _consolidating(world):
    async def set_to(consolidation):
        group = await world.client.get(NODE_GROUPS, GROUP_NAME)
        spec = {"scaling": {"consolidation": consolidation}}
        await world.client.patch(NODE_GROUPS, group, {"spec": spec})

    await set_to({})
    try:
        yield
    finally:
        await set_to(None)


async def peak(world):
    """Pods wait, churn and are relisted without a break, until every simulation has run."""
    await world.replay(strand=20)
    async with _consolidating(world), world.operator() as operator:
        await operator.until_ready()
        async with world.churning():
            while not await operator.metric("elbowroom_wall_reading_timestamp_seconds"):
                await start.relist(world, operator)
            decisions = await operator.metric(_DECISIONS)
            while await operator.metric(_DECISIONS) < decisions + 2:
                await start.relist(world, operator)
                assert await operator.get("/metrics")
        mib = harness.peak_mib(operator.process)
    await world.replay(strand=0)
    return mib


async def rows(worlds):
    mib = await peak(await worlds(FULL))
    figure, target = f"{mib:.0f} MiB", f"{MOST_MIB} MiB"
    yield Row("Peak memory, full size", REPLAYED, figure, target=target, met=mib <= MOST_MIB)
