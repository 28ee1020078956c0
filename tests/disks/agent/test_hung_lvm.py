"""An `lvm` that does not answer. The test decides when a deadline passes."""

import asyncio
import os
import signal
from pathlib import Path

import aiohttp
import pytest

from elbowroom.api.nodestorage import NODE_STORAGES
from elbowroom.disks.agent import endpoint
from elbowroom.disks.agent.host import LinuxHost
from elbowroom.disks.agent.lvm import Lvm
from elbowroom.kube import meta
from elbowroom.kube.errors import Failure
from elbowroom.kube.resource import Query
from elbowroom.sandbox.disks.host import SimulatedHost
from elbowroom.sandbox.processes import free_port
from tests.support.disks import GIB, OwnAgent
from tests.support.waiting import eventually

HUNG = "lvm fullreport did not answer within 60 seconds"


class Deadlines:
    """In place of `asyncio.timeout`."""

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
    """Puts an `lvm` on the PATH that waits until it gets SIGUSR1. Gives a way to learn its PID."""
    program, pids = tmp_path / "lvm", tmp_path / "pids"
    os.mkfifo(tmp_path / "never")
    pids.touch()
    program.write_text(
        f"#!/bin/sh\ntrap 'echo ended > {tmp_path}/ended; exit' USR1\n"
        f"exec 3<> {tmp_path}/never\necho $$ >> {pids}\nread line <&3\n"
    )
    program.chmod(0o700)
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
    async with csi, endpoint.serving("127.0.0.1", port, tmp_path / "s", lvm):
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
    finally:
        await own.kill()
