"""Each test here runs on the stand-in, and on Cluster API's real core controller as a peer."""

import pytest

from elbowroom.kube import tasks
from tests.nodegroups.cluster_api.site import Site
from tests.nodegroups.volumes.conftest import machines, short_folder, ssd, whole_plane
from tests.support import network
from tests.support.cluster_api import real
from tests.support.cluster_api.fixtures import capi, core_api, management_api, remote_capi

__all__ = [
    "capi",
    "core_api",
    "machines",
    "management_api",
    "remote_capi",
    "short_folder",
    "ssd",
    "whole_plane",
]

REAL = pytest.param("real", marks=[pytest.mark.root, real.ONLY_WITH_PEERS])


@pytest.fixture(scope="module", params=["stand-in", REAL])
def core(request):
    if request.param == "real":
        with network.private():
            yield request.param
    else:
        yield request.param


@pytest.fixture(scope="module")
def kube_bin(core, kube_bin):
    """Through this, each core controller gets an API server of its own, in its network."""
    return kube_bin


@pytest.fixture
async def site(cluster, machines):
    made = Site(cluster, machines)
    async with tasks.background(made.caches.run()):
        yield made
        made.kill_operators()
        print((await cluster.kubectl("get", "nodegroups", "-o", "yaml")).out)
        for operator in cluster.operators:
            assert "forbidden" not in operator.log.read_text()
