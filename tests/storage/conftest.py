import tempfile
from pathlib import Path

import pytest

from elbowroom.api.diskpool import ALL_DISK_POOLS
from elbowroom.api.diskvolume import ALL_DISK_VOLUMES
from elbowroom.api.nodestorage import ALL_NODE_STORAGES, NODE_STORAGES
from elbowroom.kube.objects import storage
from elbowroom.kube.objects.pod import ALL_PODS
from elbowroom.kube.resource import Query
from elbowroom.sandbox.disks import pools
from tests.support.disks import OwnAgent


@pytest.fixture
async def ssd(whole_plane, cluster):
    """The pool and class `ssd`, with everything about disks wiped afterwards."""
    cluster.wipe_afterwards(
        Query(storage.STORAGE_CAPACITIES),
        ALL_NODE_STORAGES,
        ALL_DISK_POOLS,
        storage.ALL_STORAGE_CLASSES,
        ALL_DISK_VOLUMES,
        storage.ALL_PERSISTENT_VOLUMES,
        storage.ALL_CLAIMS,
        ALL_PODS,
    )
    await pools.ensure_pool(cluster.client, "ssd")


@pytest.fixture
async def operator(cluster, ssd):
    return await cluster.start_operator("--parts=disks").until_leading()


@pytest.fixture
def short_folder():
    """pytest's own folders are too long for a socket."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@pytest.fixture
async def own(cluster, ssd, short_folder):
    made = OwnAgent(cluster, short_folder)
    await made.register()
    made.start()
    await cluster.until(NODE_STORAGES, made.name, lambda x: x.status.volume_groups)
    yield made
    await made.kill()
