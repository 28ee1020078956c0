"""Parses `lvm fullreport` into VGs, disks, thin pools, LVs and their health."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from enum import IntEnum

import msgspec

from elbowroom.api.diskvolume import LINEAR, Layout
from elbowroom.api.nodestorage import DiskReport, ThinPoolReport
from elbowroom.storage.model import tags

COLUMNS = {
    "vg": "vg_name,vg_size,vg_free,vg_extent_size",
    "lv": "lv_name,lv_uuid,lv_path,lv_size,lv_attr,lv_tags,lv_parent,pool_lv,data_percent,"
    "metadata_percent,lv_metadata_size,raid_sync_action",
    "pv": "pv_name,pv_uuid,pv_size,pv_free,pv_attr",
    "pvseg": "pv_uuid,lv_uuid",
    "seg": "lv_uuid,segtype,stripes,stripe_size,seg_start,seg_pe_ranges",
}

Row = dict[str, str]


class VolumeHealth(IntEnum):
    WHOLE = 0
    REBUILDING = 1
    # A mirror that lacks a copy, or has one that failed and is out of date.
    DEGRADED = 2
    # The LV's thin pool has no block left, so writes to new places fail.
    FULL = 3
    # Some of the LV's bytes cannot be read.
    BROKEN = 4


_THIN_POOL_HEALTH = {"F": VolumeHealth.BROKEN, "M": VolumeHealth.BROKEN, "D": VolumeHealth.FULL}


@dataclass(frozen=True)
class LvmVolumeGroup:
    name: str
    size: int
    free: int
    extent: int
    disks: list[DiskReport]
    # By UUID: the bytes that volumes have on each disk.
    used: dict[str, int]
    thin_pools: dict[str, ThinPoolReport] = field(default_factory=dict)

    @property
    def missing(self) -> list[DiskReport]:
        return [disk for disk in self.disks if disk.missing]


@dataclass(frozen=True)
class LogicalVolume:
    group: str
    name: str
    path: str
    size: int
    tags: frozenset[str]
    active: bool
    in_use: bool
    # This LV or one under it is suspended, so its I/O waits.
    suspended: bool
    health: VolumeHealth
    layout: Layout
    # For a striped or mirrored volume: the disk on which each leg ends.
    legs: tuple[str, ...]
    # `DISK:FIRST-LAST`, for a linear or striped volume.
    extents: tuple[str, ...]
    # By UUID: every disk that holds a part of the LV.
    disks: frozenset[str]
    # The names of the LV and of the hidden LVs that it may use: its sub-LVs, and any pvmove.
    devices: tuple[str, ...]

    @property
    def id(self) -> str:
        return f"{self.group}/{self.name}"

    @property
    def handle(self) -> str:
        return tags.value(self.tags, tags.HANDLE) or self.name

    @property
    def move_snapshot_of(self) -> str:
        """For a move's temporary snapshot: the handle of its volume."""
        return tags.value(self.tags, tags.MOVE_SNAPSHOT_OF)


@dataclass(frozen=True)
class LvmReport:
    groups: dict[str, LvmVolumeGroup] = field(default_factory=dict)
    # These three are by `group/name`.
    volumes: dict[str, LogicalVolume] = field(default_factory=dict)
    thin_pools: dict[str, LogicalVolume] = field(default_factory=dict)
    # RAID of any level, with the hidden volumes under a thin pool.
    arrays: dict[str, LogicalVolume] = field(default_factory=dict)
    by_handle: dict[str, list[LogicalVolume]] = field(default_factory=dict)
    # Names that two groups have. LVM refuses to act on either, so they are left out above.
    ambiguous: set[str] = field(default_factory=set)

    def all_in_group(self, group: str) -> list[LogicalVolume]:
        """Return the VG's LVs and thin pools."""
        return [x for x in (*self.volumes.values(), *self.thin_pools.values()) if x.group == group]


class _ReportSection(msgspec.Struct):
    vg: list[Row] = []
    lv: list[Row] = []
    pv: list[Row] = []
    pvseg: list[Row] = []
    seg: list[Row] = []


class _ReportOutput(msgspec.Struct):
    report: list[_ReportSection]


def parse_report(output: str) -> LvmReport:
    # Disks that are in no group come as a section without one.
    everything = msgspec.json.decode(output, type=_ReportOutput).report
    sections = [each for each in everything if each.vg and each.vg[0]["vg_name"]]
    names = Counter(section.vg[0]["vg_name"] for section in sections)
    report = LvmReport(ambiguous={name for name, count in names.items() if count > 1})
    for section in sections:
        if section.vg[0]["vg_name"] not in report.ambiguous:
            _GroupReader(section).add_to(report)
    for volume in report.volumes.values():
        report.by_handle.setdefault(volume.handle, []).append(volume)
    return report


def _disk(row: Row) -> DiskReport:
    missing = row["pv_attr"][2] == "m"
    free = int(row["pv_free"]) if row["pv_attr"][0] == "a" and not missing else 0
    name = row["pv_name"] if row["pv_name"].startswith("/") else row["pv_uuid"]
    return DiskReport(name, int(row["pv_size"]), free, row["pv_uuid"], missing)


def _percent_of(percent: str, size: int) -> int | None:
    return round(float(percent) * size / 100) if percent else None


class _GroupReader:
    """Parses one VG. A mirror or thin pool is a tree of hidden LVs, with names in brackets."""

    def __init__(self, section: _ReportSection) -> None:
        self._section = section
        self._rows = {row["lv_name"].strip("[]"): row for row in section.lv}
        self._moves = [name for name, row in self._rows.items() if row["lv_attr"][0] == "p"]
        self._sub_lvs: dict[str, list[Row]] = defaultdict(list)
        for row in section.lv:
            self._sub_lvs[row["lv_parent"].strip("[]")].append(row)
        self._segments: dict[str, list[Row]] = defaultdict(list)
        for row in sorted(section.seg, key=lambda row: int(row["seg_start"])):
            self._segments[row["lv_uuid"]].append(row)
        self._disks_by_lv: dict[str, set[str]] = defaultdict(set)
        for row in section.pvseg:
            self._disks_by_lv[row["lv_uuid"]].add(row["pv_uuid"])

    def add_to(self, report: LvmReport) -> None:
        row, disks = self._section.vg[0], [_disk(each) for each in self._section.pv]
        name, size, extent = row["vg_name"], int(row["vg_size"]), int(row["vg_extent_size"])
        used = {x["pv_uuid"]: int(x["pv_size"]) - int(x["pv_free"]) for x in self._section.pv}
        free = sum(disk.free for disk in disks)
        group = report.groups[name] = LvmVolumeGroup(name, size, free, extent, disks, used)
        for row in self._section.lv:
            volume, kind = self._volume(name, row), self._kind(row)
            if kind.startswith("raid"):
                report.arrays[volume.id] = volume
            if row["lv_name"].startswith("["):
                continue
            if kind == "thin-pool":
                report.thin_pools[volume.id] = volume
                group.thin_pools[volume.name] = self._thin_pool(row, volume)
            else:
                report.volumes[volume.id] = volume

    def _volume(self, group: str, row: Row) -> LogicalVolume:
        segments, kind = self._segments[row["lv_uuid"]], self._kind(row)
        layout, legs = LINEAR, []
        if kind == "thin":
            layout = Layout(thin_pool=row["pool_lv"])
        elif kind == "striped":
            legs = self._last_disks(row)
            layout = Layout(stripes=len(legs), stripe_size=int(segments[-1]["stripe_size"]))
        elif kind == "raid1":
            legs = [disk for image in self._images(row) for disk in self._last_disks(image)]
            layout = Layout(copies=max(1, len(legs)))
        return LogicalVolume(
            group=group,
            name=row["lv_name"].strip("[]"),
            path=row["lv_path"],
            size=int(row["lv_size"]),
            tags=frozenset(filter(None, row["lv_tags"].split(","))),
            active=row["lv_attr"][4] in "as",
            in_use=row["lv_attr"][5] == "o",
            suspended=self._is_suspended(row),
            health=self._health(row),
            layout=layout,
            legs=tuple(legs),
            extents=tuple(x for each in segments for x in each["seg_pe_ranges"].split()),
            disks=self._disks(row),
            devices=(*self._names(row), *self._moves),
        )

    def _thin_pool(self, row: Row, pool: LogicalVolume) -> ThinPoolReport:
        fault = ""
        if pool.health == VolumeHealth.BROKEN:
            fault = f"thin pool {pool.name} has failed: see `lvs -a` and `lvconvert --repair`"
        elif row["lv_attr"][7] != "z":
            fault = f"thin pool {pool.name} would show old data: run `lvchange -Z y {pool.id}`"
        elif not row["data_percent"]:
            fault = f"thin pool {pool.name} is not active, so LVM cannot tell how full it is"
        metadata = int(row["lv_metadata_size"] or 0)
        in_pool = (x for x in self._section.lv if x["pool_lv"] == pool.name)
        # A move drops its snapshots when the pool is near full, so they are promised nothing.
        thin_lvs = (x for x in in_pool if tags.MOVE_SNAPSHOT_OF not in x["lv_tags"])
        return ThinPoolReport(
            name=pool.name,
            size=pool.size,
            virtual_size=sum(int(x["lv_size"]) for x in thin_lvs),
            data_used=_percent_of(row["data_percent"], pool.size),
            metadata_size=metadata,
            metadata_used=_percent_of(row["metadata_percent"], metadata),
            fault=fault,
        )

    def _health(self, row: Row) -> VolumeHealth:
        kind, state = self._kind(row), row["lv_attr"][8]
        if kind == "thin":
            return VolumeHealth.BROKEN if state == "F" else self._health(self._rows[row["pool_lv"]])
        if kind == "thin-pool":
            own = _THIN_POOL_HEALTH.get(state, VolumeHealth.WHOLE)
            return max([own, *map(self._health, self._children(row))])
        if not kind.startswith("raid") or kind.startswith("raid0"):
            return VolumeHealth.BROKEN if state == "p" else VolumeHealth.WHOLE
        images = self._images(row)
        spare = len(images) - 1 if kind == "raid1" else 2 if kind.startswith("raid6") else 1
        if sum(image["lv_attr"][8] == "p" for image in images) > spare:
            return VolumeHealth.BROKEN
        if state in "pr":
            return VolumeHealth.DEGRADED
        rebuilding = row["raid_sync_action"] == "recover"
        return VolumeHealth.REBUILDING if rebuilding else VolumeHealth.WHOLE

    def _is_suspended(self, row: Row) -> bool:
        below = [self._rows[row["pool_lv"]]] if self._kind(row) == "thin" else self._children(row)
        return row["lv_attr"][4] in "sSMC" or any(map(self._is_suspended, below))

    def _kind(self, row: Row) -> str:
        segments = self._segments[row["lv_uuid"]]
        return segments[-1]["segtype"] if segments else ""

    def _children(self, row: Row) -> list[Row]:
        return self._sub_lvs[row["lv_name"].strip("[]")]

    def _names(self, row: Row) -> list[str]:
        below = (name for child in self._children(row) for name in self._names(child))
        return [row["lv_name"].strip("[]"), *below]

    def _images(self, row: Row) -> list[Row]:
        return [each for each in self._children(row) if each["lv_attr"][0] in "iI"]

    def _last_disks(self, row: Row) -> list[str]:
        ranges = self._segments[row["lv_uuid"]][-1]["seg_pe_ranges"]
        return [each.rpartition(":")[0] for each in ranges.split()]

    def _disks(self, row: Row) -> frozenset[str]:
        own = frozenset(self._disks_by_lv[row["lv_uuid"]])
        return own.union(*map(self._disks, self._children(row)))
