"""Cilium's less common settings, and pools that are broken or deleted."""

import pytest

from elbowroom.reports.plan import adding
from elbowroom.reports.status.status_report import status
from tests.reports.plan.planning import plan
from tests.support import cni_pools as c
from tests.support.address_reports import found, through_a_file
from tests.support.snapshots import cilium

A = c.node("a", "192.168.1.1")
MULTI = cilium(ipam="multi-pool")
DEFAULT = c.pod_ip_pool("default", ["10.8.0.0/24"], 27)
MARS = c.pod_ip_pool("mars", ["10.9.0.0/25"], 27)
IN_DEFAULT = c.cilium_node("a", default=["10.8.0.0/27"])
IN_BOTH = c.cilium_node("a", default=["10.8.0.0/27"], mars=["10.9.0.0/27"])
POOL_KEY = "ipam.cilium.io/ip-pool"


def test_blocks_of_another_pool_do_not_change_the_nodes_that_fit():
    assert status(c.read(MULTI, DEFAULT, MARS, A, IN_BOTH)).more_nodes.count == 7


def test_a_new_node_needs_a_block_of_each_pool_that_is_pre_allocated():
    state = cilium(ipam="multi-pool", ipam_multi_pool_pre_allocation="default=8,mars=8"), DEFAULT, A
    assert status(c.read(*state, MARS, IN_BOTH)).more_nodes.count == 3
    report = adding.add_nodes(c.read(*state, MARS, IN_BOTH), 5, None)
    [change] = report.changes
    assert (report.count, change.name) == (3, "mars")
    wider = c.pod_ip_pool("mars", change.body["spec"]["ipv4"]["cidrs"], 27)
    assert adding.add_nodes(c.read(*state, wider, IN_BOTH), 5, None).fits
    assert "no CiliumPodIPPool mars" in status(c.read(*state, IN_DEFAULT)).more_nodes.reason


def reserving():
    pool = c.pod_ip_pool("default", ["10.8.0.0/24"], 27)
    ranges = [{"start": "10.8.0.64", "end": "10.8.0.255"}]
    pool["spec"]["ipv4"]["pool"] = [{"cidr": "10.8.0.0/24", "reservedRanges": ranges}]
    return pool


@pytest.mark.parametrize(
    ("manifests", "reason"),
    [
        ((MARS, c.cilium_node("a", mars=["10.9.0.0/27"])), "CiliumNodeConfig"),
        ((DEFAULT, MARS, c.cilium_node("a", mars=["10.9.0.0/27"])), "CiliumNodeConfig"),
        ((DEFAULT, c.cilium_node("a", "10.8.0.0/25")), "podCIDRs of another mode"),
        ((reserving(), IN_DEFAULT), "reservedRanges"),
        ((c.pod_ip_pool("default", ["10.8.0.0/28"], 27), IN_DEFAULT), "cannot split"),
    ],
)
def test_what_is_not_counted_is_unknown(manifests, reason):
    report = status(through_a_file(c.read(MULTI, A, *manifests)))
    assert report.more_nodes.count is None and reason in report.addresses.reason


def test_a_pool_that_cannot_be_split_stops_only_its_own_pods():
    snapshot = c.read(MULTI, DEFAULT, c.pod_ip_pool("bad", ["10.9.0.0/28"], 27), A, IN_DEFAULT)
    assert status(snapshot).more_nodes.count == 7
    report = plan(snapshot, c.deployment(1, annotations={POOL_KEY: "bad"}))
    assert report.count == 0 and "cannot split 10.9.0.0/28" in report.reason


def test_the_fix_avoids_the_blocks_of_a_deleted_pool():
    def added(held):
        [change] = adding.add_nodes(c.read(MULTI, DEFAULT, A, held), 8, None).changes
        return change.body["spec"]["ipv4"]["cidrs"][-1]

    first = added(IN_DEFAULT)
    assert added(c.cilium_node("a", default=["10.8.0.0/27"], deleted=[first])) != first


def test_changing_the_annotations_of_running_pods_frees_no_address():
    held = c.cilium_node("a", default=["10.8.0.0/27"])
    held["spec"]["ipam"]["pools"]["requested"] = [{"pool": "default", "needed": {"ipv4-addrs": 40}}]
    pods = [c.pod(f"p{number}", "a", annotations={POOL_KEY: "none"}) for number in range(23)]
    snapshot = c.read(MULTI, c.pod_ip_pool("default", ["10.8.0.0/27"], 27), A, held, *pods)
    assert plan(through_a_file(snapshot), c.deployment(20)).count == 5


def test_the_agent_uses_65536_addresses_of_an_ipv6_block():
    six = {"cluster_pool_ipv6_cidr": "fd00:8::/63", "cluster_pool_ipv6_mask_size": "64"}
    config = cilium(ipam="cluster-pool", enable_ipv4="false", enable_ipv6="true", **six)
    snapshot = c.read(config, A, c.cilium_node("a", "fd00:8::/64"))
    assert status(snapshot).addresses.free_addresses == 2 * 65534 - 2


@pytest.mark.parametrize(
    ("settings", "ids"),
    [
        ({}, {"cilium-native-routing"}),
        ({"enable_ipv4_masquerade": "false"}, set()),
        (
            {"routing_mode": "tunnel", "encryption_strict_mode_cidr": "10.8.0.0/16"},
            {"cilium-strict-encryption"},
        ),
    ],
)
def test_doctor_follows_masquerading_and_the_older_name_of_strict_encryption(settings, ids):
    native = {"routing_mode": "native", "ipv4_native_routing_cidr": "10.8.0.0/16"}
    config = c.cluster_pool("10.8.0.0/16 10.9.0.0/16", **native | settings)
    snapshot = through_a_file(c.read(config, A, c.cilium_node("a", "10.8.0.0/24")))
    assert {id for id, _ in found(snapshot)} == ids
