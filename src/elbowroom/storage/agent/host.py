"""The agent's access to its machine, apart from making folders. The sandbox simulates it."""

import asyncio
import contextlib
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeVar

from elbowroom.storage.agent.commands import Commands
from elbowroom.storage.agent.io_limits_cgroup import CGROUP_DIR, CgroupIoController, IoController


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
class FilesystemUsage:
    total: int
    available: int
    used: int


class Parser(Protocol):
    def feed(self, output: bytes) -> None: ...


P = TypeVar("P", bound=Parser)


class Host(Protocol):
    io_controller: IoController

    async def run(self, *command: str) -> str:
        """Run a command, as `Commands.run` does."""

    async def parse(self, parser: P, *command: str) -> P:
        """Run a command whose output may be too long to hold. Return the parser that it fed."""

    def device_file(self, device: str, writable: bool = False) -> str:
        """Return the file to open for the device's bytes."""

    def overdue(self) -> str | None:
        """Describe the command that hangs, if any."""

    def mount_at(self, path: Path) -> Mount | None: ...

    def mount_of(self, device: str) -> Path | None:
        """Return a path where the device's file system is mounted."""

    def device_number(self, path: str) -> str: ...

    def holders(self, device: str) -> list[str]:
        """List the devices built on this one, and its bind mounts. lsblk leaves some out."""

    def devices(self, pattern: str) -> dict[str, str]:
        """Map each path that matches the glob to the block device that it resolves to."""

    def serial(self, device: str) -> str:
        """Return the disk's serial number, or "" if the kernel knows none."""

    async def usage(self, path: Path) -> tuple[FilesystemUsage, FilesystemUsage]:
        """Return the file system's usage in bytes, and in inodes."""


class LinuxHost:
    def __init__(self, commands: Commands | None = None, cgroup_dir: Path = CGROUP_DIR) -> None:
        self.io_controller: IoController = CgroupIoController(cgroup_dir)
        self._commands = commands or Commands()

    async def run(self, *command: str) -> str:
        return await self._commands.run(*command)

    async def parse(self, parser: P, *command: str) -> P:
        await self._commands.run(*command, consume=parser.feed)
        return parser

    def device_file(self, device: str, writable: bool = False) -> str:
        return device

    def overdue(self) -> str | None:
        return self._commands.overdue()

    def mount_at(self, path: Path) -> Mount | None:
        # The parent alone is resolved: a stat of a mount on a dead disk would fail or hang.
        target = os.fsencode(path.parent.resolve() / path.name)
        for fields in reversed(_mounts()):
            if _unescaped(fields[4]) == target:
                fs_type = _fs_type(fields)
                bound = fs_type.endswith("tmpfs") and path.is_block_device()
                device = self.device_number(str(path)) if bound else self._device_of(fields)
                access, *flags = fields[5].decode().split(",")
                return Mount(fs_type, access == "ro", device, tuple(flags))
        return None

    def mount_of(self, device: str) -> Path | None:
        number = self.device_number(device)
        for fields in _mounts():
            with contextlib.suppress(OSError):
                if self._device_of(fields) == number:
                    return Path(os.fsdecode(_unescaped(fields[4])))
        return None

    def holders(self, device: str) -> list[str]:
        number = self.device_number(device)
        folder = Path("/sys/dev/block", number)
        holders = sorted(each.name for each in (folder / "holders").glob("*"))
        # The kubelet holds a raw volume by binding its device file, and with a loop device.
        # That file is /dev/dm-N if udev made the link, and in /dev/mapper if LVM did.
        bound = (x for x in _mounts() if x[3] != b"/" and _fs_type(x).endswith("tmpfs"))
        for path in (os.fsdecode(_unescaped(fields[4])) for fields in bound):
            with contextlib.suppress(OSError):
                if Path(path).is_block_device() and self.device_number(path) == number:
                    holders.append(path)
        for file in sorted(Path("/sys/block").glob("loop*/loop/backing_file")):
            with contextlib.suppress(OSError):
                if self.device_number(file.read_text().rstrip("\n")) == number:
                    holders.append(file.parents[1].name)
        return holders

    def devices(self, pattern: str) -> dict[str, str]:
        paths = sorted(Path("/").glob(pattern.lstrip("/").replace("**", "*")))
        return {str(path): str(path.resolve()) for path in paths if path.is_block_device()}

    def serial(self, device: str) -> str:
        folder = Path("/sys/dev/block", self.device_number(device))
        # virtio has it as text, and SCSI as a page with a header of four bytes.
        for name, start in (("serial", 0), ("device/vpd_pg80", 4)):
            with contextlib.suppress(OSError):
                return os.fsdecode((folder / name).read_bytes()[start:]).strip()
        return ""

    def _device_of(self, fields: list[bytes]) -> str:
        # btrfs reports an anonymous device number, not that of its block device.
        source = os.fsdecode(_unescaped(fields[fields.index(b"-") + 2]))
        return self.device_number(source) if _fs_type(fields) == "btrfs" else fields[2].decode()

    def device_number(self, path: str) -> str:
        number = Path(path).stat().st_rdev
        return f"{os.major(number)}:{os.minor(number)}"

    async def usage(self, path: Path) -> tuple[FilesystemUsage, FilesystemUsage]:
        fs = await asyncio.to_thread(os.statvfs, path)
        blocks = (fs.f_blocks, fs.f_bavail, fs.f_blocks - fs.f_bfree)
        inodes = FilesystemUsage(fs.f_files, fs.f_favail, fs.f_files - fs.f_ffree)
        return FilesystemUsage(*(count * fs.f_frsize for count in blocks)), inodes


def _mounts() -> list[list[bytes]]:
    return [line.split(b" ") for line in Path("/proc/self/mountinfo").read_bytes().splitlines()]


def _fs_type(fields: list[bytes]) -> str:
    return fields[fields.index(b"-") + 1].decode()


def _unescaped(field: bytes) -> bytes:
    return re.sub(rb"\\([0-7]{3})", lambda octal: bytes([int(octal[1], 8)]), field)
