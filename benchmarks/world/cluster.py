"""A real API server with everything but the pods, behind the front that replays those."""

import contextlib
import ssl
import sys

import aiohttp
import msgspec

from benchmarks import harness
from benchmarks.nodes_scaling import GROUP
from benchmarks.world import front, objects, population, restore, shapes
from elbowroom.api.headroom import HEADROOMS
from elbowroom.api.nodegroup import NODE_GROUPS
from elbowroom.api.podrange import POD_RANGES
from elbowroom.kube import tasks
from elbowroom.kube.objects.pod import PODS
from elbowroom.kube.objects.storage import CLAIMS
from elbowroom.sandbox.cloud import launch, seed, server
from elbowroom.sandbox.cloud.boot import Booter
from elbowroom.sandbox.cloud.simulator import Simulator
from elbowroom.sandbox.disks import pools
from elbowroom.sandbox.processes import free_port
from tests.support.headroom import ZONE, headroom

FULL, TENTH = 5000, 500
REAL_PODS = 50_000
# Claims that no pod uses yet, for calls to the extender.
WAITING_CLAIMS = 50
GROUP_NAME, MEMBERS = "extra", 3


class World:
    def __init__(self, nodes, plane, client, session):
        self.nodes, self.plane, self.client = nodes, plane, client
        self.pods = nodes * population.PODS_PER_NODE
        self.cloud = Simulator("key", "secret")
        self._session, self._port = session, free_port()
        self._trust = ssl.create_default_context(cafile=plane.authority.pair.certificate)
        self._shapes = {}
        self._has_real_pods = False
        # Leads through the front. `plane.kubeconfig` leads straight to the API server.
        self.kubeconfig = plane.kubeconfig.with_name("front.kubeconfig")
        plane.write_kubeconfig(self.kubeconfig, port=self._port)

    async def replay(self, pods=None, **orders):
        """Add waiting `pods`, `churn` events a second, `strand` so many, or `expire` watches."""
        url = f"https://127.0.0.1:{self._port}/replay"
        async with self._session.post(url, params=orders, json=pods, ssl=self._trust) as reply:
            return await reply.json()

    @contextlib.asynccontextmanager
    async def churning(self):
        await self.replay(churn=500)
        try:
            yield
        finally:
            await self.replay(churn=0)

    def operator(self, *flags, name="operator"):
        return harness.operator(self.plane, *flags, kubeconfig=self.kubeconfig, name=name)

    def pod(self, kind):
        """The JSON of a pod that awaits the scheduler."""
        few = population.Population(1)
        pod = few.replica(few.workload(kind))
        return pod.rendered(population.encoded(self._shapes), shapes.PENDING, 1)

    async def add_real_pods(self):
        """Whole workloads, up to a third of the pods. Only `plane.kubeconfig` shows them."""
        if not self._has_real_pods:
            self._has_real_pods, templates = True, population.encoded(self._shapes)
            pods = sorted(population.Population(self.nodes).pods, key=_workload_id)[:REAL_PODS]
            rendered = (pod.rendered(templates, shapes.RUNNING, 0) for pod in pods)
            stored = (each.replace(b'"resourceVersion":"0",', b"") for each in rendered)
            entries = ((PODS, pod.key, body) for pod, body in zip(pods, stored, strict=True))
            await restore.restore(self.plane, entries)

    async def _furnish(self, cloud_url):
        plane, client = self.plane, self.client
        self._shapes = await shapes.record(plane.kubeconfig)
        await self._start_front()
        await launch.prepare(plane, client, cloud_url, "key", "secret")
        made = objects.of(population.Population(self.nodes))
        await restore.restore(plane, (restore.entry(*each) for each in made))
        await pools.ensure_pool(client, objects.POOL)
        for number in range(WAITING_CLAIMS):
            await client.create(CLAIMS, objects.claim(f"waiting-{number}", "default", 100))
        spec = {"ipv4": {"cidr": objects.POD_NETWORK, "nodeMaskSize": 24}}
        await client.create(POD_RANGES, {"metadata": {"name": "all"}, "spec": spec})
        await client.create(HEADROOMS, headroom({"percentOfRequests": 5}, spreadBy=ZONE))
        await client.create(HEADROOMS, headroom({"auto": {"hitRate": 99}}, "learnt"))
        spec = {"scaling": {"min": MEMBERS, "max": 100}, "cloudstack": GROUP}
        await client.create(NODE_GROUPS, {"metadata": {"name": GROUP_NAME}, "spec": spec})

    async def _start_front(self):
        plane = self.plane
        files = (plane.authority.pair.certificate, plane.serving.certificate, plane.serving.key)
        address = f"https://127.0.0.1:{plane.port}"
        config = front.Config(self.nodes, self._port, address, *map(str, files), self._shapes)
        file = plane.kubeconfig.with_name("front.json")
        file.write_bytes(msgspec.json.encode(config))
        plane.run("front", sys.executable, "-m", front.__name__, file)

    async def _settle(self):
        """One term of the operator, in which it writes all that it has to write."""
        plane, client = self.plane, self.client

        async def listens():
            with contextlib.suppress(aiohttp.ClientConnectionError):
                return await self.replay()

        async def joined():
            return (await client.get(NODE_GROUPS, GROUP_NAME)).status.ready_replicas == MEMBERS

        await plane.until("the front", listens)
        plane.start_machines()
        booter = Booter(self.cloud.state, client, plane.port, plane.authority.pair.certificate)
        async with self.operator() as operator, tasks.background(booter.run()):
            await harness.until(plane, "the node group", joined)
            await operator.until_settled()
        plane.processes.pop("machines").kill()


def _workload_id(pod):
    return pod.workload.values[b"owner"]


@contextlib.asynccontextmanager
async def running(nodes):
    async with harness.fresh_api_server() as (plane, client), aiohttp.ClientSession() as session:
        world = World(nodes, plane, client, session)
        seed.populate(world.cloud.state)
        async with server.serving(world.cloud, free_port()) as url:
            await world._furnish(url)
            await world._settle()
            yield world
