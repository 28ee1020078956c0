from datetime import UTC, datetime, timedelta

import pytest

from elbowroom.cluster.snapshot import Snapshot
from elbowroom.cluster.trust import DEFAULT_TRUST
from elbowroom.ipam.model import cluster_network
from elbowroom.kube import meta
from elbowroom.kube.cidr import IPV4, IPV6, parse_list
from tests.support.ranges import config_map, control_plane_pod

NOW = datetime(2026, 1, 1, tzinfo=UTC)
MANAGER = "kube-controller-manager"


def network_from(*manifests, **options):
    snapshot = Snapshot(NOW, trust=DEFAULT_TRUST.including(["old", "new"]))
    for query in cluster_network.QUERIES:
        of_kind = (x for x in manifests if x["kind"] == query.resource.kind)
        items = (meta.convert(x, query.resource.type) for x in of_kind)
        snapshot[query] = (
            x for x in items if query.covers(x.metadata.namespace, x.name) and query.keeps(x)
        )
    return cluster_network.network_of(snapshot, **options)


def other_allocators(*manifests, **options):
    hazards = network_from(*manifests, **options).hazards
    return [each.message for each in hazards if each.reason == "AnotherAllocator"]


def kubeadm(text):
    return config_map("kube-system", "kubeadm-config", {"ClusterConfiguration": text})


def lease(namespace, name, age, led_for=0):
    renewed = NOW - timedelta(seconds=age)
    spec = {"holderIdentity": "x", "leaseDurationSeconds": 15, "renewTime": renewed}
    spec["acquireTime"] = renewed - timedelta(seconds=led_for)
    names = {
        "name": name,
        "namespace": namespace,
        "annotations": {"elbowroom.dev/parts": "addresses"},
    }
    return {"kind": "Lease", "metadata": names, "spec": spec}


@pytest.mark.parametrize(
    ("flags", "allocates"),
    [
        (["--allocate-node-cidrs=true"], True),
        (["--allocate-node-cidrs", "--cluster-cidr", "10.0.0.0/8"], True),
        (["--allocate-node-cidrs=true --controllers=*,bootstrapsigner"], True),
        (["--allocate-node-cidrs=true", "--controllers=nodeipam"], True),
        (["--allocate-node-cidrs=true", "--allocate-node-cidrs=false"], False),
        (["--allocate-node-cidrs=true", "--controllers=*,-nodeipam"], False),
        (["--allocate-node-cidrs=true", "--controllers", "*,-node-ipam-controller"], False),
        (["--allocate-node-cidrs=true", "--controllers=deployment"], False),
        (["--cluster-cidr=10.0.0.0/8"], False),
    ],
)
def test_controller_manager_flags(flags, allocates):
    assert bool(other_allocators(control_plane_pod(MANAGER, *flags))) == allocates


def test_a_finished_pod_is_not_an_allocator():
    pod = control_plane_pod(MANAGER, "--allocate-node-cidrs") | {"status": {"phase": "Failed"}}
    assert not other_allocators(pod)


@pytest.mark.parametrize(
    ("extra", "allocates"),
    [
        ("{}", True),
        ("{allocate-node-cidrs: 'false'}", False),
        ("[{name: allocate-node-cidrs, value: 'false'}]", False),
    ],
)
def test_kubeadm_config_is_used_when_no_pod_is_seen(extra, allocates):
    config = kubeadm(
        f"networking: {{podSubnet: 10.0.0.0/8}}\ncontrollerManager: {{extraArgs: {extra}}}"
    )
    assert bool(other_allocators(config)) == allocates


def test_kubeadm_only_warns_once_the_pods_have_stopped_allocating():
    found = network_from(
        kubeadm("networking: {podSubnet: 10.0.0.0/8}"),
        control_plane_pod(MANAGER, "--allocate-node-cidrs=false"),
    )
    assert not found.hazards
    assert [each.reason for each in found.warnings] == ["KubeadmWouldAllocate"]


def test_a_cloud_controller_only_warns():
    found = network_from(
        control_plane_pod("cloud-controller-manager", "--allocate-node-cidrs=true")
    )
    assert not found.hazards
    assert [each.reason for each in found.warnings] == ["CloudMayAllocate"]


def test_upstreams_lease_counts_only_while_it_is_renewed():
    assert (
        "nodeipam/node-ipam-controller"
        in other_allocators(lease("nodeipam", "node-ipam-controller", 3))[0]
    )
    assert not other_allocators(lease("nodeipam", "node-ipam-controller", 60))
    assert not other_allocators(lease("nodeipam", "node-ipam-controller", -60))


def test_of_two_operators_the_newer_gives_way():
    leases = lease("old", "elbowroom", 1, led_for=500), lease("new", "elbowroom", 1)
    assert not other_allocators(*leases, own_namespace="old")
    assert "old/elbowroom" in other_allocators(*leases, own_namespace="new")[0]


def test_the_service_range_of_a_server_without_service_cidrs():
    server = control_plane_pod(
        "kube-apiserver", "--service-cluster-ip-range=10.96.0.0/12,fd00::/108"
    )
    for source in (server, kubeadm("networking: {serviceSubnet: '10.96.0.0/12,fd00::/108'}")):
        found = network_from(source, own_namespace="ours")
        assert sorted(map(str, found.service_ranges)) == ["10.96.0.0/12", "fd00::/108"]
        assert not found.hazards
    assert [each.reason for each in network_from(own_namespace="ours").hazards] == [
        "ServiceRangeUnknown"
    ]


SIX_FIRST, FOUR_FIRST = "fd00::/108,10.96.0.0/12", "10.96.0.0/12,fd00::/108"


def service_cidr(name, cidrs):
    return {"kind": "ServiceCIDR", "metadata": {"name": name}, "spec": {"cidrs": cidrs.split(",")}}


def in_default(manifest):
    return manifest | {"metadata": manifest["metadata"] | {"namespace": "default"}}


@pytest.mark.parametrize(
    ("manifests", "flag", "first"),
    [
        ([], "", IPV4),
        ([], SIX_FIRST, IPV6),
        ([service_cidr("a", FOUR_FIRST), service_cidr("kubernetes", SIX_FIRST)], FOUR_FIRST, IPV6),
        (
            [control_plane_pod("kube-apiserver", f"--service-cluster-ip-range={SIX_FIRST}")],
            "",
            IPV6,
        ),
        ([kubeadm(f"networking: {{serviceSubnet: '{SIX_FIRST}'}}")], "", IPV6),
        ([kubeadm("networking: {podSubnet: 'fd01::/56,10.1.0.0/16'}")], FOUR_FIRST, IPV6),
        ([control_plane_pod(MANAGER, "--cluster-cidr=10.1.0.0/16,fd01::/56")], SIX_FIRST, IPV4),
        ([control_plane_pod(MANAGER)], SIX_FIRST, IPV6),
        ([in_default(control_plane_pod(MANAGER, "--cluster-cidr=fd01::/56"))], FOUR_FIRST, IPV4),
    ],
)
def test_the_order_of_families(manifests, flag, first):
    found = network_from(*manifests, service_ranges=parse_list(flag), own_namespace="ours")
    assert found.first_family == first


@pytest.mark.parametrize("text", ["", "{", "- a", "a: [", "Network: 7", '{"Network": "nonsense"}'])
def test_a_malformed_configuration_is_no_evidence(text):
    found = network_from(
        config_map("kube-flannel", "kube-flannel-cfg", {"net-conf.json": text}), kubeadm(text)
    )
    assert (found.hazards, found.flannel_networks) == ((), ())
