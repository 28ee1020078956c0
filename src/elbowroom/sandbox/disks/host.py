"""A simulated machine for the real agent: LVM, file systems and mounts, all in memory."""

import asyncio
import fnmatch
import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from elbowroom.sandbox.disks import device_mapper
from elbowroom.sandbox.disks.images import Images
from elbowroom.sandbox.disks.io_limits import SimulatedIoController
from elbowroom.sandbox.disks.lvm import SimulatedLvm
from elbowroom.sandbox.disks.state import Filesystem, SimulatedDisk, SimulatedGroup, SimulatedVolume
from elbowroom.sandbox.files import write_private
from elbowroom.storage.agent.commands import CommandFailed
from elbowroom.storage.agent.host import FilesystemUsage, Mount, P
from elbowroom.storage.agent.io_limits_cgroup import IoController
from elbowroom.storage.model.volume_requests import MINIMUM_SIZES

_BYTES_PER_INODE = 16384
# On by default in the mkfs.xfs of Debian 12.
_XFS_FEATURES = ("bigtime", "inobtcount")
_MOUNT_FLAGS = ("nosuid", "nodev", "noexec", "noatime")


class _HostState(msgspec.Struct):
    lvm: SimulatedLvm
    mounts: dict[str, Mount] = {}


def _xfs_features(arguments: Sequence[str]) -> list[str]:
    settings = ",".join(arguments).split(",")
    for feature in _XFS_FEATURES:
        if sum(each.startswith(f"{feature}=") for each in settings) > 1:
            raise CommandFailed("mkfs.xfs", 1, f"-m {feature} option respecified")
    return [each for each in _XFS_FEATURES if f"{each}=0" not in settings]


class SimulatedHost:
    def __init__(self, groups: Mapping[str, int], file: Path | None = None) -> None:
        """`groups` has each VG's size. With `file`, the state outlasts the process."""
        self._file = file
        self._state = _HostState(SimulatedLvm({x: SimulatedGroup(y) for x, y in groups.items()}))
        if file and file.exists():
            self._state = msgspec.json.decode(file.read_bytes(), type=_HostState)
        self.lvm = self._state.lvm
        self.mounts = self._state.mounts
        self.io_controller: IoController = SimulatedIoController(self.lvm.volume_at, self._save)
        self._images = Images(file.with_name("images") if file else None)

    async def run(self, *command: str) -> str:
        await asyncio.sleep(0)
        output = self._run(command[0], command[1:])
        if command[:2] != ("lvm", "fullreport"):
            self._save()
        return output

    def _save(self) -> None:
        if self._file:
            write_private(self._file, msgspec.json.encode(self._state))

    async def parse(self, parser: P, *command: str) -> P:
        parser.feed((await self.run(*command)).encode())
        return parser

    def device_file(self, device: str, writable: bool = False) -> str:
        return str(self._images.file_of(self._device("open", device), writable))

    def overdue(self) -> str | None:
        return None

    def serial(self, device: str) -> str:
        return self._disks()[device].serial

    def mount_at(self, path: Path) -> Mount | None:
        return self.mounts.get(str(path))

    def mount_of(self, device: str) -> Path | None:
        mounts = (x for x in self.mounts.items() if x[1].fs_type != "devtmpfs")
        return next((Path(path) for path, mount in mounts if mount.device == device), None)

    def holders(self, device: str) -> list[str]:
        bound = (x for x in self.mounts.items() if x[1].fs_type == "devtmpfs")
        return [path for path, mount in bound if mount.device == device]

    def devices(self, pattern: str) -> dict[str, str]:
        return {path: path for path in sorted(fnmatch.filter(self._disks(), pattern))}

    def device_number(self, path: str) -> str:
        return path

    async def usage(self, path: Path) -> tuple[FilesystemUsage, FilesystemUsage]:
        volume = self._device("statvfs", self.mounts[str(path)].device)
        assert volume.filesystem
        size, used = volume.filesystem.size, volume.written
        inodes = size // _BYTES_PER_INODE
        return FilesystemUsage(size, size - used, used), FilesystemUsage(inodes, inodes - 1, 1)

    def _run(self, program: str, arguments: Sequence[str]) -> str:
        last = arguments[-1]
        match program:
            case "lvm":
                return self._run_lvm(*arguments)
            case "blkid":
                if not (filesystem := self._device(program, last).filesystem):
                    raise CommandFailed(program, 2, "")
                return filesystem.type
            case "lsblk":
                disk = {"name": last, "type": "disk", "size": self._disks()[last].size, "ro": False}
                disk |= {"subsystems": "block:virtio:pci"}
                return json.dumps({"blockdevices": [disk]})
            case "dmsetup":
                return device_mapper.dmsetup(self.lvm, *arguments)
            case "thin_dump" | "thin_delta":
                return device_mapper.thin_tool(self.lvm, self._images, program, arguments)
            case "sync":
                pass
            case "btrfstune" | "btrfs" if "resize" not in arguments:
                self._device(program, last)
            case "wipefs" if "--no-act" in arguments:
                return self._disks()[last].signature
            case "wipefs":
                self._device(program, last).filesystem = None
            case "mkfs.xfs" if "-N" in arguments:
                return " ".join(f"{each}=1" for each in _xfs_features(arguments))
            case "blkdiscard" | "mkfs.ext4" | "mkfs.xfs" | "mkfs.btrfs":
                self._overwrite(program, self._device(program, last), arguments)
            case "chmod":
                self._filesystem(program, self.mounts[last].device).root_mode = int(arguments[0], 8)
            case "e2fsck":
                filesystem = self._filesystem(program, last)
                if code := filesystem.errors:
                    filesystem.errors &= ~1
                    raise CommandFailed(program, code, "it contains a file system with errors")
            case "mount":
                self._mount(arguments)
            case "umount" if last not in self.mounts:
                raise CommandFailed(program, 32, f"{last}: not mounted.")
            case "umount":
                device = self.mounts.pop(last).device
                if volume := self.lvm.volume_at(device):
                    volume.in_use = any(each.device == device for each in self._filesystem_mounts())
            case "resize2fs" | "xfs_growfs" | "btrfs":
                device = last if program == "resize2fs" else self.mounts[last].device
                volume = self._device(program, device)
                assert volume.filesystem
                volume.filesystem.size = volume.size
            case _:
                raise CommandFailed(program, 127, "the program is not installed")
        return ""

    def _run_lvm(self, command: str, *arguments: str) -> str:
        if command in ("lvchange", "lvremove") and (volume := self.lvm.volume_at(arguments[-1])):
            # An agent changes the tags of an LV that it has written before anything else uses it.
            self._images.read_back(volume)
            self._images.drop(volume)
        return self.lvm.run(command, *arguments)

    def _overwrite(self, program: str, volume: SimulatedVolume, arguments: Sequence[str]) -> None:
        fs_type = program.partition(".")[2]
        if volume.in_use:
            raise CommandFailed(program, 1, "Device or resource busy")
        if fs_type and volume.size < MINIMUM_SIZES[fs_type]:
            raise CommandFailed(program, 1, "the device is too small")
        features = _xfs_features(arguments) if fs_type == "xfs" else []
        volume.filesystem = Filesystem(fs_type, volume.size, features=features) if fs_type else None
        volume.content = ""
        self._images.drop(volume)

    def _mount(self, arguments: Sequence[str]) -> None:
        options = arguments[arguments.index("-o") + 1].split(",") if "-o" in arguments else []
        target = arguments[-1]
        source = target if "remount" in options else arguments[-2]
        if not Path(target).exists():
            raise CommandFailed("mount", 32, f"{target}: mount point does not exist")
        if bound := self.mounts.get(source):
            fs_type, device = bound.fs_type, bound.device
            if options == ["bind"]:
                options = [*bound.flags, "ro" if bound.read_only else "rw"]
        elif "bind" in options:
            fs_type, device = "devtmpfs", self._device("mount", source).path
        else:
            volume, fs_type, device = self._device("mount", source), arguments[1], source
            if not volume.filesystem or volume.filesystem.type != fs_type:
                raise CommandFailed("mount", 32, "wrong fs type, bad option or bad superblock")
            volume.in_use = True
        flags = tuple(each for each in _MOUNT_FLAGS if each in options)
        self.mounts[target] = Mount(fs_type, "ro" in options, device, flags)

    def _disks(self) -> dict[str, SimulatedDisk]:
        members = (each for group in self.lvm.groups.values() for each in group.disks.items())
        return self.lvm.loose | {path: disk for path, disk in members if not disk.missing}

    def _filesystem_mounts(self) -> list[Mount]:
        return [each for each in self.mounts.values() if each.fs_type != "devtmpfs"]

    def _filesystem(self, program: str, device: str) -> Filesystem:
        if filesystem := self._device(program, device).filesystem:
            return filesystem
        raise CommandFailed(program, 8, f"{device}: bad magic number in super-block")

    def _device(self, program: str, path: str) -> SimulatedVolume:
        if volume := self.lvm.volume_at(path):
            return volume
        raise CommandFailed(program, 1, f"{path}: No such file or directory")
