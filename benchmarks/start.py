"""From the operator's start to its readiness, its memory, and the longest stalls of its loop."""

import asyncio
import contextlib
import json
import sys
import time
from dataclasses import dataclass

from benchmarks import bare_decode, harness
from benchmarks.table import REAL, REPLAYED, Row
from benchmarks.world.cluster import FULL, REAL_PODS, TENTH

# A Lease is renewed every 2 s, and must be within 10.
_LONGEST_STALL = 1
_LISTS = 'kube_cache_lists_total{query="pods"'


@dataclass
class Start:
    seconds: float
    mib: float
    # The longest wait for /healthz in each phase.
    stalls: dict[str, float]


async def baseline(kubeconfig):
    output, _ = await harness.command(sys.executable, "-m", bare_decode.__name__, kubeconfig)
    return json.loads(output)


@contextlib.asynccontextmanager
async def probing(operator, stalls, phase):
    async def probe():
        while not over.is_set():
            began = time.monotonic()
            if await operator.get("/healthz"):
                stalls[phase] = max(stalls.get(phase, 0), time.monotonic() - began)
            await asyncio.sleep(0.01)

    over = asyncio.Event()
    probes = asyncio.create_task(probe())
    await asyncio.sleep(0)
    try:
        yield
    finally:
        # The probe under way may be the one that waits longest.
        over.set()
        await probes
    assert phase in stalls, f"no probe was answered in {phase}"


async def after(operator, metric, count=1):
    """Waits until the metric has risen by so much."""
    before = await operator.metric(metric)

    async def risen():
        return await operator.metric(metric) >= before + count

    await operator.until(metric, risen, every=0.5)


async def relist(world, operator):
    before = await operator.metric(_LISTS)

    async def listed():
        # Again and again, because an expiry is lost if the operator has no watch at that moment.
        if not (done := await operator.metric(_LISTS) > before):
            await world.replay(expire=1)
        return done

    await operator.until("a relist", listed, every=0.5)


async def measure(world):
    """The peak covers the start, a relist, a pass of growth and of the walls, and a scrape."""
    stalls = {}
    async with world.operator() as operator:
        async with probing(operator, stalls, "start"):
            seconds = await operator.until_ready()
            await operator.until_settled()
        async with probing(operator, stalls, "relist"), world.churning():
            await relist(world, operator)
            await asyncio.sleep(1)
        await operator.until_settled()
        async with probing(operator, stalls, "pass"):
            await world.replay(strand=20)
            await after(operator, 'controller_reconciles_total{controller="growth"')
        await world.replay(strand=0)
        await operator.until_settled()
        async with probing(operator, stalls, "scrape"):
            assert await operator.get("/metrics")
        return Start(seconds, harness.peak_mib(operator.process), stalls)


async def rows(worlds):
    tenth = await measure(await worlds(TENTH))
    world = await worlds(FULL)
    bare, full = await baseline(world.kubeconfig), await measure(world)
    work, figure = "Start to ready, all parts, full size", f"{full.seconds:.1f} s"
    ratio = full.seconds / bare["untyped"]
    decode = f"{bare['untyped']:.1f} s: untyped decode of {bare['bytes'] / 2**30:.2f} GiB"
    yield Row(work, REPLAYED, figure, decode, ratio, "within 2", ratio <= 2)
    slim = f"{bare['slim']:.1f} s, and {bare['fetch']:.1f} s to fetch"
    work = "The same, beside a decode into our structs"
    yield Row(work, REPLAYED, figure, slim, full.seconds / bare["slim"])
    for what, ours, small, unit in (
        ("Start to ready", full.seconds, tenth.seconds, "{:.1f} s"),
        ("Peak memory", full.mib, tenth.mib, "{:.0f} MiB"),
    ):
        figures = unit.format(ours), unit.format(small), ours / small
        yield Row(f"{what}, beside a tenth", REPLAYED, *figures, "within 10", ours <= 10 * small)
    for phase, stall in full.stalls.items():
        when = "at start" if phase == "start" else f"in a {phase}"
        figures = f"{stall * 1000:.0f} ms", f"{tenth.stalls[phase] * 1000:.0f} ms at a tenth"
        met = stall < _LONGEST_STALL
        yield Row(f"Longest stall {when}", REPLAYED, *figures, None, "under 1 s", met)


async def real_rows(worlds):
    world = await worlds(FULL)
    await world.add_real_pods()
    bare = await baseline(world.plane.kubeconfig)
    async with harness.operator(world.plane) as operator:
        seconds = await operator.until_ready()
        await operator.until_settled()
        figure = f"{seconds:.1f} s, {harness.peak_mib(operator.process):.0f} MiB"
    ratio = seconds / (bare["fetch"] + bare["untyped"])
    theirs = f"{bare['fetch']:.1f} s to fetch and {bare['untyped']:.1f} s to decode"
    work = f"Start to ready, {REAL_PODS:,} pods"
    yield Row(work, REAL, figure, theirs, ratio, "within 2", ratio <= 2)
