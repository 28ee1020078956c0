"""Grows a logical volume within the ledger, for the resizer and the CSI service alike."""

from elbowroom.api.diskvolume import GROWTH_FAILED, DiskVolume
from elbowroom.cluster import wording
from elbowroom.kube.errors import Failure
from elbowroom.storage.controllers.capacity_tracker import CapacityTracker
from elbowroom.storage.model import resizing


class CannotExpand(Failure):
    pass


class NoSpaceToExpand(CannotExpand):
    pass


async def grow(tracker: CapacityTracker, record: DiskVolume, size: int) -> int | None:
    """The volume's size once that is at least `size`; None while the agent is at work."""
    spec, status = record.spec, record.status
    if status.phase != "Ready" and record.answered:
        raise CannotExpand(f"the volume is not ready: {record.message}")
    if spec.size > status.size:
        if not (record.answered and record.reason == GROWTH_FAILED):
            return None
        # Give back what was promised and could not be had.
        await tracker.amend(record, size=status.size)
        raise CannotExpand(f"on node {spec.node}: {record.message}")
    if status.size >= size:
        return status.size
    growth = tracker.capacity.growth(record, size)
    if growth is None:
        raise CannotExpand(f"node {spec.node} does not report volume group {spec.volume_group}")
    wanted, largest = growth
    if wanted > largest and (site := tracker.capacity.site_of(record)) and site.obstacle:
        raise CannotExpand(f"on node {spec.node}, {site.obstacle}")
    if wanted > largest:
        on_own_disks = "move it to larger disks with `elbowroom disks replace`"
        remedy = on_own_disks if spec.layout.legs > 1 else "add a disk to the group"
        raise NoSpaceToExpand(
            f"growing from {wording.size(status.size)} to {wording.size(wanted)} needs"
            f" {wording.size(wanted - status.size)} more, and node {spec.node} has"
            f" {wording.size(max(0, largest - status.size))} free in {spec.volume_group}:"
            f" {resizing.with_undo_advice(remedy, tracker.listers.claim_on(record.name))}"
        )
    await tracker.resize(record, wanted)
    return None
