"""Expands an LV if its node has the space, for the Resizer and the CSI service alike."""

from elbowroom.api.diskvolume import GROWTH_FAILED, DiskVolume
from elbowroom.cluster import wording
from elbowroom.kube.errors import Failure
from elbowroom.storage.controllers.capacity_tracker import CapacityTracker
from elbowroom.storage.model import resizing


class CannotExpand(Failure):
    pass


class NoSpaceToExpand(CannotExpand):
    pass


class VolumeIsMoving(CannotExpand):
    pass


async def expand(tracker: CapacityTracker, volume: DiskVolume, size: int) -> int | None:
    """Expand the volume to at least `size`. Return its size, or None while the agent works."""
    spec, status = volume.spec, volume.status
    if status.phase != "Ready" and volume.status_is_current:
        raise CannotExpand(f"the volume is not ready: {volume.message}")
    if spec.size > status.size:
        if not (volume.status_is_current and volume.reason == GROWTH_FAILED):
            return None
        # Release the space that the agent could not add.
        await tracker.volumes.patch_spec(volume, size=status.size)
        raise CannotExpand(f"on node {spec.node}: {volume.message}")
    if status.size >= size:
        return status.size
    if spec.transfer:
        raise VolumeIsMoving(
            "the volume is being moved to another node, and is expanded afterwards"
        )
    growth = tracker.capacity.expansion_limits(volume, size)
    if growth is None:
        raise CannotExpand(f"node {spec.node} does not report volume group {spec.volume_group}")
    wanted, largest = growth
    if wanted > largest and (pool := tracker.capacity.pool_of(volume)) and pool.obstacle:
        raise CannotExpand(f"on node {spec.node}, {pool.obstacle}")
    if wanted > largest:
        on_own_disks = "move it to larger disks with `elbowroom disks replace`"
        remedy = on_own_disks if spec.layout.legs > 1 else "add a disk to the group"
        raise NoSpaceToExpand(
            f"growing from {wording.size(status.size)} to {wording.size(wanted)} needs"
            f" {wording.size(wanted - status.size)} more, and node {spec.node} has"
            f" {wording.size(max(0, largest - status.size))} free in {spec.volume_group}:"
            f" {resizing.with_undo_advice(remedy, tracker.listers.claim_on(volume.name))}"
        )
    await tracker.volumes.resize(volume, wanted)
    return None
