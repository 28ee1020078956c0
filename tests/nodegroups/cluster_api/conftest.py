"""Each test here runs on the stand-in, and on Cluster API's real core controller as a peer."""

import pytest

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

REAL = pytest.param("real", marks=[pytest.mark.root, pytest.mark.peer(real.PEER, real.SOURCE)])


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
