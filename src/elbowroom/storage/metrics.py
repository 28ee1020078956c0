"""The Prometheus metrics of local storage."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from typing import get_args

from prometheus_client import Counter, Histogram, Metric

from elbowroom.api.nodestorage import NodeStorage
from elbowroom.api.volumemove import Phase, VolumeMove
from elbowroom.kube.metrics import collected, long_gauge
from elbowroom.storage.model.cluster_capacity import ClusterCapacity

PROVISIONED = Counter("elbowroom_disk_volumes_provisioned", "Volumes that were handed over.")
FAILED_CREATES = Counter("elbowroom_disk_failed_creates", "Volumes that an agent could not make.")
REFUSALS = Counter("elbowroom_disk_refusals", "Times that a pod was sent back to the scheduler.")
EXTENDER_PODS = Counter("elbowroom_disk_extender_pods", "Pods that the extender has filtered for.")
MOVES_FINISHED = Counter(
    "elbowroom_volume_moves_finished", "VolumeMoves that have ended.", ["phase", "reason"]
)
MOVE_STOPS = Histogram(
    "elbowroom_volume_move_stop_seconds",
    "From the start of a move's stop until its pods could start on the target.",
    buckets=(5, 15, 30, 60, 120, 300, 900, 3600),
)


def published_moves(moves: Iterable[VolumeMove]) -> AbstractContextManager[None]:
    """Export the gauges of VolumeMoves while the context is open."""

    def collect() -> list[Metric]:
        phases = [each.status.phase for each in moves]
        counts = [((phase,), phases.count(phase)) for phase in get_args(Phase)]
        states = [
            ((x.name, x.status.phase, x.status.stage or "", x.reason), 1)
            for x in moves
            if x.status.phase != "Succeeded"
        ]
        labels = ("move", "phase", "stage", "reason")
        text = "1 for each VolumeMove that is unfinished or has failed."
        return [
            long_gauge("elbowroom_volume_moves", "VolumeMoves, by phase.", ("phase",), counts),
            long_gauge("elbowroom_volume_move_state", text, labels, states),
        ]

    return collected(collect)


def published(
    capacity: ClusterCapacity, storages: Iterable[NodeStorage]
) -> AbstractContextManager[None]:
    """Export the gauges of pools, disks and thin pools while the context is open."""

    def collect() -> list[Metric]:
        reports = list(storages)
        return [*_of_pools(capacity), *_of_health(reports), *_of_thin_pools(reports)]

    return collected(collect)


def _of_pools(capacity: ClusterCapacity) -> Iterator[Metric]:
    pools, labels = {x: dict(capacity.pool_capacities(x)) for x in capacity.pools}, ("pool", "node")
    sizes = (((pool, node), x.size) for pool in pools for node, x in pools[pool].items())
    free = (((pool, x), capacity.reported_free(x, pool)) for pool in pools for x in pools[pool])
    text = "What the pool's volumes could add up to."
    yield long_gauge("elbowroom_disk_size_bytes", text, labels, sizes)
    text = "What is neither used, promised nor reserved. 0 on a node that is not Ready."
    yield long_gauge("elbowroom_disk_free_bytes", text, labels, free)


def _of_health(storages: list[NodeStorage]) -> Iterator[Metric]:
    degraded = (((each.name,), int(each.degraded is not None)) for each in storages)
    missing = (
        ((each.name, group.name), sum(disk.missing for disk in group.disks))
        for each in storages
        for group in each.status.volume_groups
    )
    text = "1 while a disk, a copy or a volume is missing."
    yield long_gauge("elbowroom_disk_degraded", text, ("node",), degraded)
    text = "Disks that LVM cannot find."
    yield long_gauge("elbowroom_disk_missing_disks", text, ("node", "volume_group"), missing)


def _of_thin_pools(storages: list[NodeStorage]) -> Iterator[Metric]:
    labels = ("node", "volume_group", "thin_pool", "part")
    sizes = ((of, size) for of, size, _ in _thin_parts(storages))
    used = ((of, written) for of, _, written in _thin_parts(storages) if written is not None)
    text = "A thin pool's real size, for data or metadata."
    yield long_gauge("elbowroom_disk_thin_size_bytes", text, labels, sizes)
    yield long_gauge("elbowroom_disk_thin_used_bytes", "What is written of that.", labels, used)


def _thin_parts(storages: list[NodeStorage]) -> Iterator[tuple[tuple[str, ...], int, int | None]]:
    for storage in storages:
        for group in storage.status.volume_groups:
            for pool in group.thin_pools:
                place = storage.name, group.name, pool.name
                yield (*place, "data"), pool.size, pool.data_used
                yield (*place, "metadata"), pool.metadata_size, pool.metadata_used
