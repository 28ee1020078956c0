import asyncio
import contextlib
import os
import platform
import re
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import aiohttp
import psutil

from elbowroom.api.crds import all_crds
from elbowroom.sandbox import binaries, polling
from elbowroom.sandbox.control_plane import ControlPlane
from elbowroom.sandbox.processes import free_port, python_module


@contextlib.asynccontextmanager
async def fresh_api_server():
    """A new etcd and API server, so that no run inherits another's history."""
    with tempfile.TemporaryDirectory(prefix="elbowroom-bench-") as folder:
        plane = ControlPlane(await binaries.locate(), Path(folder, "state"), Path(folder, "logs"))
        try:
            await plane.start_api_server()
            async with plane.connect() as client:
                await plane.install(client, all_crds())
                yield plane, client
        finally:
            plane.stop()


async def until(plane, what, probe, every=0.1):
    """As `plane.until`, with the patience that a large cluster needs."""

    async def checked():
        for process in plane.processes.values():
            process.check()
        return await probe()

    await polling.until(what, checked, seconds=900, every=every)


async def changes(client, query, version, seconds=900):
    """The changes to objects, for so long. The server ends a watch whose reader falls behind."""
    deadline = time.monotonic() + seconds
    while (left := int(deadline - time.monotonic())) > 0:
        async with contextlib.aclosing(client.watch(query, version, left)) as watch:
            async for change in watch:
                version = change.version
                if change.object:
                    yield change


class Operator:
    def __init__(self, plane, session, kubeconfig, flags, name):
        listen = f"127.0.0.1:{free_port()}"
        self.url, self.session, self._plane = f"http://{listen}", session, plane
        flags = (f"--kubeconfig={kubeconfig}", f"--listen={listen}", *flags)
        self._name, self.began = name, time.monotonic()
        self.process = plane.run(name, *python_module("elbowroom", "operator", *flags))

    async def end(self, number):
        if self._plane.processes.pop(self._name, None):
            self.process.signal(number)
        while self.process.exit_code is None:
            await asyncio.sleep(0.05)

    async def get(self, path):
        """The text, if the answer is 200."""
        with contextlib.suppress(aiohttp.ClientConnectionError):
            async with self.session.get(self.url + path) as response:
                return await response.text() if response.ok else ""
        return ""

    async def metric(self, pattern):
        # A whole scrape has four samples for each node, and polling it would load the operator.
        return total(await self.get(f"/metrics?name[]={pattern.partition('{')[0]}"), pattern)

    async def until(self, what, probe, every=0.1):
        await until(self._plane, what, probe, every)

    async def until_ready(self):
        """The seconds since its start."""
        await self.until("the operator's caches", lambda: self.get("/readyz"), every=0.05)
        return time.monotonic() - self.began

    async def until_settled(self):
        """Until it leads, and has had empty queues and next to nothing to compute for 2 s."""
        await self.until("a leader", lambda: self.metric("elbowroom_leader"), every=0.5)

        async def quiet():
            before = cpu_seconds(self.process)
            await asyncio.sleep(2)
            busy = cpu_seconds(self.process) - before > 0.1
            return not busy and not await self.metric("controller_queue_depth")

        await self.until("the operator to settle", quiet)


@contextlib.asynccontextmanager
async def operator(plane, *flags, kubeconfig=None, name="operator"):
    """It is stopped cleanly, so that the next need neither wait for the Lease nor fence."""
    async with aiohttp.ClientSession() as session:
        running = Operator(plane, session, kubeconfig or plane.kubeconfig, flags, name)
        try:
            yield running
        finally:
            await running.end(signal.SIGTERM)


async def command(*words):
    """Its output and its seconds."""
    began = time.monotonic()
    done = await asyncio.to_thread(subprocess.run, words, stdout=subprocess.PIPE, check=True)
    return done.stdout, time.monotonic() - began


def total(metrics, name):
    """The sum of the samples of a metric. `name` is a pattern, and may reach into the labels."""
    return sum(float(x) for x in re.findall(rf"^{name}(?:[{{,].*}}|}})? (\S+)$", metrics, re.M))


def percentile(samples, percent):
    return sorted(samples)[min(len(samples) - 1, int(len(samples) * percent / 100))]


def peak_mib(process):
    return _memory(process, "VmHWM")


def resident_mib(process):
    return _memory(process, "VmRSS")


def _memory(process, field):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(rf"{field}:\s+(\d+)", status)[1]) / 1024


def cpu_seconds(process):
    return sum(psutil.Process(process.pid).cpu_times()[:2])


def hardware():
    return f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}"
