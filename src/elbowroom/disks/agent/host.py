"""All that the agent does to its machine beyond making folders. The sandbox simulates this."""

import asyncio
import contextlib
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from elbowroom.kube.errors import Failure

# The only command that a deadline kills. It changes no metadata, so that loses nothing.
LVM_REPORT = ("lvm", "fullreport")


class CommandFailed(Failure):
    def __init__(self, program: str, code: int, stderr: str) -> None:
        # In a group that lacks a disk, LVM's warnings would crowd out the cause.
        lines = [x for x in stderr.splitlines() if "WARNING: " not in x] or stderr.splitlines()
        said = " ".join(" ".join(lines).split())[-600:]
        super().__init__(f"{program} failed with exit code {code}: {said}")
        self.code = code


@dataclass(frozen=True)
class Mount:
    # `devtmpfs` or `tmpfs` for a device that is bound to a file.
    fs_type: str
    read_only: bool
    # `major:minor` of the block device behind it.
    device: str
    # Such as nosuid and noatime: those of this mount, not of its file system.
    flags: tuple[str, ...] = ()


@dataclass(frozen=True)
class Usage:
    total: int
    available: int
    used: int


class Host(Protocol):
    async def run(self, *command: str) -> str:
        """The standard output. Raises CommandFailed.

        If it is cancelled, `LVM_REPORT` is killed, and any other command runs to its end.
        """

    def mount_at(self, path: Path) -> Mount | None: ...

    def mount_of(self, device: str) -> Path | None:
        """A place where the device's file system is mounted."""

    def device_number(self, path: str) -> str: ...

    def holders(self, device: str) -> list[str]:
        """The devices that are built on it, and where it is bound. lsblk leaves some out."""

    def devices(self, pattern: str) -> dict[str, str]:
        """The paths that match, each with the device that it leads to."""

    async def usage(self, path: Path) -> tuple[Usage, Usage]:
        """Bytes and inodes."""


class LinuxHost:
    def __init__(self) -> None:
        self._killed: asyncio.subprocess.Process | None = None

    async def run(self, *command: str) -> str:
        is_report = command[:2] == LVM_REPORT
        if is_report and self._killed:
            # A process that waits for a disk outlives SIGKILL, and more of them would pile up.
            await self._killed.wait()
        try:
            process = await asyncio.create_subprocess_exec(
                *command,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.PIPE,
                env=os.environ | {"LC_ALL": "C", "LVM_SUPPRESS_FD_WARNINGS": "1"},
            )
        except FileNotFoundError:
            raise CommandFailed(command[0], 127, "the program is not installed") from None
        try:
            out, err = await process.communicate()
        except asyncio.CancelledError:
            if is_report and process.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    process.kill()
                self._killed = process
            raise
        if process.returncode:
            program = command[1] if command[0] == "lvm" else command[0]
            raise CommandFailed(program, process.returncode, (err or out).decode(errors="replace"))
        return out.decode(errors="replace")

    def mount_at(self, path: Path) -> Mount | None:
        # The parent alone is resolved: a stat of a mount on a dead disk would fail or hang.
        wanted = os.fsencode(path.parent.resolve() / path.name)
        for fields in reversed(_mounts()):
            if _unescaped(fields[4]) == wanted:
                fs_type = fields[fields.index(b"-") + 1].decode()
                bound = fs_type.endswith("tmpfs") and path.is_block_device()
                device = (
                    self.device_number(str(path)) if bound else self._device_of(fields, fs_type)
                )
                access, *flags = fields[5].decode().split(",")
                return Mount(fs_type, access == "ro", device, tuple(flags))
        return None

    def mount_of(self, device: str) -> Path | None:
        number = self.device_number(device)
        for fields in _mounts():
            with contextlib.suppress(OSError):
                if self._device_of(fields, fields[fields.index(b"-") + 1].decode()) == number:
                    return Path(os.fsdecode(_unescaped(fields[4])))
        return None

    def holders(self, device: str) -> list[str]:
        number = self.device_number(device)
        folder = Path("/sys/dev/block", number)
        holders = sorted(each.name for each in (folder / "holders").glob("*"))
        # The kubelet holds a raw volume by binding its device file, and with a loop device.
        root = os.fsencode(f"/{folder.resolve().name}")
        bound = (x for x in _mounts() if x[3] == root and x[x.index(b"-") + 1].endswith(b"tmpfs"))
        holders += [os.fsdecode(_unescaped(fields[4])) for fields in bound]
        for file in sorted(Path("/sys/block").glob("loop*/loop/backing_file")):
            with contextlib.suppress(OSError):
                if self.device_number(file.read_text().rstrip("\n")) == number:
                    holders.append(file.parents[1].name)
        return holders

    def devices(self, pattern: str) -> dict[str, str]:
        paths = sorted(Path("/").glob(pattern.lstrip("/").replace("**", "*")))
        return {str(path): str(path.resolve()) for path in paths if path.is_block_device()}

    def _device_of(self, fields: list[bytes], fs_type: str) -> str:
        # btrfs reports a number of its own making.
        source = os.fsdecode(_unescaped(fields[fields.index(b"-") + 2]))
        return self.device_number(source) if fs_type == "btrfs" else fields[2].decode()

    def device_number(self, path: str) -> str:
        number = Path(path).stat().st_rdev
        return f"{os.major(number)}:{os.minor(number)}"

    async def usage(self, path: Path) -> tuple[Usage, Usage]:
        fs = await asyncio.to_thread(os.statvfs, path)
        blocks = (fs.f_blocks, fs.f_bavail, fs.f_blocks - fs.f_bfree)
        inodes = Usage(fs.f_files, fs.f_favail, fs.f_files - fs.f_ffree)
        return Usage(*(count * fs.f_frsize for count in blocks)), inodes


def _mounts() -> list[list[bytes]]:
    return [line.split(b" ") for line in Path("/proc/self/mountinfo").read_bytes().splitlines()]


def _unescaped(field: bytes) -> bytes:
    return re.sub(rb"\\([0-7]{3})", lambda octal: bytes([int(octal[1], 8)]), field)
