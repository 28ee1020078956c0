"""Checks clones and snapshots. Such a copy shares its source's blocks, and so its thin pool."""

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


class SourceIsMoving(BadInput):
    """The copy can be made once the move has ended."""


def copy_request(
    capacity: ClusterCapacity, request: VolumeRequest, source: DiskVolume
) -> VolumeRequest:
    """Return the request, tied to the source's node. Raise BadInput if it cannot be a copy."""
    home, node = _source_pool(capacity, source), source.spec.node
    pool = capacity.node_pools(node).get(request.pool)
    if pool is None or (pool.group, pool.layout) != (home.group, home.layout):
        raise BadInput(
            f"a copy must be in its source's thin pool, {home.group}/{home.layout.thin_pool} on"
            f" node {node}, and DiskPool {request.pool} is not there: use the source's StorageClass"
        )
    if pool.rounded(request.size) < source.status.size:
        least = quantity.binary(source.status.size)
        raise BadInput(f"a copy cannot be smaller than its source: ask for at least {least}")
    return dataclasses.replace(request, source=source.name, node=node)


def snapshot_spec(capacity: ClusterCapacity, source: DiskVolume) -> DiskVolumeSpec:
    """Return a snapshot's spec, at its source's full size: the two may come to share nothing."""
    pool, spec, size = _source_pool(capacity, source), source.spec, source.status.size
    if pool.obstacle:
        raise NoSpaceForCopy(f"on node {spec.node}, {pool.obstacle}")
    if (free := capacity.largest_copy(source)) < size:
        raise NoSpaceForCopy(
            f"a snapshot counts as {wording.size(size)}, and node {spec.node} has"
            f" {wording.size(free)} free in pool {spec.pool}: delete volumes or snapshots,"
            " or raise spec.thin.overcommit"
        )
    place = spec.node, spec.pool, pool.group
    return DiskVolumeSpec(*place, size, layout=pool.layout, source=source.name, snapshot=True)


def _source_pool(capacity: ClusterCapacity, source: DiskVolume) -> NodePool:
    pool = capacity.pool_of(source)
    if source.spec.removal:
        raise BadInput(f"the source, {source.name}, is being deleted")
    if source.spec.transfer or source.status.transfer:
        raise SourceIsMoving(f"the source, {source.name}, is being moved to another node")
    if pool is None or source.status.phase != "Ready":
        why = source.message if pool else f"node {source.spec.node} does not report its group"
        raise BadInput(f"the source, {source.name}, is not ready: {why or 'it is being made'}")
    if not pool.layout.thin_pool:
        raise BadInput(
            f"only a thin volume can be copied, and {source.name} is thick:"
            " use a DiskPool with spec.thin"
        )
    return pool
