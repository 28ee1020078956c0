"""The real agent with 200 volumes, over a stand-in for `lvm` that counts its calls."""

import asyncio
import random
import shlex
import uuid

from benchmarks import harness
from benchmarks.table import Row
from benchmarks.world import objects
from elbowroom.api.diskvolume import ALL_DISK_VOLUMES, DISK_VOLUMES
from elbowroom.api.nodestorage import NODE_STORAGES
from elbowroom.kube.identity import cluster_id
from elbowroom.kube.objects.node import NODES
from elbowroom.sandbox.disks.host import SimulatedHost
from elbowroom.sandbox.processes import python_module
from elbowroom.storage.model import tags

_VOLUMES = 200


async def with_volumes(client, node):
    """Makes the records, and returns what `lvm fullreport` prints once the volumes exist."""
    host, owner = SimulatedHost({objects.POOL: 2**40}), tags.CLUSTER + await cluster_id(client)
    for number in range(_VOLUMES):
        made = dict(objects.volume(f"c{number}", "default", str(uuid.uuid4()), node, 1))
        record = await client.create(DISK_VOLUMES, made[DISK_VOLUMES])
        size = f"{record.spec.size}b"
        host.lvm.run("lvcreate", "-n", record.name, "-L", size, "--addtag", owner, objects.POOL)
    return host.lvm.run("fullreport")


async def rows():
    async with harness.fresh_api_server() as (plane, client):
        node = (await client.create(NODES, objects.node(1, random.Random(1)))).name
        folder = plane.logs.parent
        (folder / "report").write_text(await with_volumes(client, node))
        lvm = folder / "lvm"
        lvm.write_text(f'#!/bin/sh\ncd {shlex.quote(str(folder))}\necho "$1" >>calls\ncat report\n')
        lvm.chmod(0o700)
        flags = (f"--node={node}", f"--kubeconfig={plane.kubeconfig}", f"--kubelet-dir={folder}")
        command = python_module("elbowroom", "agent", *flags, "--rescan-seconds=3600")
        agent = plane.run("agent", "env", f"PATH={folder}:/usr/bin:/bin", *command)

        async def reported():
            records = (await client.list(ALL_DISK_VOLUMES)).items
            groups = (await client.get(NODE_STORAGES, node)).status.volume_groups
            ready = all(record.status.phase == "Ready" for record in records)
            return ready and sum(len(group.volumes) for group in groups) == _VOLUMES

        await harness.until(plane, "the agent", reported, every=0.5)
        await asyncio.sleep(2)
        mib, calls = harness.peak_mib(agent), (folder / "calls").read_text().split()
    figure, met = f"{mib:.0f} MiB; `lvm` calls: {len(calls)}", mib < 80 and len(calls) == 1
    target = "under 80 MiB; one report"
    yield Row(
        f"Agent with {_VOLUMES} volumes", "real, simulated LVM", figure, target=target, met=met
    )
