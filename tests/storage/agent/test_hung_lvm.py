"""Commands that hang, and an agent that is stopped during one. The test passes the deadlines."""

import asyncio
import os
import signal
import sys
from pathlib import Path

import aiohttp
import pytest

from elbowroom.api.nodestorage import NODE_STORAGES
from elbowroom.kube import meta
from elbowroom.kube.errors import Failure
from elbowroom.kube.identity import cluster_id
from elbowroom.kube.resource import Query
from elbowroom.sandbox.disks.host import SimulatedHost
from elbowroom.sandbox.processes import free_port
from elbowroom.storage.agent import endpoint
from elbowroom.storage.agent.commands import Commands
from elbowroom.storage.agent.host import LinuxHost
from elbowroom.storage.agent.lvm import Lvm
from elbowroom.storage.model import tags
from tests.support.disks import GIB, OwnAgent
from tests.support.waiting import eventually

HUNG = "lvm fullreport did not answer within 60 seconds"


class Deadlines:
    """A stand-in for `asyncio.timeout` that expires on demand."""

    def __init__(self):
        self.started = []

    def __call__(self, seconds):
        self.started.append(asyncio.timeout(None))
        return self.started[-1]

    def expire(self):
        self.started[-1].reschedule(0)


class HangingHost(SimulatedHost):
    def __init__(self):
        super().__init__({"ssd": GIB})
        self.waiting, self.answers = asyncio.Event(), asyncio.Event()

    async def run(self, *command):
        self.waiting.set()
        try:
            await self.answers.wait()
        finally:
            self.waiting.clear()
        return await super().run(*command)


@pytest.fixture
def deadlines():
    return Deadlines()


@pytest.fixture
def hung_child(tmp_path, monkeypatch):
    """Put an `lvm` on the PATH that waits for SIGUSR1. Return a function that lists its PIDs."""
    program, pids = tmp_path / "lvm", tmp_path / "pids"
    os.mkfifo(tmp_path / "never")
    pids.touch()
    program.write_text(
        f"#!/bin/sh\ntrap 'echo ended > {tmp_path}/ended; exit' USR1\n"
        f"exec 3<> {tmp_path}/never\necho $$ >> {pids}\nread line <&3\n"
    )
    program.chmod(0o700)
    (tmp_path / "wipefs").symlink_to(program)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    return lambda: [int(each) for each in pids.read_text().split()]


def is_running(pid):
    return Path(f"/proc/{pid}").exists()


async def test_a_hung_read_fails_all_who_wait_and_the_readiness_probe(deadlines, tmp_path):
    host, port = HangingHost(), free_port()
    lvm = Lvm(host, timeout=deadlines)

    async def probe(path):
        async with aiohttp.request("GET", f"http://127.0.0.1:{port}/{path}") as response:
            return response.status, await response.text()

    csi = await asyncio.start_unix_server(lambda _, writer: writer.close(), tmp_path / "s")
    async with csi, endpoint.serving("127.0.0.1", port, tmp_path / "s", lambda: lvm.hang):
        callers = asyncio.gather(*(lvm.report() for _ in range(3)), return_exceptions=True)
        await host.waiting.wait()
        deadlines.expire()
        assert [HUNG in str(each) for each in await callers] == [True] * 3
        assert len(deadlines.started) == 1
        status, text = await probe("readyz")
        assert (status, HUNG in text, await probe("healthz")) == (503, True, (200, "ok\n"))

        host.answers.set()
        assert list((await lvm.report()).groups) == ["ssd"]
        assert await probe("readyz") == (200, "ok\n")


async def test_the_process_of_a_hung_read_is_killed(deadlines, hung_child):
    lvm = Lvm(LinuxHost(), timeout=deadlines)
    for attempt in (1, 2):
        reading = asyncio.create_task(lvm.report())
        [pid] = await eventually(lambda attempt=attempt: hung_child()[attempt - 1 :])
        deadlines.expire()
        with pytest.raises(Failure, match=HUNG):
            await reading
        await eventually(lambda pid=pid: not is_running(pid))


async def test_a_change_has_no_deadline_and_outlives_its_caller(deadlines, hung_child, tmp_path):
    changing = asyncio.create_task(Lvm(LinuxHost(), timeout=deadlines).change("lvcreate"))
    [pid] = await eventually(hung_child)
    changing.cancel()
    await asyncio.wait([changing])
    os.kill(pid, signal.SIGUSR1)
    await eventually(lambda: not is_running(pid))
    assert (tmp_path / "ended").exists()
    assert not deadlines.started


async def test_a_hung_probe_of_a_disk_is_killed(deadlines, hung_child):
    probing = asyncio.create_task(Commands(timeout=deadlines).run("wipefs", "--no-act", "/dev/sdz"))
    [pid] = await eventually(hung_child)
    deadlines.expire()
    with pytest.raises(Failure, match="wipefs of /dev/sdz did not end within 60 seconds"):
        await probing
    await eventually(lambda: not is_running(pid))


async def test_a_change_is_overdue_after_the_deadline_and_a_stop_ends_only_a_move(hung_child):
    now = [0]
    commands = Commands(clock=lambda: now[0])
    moving = asyncio.create_task(commands.run("lvm", "pvmove", "/dev/sda"))
    await eventually(hung_child)
    growing = asyncio.create_task(commands.run("lvm", "lvextend", "vg/a"))
    [pid] = await eventually(lambda: hung_child()[1:])
    assert commands.overdue() is None
    now[0] = 61
    assert commands.overdue().startswith("lvextend of vg/a did not end within 60 seconds")

    finishing = asyncio.create_task(commands.finish())
    with pytest.raises(Failure, match="pvmove failed with exit code -15"):
        await moving
    with pytest.raises(Failure, match="the agent is stopping"):
        await commands.run("lvm", "lvcreate")
    assert (finishing.done(), is_running(pid)) == (False, True)
    os.kill(pid, signal.SIGUSR1)
    await finishing
    await asyncio.gather(growing, return_exceptions=True)
    assert commands.overdue() is None


async def test_a_start_resumes_a_volume_and_sigterm_waits_for_that(
    cluster, hung_child, tmp_path, short_folder
):
    machine = SimulatedHost({"ssd": GIB})
    owner = tags.CLUSTER + await cluster_id(cluster.client)
    await Lvm(machine).create("ssd", "a", 2**23, [owner])
    machine.lvm.groups["ssd"].volumes["a"].suspended = True
    (tmp_path / "report").write_text(machine.lvm.run("fullreport"))
    program = tmp_path / "lvm"
    (tmp_path / "dmsetup").write_text("#!/bin/sh\n")
    (tmp_path / "dmsetup").chmod(0o755)
    answer = f'[ $1 = fullreport ] && exec cat {tmp_path}/report\necho "$@" > {tmp_path}/asked\n'
    program.write_text(program.read_text().replace("trap", f"{answer}trap"))
    kubeconfig = cluster.plane.kubeconfig
    flags = ("--node=n1", f"--kubelet-dir={short_folder}", f"--kubeconfig={kubeconfig}")
    command = (sys.executable, "-m", "elbowroom", "agent", "--no-register", *flags)
    agent = await asyncio.create_subprocess_exec(*command, stderr=asyncio.subprocess.PIPE)
    try:
        [pid] = await eventually(hung_child)
        assert (tmp_path / "asked").read_text() == "lvchange --refresh ssd/a\n"
        agent.terminate()
        await agent.stderr.readuntil(b"waiting for a command before stopping")
        os.kill(pid, signal.SIGUSR1)
        assert (await agent.wait(), (tmp_path / "ended").exists()) == (0, True)
    finally:
        if agent.returncode is None:
            agent.kill()


async def test_the_node_storage_shows_a_hung_read_and_its_end(cluster, deadlines, short_folder):
    def reason(storage):
        ready = meta.find_condition(storage.status.conditions, "Ready")
        return ready and ready.reason

    cluster.wipe_afterwards(Query(NODE_STORAGES))
    own = OwnAgent(cluster, short_folder)
    own.host = HangingHost()
    await own.register()
    own.start(Lvm(own.host, timeout=deadlines))
    try:
        await own.host.waiting.wait()
        deadlines.expire()
        failed = await cluster.until(NODE_STORAGES, own.name, lambda x: reason(x) == "LvmFailed")
        assert HUNG in failed.status.conditions[0].message
        own.host.answers.set()
        mended = await cluster.until(NODE_STORAGES, own.name, lambda x: reason(x) == "Reporting")
        assert [group.name for group in mended.status.volume_groups] == ["ssd"]

        def degraded(storage):
            return meta.find_condition(storage.status.conditions, "Degraded")

        own.host.overdue = lambda: "mount hangs"
        hung = await cluster.until(NODE_STORAGES, own.name, lambda x: degraded(x).status == "True")
        assert (degraded(hung).reason, degraded(hung).message) == ("CommandHung", "mount hangs")
    finally:
        await own.kill()
