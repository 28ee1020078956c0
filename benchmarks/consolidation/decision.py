"""The operator's search for nodes to remove at full size, beside one `status`."""

import asyncio
import gc
import sys
import time

from msgspec.structs import replace

from benchmarks import commands, simulation
from benchmarks.table import GENERATED, REPLAYED, Row
from benchmarks.world.cluster import FULL
from elbowroom.api.consolidation import Consolidation
from elbowroom.api.nodegroup import ALL_NODE_GROUPS, Scaling
from elbowroom.api.nodegroup_status import Member
from elbowroom.autoscaling.model.consolidation import planner
from elbowroom.kube import tasks
from elbowroom.kube.client import connect
from elbowroom.kube.credentials import Credentials
from elbowroom.kube.objects.node import ALL_NODES
from elbowroom.operator import main as operator
from elbowroom.reports import sources

_TICK_SECONDS = 0.01


def _put_all_nodes_in_one_group(snapshot):
    members = [Member(node.name, "Joined") for node in snapshot[ALL_NODES]]
    group, *others = snapshot[ALL_NODE_GROUPS]
    scaling = Scaling(len(members), consolidation=Consolidation())
    spec = replace(group.spec, replicas=len(members), scaling=scaling)
    status = replace(group.status, replicas=len(members), members=members)
    snapshot[ALL_NODE_GROUPS] = [replace(group, spec=spec, status=status), *others]


async def search(snapshot):
    """Its seconds, the event loop's longest stall, and the nodes found."""
    _put_all_nodes_in_one_group(snapshot)
    stalls, before = [0], (sys.getswitchinterval(), gc.get_threshold())

    async def tick():
        while True:
            due = time.monotonic() + _TICK_SECONDS
            await asyncio.sleep(_TICK_SECONDS)
            stalls.append(time.monotonic() - due)

    def plan():
        return planner.Planner(snapshot, planner.BOUNDED_EFFORT).consolidate(
            snapshot[ALL_NODE_GROUPS][:1]
        )

    sys.setswitchinterval(operator._SWITCH_INTERVAL_SECONDS)
    gc.set_threshold(operator._OBJECTS_PER_COLLECTION)
    gc.freeze()
    try:
        async with tasks.background(tick()):
            began = time.monotonic()
            proposal, _ = await tasks.timed_in_thread(plan)
            seconds = time.monotonic() - began
            # So that a stall at the very end is seen.
            await asyncio.sleep(2 * _TICK_SECONDS)
    finally:
        sys.setswitchinterval(before[0])
        gc.set_threshold(*before[1])
    return seconds, max(stalls), len(proposal.leaving)


async def rows(worlds, nodes=FULL):
    world = await worlds(nodes)
    status, _ = await commands.reading(world.kubeconfig)
    async with connect(Credentials(world.kubeconfig), "benchmark") as client:
        replayed = await sources.from_cluster(client, planner.QUERIES)
    shapes = {
        "": (REPLAYED, lambda: replayed),
        ", anti-affinity and spread on every pod": (
            GENERATED,
            lambda: simulation.cluster(nodes, rules=True, full=False),
        ),
        ", anti-affinity and spread on every pod, nearly full": (
            GENERATED,
            lambda: simulation.cluster(nodes, rules=True, full=True),
        ),
    }
    for shape, (data, snapshot) in shapes.items():
        seconds, stall, found = await search(snapshot())
        figure = f"{seconds:.1f} s for {found} nodes to remove; longest stall {stall:.2f} s"
        cells = figure, f"{status:.1f} s: `status`", seconds / status, "within 1; no stall over 1 s"
        work = f"A consolidation's search{shape}, full size"
        yield Row(work, data, *cells, seconds <= status and stall <= 1)
