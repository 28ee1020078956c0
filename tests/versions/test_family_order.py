"""A cluster that has IPv6 first, with the real kube-controller-manager on the way back."""

import json

import pytest

from elbowroom.kube.objects.cluster import SERVICE_ACCOUNTS
from elbowroom.kube.objects.node import NODES
from elbowroom.kube.objects.pod import PODS
from elbowroom.sandbox import binaries, control_plane
from tests.support import versions
from tests.support.ranges import (
    add_range,
    assert_no_overlap,
    blocks_of,
    control_plane_pod,
    join,
    manifest,
    node,
    range_shows,
)
from tests.support.waiting import eventually

WITHOUT_SERVICE_CIDRS = versions.OLDER[0]
pytestmark = versions.on(WITHOUT_SERVICE_CIDRS, versions.Version(binaries.TESTED_VERSIONS[-1]))

SERVICES = "fd00:96::/112,10.96.0.0/16"
CLUSTER_CIDR = "--cluster-cidr=fd00:1::/56,10.244.0.0/16"


@pytest.fixture(scope="module")
def kube_bin(kube_bin):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(control_plane, "SERVICE_RANGE", SERVICES)
        yield kube_bin


async def test_blocks_have_ipv6_first_and_the_way_back_works(cluster, version):
    def start_built_in():
        flags = "--controllers=nodeipam", "--allocate-node-cidrs=true", CLUSTER_CIDR
        return cluster.plane.start_controller_manager(*flags)

    # As release 0.1.0 wrote it.
    await cluster.create(NODES, node("old", "10.244.0.0/24", "fd00:1::/64"))
    flags = [f"--service-cidr={SERVICES}"] * (version == WITHOUT_SERVICE_CIDRS)
    operator = cluster.start_operator(*flags)
    await add_range(cluster, "r", "10.244.0.0/16 by 24", "fd00:1::/56 by 64")
    assert await join(cluster, "a") == ["fd00:1:0:1::/64", "10.244.1.0/24"]
    assert await blocks_of(cluster, "old") == ["10.244.0.0/24", "fd00:1::/64"]
    await range_shows(cluster, "r", nodes=2, free=254)

    await cluster.create(SERVICE_ACCOUNTS, manifest(SERVICE_ACCOUNTS, "default", "kube-system"))
    await cluster.create(PODS, control_plane_pod("kube-controller-manager", CLUSTER_CIDR))
    report = await cluster.elbowroom("doctor", "--before-uninstall", "-o=json")
    findings = json.loads(report.out)["findings"]
    [blamed] = [x for x in findings if x["id"] == "uninstall-node-outside-range"]
    assert blamed["object"] == "Node/old"
    assert "begin with IPv4" in blamed["message"]
    await cluster.kubectl("delete", "podranges", "--all", "--wait=false")
    assert await operator.stop() == 0
    built_in = start_built_in()
    await eventually(lambda: built_in.exit_code)
    assert "10.244.0.0/24" in built_in.log.read_text()

    await cluster.kubectl("delete", "node", "old")
    start_built_in()
    assert await join(cluster, "b") == ["fd00:1::/64", "10.244.0.0/24"]
    assert await join(cluster, "c") == ["fd00:1:0:2::/64", "10.244.2.0/24"]
    await assert_no_overlap(cluster)
