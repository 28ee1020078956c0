"""Settings that a real component refuses: a doctor error, and no more nodes in any report."""

import pytest

from elbowroom.ipam.model import cluster_network, controller_manager
from elbowroom.kube.objects.node import NODES
from elbowroom.reports import queries
from elbowroom.reports.doctor import diagnosis
from elbowroom.reports.plan.adding import add_nodes
from elbowroom.reports.snapshot import writing
from elbowroom.reports.status import status_report
from tests.support import traps as t
from tests.support.ranges import cluster_cidr, config_map, control_plane_pod, node, pod_range
from tests.support.snapshots import kubeadm, snapshot_of
from tests.support.waiting import eventually

V4, V6 = "--cluster-cidr=10.1.0.0/16", "--cluster-cidr=fd00::/48"
DUAL = "--cluster-cidr=10.1.0.0/16,fd00::/48"
# Flags, with our words and kube-controller-manager's for refusing them.
REFUSED = [
    (f"{V6} --node-cidr-mask-size=65", "must be 48 to 64", "size is too big"),
    ("--cluster-cidr=10.1.0.0/16,fd00::/47", "must be 47 to 63", "size is too big"),
    ("--cluster-cidr=10.1.0.0/16,fd00::/112", "must be 112 to 128", "mask size of cluster CIDR"),
    ("--cluster-cidr=10.1.0.0/16,10.2.0.0/16", "one CIDR of each family", "as dual stack"),
    ("--cluster-cidr=10.1.0.0/16,", "empty entry", "invalid CIDR"),
    ("", "is not set", "invalid CIDR"),
    (f"{DUAL} --node-cidr-mask-size=24", "not for two families", "not allowed with dual-stack"),
    (f"{V4} --node-cidr-mask-size=24 --node-cidr-mask-size-ipv4=24", "both", "is not allowed if"),
    (f"{V4} --node-cidr-mask-size-ipv6=64", "no CIDR of that family", "single-stack IPv4"),
    (f"{V4} --service-cluster-ip-range=10.2.0.0/16,10.3.0.0/16", "--service", "not dualstack"),
    (f"{V4} --cidr-allocator-type=Range", "is not RangeAllocator", "ipam Range is not available"),
    (f"{V4} --cidr-allocator-type=CloudAllocator", "removed", "is not available"),
]
ACCEPTED = [f"{V6} --node-cidr-mask-size=64", "--cluster-cidr=10.0.0.0/8 --node-cidr-mask-size=28"]
RANGE = pod_range("r", "10.1.0.0/16 by 24")


def manager(flags, version="v1.34.1"):
    pod = control_plane_pod("kube-controller-manager", "--allocate-node-cidrs", *flags.split())
    pod["spec"]["containers"][0]["image"] = f"example.test/kube-controller-manager:{version}"
    return pod


def net_conf(text):
    return config_map("kube-flannel", "kube-flannel-cfg", {"net-conf.json": text})


def seen(*manifests):
    return snapshot_of(queries.QUERIES, t.machine("a"), t.services(), *manifests, live=True)


@pytest.mark.parametrize(
    ("manifests", "words"),
    [
        *(([manager(flags)], words) for flags, words, _ in REFUSED),
        ([kubeadm("networking: {podSubnet: 10.1.0.0/25}")], "must be 25 to 32"),
        ([RANGE, net_conf("Network: 10.1.0.0/16")], "not a JSON object"),
        ([RANGE, net_conf('{"Network": "10.1.0.0/16",}')], "not a JSON object"),
        ([RANGE, net_conf("{}")], "no Network"),
        ([RANGE, t.flannel("10.1.0.0/16,10.2.0.0/16")], "is not one CIDR"),
        ([RANGE, t.flannel("fd00::/48")], "IPv4 only"),
        ([RANGE, t.flannel("10.1.0.0/16", EnableIPv6="true")], "EnableIPv6"),
        ([RANGE, t.flannel("10.1.0.0/16", Backend={"Type": "hostgw"})], "host-gw"),
        ([RANGE, t.kube_proxy(cidr="10.1.0.0/16,10.2.0.0/16")], "one CIDR of each family"),
        ([manager(V4), t.kube_proxy("nodeCIDR")], "is not one of"),
        ([RANGE, t.workload("DaemonSet", "kube-proxy", "--cluster-cidr=10.1.0.0")], "not a CIDR"),
    ],
)
def test_every_report_names_the_rejected_setting(manifests, words):
    snapshot = seen(*manifests)
    [finding] = [x for x in diagnosis.diagnose(snapshot).findings if x.severity == "error"]
    assert (finding.id, words in finding.message) == ("setting-rejected", True)
    more, plan = status_report.status(snapshot).more_nodes, add_nodes(snapshot, 1, None)
    assert (more.count, plan.count, plan.fits) == (0, 0, False)
    assert words in more.reason
    assert plan.fix == f"{finding.object}: {finding.fix}"
    assert cluster_network.network_of(snapshot).broken is None
    saved = snapshot_of(queries.QUERIES, *writing.items_of(snapshot, queries.QUERIES))
    assert finding in diagnosis.diagnose(saved).findings


@pytest.mark.parametrize(
    ("manifests", "known"),
    [
        *(([manager(flags)], True) for flags in ACCEPTED),
        ([manager("--cluster-cidr=$(POD_CIDR)")], False),
        ([manager("--cluster-cidr=***HIDDEN***/16")], False),
        ([manager(f"{V4} --cidr-allocator-type=CloudAllocator", "v1.27.3")], False),
        ([RANGE, manager(f"{V6} --node-cidr-mask-size=96 --controllers=*,-nodeipam")], True),
        ([RANGE, t.flannel("10.1.0.0/16", Backend={"type": "Host-GW"}, SubnetLen=31)], True),
        ([RANGE, t.kube_proxy("NodeCIDR", "10.1.0.0/16,10.2.0.0/16")], True),
    ],
)
def test_what_is_accepted_or_cannot_be_judged_is_no_error(manifests, known):
    snapshot = seen(*manifests)
    assert [x for x in diagnosis.diagnose(snapshot).findings if x.severity == "error"] == []
    count = status_report.status(snapshot).more_nodes.count
    assert count > 0 if known else count is None


def test_only_node_ipam_controller_limits_the_blocks_of_a_cluster_cidr():
    wide = cluster_cidr("c", 8, ipv6="fd00::/103")
    assert status_report.status(seen(wide)).addresses.free_blocks == 2**17
    theirs = seen(wide, control_plane_pod("node-ipam-controller"))
    assert status_report.status(theirs).more_nodes.count == 0
    assert "range-invalid" in [each.id for each in diagnosis.diagnose(theirs).findings]


@pytest.mark.e2e
@pytest.mark.parametrize(
    ("flags", "error"), [*((x, y) for x, _, y in REFUSED), *((x, None) for x in ACCEPTED)]
)
async def test_the_real_controller_manager_agrees(cluster, flags, error):
    [settings] = controller_manager.settings_of(snapshot_of(queries.QUERIES, manager(flags)))
    assert bool(controller_manager.rejection(settings)) == bool(error)
    plane, words = cluster.plane, ["--allocate-node-cidrs", *flags.split()]
    process = plane.start_controller_manager("--controllers=nodeipam", *words)
    try:
        if error:
            await eventually(lambda: process.exit_code)
            assert error in process.log.read_text().splitlines()[-1]
        else:
            await cluster.create(NODES, node("a"))
            await cluster.until(NODES, "a", lambda found: found.pod_cidrs)
    finally:
        plane.processes.pop("kube-controller-manager").kill()
