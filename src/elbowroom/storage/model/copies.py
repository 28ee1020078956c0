"""Whether a volume can be copied. A copy shares its source's blocks, and so its thin pool."""

import dataclasses

from elbowroom.api.diskvolume import DiskVolume, DiskVolumeSpec
from elbowroom.cluster import wording
from elbowroom.kube import quantity
from elbowroom.kube.errors import BadInput, Failure
from elbowroom.storage.model.cluster_capacity import ClusterCapacity
from elbowroom.storage.model.volume_group_space import NodePool
from elbowroom.storage.model.volume_requests import VolumeRequest


class NoSpaceForCopy(Failure):
    pass


def copy_need(ledger: ClusterCapacity, need: VolumeRequest, source: DiskVolume) -> VolumeRequest:
    """The need, tied to the source's node."""
    home, node = _site_of(ledger, source), source.spec.node
    site = ledger.node_pools(node).get(need.pool)
    if site is None or (site.group, site.layout) != (home.group, home.layout):
        raise BadInput(
            f"a copy must be in its source's thin pool, {home.group}/{home.layout.thin_pool} on"
            f" node {node}, and DiskPool {need.pool} is not there: use the source's StorageClass"
        )
    if site.rounded(need.size) < source.status.size:
        least = quantity.binary(source.status.size)
        raise BadInput(f"a copy cannot be smaller than its source: ask for at least {least}")
    return dataclasses.replace(need, source=source.name, node=node)


def snapshot_spec(ledger: ClusterCapacity, source: DiskVolume) -> DiskVolumeSpec:
    """A snapshot counts at its source's full size, since the two can come to share nothing."""
    site, spec, size = _site_of(ledger, source), source.spec, source.status.size
    if site.obstacle:
        raise NoSpaceForCopy(f"on node {spec.node}, {site.obstacle}")
    if (room := ledger.room_beside(source)) < size:
        raise NoSpaceForCopy(
            f"a snapshot counts as {wording.size(size)}, and node {spec.node} has"
            f" {wording.size(room)} free in pool {spec.pool}: delete volumes or snapshots,"
            " or raise spec.thin.overcommit"
        )
    place = spec.node, spec.pool, site.group
    return DiskVolumeSpec(*place, size, layout=site.layout, source=source.name, snapshot=True)


def _site_of(ledger: ClusterCapacity, source: DiskVolume) -> NodePool:
    site = ledger.site_of(source)
    if source.spec.removal:
        raise BadInput(f"the source, {source.name}, is being deleted")
    if site is None or source.status.phase != "Ready":
        why = source.message if site else f"node {source.spec.node} does not report its group"
        raise BadInput(f"the source, {source.name}, is not ready: {why or 'it is being made'}")
    if not site.layout.thin_pool:
        raise BadInput(
            f"only a thin volume can be copied, and {source.name} is thick:"
            " use a DiskPool with spec.thin"
        )
    return site
