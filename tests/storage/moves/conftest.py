import asyncio
import contextlib

import pytest

from elbowroom.api.volumemove import ALL_VOLUME_MOVES
from elbowroom.kube import tasks
from elbowroom.kube.cache import Caches
from elbowroom.sandbox.disks import machines as disk_machines
from elbowroom.sandbox.machines.kubelets import Kubelets
from tests.support.moves import Machines


@pytest.fixture(scope="module")
def whole_plane(api_server):
    """Without the kubelets: `machines` runs them, so that a test can reach their disks."""

    async def start():
        api_server.start_controller_manager()
        api_server.start_scheduler()
        async with api_server.connect() as client:
            await api_server.until_controllers_run(client)

    asyncio.run(start())
    return api_server


@pytest.fixture
async def machines(cluster, ssd, short_folder, monkeypatch):
    cluster.wipe_afterwards(ALL_VOLUME_MOVES)
    made, caches = Machines(cluster), Caches(cluster.client)
    monkeypatch.setattr(disk_machines, "SimulatedHost", made.new_host)
    kubelets = Kubelets(cluster.client, caches)
    with contextlib.chdir(short_folder):
        async with tasks.background(tasks.first(caches.run(), kubelets.run(), made.keep_writing())):
            yield made
            # First, or they would create their pods and claims again.
            await cluster.kubectl(
                "delete", "statefulsets", "--all", "--cascade=foreground", "--timeout=30s"
            )
        await asyncio.gather(*kubelets._disks._machines.values(), return_exceptions=True)
