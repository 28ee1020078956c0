"""What the operator costs while pods come and go, and what it does while nothing does."""

import asyncio
import statistics
import time

from benchmarks import harness, memory
from benchmarks.table import REPLAYED, Row
from benchmarks.world.cluster import FULL, TENTH

_CHURN_SECONDS = 30
_IDLE_SECONDS = 45
_SOAK_MINUTES = 30
_MAY_BE_WRITTEN = ("/leases/", "/elbowroom-history", "/headrooms/learnt/status")


async def cost(world):
    """The share of a core, and the seconds of CPU for one event."""
    async with world.operator() as operator:
        await operator.until_settled()
        async with world.churning():
            await asyncio.sleep(2)
            events, cpu = (await world.replay())["events"], harness.cpu_seconds(operator.process)
            began = time.monotonic()
            await asyncio.sleep(_CHURN_SECONDS)
            cpu = harness.cpu_seconds(operator.process) - cpu
            events = (await world.replay())["events"] - events
            seconds = time.monotonic() - began
        assert events > 490 * seconds, f"only {events / seconds:.0f} events a second were sent"
        lists = await operator.metric('kube_cache_lists_total{query="pods"')
        assert lists == 1, "the operator fell behind"
        return cpu / seconds, cpu / events


async def rows(worlds):
    small_share, small = await cost(await worlds(TENTH))
    share, each = await cost(await worlds(FULL))
    figures = f"{share:.0%} of a core", f"{small_share:.0%} at a tenth"
    yield Row("500 pod events a second", REPLAYED, *figures, None, "under 25%", share < 0.25)
    figures = f"{each * 1e6:.0f} µs", f"{small * 1e6:.0f} µs at a tenth", each / small
    yield Row("CPU for one pod event", REPLAYED, *figures, "within 1.5", each <= 1.5 * small)


async def idle_rows(worlds):
    world = await worlds(FULL)
    async with world.operator() as operator:
        await operator.until_settled()
        before, cpu = (await world.replay())["writes"], harness.cpu_seconds(operator.process)
        world.cloud.calls.clear()
        world.cloud.writes.clear()
        await asyncio.sleep(_IDLE_SECONDS)
        after = (await world.replay())["writes"]
        share = (harness.cpu_seconds(operator.process) - cpu) / _IDLE_SECONDS
        calls, cloud_writes = world.cloud.calls.copy(), world.cloud.writes.total()
    writes = {path: n - before.get(path, 0) for path, n in after.items() if n != before.get(path)}
    print(f"writes: {writes}; cloud calls: {dict(calls)}")
    others = sum(n for path, n in writes.items() if not any(x in path for x in _MAY_BE_WRITTEN))
    renewals = sum(n for path, n in writes.items() if "/leases/" in path)
    assert renewals, "the front saw no write at all"
    figure = (
        f"{others} other writes beside {renewals} renewals; {calls.total()} cloud calls,"
        f" {cloud_writes} of them writes; {share:.1%} of a core"
    )
    target = "only the Lease, history, learnt state and drift check"
    met = not others and not cloud_writes
    yield Row(f"Idle for {_IDLE_SECONDS} s, full size", REPLAYED, figure, target=target, met=met)


async def soak_rows(worlds):
    world, samples = await worlds(FULL), []
    async with world.operator() as operator:
        await operator.until_settled()
        events = (await world.replay())["events"]
        async with world.churning():
            for minute in range(_SOAK_MINUTES):
                await asyncio.sleep(60)
                assert await operator.get("/metrics")
                samples.append(harness.resident_mib(operator.process))
                print(f"minute {minute + 1}: {samples[-1]:.1f} MiB", flush=True)
        peak = harness.peak_mib(operator.process)
        events = (await world.replay())["events"] - events
    middle, last = (statistics.mean(samples[at : at + 10]) for at in (10, 20))
    figure = " / ".join(f"{samples[at - 1]:.0f}" for at in (1, 10, 20, 30))
    yield Row(
        f"Memory over {_SOAK_MINUTES} minutes of churn",
        REPLAYED,
        f"{figure} MiB at minute 1 / 10 / 20 / 30; peak {peak:.0f}; {events:,} events",
        f"{middle:.0f} MiB: mean of minutes 11 to 20",
        last / middle,
        f"the last ten within 1.02; {memory.MOST_MIB} MiB",
        last <= 1.02 * middle and peak <= memory.MOST_MIB,
    )
