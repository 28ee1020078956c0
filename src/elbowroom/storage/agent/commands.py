"""Runs the agent's child processes, and decides which of them may be killed."""

import asyncio
import contextlib
import os
import time
from collections.abc import Callable
from dataclasses import dataclass

import structlog

from elbowroom.kube.errors import Failure

DEADLINE_SECONDS = 60
LVM_REPORT = ("lvm", "fullreport")
_PROBES = (("lsblk",), ("blkid",), ("wipefs", "--no-act"), ("mkfs.xfs", "-N"))
# These change nothing, so killing them loses nothing.
_READS = (LVM_REPORT, ("thin_dump",), ("thin_delta",), *_PROBES)
# These can take hours, and the next agent does them again. LVM holds a signal back while it
# has an LV suspended, and the kernel continues a pvmove.
_RESUMABLE = ("pvmove", "blkdiscard")
# These take longer on a larger volume.
_SLOW = (*_RESUMABLE, "mkfs.", "e2fsck", "resize2fs", "xfs_growfs", "btrfs", "sync", "thin_")

log = structlog.get_logger()

Command = tuple[str, ...]


class CommandFailed(Failure):
    def __init__(self, program: str, code: int, stderr: str) -> None:
        # In a VG that lacks a disk, LVM's warnings would crowd out the cause.
        lines = [x for x in stderr.splitlines() if "WARNING: " not in x] or stderr.splitlines()
        detail = " ".join(" ".join(lines).split())[-600:]
        super().__init__(f"{program} failed with exit code {code}: {detail}")
        self.code = code


def _program(command: Command) -> str:
    return command[1] if command[0] == "lvm" else command[0]


def _is_one_of(prefixes: tuple[Command, ...], command: Command) -> bool:
    return any(command[: len(each)] == each for each in prefixes)


def _is_read(command: Command) -> bool:
    return _is_one_of(_READS, command)


@dataclass
class _ChildProcess:
    command: Command
    started: float
    consume: Callable[[bytes], None] | None
    process: asyncio.subprocess.Process | None = None
    killed: bool = False


class Commands:
    def __init__(
        self,
        deadline_seconds: float = DEADLINE_SECONDS,
        timeout: Callable[[float | None], asyncio.Timeout] = asyncio.timeout,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._deadline = deadline_seconds
        self._timeout = timeout
        self._clock = clock
        self._children: dict[asyncio.Task[str], _ChildProcess] = {}
        self._stopping = False

    async def run(self, *command: str, consume: Callable[[bytes], None] | None = None) -> str:
        """Return the command's standard output, or pass it to `consume`. Raise CommandFailed.

        A read is killed when it is cancelled, and a probe also when it misses the deadline. Any
        other command runs to its end. The caller sets the deadline of `LVM_REPORT`.
        """
        is_probe = _is_one_of(_PROBES, command)
        try:
            async with self._timeout(self._deadline if is_probe else None):
                return await self._run(command, consume)
        except TimeoutError:
            raise Failure(self._timeout_message(command)) from None

    def overdue(self) -> str | None:
        """Describe the oldest command that is past the deadline and not known to be slow."""
        for child in self._children.values():
            is_slow = _program(child.command).startswith(_SLOW)
            if not is_slow and self._clock() - child.started > self._deadline:
                return self._timeout_message(child.command)
        return None

    async def finish(self) -> None:
        """Start no more commands, and wait for those that change something.

        They would be killed with the agent's container, and LVM could leave an LV suspended.
        """
        self._stopping = True
        while changes := {x: y for x, y in self._children.items() if not _is_read(y.command)}:
            for child in changes.values():
                log.info("waiting for a command before stopping", program=_program(child.command))
                if child.process and _program(child.command) in _RESUMABLE:
                    with contextlib.suppress(ProcessLookupError):
                        child.process.terminate()
            await asyncio.wait(changes, timeout=5)

    def _timeout_message(self, command: Command) -> str:
        return (
            f"{_program(command)} of {command[-1]} did not end within {self._deadline:g} seconds:"
            " look on the node for a disk that hangs"
        )

    async def _run(self, command: Command, consume: Callable[[bytes], None] | None) -> str:
        # A process that waits for a disk outlives SIGKILL, and more of them would pile up.
        if stuck := [x for x, y in self._children.items() if y.killed and _is_same(y, command)]:
            await asyncio.wait(stuck)
        if self._stopping:
            raise Failure("the agent is stopping")
        child = _ChildProcess(command, self._clock(), consume)
        task = asyncio.create_task(_output_of(child))
        self._children[task] = child
        task.add_done_callback(self._on_done)
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            if _is_read(command):
                child.killed = True
                _kill(child)
            raise

    def _on_done(self, task: asyncio.Task[str]) -> None:
        del self._children[task]
        if not task.cancelled():
            # The task's caller may be gone, and asyncio would log the error as never retrieved.
            task.exception()


def _is_same(child: _ChildProcess, command: Command) -> bool:
    return child.command == command or child.command[:2] == command[:2] == LVM_REPORT


def _kill(child: _ChildProcess) -> None:
    if child.process:
        with contextlib.suppress(ProcessLookupError):
            child.process.kill()


async def _stream(child: _ChildProcess) -> tuple[bytes, bytes]:
    process = child.process
    assert process
    assert process.stdout
    assert process.stderr
    assert child.consume
    errors = asyncio.create_task(process.stderr.read())
    try:
        while output := await process.stdout.read(2**15):
            child.consume(output)
            # A read of buffered output does not yield to the event loop.
            await asyncio.sleep(0)
    except BaseException:
        _kill(child)
        await process.stdout.read()
        raise
    finally:
        await asyncio.gather(errors, process.wait())
    return b"", errors.result()


async def _output_of(child: _ChildProcess) -> str:
    try:
        child.process = await asyncio.create_subprocess_exec(
            *child.command,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            env=os.environ | {"LC_ALL": "C", "LVM_SUPPRESS_FD_WARNINGS": "1"},
        )
    except FileNotFoundError:
        raise CommandFailed(child.command[0], 127, "the program is not installed") from None
    if child.killed:
        _kill(child)
    out, err = await (_stream(child) if child.consume else child.process.communicate())
    if code := child.process.returncode:
        raise CommandFailed(_program(child.command), code, (err or out).decode(errors="replace"))
    return out.decode(errors="replace")
