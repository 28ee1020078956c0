"""How soon the extender answers for a pod with a new claim, while 500 pod events a second come."""

import asyncio
import itertools
import random
import sys
import time

import aiohttp
import msgspec

from benchmarks import empty_handler, harness, start
from benchmarks.table import REPLAYED, Row
from benchmarks.world import population
from benchmarks.world.cluster import FULL, WAITING_CLAIMS
from elbowroom.sandbox.processes import free_port

_PODS = 400
# The scheduler's default throttle binds 50 pods a second.
_PAUSE_SECONDS = 0.02


def calls(world, candidates):
    pod, dice = msgspec.json.decode(world.pod("StatefulSet")), random.Random(1)
    pod["metadata"]["namespace"] = "default"
    [claim] = filter(None, (x.get("persistentVolumeClaim") for x in pod["spec"]["volumes"]))
    names = list(map(population.node_name, range(world.nodes)))
    for number in range(WAITING_CLAIMS):
        claim["claimName"] = f"waiting-{number}"
        yield msgspec.json.encode({"Pod": pod, "NodeNames": dice.sample(names, candidates)})


async def p99(session, urls, bodies, goes_on):
    """In milliseconds, for each of the servers, which take turns."""
    waits = {url: [] for url in urls}
    for count, body in enumerate(itertools.cycle(bodies)):
        if not goes_on(count):
            break
        for url, verb in itertools.product(urls, ("filter", "prioritize")):
            began = time.monotonic()
            async with session.post(f"{url}/scheduler/{verb}", data=body) as reply:
                await reply.read()
                reply.raise_for_status()
            waits[url].append(time.monotonic() - began)
        await asyncio.sleep(_PAUSE_SECONDS)
    return [1000 * harness.percentile(waits[url], 99) for url in urls]


async def until_it_scores(operator, body):
    """A standby, or a leader that has no ledger yet, scores no node."""

    async def scores():
        async with operator.session.post(f"{operator.url}/scheduler/prioritize", data=body) as x:
            return any(each["Score"] for each in await x.json())

    await operator.until("the extender", scores)


def row(work, figures, limit):
    ours, empty = figures
    cells = f"{ours:.1f} ms", f"{empty:.1f} ms: an empty handler", None, f"within {limit} ms"
    return Row(f"Extender p99, {work}", REPLAYED, *cells, ours - empty <= limit)


async def rows(worlds):
    world, port = await worlds(FULL), free_port()
    world.plane.run("empty", sys.executable, "-m", empty_handler.__name__, port)
    few, every = list(calls(world, 500)), list(calls(world, world.nodes))
    async with world.operator() as operator, aiohttp.ClientSession() as session:
        await operator.until_settled()
        await until_it_scores(operator, few[0])
        urls = operator.url, f"http://127.0.0.1:{port}"
        async with world.churning():
            yield row("500 candidates", await p99(session, urls, few, lambda n: n < _PODS), 10)
            yield row("5,000 candidates", await p99(session, urls, every, lambda n: n < _PODS), 50)
            relist = asyncio.create_task(start.relist(world, operator))
            figures = await p99(session, urls, few, lambda _: not relist.done())
            await relist
            yield row("500 candidates in a relist", figures, 50)
    world.plane.processes.pop("empty").kill()
