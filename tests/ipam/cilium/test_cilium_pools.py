"""Small states of Cilium. test_against_operator.py checks the blocks against its operator."""

import pytest

from elbowroom.reports.plan import adding
from elbowroom.reports.status.status_report import status
from tests.reports.plan.planning import plan
from tests.support import cni_pools as c
from tests.support.address_reports import findings, found, through_a_file, why_of
from tests.support.ranges import config_map
from tests.support.snapshots import cilium, thing

A, B = c.node("a", "192.168.1.1"), c.node("b", "192.168.1.2")
HELD = c.cilium_node("a", "10.8.0.0/24"), c.cilium_node("b", "10.8.1.0/24")
MULTI = cilium(ipam="multi-pool")
DEFAULT = c.pod_ip_pool("default", ["10.8.0.0/26"], 27)
IN_DEFAULT = c.cilium_node("a", default=["10.8.0.0/27"])


def test_a_cluster_pool_counts_the_blocks_of_all_its_cidrs():
    pods = c.pod("web", "a"), c.pod("done", "a", "Succeeded"), c.pod("host", "a", hostNetwork=True)
    snapshot = c.read(c.cluster_pool("10.8.0.0/23 10.9.0.0/22"), A, B, *HELD, *pods)
    for each in (snapshot, through_a_file(snapshot)):
        report = status(each)
        assert report.summary == "4 more nodes fit before pod addresses run out."
        addresses = report.addresses
        assert (addresses.ipam, addresses.used_blocks, addresses.free_blocks) == ("cilium", 2, 4)
        assert addresses.ranges[0].free_addresses == 6 * 254 - 5


def test_the_family_with_fewer_blocks_is_the_wall_and_gets_the_fix():
    six = {"enable_ipv6": "true", "cluster_pool_ipv6_cidr": "fd00:8::/111"}
    held = c.cilium_node("a", "10.8.0.0/24", "fd00:8::/112")
    report = adding.add_nodes(c.read(c.cluster_pool("10.8.0.0/16", **six), A, held), 3, None)
    [change] = report.changes
    assert (report.count, list(change.body["data"])) == (1, ["cluster-pool-ipv6-cidr"])
    assert "clusterPoolIPv6PodCIDRList={fd00:8::/111," in report.fix


def test_the_fix_appends_a_cidr_inside_the_native_routing_range_or_widens_that():
    def fix(native):
        config = c.cluster_pool(
            "10.8.0.0/23", routing_mode="native", ipv4_native_routing_cidr=native
        )
        return adding.add_nodes(c.read(config, A, B, *HELD), 2, None)

    report = fix("10.8.0.0/16")
    assert report.changes[0].body == {"data": {"cluster-pool-ipv4-cidr": "10.8.0.0/23 10.8.2.0/23"}}
    assert report.fix.endswith("kubectl rollout restart deployment/cilium-operator -n kube-system")
    assert report.steps == []
    assert "to 10.8.0.0/22" in fix("10.8.0.0/23").steps[0]


def test_no_node_fits_until_the_operator_has_read_a_new_cidr():
    refused = c.cilium_node("new", error="allocator full")
    state = A, B, c.node("new"), *HELD, refused
    assert status(c.read(c.cluster_pool("10.8.0.0/23"), *state)).addresses.blocked_nodes == 1
    snapshot = c.read(c.cluster_pool("10.8.0.0/23 10.9.0.0/16"), *state)
    assert status(snapshot).more_nodes.count == 0
    assert why_of(snapshot, "node/new").fix.startswith("kubectl rollout restart")


def test_a_node_of_a_cluster_pool_never_gets_a_second_block():
    state = c.cluster_pool("10.8.0.0/16", 28), A, c.cilium_node("a", "10.8.0.0/28")
    assert plan(c.read(*state), c.deployment(20)).count == 12
    assert found(c.read(*state)) == {("block-too-small", "ConfigMap/kube-system/cilium-config")}
    running = [c.pod(f"p{number}", "a") for number in range(12)]
    last = c.pod("last", "a", "Pending")
    assert why_of(c.read(*state, *running[1:], last), "last").wall is None
    assert why_of(c.read(*state, *running, last), "last").wall == "addresses"


def test_a_node_of_a_multi_pool_gets_more_blocks_and_the_fix_adds_a_cidr():
    report = plan(c.read(MULTI, DEFAULT, A, IN_DEFAULT), c.deployment(70))
    assert (report.count, report.wall) == (58, "addresses")
    cidrs = report.changes[0].body["spec"]["ipv4"]["cidrs"]
    wider = c.pod_ip_pool("default", cidrs, 27)
    assert cidrs[0] == "10.8.0.0/26"
    assert plan(c.read(MULTI, wider, A, IN_DEFAULT), c.deployment(70)).fits


def test_a_node_that_asks_ahead_takes_the_block_that_another_would_need():
    on_a = c.deployment(23, nodeSelector={"kubernetes.io/hostname": "a"})
    on_b = c.deployment(1, "other", nodeSelector={"kubernetes.io/hostname": "b"})
    on_a["spec"]["template"]["spec"]["priority"] = 1
    state = DEFAULT, A, B, IN_DEFAULT
    assert not plan(c.read(MULTI, *state), on_a, on_b).fits
    never = cilium(ipam="multi-pool", ipam_multi_pool_pre_allocation="default=0")
    assert plan(c.read(never, *state), on_a, on_b).fits


@pytest.mark.parametrize(
    ("namespace", "annotations", "count"),
    [
        ("default", {"ipam.cilium.io/ip-pool": "small"}, 6),
        ("named", {}, 6),
        ("named", {"ipam.cilium.io/ipv4-pool": "default"}, 20),
        ("blue", {}, 6),
        ("default", {"ipam.cilium.io/ip-pool": "none"}, 0),
        ("default", {"ipam.cilium.io/require-pool-match": "true"}, 0),
    ],
)
def test_annotations_and_selectors_choose_the_pool(namespace, annotations, count):
    small = c.pod_ip_pool(
        "small", ["10.9.0.0/29"], 29, namespaceSelector={"matchLabels": {"team": "blue"}}
    )
    named = thing(
        "v1", "Namespace", "named", metadata={"annotations": {"ipam.cilium.io/ip-pool": "small"}}
    )
    blue = thing("v1", "Namespace", "blue", metadata={"labels": {"team": "blue"}})
    snapshot = through_a_file(c.read(MULTI, DEFAULT, small, named, blue, A, IN_DEFAULT))
    assert plan(snapshot, c.deployment(20, namespace, annotations=annotations)).count == count


@pytest.mark.parametrize(
    ("manifests", "reason"),
    [
        ((cilium(ipam="eni"), *HELD), "Cilium with ipam: eni"),
        ((c.cluster_pool("10.8.0.0/16"),), "no CiliumNode"),
        ((cilium(), *HELD), "has no cluster-pool-ipv4-cidr"),
        ((c.cluster_pool("10.8.0.0/16 10.8.0.0/20"), *HELD), "overlap"),
        ((c.cluster_pool("10.8.0.0/25"), *HELD), "cannot split"),
        ((c.cluster_pool("***HIDDEN***/16"), *HELD), "cannot be read"),
        ((MULTI, IN_DEFAULT), "no CiliumPodIPPool in cilium.io/v2alpha1"),
    ],
)
def test_what_cannot_be_counted_is_unknown_with_the_reason(manifests, reason):
    report = status(c.read(A, B, *manifests))
    assert report.more_nodes.count is None and reason in report.addresses.reason


def test_a_tenants_config_map_changes_nothing():
    state = c.cluster_pool("10.8.0.0/22"), A, B, *HELD
    tenants = config_map("aaa", "cilium-config", {"ipam": "multi-pool"})
    assert status(c.read(tenants, *state)).addresses == status(c.read(*state)).addresses


def test_doctor_finds_nothing_in_a_sound_cluster_and_each_fault_in_another():
    assert findings(c.read(c.cluster_pool("10.8.0.0/16"), A, B, *HELD)) == []
    config = c.cluster_pool(
        "10.8.0.0/16 192.168.0.0/16",
        routing_mode="native",
        ipv4_native_routing_cidr="10.8.0.0/16",
        encryption_strict_egress_cidr="10.8.0.0/16",
    )
    held = HELD[0], c.cilium_node("b", "10.8.0.0/24"), c.cilium_node("gone", "10.8.2.0/24")
    where = "ConfigMap/kube-system/cilium-config"
    assert found(c.read(config, A, B, *held)) == {
        ("block-of-missing-node", "CiliumNode/gone"),
        ("cilium-native-routing", where),
        ("cilium-strict-encryption", where),
        ("overlapping-blocks", "Node/b"),
        ("range-overlaps-machines", where),
    }
    inner = c.pod_ip_pool("inner", ["10.8.0.32/27"], 27)
    assert found(c.read(MULTI, DEFAULT, inner, A, IN_DEFAULT)) == {
        ("overlapping-pools", "CiliumPodIPPool/inner")
    }
