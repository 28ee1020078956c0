"""Validates a DiskPool, and predicts the space that a new disk gives it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from elbowroom.api.diskpool import LVM_NAME, STRIPE_SIZES, DiskPool, DiskPoolSpec, Thin, VolumeGroup
from elbowroom.api.diskvolume import LINEAR, Layout
from elbowroom.api.nodestorage import DiskReport, GroupReport, ThinPoolReport
from elbowroom.kube import quantity
from elbowroom.kube.errors import BadInput
from elbowroom.kube.selectors import Labels, label_problem
from elbowroom.storage.model import thin

# LVM's defaults: the size of an extent, and what it keeps at the start of each disk.
EXTENT = 4 * 2**20
_DISK_HEADER = 2**20


@dataclass(frozen=True)
class Pool:
    name: str
    groups: tuple[VolumeGroup, ...] = ()
    reserve: int = 0
    problem: str | None = None
    layout: Layout = LINEAR
    thin: Thin | None = None

    @property
    def overcommit(self) -> float:
        return self.thin.overcommit if self.thin else 1

    def entry_for(self, labels: Labels) -> VolumeGroup | None:
        found = (x for x in self.groups if not x.node_selector or x.node_selector.matches(labels))
        return next(found, None)

    def group_for(self, labels: Labels) -> str | None:
        entry = self.entry_for(labels)
        return entry.name if entry else None


def usable_size(disk_bytes: int) -> int:
    """Return the bytes that a disk adds to a new volume group."""
    return max(0, disk_bytes - _DISK_HEADER) // EXTENT * EXTENT


def empty_report(pool: Pool, group_name: str, disk_bytes: int) -> GroupReport:
    """Return what the agent would report for a new node with one empty disk of this size."""
    size = free = usable_size(disk_bytes)
    thin_pools = []
    if pool.thin:
        data, metadata = thin.planned_sizes(size, pool.thin.size_percent, EXTENT)
        if data:
            thin_pools.append(ThinPoolReport(pool.thin.pool, data, 0, 0, metadata, 0))
            free -= data + 2 * metadata
    disks = [DiskReport("new", size, free)]
    return GroupReport(group_name, size, free, EXTENT, disks=disks, thin_pools=thin_pools)


def pool_of(source: DiskPool) -> Pool:
    """Validate a DiskPool. Never raise: a malformed one gives a `problem`, and no groups."""
    if label_problem(source.name):
        return Pool(source.name, problem="metadata.name: must be at most 63 characters")
    if not source.spec.volume_groups:
        return Pool(source.name, problem="spec.volumeGroups: needs at least one entry")
    for index, group in enumerate(source.spec.volume_groups):
        path = f"spec.volumeGroups[{index}].nodeSelector"
        for problem in group.node_selector.problems(path) if group.node_selector else ():
            return Pool(source.name, problem=problem)
    try:
        reserve = quantity.value(source.spec.reserve)
    except BadInput as error:
        return Pool(source.name, problem=f"spec.reserve: {error}")
    if reserve < 0:
        return Pool(source.name, problem="spec.reserve: must not be negative")
    for problem in _problems(source.spec):
        return Pool(source.name, problem=problem)
    groups = tuple(source.spec.volume_groups)
    return Pool(source.name, groups, reserve, None, _layout(source.spec), source.spec.thin)


def _layout(spec: DiskPoolSpec) -> Layout:
    if spec.thin:
        return Layout(thin_pool=spec.thin.pool)
    if spec.stripes:
        return Layout(stripes=spec.stripes.count, stripe_size=quantity.value(spec.stripes.size))
    return Layout(copies=spec.raid1.copies) if spec.raid1 else LINEAR


def _problems(spec: DiskPoolSpec) -> Iterator[str]:
    """Yield the faults that the CRD's rules refuse too. A file has not been checked by them."""
    if sum(each is not None for each in (spec.thin, spec.stripes, spec.raid1)) > 1:
        yield "spec: set at most one of thin, stripes and raid1"
    if spec.thin and not re.fullmatch(LVM_NAME, spec.thin.pool):
        yield "spec.thin.pool: is not a name that LVM allows"
    if spec.stripes and spec.stripes.size not in STRIPE_SIZES:
        yield f"spec.stripes.size: must be one of {', '.join(STRIPE_SIZES)}"
    for path, value, least, most in (
        ("thin.overcommit", spec.thin.overcommit if spec.thin else 1, 1, 1000),
        ("thin.sizePercent", spec.thin.size_percent if spec.thin else 1, 1, 100),
        ("stripes.count", spec.stripes.count if spec.stripes else 2, 2, 64),
        ("raid1.copies", spec.raid1.copies if spec.raid1 else 2, 2, 8),
    ):
        if not least <= value <= most:
            yield f"spec.{path}: must be from {least} to {most}"
    for index, group in enumerate(spec.volume_groups):
        path = f"spec.volumeGroups[{index}].devices"
        if group.devices and group.node_selector is None:
            yield f"{path}: needs a nodeSelector, because disks are taken: {{}} selects every node"
        for pattern in group.devices.paths if group.devices else ():
            if not pattern.startswith("/dev/") or ".." in pattern.split("/"):
                yield f"{path}.paths: {pattern!r} is not under /dev"
