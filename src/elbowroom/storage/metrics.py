from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager

from prometheus_client import Counter, Metric

from elbowroom.api.nodestorage import NodeStorage
from elbowroom.kube.metrics import collected, long_gauge
from elbowroom.storage.model.cluster_capacity import ClusterCapacity

PROVISIONED = Counter("elbowroom_disk_volumes_provisioned", "Volumes that were handed over.")
FAILED_CREATES = Counter("elbowroom_disk_failed_creates", "Volumes that an agent could not make.")
REFUSALS = Counter("elbowroom_disk_refusals", "Times that a pod was sent back to the scheduler.")
EXTENDER_PODS = Counter("elbowroom_disk_extender_pods", "Pods that the extender has filtered for.")


def published(
    ledger: ClusterCapacity, storages: Iterable[NodeStorage]
) -> AbstractContextManager[None]:
    def collect() -> list[Metric]:
        reports = list(storages)
        return [*_of_pools(ledger), *_of_health(reports), *_of_thin_pools(reports)]

    return collected(collect)


def _of_pools(ledger: ClusterCapacity) -> Iterator[Metric]:
    pools, labels = {x: dict(ledger.balances(x)) for x in ledger.pools}, ("pool", "node")
    yield long_gauge(
        "elbowroom_disk_size_bytes",
        "What the pool's volumes could add up to.",
        labels,
        (((pool, node), x.size) for pool in pools for node, x in pools[pool].items()),
    )
    yield long_gauge(
        "elbowroom_disk_free_bytes",
        "What is neither used, promised nor reserved.",
        labels,
        (((pool, node), x.free) for pool in pools for node, x in pools[pool].items()),
    )


def _of_health(storages: list[NodeStorage]) -> Iterator[Metric]:
    yield long_gauge(
        "elbowroom_disk_degraded",
        "1 while a disk, a copy or a volume is missing.",
        ("node",),
        (((each.name,), int(each.degraded is not None)) for each in storages),
    )
    yield long_gauge(
        "elbowroom_disk_missing_disks",
        "Disks that LVM cannot find.",
        ("node", "volume_group"),
        (
            ((each.name, group.name), sum(disk.missing for disk in group.disks))
            for each in storages
            for group in each.status.volume_groups
        ),
    )


def _of_thin_pools(storages: list[NodeStorage]) -> Iterator[Metric]:
    labels = ("node", "volume_group", "thin_pool", "part")
    yield long_gauge(
        "elbowroom_disk_thin_size_bytes",
        "A thin pool's real size, for data or metadata.",
        labels,
        ((of, size) for of, size, _ in _thin_parts(storages)),
    )
    yield long_gauge(
        "elbowroom_disk_thin_used_bytes",
        "What is written of that.",
        labels,
        ((of, written) for of, _, written in _thin_parts(storages) if written is not None),
    )


def _thin_parts(storages: list[NodeStorage]) -> Iterator[tuple[tuple[str, ...], int, int | None]]:
    for storage in storages:
        for group in storage.status.volume_groups:
            for pool in group.thin_pools:
                place = storage.name, group.name, pool.name
                yield (*place, "data"), pool.size, pool.data_used
                yield (*place, "metadata"), pool.metadata_size, pool.metadata_used
