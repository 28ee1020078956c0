"""Import `core`, `core_api` and `capi` for the stand-in in the test's own cluster."""

import asyncio
import contextlib

import pytest

from elbowroom.api.diskpool import ALL_DISK_POOLS
from elbowroom.api.nodegroup import ALL_NODE_GROUPS
from elbowroom.kube import tasks
from elbowroom.kube.objects.node import ALL_NODES
from elbowroom.kube.objects.pod import ALL_PODS
from elbowroom.kube.objects.secret import SECRETS
from elbowroom.sandbox.control_plane import ControlPlane
from tests.support.cluster_api import conversion, kinds, real, rig
from tests.support.cluster_api.stand_in import StandIn


@pytest.fixture(scope="module")
def core():
    """Which core controller runs: "stand-in" or "real"."""
    return "stand-in"


@pytest.fixture(scope="module")
def core_api(core, api_server):
    with _installed(core, api_server):
        yield api_server


@pytest.fixture(scope="module")
def management_api(core, kube_bin, tmp_path_factory):
    folder = tmp_path_factory.mktemp("management")
    plane = ControlPlane(kube_bin, folder / "state", folder / "logs")
    try:
        asyncio.run(plane.start_api_server())
        with _installed(core, plane):
            yield plane
    finally:
        plane.stop()


@pytest.fixture
async def capi(core, core_api, cluster):
    async with _running(core, core_api, cluster) as made:
        yield made


@pytest.fixture
async def remote_capi(core, management_api, cluster):
    body = rig.secret(rig.KUBECONFIG_SECRET, "kube-system", management_api.kubeconfig)
    await cluster.create(SECRETS, body)
    async with _running(core, management_api, cluster) as made:
        yield made


@contextlib.contextmanager
def _installed(core, plane):
    async def install(port):
        async with plane.connect() as client:
            await plane.install(client, kinds.provider_crds())
            if core == "real":
                await real.start(plane, client)
            else:
                crds = [conversion.with_webhook(x, plane, port) for x in kinds.core_crds()]
                await plane.install(client, crds)

    with contextlib.nullcontext() if core == "real" else conversion.serving(plane) as port:
        asyncio.run(install(port))
        yield


@contextlib.asynccontextmanager
async def _running(core, plane, cluster):
    cluster.wipe_afterwards(ALL_NODE_GROUPS, ALL_NODES, ALL_PODS, ALL_DISK_POOLS)
    async with plane.connect() as client:
        made = rig.ClusterApi(cluster, plane, client, real=core == "real")
        await made.create_cluster()
        controllers = [made.infrastructure] + [StandIn(client, cluster.client)] * (not made.real)
        try:
            async with tasks.background(tasks.first(*(each.run() for each in controllers))):
                yield made
        finally:
            for operator in cluster.operators:
                operator.kill()
            # pytest shows this only for a test that failed.
            print(await made.describe())
            await made.clear()
