"""Runs benchmarks beside their baselines, and writes their rows to docs/performance.md."""

import argparse
import asyncio
import contextlib
import gc
import sys

from benchmarks import (
    agent,
    allocation,
    churn,
    cni_pools,
    commands,
    disk_placement,
    extender,
    failover,
    files,
    harness,
    headroom_speed,
    io_limits,
    memory,
    moves,
    nodes_scaling,
    scheduling,
    simulation,
    start,
    table,
    takeover,
)
from benchmarks.consolidation import decision
from benchmarks.world import cluster
from tests.support.peers import PeerMissing

# These start what they need.
ALONE = {
    "help": commands.help_rows,
    "yaml-dump": files.yaml_rows,
    "input-limits": files.limit_rows,
    "agent": agent.rows,
    "move-copy": moves.copy_rows,
    "move-stop": moves.stop_rows,
    "blocks": allocation.backlog_rows,
    "cluster-cidr": allocation.upstream_rows,
    "scheduling": scheduling.rows,
    "simulation": simulation.rows,
    "claims": disk_placement.binding_rows,
    "burst": lambda: disk_placement.rows("burst"),
    "fill": lambda: disk_placement.rows("mixed"),
    "io-limits": io_limits.rows,
    "headroom": headroom_speed.rows,
    "failover": failover.rows,
    "groups": nodes_scaling.rows,
    "throttled-cloud": lambda: nodes_scaling.rows(api_limit=25),
}
# These share the large clusters. `real-start` and `status` leave real pods in them.
IN_WORLDS = {
    "start": start.rows,
    "memory": memory.rows,
    "churn": churn.rows,
    "idle": churn.idle_rows,
    "extender": extender.rows,
    "new-node": allocation.new_node_rows,
    "commands": commands.growth_rows,
    "questions": commands.question_rows,
    "consolidation": decision.rows,
    "calico-blocks": cni_pools.rows,
    "takeover": takeover.rows,
    "real-start": start.real_rows,
    "status": commands.status_rows,
    "soak": churn.soak_rows,
}


async def rows_of(names):
    for name in filter(names.__contains__, ALONE):
        try:
            async for row in ALONE[name]():
                yield row
        except PeerMissing as error:
            print(f"{name}: skipped the rows with a peer: {error}", flush=True)
    async with contextlib.AsyncExitStack() as stack:
        worlds = {}

        async def world(nodes):
            if nodes not in worlds:
                worlds[nodes] = await stack.enter_async_context(cluster.running(nodes))
                # Or a collection in this process would count as a slow answer.
                gc.freeze()
            return worlds[nodes]

        for name in filter(names.__contains__, IN_WORLDS):
            async for row in IN_WORLDS[name](world):
                yield row


async def main(names):
    print(harness.hardware(), table.HEADER, sep="\n", flush=True)
    missed = False
    async for row in rows_of(names):
        print(row, flush=True)
        table.write(row)
        missed |= row.met is False
    return missed


if __name__ == "__main__":
    known = [*ALONE, *IN_WORLDS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"{', '.join(known)}. Default: all")
    chosen = set(parser.parse_args().names) or set(known)
    if unknown := chosen.difference(known):
        parser.error(f"no such benchmark: {', '.join(sorted(unknown))}")
    sys.exit(asyncio.run(main(chosen)))
