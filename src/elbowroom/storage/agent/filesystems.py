"""Formats, probes, checks, mounts and expands file systems."""

import re
from collections.abc import Sequence
from pathlib import Path

from elbowroom.kube.errors import Failure
from elbowroom.storage.agent.commands import CommandFailed
from elbowroom.storage.agent.host import Host

# No blocks are kept for root on ext4: the whole volume is the pod's.
_MKFS_FLAGS = {"ext4": ("-F", "-m", "0"), "xfs": ("-f",), "btrfs": ("-f",)}
_NO_SIGNATURE = 2
_ERRORS_LEFT = 4
# The features of xfs that Linux 5.4 cannot mount, each with its section of mkfs.xfs's options.
_NEWER_XFS = {
    "bigtime": "-m",
    "inobtcount": "-m",
    "metadir": "-m",
    "nrext64": "-i",
    "exchange": "-i",
    "parent": "-n",
}


class Filesystems:
    def __init__(self, host: Host) -> None:
        self._host = host

    async def make(self, device: str, fs_type: str, options: Sequence[str]) -> None:
        # A stray RAID or partition signature would stop mkfs, or confuse a later probe.
        await self._host.run("wipefs", "--all", "--force", device)
        if fs_type == "xfs":
            options = [*options, *await self._without_newer_xfs(device, options)]
        await self._host.run(f"mkfs.{fs_type}", *_MKFS_FLAGS[fs_type], *options, device)

    async def _without_newer_xfs(self, device: str, options: Sequence[str]) -> list[str]:
        """Return the options that turn off `_NEWER_XFS`, except where the StorageClass sets it.

        A dry run shows which features are on: mkfs.xfs refuses an unknown or repeated feature.
        """
        planned = await self._host.run("mkfs.xfs", "-N", "-f", *options, device)
        if any(option.startswith("-c") for option in options):
            # The StorageClass has a configuration file of mkfs.xfs, which chooses the features.
            return []
        return [
            word
            for feature, section in _NEWER_XFS.items()
            if re.search(rf"\b{feature}=1", planned) and not any(feature in x for x in options)
            for word in (section, f"{feature}=0")
        ]

    async def set_root_mode(self, device: str, fs_type: str, mode: str, path: Path) -> None:
        """Set the mode of the root directory, by mounting the file system briefly at `path`."""
        await self.mount(device, path, fs_type, ())
        await self._host.run("chmod", mode, str(path))
        await self.unmount(path)

    async def check(self, device: str, fs_type: str) -> None:
        """Make the safe repairs to ext4. xfs and btrfs check themselves as they are mounted."""
        try:
            if fs_type == "ext4":
                await self._host.run("e2fsck", "-p", device)
        except CommandFailed as error:
            # Other codes mean that e2fsck repaired it, or cannot check what a newer mkfs made.
            if error.code == _ERRORS_LEFT:
                raise Failure(
                    f"{device} has errors that need a decision, so it is not mounted. Copy the"
                    f" volume, and then run `e2fsck -f {device}` on the node. {error}"
                ) from None

    async def probe_type(self, device: str) -> str | None:
        try:
            output = await self._host.run("blkid", "-p", "-s", "TYPE", "-o", "value", device)
            return output.strip()
        except CommandFailed as error:
            if error.code != _NO_SIGNATURE:
                raise
            return None

    async def renew_uuid(self, device: str) -> None:
        """Give a btrfs clone a new UUID, or btrfs would take it for its source's device."""
        if await self.probe_type(device) == "btrfs":
            # The btrfs log could be replayed only under the old UUID, and would then stop a mount.
            await self._host.run("btrfs", "rescue", "zero-log", device)
            await self._host.run("btrfstune", "-f", "-m", device)

    async def mount(self, device: str, path: Path, fs_type: str, options: Sequence[str]) -> None:
        # A clone has its source's UUID, and xfs would refuse whichever of them came second.
        options = [*options, "nouuid"] if fs_type == "xfs" else options
        flags = ("-o", ",".join(options)) if options else ()
        path.mkdir(parents=True, exist_ok=True)
        await self._host.run("mount", "-t", fs_type, *flags, device, str(path))

    async def bind(self, source: str, path: Path) -> None:
        await self._host.run("mount", "-o", "bind", source, str(path))

    async def make_read_only(self, path: Path, flags: Sequence[str]) -> None:
        """Remount read-only. A remount clears every mount flag that is not in `flags`."""
        await self._host.run("mount", "-o", ",".join(("remount,bind,ro", *flags)), str(path))

    async def unmount(self, path: Path) -> None:
        while self._host.mount_at(path):
            await self._host.run("umount", str(path))

    async def expand(self, device: str, path: Path, fs_type: str) -> None:
        commands = {
            "ext4": ("resize2fs", device),
            "xfs": ("xfs_growfs", str(path)),
            "btrfs": ("btrfs", "filesystem", "resize", "max", str(path)),
        }
        await self._host.run(*commands[fs_type])
