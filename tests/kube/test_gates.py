"""Another project's kinds are read only where they are served."""

import asyncio

from elbowroom.cluster.snapshot import Snapshot
from elbowroom.ipam.model.calico.kinds import V1, V3
from elbowroom.kube.cache import Caches
from elbowroom.kube.meta import Object
from elbowroom.kube.resource import Resource
from elbowroom.reports import sources
from tests.support import cni_pools as c
from tests.support.waiting import eventually

API_SERVICES = Resource("apiregistration.k8s.io/v1", "APIService", "apiservices", Object)
QUERIES = (*V1.for_counting, *V3.for_counting)


async def test_a_gated_kind_is_read_once_its_gate_has_objects_and_may_be_down(cluster):
    client = cluster.client
    # It names a Service that does not exist, so the API server answers 503 and dials nothing.
    spec = {"group": "projectcalico.org", "version": "v3", "insecureSkipTLSVerify": True}
    spec |= {"groupPriorityMinimum": 1, "versionPriority": 1}
    spec["service"] = {"namespace": "default", "name": "gone"}
    await cluster.create(API_SERVICES, {"metadata": {"name": "v3.projectcalico.org"}, "spec": spec})

    async def is_down():
        return V3.pools in (await sources.from_cluster(client, QUERIES)).unknown

    await eventually(is_down, "the aggregated API to be unavailable")
    caches = Caches(client)
    blocks = caches.of(V1.blocks, optional=True)
    aggregated = caches.of(V3.pools, optional=True)
    running = asyncio.create_task(caches.run())
    try:
        await asyncio.wait_for(caches.until_loaded(), 60)
        assert list(Snapshot.of(caches).unknown) == [V3.pools]
        await cluster.plane.install(client, c.calico_crds())
        await cluster.create(V1.blocks.resource, c.block("10.8.0.0/26", "a", 1))
        await blocks.refresh()
        assert not len(blocks) and not (await sources.from_cluster(client, [V1.blocks]))[V1.blocks]
        await cluster.create(V1.pools.resource, c.ip_pool("first", "10.8.0.0/16"))

        async def followed():
            return len(blocks) == 1 and not aggregated.forbidden

        await eventually(followed, "the blocks to be watched")
        listed = await sources.from_cluster(client, QUERIES)
        assert (len(listed[V1.blocks]), listed.unknown) == (1, {})
    finally:
        running.cancel()
        await asyncio.gather(running, return_exceptions=True)
