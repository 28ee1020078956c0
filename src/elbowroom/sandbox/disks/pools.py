"""The DiskPool and StorageClass that go with a simulated machine's disks."""

import contextlib
from collections.abc import Sequence

from elbowroom.api.diskpool import DISK_POOLS, DRIVER, POOL_PARAMETER, TOPOLOGY_LABEL
from elbowroom.api.nodestorage import ALL_NODE_STORAGES
from elbowroom.kube import errors
from elbowroom.kube.client import Client
from elbowroom.kube.meta import Json
from elbowroom.kube.objects.node import ALL_NODES, Node
from elbowroom.kube.objects.storage import STORAGE_CLASSES
from elbowroom.sandbox import polling


def storage_class(name: str, pool: str) -> Json:
    return {
        "apiVersion": STORAGE_CLASSES.api_version,
        "kind": STORAGE_CLASSES.kind,
        "metadata": {"name": name},
        "provisioner": DRIVER,
        "parameters": {POOL_PARAMETER: pool},
        "volumeBindingMode": "WaitForFirstConsumer",
        "allowVolumeExpansion": True,
    }


async def ensure_pool(client: Client, name: str) -> None:
    """Create a DiskPool and a StorageClass, both named after the VG."""
    with contextlib.suppress(errors.Conflict):
        spec = {"volumeGroups": [{"name": name}]}
        await client.create(DISK_POOLS, {"metadata": {"name": name}, "spec": spec})
    with contextlib.suppress(errors.Conflict):
        await client.create(STORAGE_CLASSES, storage_class(name, name))


async def until_counted(client: Client, nodes: Sequence[Node]) -> None:
    """Wait until each node's agent has registered, and the operator has counted its disks."""
    names = {node.name for node in nodes}

    async def counted() -> bool:
        listed = (await client.list(ALL_NODES)).items
        labelled = {x.name for x in listed if TOPOLOGY_LABEL in x.metadata.labels}
        storages = (await client.list(ALL_NODE_STORAGES)).items
        reported = {x.name for x in storages if x.status.volume_groups and x.status.size}
        return names <= labelled & reported

    seconds = 60 + len(names)
    await polling.until("the nodes' agents", counted, seconds=seconds, every=0.1, slowest=0.5)
