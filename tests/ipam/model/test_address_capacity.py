import pytest

from elbowroom.ipam.model import address_capacity
from tests.support.ranges import cluster_cidr, control_plane_pod, node, pod_range
from tests.support.snapshots import calico, cilium, kubeadm, snapshot_of, thing


def capacity_from(*manifests, **options):
    return address_capacity.capacity_of(
        snapshot_of(address_capacity.QUERIES, *manifests, **options)
    )


def manager(flags):
    return control_plane_pod("kube-controller-manager", "--allocate-node-cidrs", *flags.split())


def installation(**spec):
    return thing("operator.tigera.io/v1", "Installation", "default", spec=spec)


@pytest.mark.parametrize(
    ("source", "free"),
    [
        (manager("--cluster-cidr=10.1.0.0/20"), 15),
        (manager("--cluster-cidr=10.1.0.0/20 --node-cidr-mask-size=26"), 60),
        (manager("--cluster-cidr 10.1.0.0/20 --node-cidr-mask-size-ipv4 25"), 30),
        (manager("--cluster-cidr=fd00::/61,10.1.0.0/20"), 8),
        (manager("--cluster-cidr=10.1.0.0/20,fd00::/62 --node-cidr-mask-size-ipv6=78"), 15),
        (kubeadm("networking: {podSubnet: 10.1.0.0/20, serviceSubnet: 10.1.8.0/21}"), 7),
        (
            kubeadm(
                "networking: {podSubnet: 10.1.0.0/20}\n"
                "controllerManager: {extraArgs: [{name: node-cidr-mask-size, value: '23'}]}"
            ),
            7,
        ),
    ],
)
def test_the_built_in_allocator(source, free):
    found = capacity_from(
        source, node("a", "10.1.0.0/23" if "23" in str(source) else "10.1.0.0/24")
    )
    assert (found.source, found.unknown) == ("BuiltIn", None)
    assert found.allocator.total_free_blocks() == free
    assert [effective.warnings for effective in found.allocator.effective_ranges.values()] == [()]


def test_a_range_counts_only_while_its_allocator_gives_from_it():
    ours, theirs = pod_range("r", "10.2.0.0/22 by 24"), cluster_cidr("c", 8, ipv4="10.3.0.0/23")
    upstream = control_plane_pod("node-ipam-controller")
    for manifests, source, free in [
        ((ours, theirs), "PodRange", 6),
        ((ours, manager("--cluster-cidr=10.1.0.0/20")), "BuiltIn", 16),
        ((ours, manager("--cluster-cidr=10.1.0.0/20 --controllers=*,-nodeipam")), "PodRange", 4),
        ((theirs, upstream), "ClusterCIDR", 2),
    ]:
        found = capacity_from(*manifests)
        assert (found.source, found.allocator.total_free_blocks()) == (source, free)


@pytest.mark.parametrize(
    ("plugin", "ignores"),
    [
        (cilium(), True),
        (cilium(ipam="kubernetes"), False),
        (cilium(ipam="cluster-pool", cni_chaining_mode="flannel"), False),
        (calico({"type": "calico-ipam"}), True),
        (calico({"type": "host-local", "subnet": "usePodCidr"}), False),
        (installation(), True),
        (installation(cni={"type": "Calico", "ipam": {"type": "HostLocal"}}), False),
        (thing("apps/v1", "DaemonSet", "kube-system/weave-net"), True),
    ],
)
def test_a_cni_with_addresses_of_its_own(plugin, ignores):
    found = capacity_from(node("a"), plugin, manager("--cluster-cidr=10.1.0.0/20"))
    assert (found.cni_ignores_blocks, bool(found.unknown)) == (ignores, ignores)


def test_unknown_capacity_has_a_reason():
    assert "no built-in allocator" in capacity_from(node("a")).unknown
    assert "pods is forbidden" in capacity_from(node("a"), forbidden=["pods"]).unknown
    assert "is not a CIDR" in capacity_from(node("a"), manager("--cluster-cidr=$(CIDR)")).unknown
    stock = manager("--cluster-cidr=10.1.0.0/20")
    assert "nodes is forbidden" in capacity_from(stock, forbidden=["nodes"]).unknown
    assert capacity_from(node("a"), stock, forbidden=["podranges"]).unknown is None


def test_everything_in_use_is_known():
    found = capacity_from(
        kubeadm("networking: {podSubnet: 10.1.0.0/16, serviceSubnet: 10.2.0.0/16}"),
        pod_range("r", "10.3.0.0/16", disabled=True),
        node("a", "10.4.0.0/24", ip="10.5.0.1"),
        cilium(cluster_pool_ipv4_cidr="10.6.0.0/16 10.7.0.0/16"),
        thing("crd.projectcalico.org/v1", "IPPool", "p", spec={"cidr": "10.8.0.0/16"}),
    )
    assert [block.start >> 16 & 255 for block in sorted(found.known)] == [1, 2, 3, 4, 5, 6, 7, 8]
