"""Placing pods with local volumes, with and without the extender, and beside TopoLVM."""

import asyncio
import contextlib
import time

from benchmarks import disk_workload, harness, topolvm_placement
from benchmarks.disk_workload import GIB, SCENARIOS, submit
from benchmarks.table import SIMULATED, Row
from benchmarks.world import objects
from elbowroom.api.diskvolume import ALL_DISK_VOLUMES
from elbowroom.kube import tasks
from elbowroom.kube.objects.node import ALL_NODES
from elbowroom.kube.objects.storage import (
    ALL_CLAIMS,
    ALL_PERSISTENT_VOLUMES,
    PERSISTENT_VOLUMES,
    STORAGE_CLASSES,
)
from elbowroom.sandbox import control_plane, polling
from elbowroom.sandbox.disks import pools
from elbowroom.sandbox.machines.registration import Machine, add_nodes


class Ours:
    class_name = "ssd"

    def __init__(self, sandbox, client, extender):
        self._client, self._url = client, sandbox.operator_url
        extenders = [control_plane.extender(self._url)] if extender else []
        self.attempts = disk_workload.start_scheduler(sandbox.plane, extenders)

    async def add(self, machines):
        await pools.ensure_pool(self._client, "ssd")
        for count, gib in machines:
            added = await add_nodes(self._client, count, Machine(volume_groups={"ssd": gib * GIB}))
            await pools.until_counted(self._client, added)
        await disk_workload.until_untainted(self._client)

    async def failed_creates(self):
        metrics = await disk_workload.scrape(f"{self._url}/metrics")
        return harness.total(metrics, "elbowroom_disk_failed_creates_total")

    async def volumes(self):
        records = (await self._client.list(ALL_DISK_VOLUMES)).items
        return {each.spec.claim.name: each.spec.node for each in records}

    async def has_room(self, waiting):
        """Every pod is expected to run, so there is no early end."""
        return True


@contextlib.asynccontextmanager
async def sandbox_with(machines, extender):
    async with disk_workload.empty_sandbox() as (sandbox, client):
        driver = Ours(sandbox, client, extender)
        await driver.add(machines)
        yield client, driver


async def measure(scenario, extender):
    make, limit = SCENARIOS[scenario]
    machines, pods = make()
    async with sandbox_with(machines, extender) as (client, driver):
        return await disk_workload.place(client, pods, limit, driver)


async def rows(scenario):
    work, (_, limit) = f"Placing volumes, {scenario}", SCENARIOS[scenario]
    stock, extended = [await measure(scenario, extender) for extender in (False, True)]
    cells = str(extended), f"stock scheduler: {stock}", extended.ratio_to(stock)
    target = f"both: all run in {limit} s, none failed or stranded"
    met = stock.is_faultless(limit) and extended.is_faultless(limit)
    yield Row(work, SIMULATED, *cells, target, met)
    for extender, ours in ((False, stock), (True, extended)):
        theirs = await topolvm_placement.measure(scenario, extender)
        mode = "extenders" if extender else "capacity tracking"
        cells = str(ours), f"TopoLVM: {theirs}", ours.ratio_to(theirs)
        yield Row(f"{work}, beside TopoLVM: {mode}", SIMULATED, *cells)


async def reach(client, query, version, count, holds, seconds):
    """The names for which it holds, once there are that many or the time is up."""
    names = set()
    async with contextlib.aclosing(harness.changes(client, query, version, seconds)) as changes:
        async for change in changes:
            if holds(change.object):
                names.add(change.object.name)
                if len(names) == count:
                    break
    return names


def in_phase(phase):
    return lambda item: item.status.phase == phase


async def ready_made(client, count):
    """Local volumes that exist already, as a static provisioner makes them."""
    provisioner = {"provisioner": "kubernetes.io/no-provisioner", "parameters": {}}
    await client.create(STORAGE_CLASSES, pools.storage_class("local", "") | provisioner)
    nodes = (await client.list(ALL_NODES)).items

    async def volume(number):
        spec = {
            "capacity": {"storage": "1Gi"},
            "accessModes": ["ReadWriteOnce"],
            "storageClassName": "local",
            "local": {"path": f"/mnt/{number}"},
            "nodeAffinity": objects.pinned_to(nodes[number % len(nodes)].name),
        }
        await client.create(PERSISTENT_VOLUMES, {"metadata": {"name": f"v{number}"}, "spec": spec})

    async def available():
        volumes = (await client.list(ALL_PERSISTENT_VOLUMES)).items
        return all(map(in_phase("Available"), volumes))

    await tasks.for_each(range(count), volume, 32)
    await polling.until("the volumes", available, every=0.5)


async def binding_rate(count, ours):
    async with sandbox_with([(20, 100)], extender=ours) as (client, _):
        if not ours:
            await ready_made(client, count)
        version = await client.latest_version(ALL_CLAIMS)
        bound = asyncio.create_task(
            reach(client, ALL_CLAIMS, version, count, in_phase("Bound"), 900)
        )
        began = await submit(client, [[1]] * count, "ssd" if ours else "local")
        assert len(await bound) == count, "not every claim was bound"
        return count / (time.monotonic() - began)


async def binding_rows():
    theirs, ours = await binding_rate(1000, ours=False), await binding_rate(1000, ours=True)
    cells = f"{ours:.1f} a second", f"{theirs:.1f} with ready-made volumes", ours / theirs
    yield Row("1,000 claims to Bound", SIMULATED, *cells, "at least 0.7", ours >= 0.7 * theirs)
