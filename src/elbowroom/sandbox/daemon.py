"""The process that owns a sandbox: `python -m elbowroom.sandbox.daemon DIR BINARIES MODE`.

It prints one line, `READY` or the cause of its failure. Until it is ready, the end of its
standard input means that whoever started it has gone, and it stops.
"""

import asyncio
import os
import sys
from pathlib import Path

import msgspec
import psutil

from elbowroom.kube import tasks
from elbowroom.kube.errors import Failure
from elbowroom.sandbox import cluster
from elbowroom.sandbox.files import write_private
from elbowroom.sandbox.layout import SandboxLayout

READY = "ready"
WITH_EXTENDER = "extender"
_RESTART_SECONDS = 1


class ProcessRecord(msgspec.Struct):
    """Identifies a process. The start time tells it from a later one with the same id."""

    pid: int
    started: float


async def _serve(layout: SandboxLayout, binaries: Path, mode: str, stop: asyncio.Event) -> None:
    loop = asyncio.get_running_loop()
    loop.add_reader(sys.stdin, stop.set)
    async with cluster.running(layout, binaries, mode == WITH_EXTENDER) as sandbox:
        processes = sandbox.plane.processes.values()
        _record_processes(layout)
        loop.remove_reader(sys.stdin)
        print(READY, flush=True)
        with (layout.logs / "sandbox.log").open("w") as log:
            for stream in (sys.stdout, sys.stderr):
                os.dup2(log.fileno(), stream.fileno())
        while True:
            await asyncio.sleep(_RESTART_SECONDS)
            # Restart components as a kubelet would, so that a user can kill one to try it.
            for process in processes:
                if process.exit_code is not None:
                    print(f"{process.name} exited with {process.exit_code}", flush=True)
                    process.start()
                    _record_processes(layout)


def _record_processes(layout: SandboxLayout) -> None:
    daemon = psutil.Process()
    records = [ProcessRecord(each.pid, each.create_time()) for each in (daemon, *daemon.children())]
    write_private(layout.process_list, msgspec.json.encode(records))


async def _main(folder: str, binaries: str, mode: str) -> None:
    with tasks.stop_signal() as stop:
        layout = SandboxLayout(Path(folder))
        await tasks.first(_serve(layout, Path(binaries), mode, stop), stop.wait())


if __name__ == "__main__":
    os.umask(0o077)
    try:
        asyncio.run(_main(*sys.argv[1:]))
    except (Failure, OSError) as error:
        sys.exit(str(error))
