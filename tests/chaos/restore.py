"""A restore of etcd from an older backup, by docs/how-to/back-up-and-restore.md."""

import asyncio
import contextlib
import shutil

from elbowroom.kube.objects.node import ALL_NODES
from elbowroom.sandbox.machines.registration import set_power
from tests.chaos import faults
from tests.chaos.checker.world import at
from tests.support import commands
from tests.support.waiting import eventually

_AIM_SECONDS = 30
_CHURN_SECONDS = 40
# Damage can come late, so the checker goes on looking after the cluster has come to rest.
_WATCH_SECONDS = 30


async def from_an_older_backup(run):
    """This must end a run, because the users' notes no longer match the cluster."""
    rig, backup = run.rig, run.rig.folder / "backup.db"
    async with run.churning():
        await run.workload.make_work()
        at_work = await _until_work_is_under_way(rig)
        await _etcdctl(rig, "snapshot", "save", backup)
        run.tell("etcd is backed up")
        await asyncio.sleep(_CHURN_SECONDS)
    # So that the work that the backup shows has ended, and its volumes have new data.
    if not await run.settle():
        return
    run.tell("restoring etcd")
    run.has_restored = True
    await _restore(rig, backup)
    run.count("restore etcd", at_work)
    await _reboot_forgotten_nodes(rig)
    if await run.settle():
        await run.command("disks", "adopt", "--from", "orphans", "--yes")
        async with run.looking():
            await asyncio.sleep(_WATCH_SECONDS)
        await run.settle()


async def _until_work_is_under_way(rig):
    """Wait for a move that is copying, which is the work with the most to lose."""

    async def copying():
        moves = await rig.api.objects("moves")
        return any(at(each, "status.stage") in ("Copying", "Stopping") for each in moves.values())

    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_AIM_SECONDS):
            return await eventually(copying, "a move", 2 * _AIM_SECONDS)
    return False


def _etcd_flags(rig):
    flags = (each.removeprefix("--").partition("=") for each in rig.plane.processes["etcd"].command)
    return {name: value for name, _, value in flags}


async def _etcdctl(rig, *arguments):
    etcd = _etcd_flags(rig)
    await commands.output(
        rig.plane.binaries / "etcdctl",
        f"--endpoints={etcd['advertise-client-urls']}",
        f"--cacert={etcd['trusted-ca-file']}",
        f"--cert={etcd['cert-file']}",
        f"--key={etcd['key-file']}",
        *arguments,
    )


async def _restore(rig, backup):
    """The control plane restarts, as Kubernetes advises. Our operators and agents keep running."""
    processes, etcd = rig.plane.processes, _etcd_flags(rig)
    clients = [processes[name] for name in ("kube-controller-manager", "kube-scheduler")]
    for process in (*clients, processes["kube-apiserver"], processes["etcd"]):
        process.kill()
    shutil.rmtree(etcd["data-dir"])
    names = ("data-dir", "initial-cluster", "initial-advertise-peer-urls")
    arguments = "snapshot", "restore", backup, *(f"--{name}={etcd[name]}" for name in names)
    # etcd 3.6 has left this command to etcdutl, which 3.4 lacks.
    tool = rig.plane.binaries / "etcdutl"
    await commands.output(tool if tool.exists() else tool.with_name("etcdctl"), *arguments)
    processes["etcd"].start()
    await faults.restart(rig, "kube-apiserver", 0)
    for process in clients:
        process.start()


async def _reboot_forgotten_nodes(rig):
    """Each registers again. A Node whose VM has been destroyed since the backup falls silent."""
    nodes = {node.name: node for node in (await rig.client.list(ALL_NODES)).items}
    for name, node in nodes.items():
        if not rig.exists(name):
            await set_power(rig.client, node, running=False)
    forgotten = [machine for name, machine in rig.machines.items() if name not in nodes]
    await eventually(lambda: not any(each.powered for each in forgotten), "a shutdown", 300)
    await rig.booter.reboot_all_but(nodes)
