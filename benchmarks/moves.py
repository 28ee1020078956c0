"""Moving a volume: the copy's speed, the agents' memory, and the stop. It needs root and socat."""

import asyncio
import contextlib
import os
import statistics
import subprocess
import time
from pathlib import Path

from benchmarks import harness
from benchmarks.table import Row
from elbowroom.api.diskvolume import DISK_VOLUMES
from elbowroom.api.volumemove import VOLUME_MOVES
from elbowroom.sandbox import pki
from elbowroom.sandbox.processes import free_port, python_module
from tests.support import cluster as cluster_kit
from tests.support import two_agents
from tests.support.guest import SLOWLY, slowly

MIB, GIB, TIB = 2**20, 2**30, 2**40
_DATA = 2 * GIB
_ROUNDS = 3
_THIN_MIB = 512


@contextlib.contextmanager
def _loop_device(file):
    attach = ["losetup", "--find", "--show", "--direct-io=on", file]
    device = subprocess.check_output(attach, text=True).strip()
    try:
        yield device
    finally:
        subprocess.run(["losetup", "--detach", device], check=True)


async def _shell(script):
    return (await harness.command("bash", "-e", "-o", "pipefail", "-c", script))[1]


async def _by_dd(folder, source, target):
    """The seconds for dd, through socat's TLS 1.3, to another dd that flushes."""
    pair, port = pki.Authority(folder, "dd").issue("pipe"), free_port()
    serve = f"OPENSSL-LISTEN:{port},bind=127.0.0.1,cert={pair.certificate},key={pair.key},verify=0"
    write = f"dd of={target} bs=1M iflag=fullblock oflag=direct conv=fsync status=none"
    receiving = asyncio.create_task(_shell(f"socat -u -b {MIB} {serve} - | {write}"))
    await asyncio.sleep(0.5)
    began = time.monotonic()
    read = f"dd if={source} bs=1M iflag=direct status=none"
    await _shell(f"{read} | socat -u -b {MIB} - OPENSSL:127.0.0.1:{port},verify=0")
    await receiving
    return time.monotonic() - began


async def _by_agents(plane, client, source, target, size):
    """The seconds until the target is verified, and the larger of two new agents' peak MiB."""
    move, agents = os.urandom(4).hex(), []
    names = {role: f"{role.lower()}-{move}" for role in ("Source", "Target")}
    for (role, name), device, peer in zip(
        names.items(), (source, target), reversed(names.values()), strict=True
    ):
        flags = [f"--node={name}", f"--kubeconfig={plane.kubeconfig}", "--no-register"]
        flags += [f"--kubelet-dir={plane.logs.parent / move / role}", f"--move-port={free_port()}"]
        command = python_module("benchmarks.move_agent", device, *flags, "--move-address=127.0.0.1")
        agents.append(plane.run(role, "env", f"PYTHONPATH={Path(__file__).parents[1]}", *command))
        spec = {"node": name, "pool": "p", "volumeGroup": "vg", "size": size}
        spec["transfer"] = {"move": move, "role": role, "peer": peer, "final": True}
        await client.create(DISK_VOLUMES, {"metadata": {"name": name}, "spec": spec})

    async def both():
        found = [await client.get(DISK_VOLUMES, name) for name in names.values()]
        for status in filter(None, (each.transfer_status for each in found)):
            assert status.phase != "Failed", status.message
        return found

    async def have_certificates():
        return all(each.transfer_status for each in await both())

    async def is_verified():
        sent, received = await both()
        return received.is_verified_copy_of(sent)

    await harness.until(plane, "the agents", have_certificates)
    sent, received = await both()
    for ours, theirs in ((received, sent.transfer_status), (sent, received.transfer_status)):
        began = time.monotonic()
        peer = {"peerCertificate": theirs.certificate, "peerAddress": theirs.address}
        await client.patch(DISK_VOLUMES, ours, {"spec": {"transfer": peer}})
    await harness.until(plane, "the copy", is_verified)
    return time.monotonic() - began, max(map(harness.peak_mib, agents))


async def copy_rows():
    async with harness.fresh_api_server() as (plane, client):
        folder = plane.logs.parent
        files = folder / "source", folder / "target"
        for file in files:
            await _shell(f"head -c {_DATA} /dev/urandom >{file}; sync {file}")
        ours, theirs, peaks = [], [], []
        with _loop_device(files[0]) as source, _loop_device(files[1]) as target:
            for _ in range(_ROUNDS):
                seconds, peak = await _by_agents(plane, client, source, target, _DATA)
                await _shell(f"cmp {source} {target}")
                ours.append(_DATA / MIB / seconds)
                peaks.append(peak)
                theirs.append(_DATA / MIB / await _by_dd(folder, source, target))
        speed, baseline = statistics.median(ours), statistics.median(theirs)
        data, ratio = "real, simulated LVM", speed / baseline
        figures = f"{speed:.0f} MiB/s", f"{baseline:.0f} MiB/s: `dd` through socat's TLS"
        yield Row("Copy of a volume, verified", data, *figures, ratio, "at least 0.7", ratio >= 0.7)

        for file in files:
            os.truncate(file, TIB)
        _, peak = await _by_agents(plane, client, *files, TIB)
        figures = f"{peak:.0f} MiB", f"{max(peaks):.0f} MiB for {_DATA // GIB} GiB"
        work, ratio = "Agent's peak memory, copying 1 TiB", peak / max(peaks)
        yield Row(work, data, *figures, ratio, "under 150 MiB", max(peak, *peaks) < 150)


async def _stop_seconds(agents, claim, node, stop_pod):
    """The seconds from the moment when `stop_pod` says that the pod stopped, until the switch."""
    cluster, spec = agents.cluster, {"namespace": "default", "claims": [claim], "toNode": node}
    move = await cluster.create(VOLUME_MOVES, {"metadata": {"name": node}, "spec": spec})
    stopped = await stop_pod(move.name)
    await cluster.until(VOLUME_MOVES, move.name, lambda it: it.status.switch_time or it.finished)
    seconds = time.monotonic() - stopped
    move = await cluster.until(VOLUME_MOVES, move.name, lambda it: it.finished)
    assert move.status.phase == "Succeeded", move.message
    return seconds


async def stop_rows():
    cluster_kit.eventually = slowly
    async with harness.fresh_api_server() as (plane, client):
        plane.start_controller_manager()
        cluster, share = cluster_kit.Cluster(plane, client, plane.logs), plane.logs.parent / "share"
        share.mkdir()
        async with (
            harness.operator(plane, "--parts=disks", f"--agent-timeout-seconds={SLOWLY}"),
            two_agents.running(cluster, share) as agents,
        ):
            claim, sh = await agents.claim("thin", None, f"{_THIN_MIB}Mi"), agents.guest.sh
            device = await agents.mount(claim)
            write = f"dd if=/run/random of={device} oflag=direct status=none"
            await sh(f"""head -c {MIB} /dev/urandom >/run/random
                for at in $(seq 0 {_THIN_MIB - 1}); do {write} bs=1M seek=$at; done""")

            async def after_changes(move):
                await cluster.until(VOLUME_MOVES, move, lambda it: it.reason == "Unmounting")
                chunks = f"$(seq 1 100 {_THIN_MIB * 16 - 1})"
                await sh(f"for at in {chunks}; do {write} bs=64k count=1 seek=$at; done")
                stopped = time.monotonic()
                await agents.unmount(claim)
                return stopped

            async def before_the_copy(move):
                found = await cluster.until(VOLUME_MOVES, move, lambda it: it.status.volumes)
                source = found.status.volumes[0].source

                def is_copying(volume):
                    return volume.transfer_status and volume.transfer_status.phase != "Waiting"

                await cluster.until(DISK_VOLUMES, source, is_copying)
                return time.monotonic()

            warm = await _stop_seconds(agents, claim, "n2", after_changes)
            cold = await _stop_seconds(agents, claim, "n1", before_the_copy)
    work, figures = (
        "Stop for a move, 1% of a thin volume changed",
        (f"{warm:.1f} s", f"{cold:.0f} s: a cold copy of {_THIN_MIB} MiB"),
    )
    yield Row(work, "real, in QEMU", *figures, warm / cold, "at most 0.1", warm / cold <= 0.1)
