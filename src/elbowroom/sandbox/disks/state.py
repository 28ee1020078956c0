"""The state of a simulated machine's disks, VGs, LVs and file systems."""

import uuid
from typing import Literal

import msgspec

from elbowroom.api.diskvolume import IoLimits

EXTENT = 4 * 2**20


class Filesystem(msgspec.Struct):
    type: str
    size: int
    # The bytes in use, beyond the LV's `content`.
    filler: int = 0
    root_mode: int = 0o755
    # The enabled xfs features that Linux 5.4 lacks.
    features: list[str] = []
    # What `e2fsck -p` exits with: 1 for errors that it repairs, 4 for those that it leaves.
    errors: int = 0


class SimulatedVolume(msgspec.Struct):
    path: str
    size: int
    tags: list[str]
    active: bool = True
    in_use: bool = False
    filesystem: Filesystem | None = None
    # Stands for the data on the LV.
    content: str = ""
    kind: Literal["linear", "striped", "raid1", "thin", "thin-pool"] = "linear"
    # For each stripe or copy, the bytes that it has on each disk, with any metadata.
    legs: list[dict[str, int]] = []
    stripe_size: int = 0
    pool: str = ""
    metadata_size: int = 0
    zeroes: bool = True
    suspended: bool = False
    # The bytes that the kernel's live and inactive tables map beyond `size`.
    live_excess: int = 0
    inactive_excess: int = 0
    # For a thin pool: its metadata snapshot is reserved.
    metadata_snapshot: bool = False
    # The device's line in the kubepods cgroup's io.max.
    io_max: IoLimits = msgspec.field(default_factory=IoLimits)

    @property
    def written(self) -> int:
        return len(self.content) + (self.filesystem.filler if self.filesystem else 0)


class SimulatedDisk(msgspec.Struct):
    size: int
    signature: str = ""
    uuid: str = msgspec.field(default_factory=lambda: str(uuid.uuid4()))
    missing: bool = False
    serial: str = ""


class SimulatedGroup(msgspec.Struct):
    # The size of the VG's only disk, if `disks` is not given.
    size: int = 0
    volumes: dict[str, SimulatedVolume] = {}
    # The data that removed LVs left on their extents. The next LV to get extents shows it.
    residue: str = ""
    disks: dict[str, SimulatedDisk] = {}

    def __post_init__(self) -> None:
        if self.size and not self.disks:
            path = f"/dev/disk-{uuid.uuid4().hex[:6]}"
            self.disks[path] = SimulatedDisk(self.size // EXTENT * EXTENT)

    def free_on(self, disk: str) -> int:
        legs = (leg for volume in self.volumes.values() for leg in volume.legs)
        return self.disks[disk].size - sum(leg.get(disk, 0) for leg in legs)

    @property
    def free(self) -> int:
        return sum(map(self.free_on, self.disks))

    def is_partial(self, leg: dict[str, int]) -> bool:
        return any(self.disks[disk].missing for disk in leg)

    def is_broken(self, volume: SimulatedVolume) -> bool:
        volume = self.volumes.get(volume.pool, volume)
        return (all if volume.kind == "raid1" else any)(map(self.is_partial, volume.legs))
