"""Checks that enough nodes have free disk, and plans probe pods to trigger a scale-up if not."""

import bisect
from collections.abc import Iterable
from dataclasses import dataclass, field

from elbowroom.api.diskpool import DRIVER, POOL_PARAMETER
from elbowroom.api.headroom import Headroom, SpareDisk
from elbowroom.cluster import wording
from elbowroom.headroom.model.tracker import HeadroomTracker, SizingDecision
from elbowroom.kube.meta import Condition, find_condition
from elbowroom.kube.objects.storage import StorageClass

DISK_AVAILABLE = "DiskAvailable"
TOO_FEW_NODES = "TooFewNodes"
# Probing stops after this many new nodes lack the space with no workload on them.
_MAX_UNSUITABLE_NODES = 2


@dataclass(frozen=True)
class DiskPlan:
    condition: Condition
    storage_class: str = ""
    # For each domain that needs a probe, the nodes with the free space, which the probe avoids.
    probes: dict[str, list[str]] = field(default_factory=dict)


def plan(
    headroom: Headroom,
    tracker: HeadroomTracker,
    decision: SizingDecision,
    classes: Iterable[StorageClass],
) -> DiskPlan | None:
    disk = headroom.spec.disk
    if disk is None:
        return None
    totals = {name: tracker.domains[name].totals for name in decision.wanted}
    short = {
        name: each
        for name, each in totals.items()
        if len(each.with_disk) < disk.nodes and (each.size.nodes or not headroom.spec.spread_by)
    }
    free = f"{disk.size} free in pool {disk.pool}"
    if not short:
        return DiskPlan(Condition.of(DISK_AVAILABLE, True, "Enough", f"enough nodes have {free}"))
    counts = [
        f"{len(each.with_disk)} of {disk.nodes} nodes{f' in {name}' if name else ''}"
        for name, each in short.items()
    ]
    lack = f"{wording.listed(counts)} have {free}"
    storage_class = _storage_class(disk, classes)
    if not storage_class:
        advice = f"add a WaitForFirstConsumer StorageClass with {POOL_PARAMETER}: {disk.pool}"
        message = f"{lack}, and no StorageClass suits a probe pod: {advice}"
        return DiskPlan(_short("NoStorageClass", message))
    since = _short_since(headroom)
    probes = {
        name: sorted(each.with_disk)
        for name, each in short.items()
        if since is None
        or len(each.idle_without_disk) - bisect.bisect(each.idle_without_disk, since)
        < _MAX_UNSUITABLE_NODES
    }
    if len(probes) < len(short):
        advice = "lower spec.disk.size, or give new nodes larger disks"
        condition = _short("NewNodesTooSmall", f"{lack}, and new nodes come with less: {advice}")
    else:
        condition = _short(TOO_FEW_NODES, f"{lack}: a pending probe pod triggers a scale-up")
    return DiskPlan(condition, storage_class, probes)


def _short(reason: str, message: str) -> Condition:
    return Condition.of(DISK_AVAILABLE, False, reason, message)


def _short_since(headroom: Headroom) -> float | None:
    last = find_condition(headroom.status.conditions, DISK_AVAILABLE)
    if last and last.status == "False" and last.last_transition_time:
        return last.last_transition_time.timestamp()
    return None


def _storage_class(disk: SpareDisk, classes: Iterable[StorageClass]) -> str:
    """Choose a WaitForFirstConsumer class: under another, the probe waits for its PVC instead."""
    usable = [
        (bool(each.allowed_topologies), each.name)
        for each in classes
        if (each.provisioner, each.parameters.get(POOL_PARAMETER)) == (DRIVER, disk.pool)
        and each.waits_for_pod
    ]
    return min(usable)[1] if usable else ""
