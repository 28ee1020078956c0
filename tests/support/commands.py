import asyncio
import contextlib
import os
from dataclasses import dataclass

import psutil

from elbowroom.sandbox.processes import python_module


@dataclass
class Result:
    code: int
    out: str
    err: str


async def run(*command, stdin=b"", env=None, cwd=None):
    process = await asyncio.create_subprocess_exec(
        *map(str, command),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
        env=os.environ | (env or {}),
        cwd=cwd,
    )
    out, err = await process.communicate(stdin.encode() if isinstance(stdin, str) else stdin)
    return Result(process.returncode, out.decode(), err.decode())


async def output(*command, **options):
    """Return the stdout of a command that must succeed."""
    result = await run(*command, **options)
    assert result.code == 0, f"{command}\n{result.out}\n{result.err}"
    return result.out.strip()


async def elbowroom(*arguments, **options):
    return await run(*python_module("elbowroom", *arguments), **options)


def assert_could_not_run(result, *causes):
    assert (result.code, result.out) == (2, ""), result
    assert len(result.err.splitlines()) == 1, result.err
    for cause in causes:
        assert cause in result.err


def processes_of(folder):
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if any(str(folder) in word for word in process.cmdline()):
                found.append(process)
    return found
