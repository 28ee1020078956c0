"""A group with data disks under a database that keeps writing, on a real control plane."""

import contextlib
import functools
from datetime import timedelta
from pathlib import Path

import pytest

from elbowroom.api.diskvolume import ALL_DISK_VOLUMES, DISK_VOLUMES
from elbowroom.api.nodestorage import ALL_NODE_STORAGES
from elbowroom.api.volumemove import ALL_VOLUME_MOVES
from elbowroom.kube import tasks
from elbowroom.kube.backoff import Backoff
from elbowroom.kube.cache import Caches
from elbowroom.kube.objects import storage
from elbowroom.kube.objects.node import HOSTNAME_LABEL
from elbowroom.kube.objects.pod import ALL_PODS
from elbowroom.kube.resource import Query
from elbowroom.sandbox.disks import pools
from elbowroom.scheduling.eviction import is_healthy
from tests.storage.conftest import short_folder  # noqa: F401
from tests.storage.moves.conftest import machines, whole_plane  # noqa: F401
from tests.support import workloads
from tests.support.waiting import eventually

RIGHTS = Path(__file__).parents[3] / "examples" / "node-group-rbac.yaml"
DISKS = {"disks": [{"pool": "ssd", "size": "1Gi", "diskOffering": "local-ssd"}]}
SHORT_WAITS = {
    "elbowroom.nodegroups.controllers.operation_runner:_RETRY": Backoff(0.5, 2),
    "elbowroom.nodegroups.controllers.reconciler:_UNDER_WAY_SECONDS": 2,
    "elbowroom.nodegroups.model.move_turns:_FIRST_RETRY": timedelta(seconds=3),
    "elbowroom.nodegroups.node_steps:_DEAD_NODE_GRACE": timedelta(seconds=2),
}
APART = workloads.pod_rule("podAntiAffinity", "db", HOSTNAME_LABEL)


@pytest.fixture
async def ssd(whole_plane, cluster):  # noqa: F811
    """Only the class: the group makes the pool."""
    cluster.wipe_afterwards(
        Query(storage.STORAGE_CAPACITIES),
        ALL_NODE_STORAGES,
        storage.ALL_STORAGE_CLASSES,
        ALL_DISK_VOLUMES,
        storage.ALL_PERSISTENT_VOLUMES,
        storage.ALL_CLAIMS,
    )
    await cluster.create(storage.STORAGE_CLASSES, pools.storage_class("ssd", "ssd"))


class Database:
    def __init__(self, cluster, groups, machines):  # noqa: F811
        self.cluster, self.groups, self.machines = cluster, groups, machines
        self._kubeconfig, self.waits = None, dict(SHORT_WAITS)
        caches = self.caches = Caches(cluster.client)
        self.pods, self.moves = caches.of(ALL_PODS), caches.of(ALL_VOLUME_MOVES)
        self.fewest_ready, self.most_moving = 99, 0
        groups.seconds = 180

    def restart_operators(self):
        """The nodes part has only the rights that the example gives it."""
        self.kill_operators()
        start = functools.partial(self.cluster.start_operator, "--no-leader-elect")
        start("--parts=addresses,disks")
        start("--parts=nodes", kubeconfig=self._kubeconfig, waits=self.waits)

    def kill_operators(self):
        for operator in self.cluster.operators:
            operator.kill()

    async def start(self, nodes, replicas, policy="Move", **spec):
        assert (await self.cluster.kubectl("apply", "-f", RIGHTS)).code == 0
        self._kubeconfig = await self.cluster.kubeconfig_of("elbowroom")
        self.restart_operators()
        spec |= {"localVolumes": policy, "nodeTemplate": DISKS}
        await self.groups.add(replicas=nodes, spec=spec, ssh=None)
        names = await self.groups.ready()
        await self.machines.database(replicas=replicas, affinity=APART)
        await eventually(lambda: len(self.homes()) == replicas)
        return names

    def homes(self):
        return {pod.name: pod.spec.node_name for pod in self.pods if is_healthy(pod)}

    async def claims(self):
        return {claim.name: claim.uid for claim in await self.cluster.all(storage.CLAIMS)}

    async def volume_nodes(self):
        return {volume.spec.node for volume in await self.cluster.all(DISK_VOLUMES)}

    @contextlib.contextmanager
    def watched(self):
        def count(*_):
            self.fewest_ready = min(self.fewest_ready, len(self.homes()))
            self.most_moving = max(self.most_moving, sum(not x.finished for x in self.moves))

        with self.pods.subscribed(count), self.moves.subscribed(count):
            yield

    async def keeps_its_data(self):
        """The writer checks each mounted volume against all that it has written."""
        for name in self.homes():
            await self.machines.settled(name)


@pytest.fixture
async def database(cluster, groups, machines):  # noqa: F811
    made = Database(cluster, groups, machines)
    async with tasks.background(made.caches.run()):
        yield made
        made.kill_operators()
