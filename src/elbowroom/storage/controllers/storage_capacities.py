"""Builds and writes CSIStorageCapacity objects, for nodes and for NodeGroups' templates."""

import contextlib
from collections.abc import Iterable, Iterator

from elbowroom.api.diskpool import DRIVER
from elbowroom.kube import errors, quantity
from elbowroom.kube.cache import Cache
from elbowroom.kube.client import Client
from elbowroom.kube.meta import Json
from elbowroom.kube.objects.storage import STORAGE_CAPACITIES, StorageCapacity, StorageClass
from elbowroom.kube.selectors import Labels
from elbowroom.storage.model import volume_requests
from elbowroom.storage.model.cluster_capacity import ClusterCapacity


def largest_volumes(
    capacity: ClusterCapacity, node: str, classes: Iterable[StorageClass]
) -> Iterator[tuple[str, int]]:
    """Yield the name of each of our WaitForFirstConsumer classes, and its largest volume there."""
    for each in classes:
        if each.provisioner == DRIVER and each.waits_for_pod:
            with contextlib.suppress(errors.BadInput):
                parameters = volume_requests.parameters_of(each.parameters)
                if parameters.pool in capacity.node_pools(node):
                    size = capacity.published_size(node, parameters.pool)
                    usable = size >= volume_requests.MINIMUM_SIZES[parameters.fs_type]
                    yield each.name, size if usable else 0


def manifest(metadata: Json, class_name: str, node_labels: Labels, size: int) -> Json:
    return {
        "metadata": metadata,
        "storageClassName": class_name,
        "nodeTopology": {"matchLabels": node_labels},
        "capacity": quantity.binary(size),
        "maximumVolumeSize": quantity.binary(size),
    }


async def sync(
    client: Client,
    cache: Cache[StorageCapacity],
    existing: Iterable[StorageCapacity],
    manifests: Iterable[Json],
) -> None:
    """Delete the existing objects that have no manifest, and apply those whose size differs."""
    wanted = {each["metadata"]["name"]: each for each in manifests}
    for old in list(existing):
        if old.name not in wanted:
            await client.delete(STORAGE_CAPACITIES, old)
            continue
        size, sizes = wanted[old.name]["capacity"], (old.capacity, old.maximum_volume_size)
        if all(x is not None and quantity.value(x) == quantity.value(size) for x in sizes):
            del wanted[old.name]
    for each in wanted.values():
        cache.assume(await client.apply(STORAGE_CAPACITIES, each))
