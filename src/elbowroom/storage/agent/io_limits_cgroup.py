"""Writes `io.max` in the cgroup of all pods. Each LV is a device, so its pods share one limit."""

import asyncio
import os
from pathlib import Path
from typing import Protocol

import msgspec

from elbowroom.api.diskvolume import IoLimits
from elbowroom.kube.errors import Failure

CGROUP_DIR = Path("/sys/fs/cgroup")
# With the systemd and the cgroupfs driver, and each of them under a kubelet's --cgroup-root.
_KUBEPODS = ("kubepods.slice", "kubepods", "*.slice/*-kubepods.slice", "*/kubepods")
# In the order of the fields of IoLimits.
_KEYS = ("riops", "wiops", "rbps", "wbps")


class CannotLimit(Failure):
    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class IoController(Protocol):
    def check(self) -> None:
        """Raise CannotLimit unless this machine can limit IO."""

    async def limit(self, device: str, limits: IoLimits) -> None:
        """Replace all four limits of pods on the device with this number, or raise CannotLimit."""


class CgroupIoController:
    def __init__(self, root: Path = CGROUP_DIR) -> None:
        self._root = root

    def check(self) -> None:
        self._files()

    async def limit(self, device: str, limits: IoLimits) -> None:
        values = zip(_KEYS, msgspec.structs.astuple(limits), strict=True)
        line = " ".join([device, *(f"{key}={value or 'max'}" for key, value in values)])
        for file in self._files():
            try:
                # The kernel may wait for the device.
                await asyncio.to_thread(file.write_text, line)
            except OSError as error:
                message = f"cannot write {line!r} to {file}: {error.strerror}"
                raise CannotLimit("WriteFailed", message) from None

    def _files(self) -> list[Path]:
        try:
            return self._find_files()
        except OSError as error:
            message = f"cannot read the host's cgroups: {error}"
            raise CannotLimit("NoCgroups", message) from None

    def _find_files(self) -> list[Path]:
        root = self._root
        if (root / "blkio").is_dir() or (root / "memory").is_dir():
            raise CannotLimit("CgroupV1", "the node uses cgroup v1: boot it with cgroup v2")
        if not (root / "cgroup.controllers").exists():
            message = f"{root} is not a cgroup v2 tree: set the chart's agent.cgroupDir"
            raise CannotLimit("NoCgroups", message)
        # After a change of the kubelet's cgroup driver there are two, until a reboot.
        groups = [each for pattern in _KUBEPODS for each in sorted(root.glob(pattern))]
        if not groups:
            message = (
                f"{root} has no kubepods cgroup: the agent needs the host's own tree, and the"
                " kubelet needs cgroupsPerQOS"
            )
            raise CannotLimit("NoKubepodsCgroup", message)
        files = [each / "io.max" for each in groups if (each / "io.max").exists()]
        if not files:
            message = (
                f"{groups[0]} has no io.max: enable the io controller in its parent's"
                " cgroup.subtree_control, on a kernel with CONFIG_BLK_DEV_THROTTLING"
            )
            raise CannotLimit("NoIoController", message)
        for file in files:
            if not os.access(file, os.W_OK):
                raise CannotLimit("WriteFailed", f"{file} is read-only for the agent")
        return files
