import asyncio
import os
import signal

import hypothesis
import pytest

from elbowroom.api.crds import all_crds
from elbowroom.sandbox import binaries
from elbowroom.sandbox.control_plane import ControlPlane
from tests.support.cluster import Cluster
from tests.support.proxy import FaultProxy

pytest_plugins = ["tests.support.peers", "tests.support.tiers"]

# A script's `&` has SIGINT ignored, and so would the processes that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


# These take minutes. Started last, one would keep a single core busy after all else has ended.
_LONGEST = {
    "test_against_scheduler",
    "test_chaos",
    "test_groups",
    "test_demo",
    "test_story",
    "test_operator",
}


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.stem not in _LONGEST)


@pytest.fixture(scope="session", autouse=True)
def no_outside_cluster():
    """No test may reach the cluster of whoever runs it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KUBECONFIG", os.devnull + "/none")
        patch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
        yield


@pytest.fixture(scope="session", autouse=True)
def lazy_collectors():
    """Kubernetes' programs spend much of a short life collecting garbage."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GOGC", "400")
        yield


@pytest.fixture(scope="session")
def kube_bin():
    return asyncio.run(binaries.locate())


@pytest.fixture(scope="module")
def api_server(request, kube_bin, tmp_path_factory):
    """etcd and the API server, with our CRDs. Each test module has its own."""
    folder = tmp_path_factory.mktemp("plane")
    plane = ControlPlane(kube_bin, folder / "state", folder / "logs")

    async def start():
        await plane.start_api_server(*getattr(request.module, "API_SERVER_FLAGS", ()))
        async with plane.connect() as client:
            await plane.install(client, all_crds())

    try:
        asyncio.run(start())
        yield plane
    finally:
        plane.stop()


@pytest.fixture(scope="module")
def whole_plane(api_server):
    """Adds the controller manager, the scheduler and the simulated kubelets."""

    async def start():
        api_server.start_controller_manager()
        api_server.start_scheduler()
        api_server.start_machines()
        async with api_server.connect() as client:
            await api_server.until_controllers_run(client)

    asyncio.run(start())
    return api_server


@pytest.fixture
async def cluster(api_server, tmp_path):
    async with api_server.connect() as client:
        cluster = Cluster(api_server, client, tmp_path)
        try:
            yield cluster
        finally:
            await cluster.clear()


@pytest.fixture
async def proxy(api_server, tmp_path):
    async with FaultProxy(api_server, tmp_path) as proxy:
        yield proxy
