import pytest

from elbowroom.api.clustercidr import ClusterCidr
from elbowroom.api.podrange import PodRange
from elbowroom.kube import meta
from elbowroom.kube.errors import BadInput
from elbowroom.reports.doctor import range_steps
from tests.support import traps as t
from tests.support.ranges import cluster_cidr, pod_range
from tests.support.snapshots import cilium, snapshot_of

TAKEN_OVER = [pod_range("first", "10.1.0.0/16 by 24"), t.kube_proxy("NodeCIDR"), t.services()]


def plan(cidr, *manifests, name="new", **options):
    snapshot = snapshot_of(range_steps.QUERIES, *manifests, live=True, **options)
    return range_steps.plan_range(snapshot, meta.convert(pod_range(name, cidr), PodRange))


def test_the_steps_for_a_stock_cluster_come_in_order():
    found = plan(
        "10.2.0.0/20 by 24",
        *t.stock_kubeadm(),
        t.masquerade("10.1.0.0/16"),
        t.policy({"cidr": "10.1.0.0/16"}),
    )
    assert (found.fits, found.count) == (False, 16)
    expected = [
        "elbowroom import controller-manager",
        "--allocate-node-cidrs=false",
        "`elbowroom crds | kubectl apply -f -`, and start `elbowroom operator",
        "net-conf.json to 10.0.0.0/14",
        "detectLocalMode: NodeCIDR",
        "nonMasqueradeCIDRs",
        "NetworkPolicy/default/web",
    ]
    for words, step in zip(expected, found.steps, strict=True):
        assert words in step
    assert "firewalls" in found.notes[-1]


def test_an_equal_range_needs_only_the_takeover():
    found = plan("10.1.0.0/16 by 24", *t.stock_kubeadm())
    assert (len(found.steps), found.count) == (2, 0)


def test_a_safe_range_fits():
    found = plan("10.0.0.0/15 by 24", *TAKEN_OVER)
    assert (found.fits, found.count, found.steps, found.unknown) == (True, 256, [], [])
    assert "shares addresses with PodRange/first" in found.notes[0]
    assert "61 addresses" in plan("10.2.0.0/16 by 26", *TAKEN_OVER, t.machine("a")).notes[0]


@pytest.mark.parametrize(
    ("cidr", "extra", "name", "words"),
    [
        ("10.96.0.0/16", [], "new", "Service range 10.96.0.0/12"),
        ("10.2.0.0/16", [t.machine("a", ip="10.2.0.9")], "new", "10.2.0.9 of node a"),
        ("10.2.0.0/16", [cilium()], "new", "ipam: kubernetes"),
        ("10.2.0.0/16", [t.cloud_controller("--allocate-node-cidrs")], "new", "-nodeipam"),
        ("10.2.0.0/16", [], "first", "rename"),
        ("10.2.0.0/16", [t.flannel("10.1.0.0/16")], "new", "delete all of flannel's pods"),
        (
            "10.2.0.0/16",
            [t.flannel("10.1.0.0/16"), t.machine("a", ip="10.3.0.9")],
            "new",
            "it would take in the address 10.3.0.9 of node a",
        ),
    ],
)
def test_one_thing_is_in_the_way(cidr, extra, name, words):
    found = plan(cidr, *TAKEN_OVER, *extra, name=name)
    [step] = found.steps
    assert found.fits is False
    assert words in step


def test_what_may_not_be_read_is_never_safe():
    found = plan("10.2.0.0/16", *TAKEN_OVER, forbidden=["configmaps"])
    assert (found.fits, found.reason) == (None, "configmaps is forbidden")


def test_a_cluster_cidr_for_node_ipam_controller_needs_no_takeover():
    snapshot = snapshot_of(range_steps.QUERIES, t.lease("nodeipam/node-ipam-controller"), live=True)

    def planned(**cidr):
        return range_steps.plan_range(
            snapshot, meta.convert(cluster_cidr("c", 8, **cidr), ClusterCidr)
        )

    found = planned(ipv4="10.2.0.0/20")
    assert found.summary == "ClusterCIDR c adds 16 blocks of /24, and needs no other change."
    with pytest.raises(BadInput, match="at most 16 bits"):
        planned(ipv6="fd00::/64")


def test_a_bad_range_is_refused():
    with pytest.raises(BadInput, match=r"PodRange new: spec\.ipv4\.nodeMaskSize"):
        plan("10.2.0.0/16 by 8")
