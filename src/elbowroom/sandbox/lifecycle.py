"""Starts and stops a sandbox in the background."""

import asyncio
import contextlib
import subprocess
import time

import msgspec
import psutil

from elbowroom.sandbox import binaries
from elbowroom.sandbox.daemon import READY, WITH_EXTENDER, ProcessRecord
from elbowroom.sandbox.errors import SandboxError
from elbowroom.sandbox.layout import SandboxLayout
from elbowroom.sandbox.processes import python_module

_STOP_SECONDS = 10


def up(layout: SandboxLayout, extender: bool, kubernetes: str | None) -> None:
    folder = asyncio.run(binaries.locate(kubernetes))
    mode = WITH_EXTENDER if extender else "stock"
    daemon = subprocess.Popen(
        python_module("elbowroom.sandbox.daemon", layout.folder, folder, mode),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        cwd="/",
        start_new_session=True,
    )
    assert daemon.stdout
    last = "the sandbox stopped while it was starting"
    try:
        for line in daemon.stdout:
            if (last := line.strip()) == READY:
                return
    except BaseException:
        daemon.terminate()
        daemon.wait()
        if not layout.running and layout.marker.exists():
            layout.remove()
        raise
    daemon.wait()
    has_logs = not layout.running and (layout.logs / "etcd.log").exists()
    raise SandboxError(last + (f" (logs are in {layout.logs})" if has_logs else ""))


def down(layout: SandboxLayout) -> bool:
    """Stop the sandbox and remove its files. Return whether there was one."""
    if not layout.marker.exists():
        return False
    if layout.running and not layout.process_list.exists():
        message = f"the sandbox in {layout.folder} is still starting: wait, or press Ctrl-C"
        raise SandboxError(message)
    processes = _recorded_processes(layout)
    for daemon in processes[:1]:
        with contextlib.suppress(psutil.NoSuchProcess):
            daemon.terminate()
        _until_gone([daemon])
    # Kill whatever a frozen or killed daemon has left.
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    if not _until_gone(processes):
        raise SandboxError(f"a process of the sandbox in {layout.folder} will not stop")
    layout.remove()
    return True


def _recorded_processes(layout: SandboxLayout) -> list[psutil.Process]:
    if not layout.process_list.exists():
        return []
    found = []
    for record in msgspec.json.decode(layout.process_list.read_bytes(), type=list[ProcessRecord]):
        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(record.pid)
            # The reported start time moves when the clock is set, so the command line counts too.
            names_folder = any(str(layout.folder) in word for word in process.cmdline())
            if names_folder or abs(process.create_time() - record.started) < 1:
                found.append(process)
    return found


def _until_gone(processes: list[psutil.Process]) -> bool:
    deadline = time.monotonic() + _STOP_SECONDS
    while any(map(_is_alive, processes)):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


def _is_alive(process: psutil.Process) -> bool:
    """Whether the process runs. A zombie does not: in a container nothing may ever reap it."""
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
