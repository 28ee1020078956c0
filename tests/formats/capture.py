"""Records what this release stores: `python -m tests.formats.capture`. Once for each release.

The files of an earlier release are never edited: they stand for the clusters that run it.
"""

import asyncio
import copy
import json
import socket
import tempfile
from pathlib import Path

import msgspec

import elbowroom
from elbowroom.sandbox import binaries
from tests.chaos import manifests
from tests.chaos.checker.api import PATHS
from tests.chaos.checker.world import at
from tests.chaos.rig import Rig
from tests.chaos.run import Run
from tests.formats import stored, under_way
from tests.support import commands
from tests.support.waiting import eventually

# The floor is always open and equals the limit, so the size is the same at any later date.
_AUTO = {
    "spreadBy": "kubernetes.io/os",
    "maxReplicas": 2,
    "schedules": [{"cron": "0 0 * * *", "duration": "2d", "minSize": {"replicas": 2}}],
    "disk": {"pool": "ssd", "size": "1Gi", "nodes": 1},
}


async def _live_a_little(run):
    workload, user, storage = run.workload, run.workload.user, run.workload.storage
    await workload.furnish()
    await workload.use_new_features(hostile=False)
    assert await run.settle()
    for step in (
        workload.add_range,
        workload.add_node,
        storage.grow_claim,
        storage.take_snapshot,
        storage.restore_snapshot,
        workload.roll_database,
    ):
        await step()
        assert await run.settle()
    # It stays for as long as the node has its block.
    await workload.delete_range()
    # A retained volume, whose claim is gone.
    specs = ((x, x["spec"]) for x in run.world.api["volumes"].values())
    of_apps = ((x, spec) for x, spec in specs if spec["claimRef"]["name"].startswith("app-"))
    volume = next(x for x, spec in of_apps if spec["storageClassName"] == "ssd")
    await user.patch(
        "volumes", volume["metadata"]["name"], {"persistentVolumeReclaimPolicy": "Retain"}
    )
    await storage.remove(volume["spec"]["claimRef"]["name"].rpartition("-")[0])
    auto = manifests.headroom("auto", {"auto": {"hitRate": 99}})
    await user.create("headrooms", auto | {"spec": auto["spec"] | _AUTO})
    await user.patch("groups", "web", {"cloudstack": {"externalNodes": ["spare"]}})
    return volume["metadata"]["name"]


async def _until_still(rig, retained):
    last = None

    async def still():
        nonlocal last
        await asyncio.sleep(10)
        before, last = last, await stored.objects(rig.api) | {"leases": []}
        _, volume = await rig.api.call("GET", f"{PATHS['volumes']}/{retained}")
        return before == last and last["configmaps"] and at(volume, "status.phase") == "Released"

    await eventually(still, "a cluster at rest, with a history")


async def _capture(folder):
    async with Rig(await binaries.locate(), folder, cks=True, vpc=True).running() as rig:
        run = Run(rig, seed=1, say=print)
        await _until_still(rig, await _live_a_little(run))
        dump = await commands.elbowroom("snapshot", "--kubeconfig", rig.plane.kubeconfig)
        assert dump.code == 0, dump.err
        files = await stored.objects(rig.api)
        cloud = {
            x: table for x, table in copy.deepcopy(rig.cloud.state.tables).items() if x != "job"
        }
        lvm = {name: msgspec.to_builtins(each.host.lvm) for name, each in rig.machines.items()}
        passing = await under_way.capture(run)
    for item in (each for items in (*files.values(), *passing.values()) for each in items):
        del item["metadata"]["resourceVersion"]
    for vm in cloud["virtualmachine"].values():
        # It holds a bootstrap token.
        vm["_userdata"] = ""
    groups = (x for x in files["nodegroups"] if "cloudstack" in x["spec"])
    members = ((x["spec"], member) for x in groups for member in at(x, "status.members", []))
    revisions = {member["revision"]: spec for spec, member in members if "revision" in member}
    return {
        "objects": files,
        "cloud": cloud,
        "lvm": lvm,
        "snapshot": json.loads(dump.out),
        "revisions": revisions,
        "under-way": passing,
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="elbowroom-formats-") as scratch:
        captured = asyncio.run(_capture(Path(scratch)))
    release = stored.RELEASES / elbowroom.__version__
    release.mkdir(parents=True, exist_ok=True)
    for name, content in captured.items():
        text = json.dumps(content, indent=1).replace(f'"{socket.gethostname()}_', '"operator_')
        (release / f"{name}.json").write_text(f"{text}\n")
