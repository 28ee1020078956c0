"""Calico's less common settings: tunnel pools, WireGuard, manual pools and the Tigera operator."""

import pytest

from elbowroom.kube import documents
from elbowroom.reports.plan import adding
from elbowroom.reports.status.status_report import status
from tests.reports.plan.planning import plan
from tests.support import cni_pools as c
from tests.support.address_reports import findings, through_a_file
from tests.support.snapshots import thing

A = c.node("a", "192.168.1.1")
POOL = c.ip_pool("pods", "10.8.0.0/24", vxlanMode="Always", natOutgoing=True)
HELD = c.block("10.8.0.0/26", "a", 10)
POOLS_KEY = "cni.projectcalico.org/ipv4pools"


def installation(name="default", **spec):
    return thing("operator.tigera.io/v1", "Installation", name, spec=spec)


def entries(*pools):
    return installation(calicoNetwork={"ipPools": list(pools)})


@pytest.mark.parametrize(("strict", "nodes"), [(False, 7), (True, 1)])
def test_a_pool_for_tunnels_limits_the_nodes_and_gets_the_fix(strict, nodes):
    pods = c.ip_pool("pods", "10.8.0.0/16", vxlanMode="Always", allowedUses=["Workload"])
    tunnels = c.ip_pool("tunnels", "10.9.0.0/29", 30, vxlanMode="Always", allowedUses=["Tunnel"])
    state = c.CALICO, A, pods, tunnels, HELD, c.block("10.9.0.0/30", "a", 1), c.ipam_config(strict)
    assert status(c.read(*state)).more_nodes.count == nodes
    report = adding.add_nodes(c.read(*state), 9, None)
    [manifest] = documents.parse(report.fix.encode())
    assert (report.count, manifest["spec"]["allowedUses"]) == (nodes, ["Tunnel"])
    assert adding.add_nodes(c.read(*state, manifest), 9, None).fits


def test_the_pools_for_pods_and_for_tunnels_get_different_cidrs():
    pods = c.ip_pool("pods", "10.8.0.0/26", allowedUses=["Workload"])
    tunnels = c.ip_pool("tunnels", "10.9.0.0/26", vxlanMode="Always", allowedUses=["Tunnel"])
    state = c.CALICO, A, pods, tunnels, HELD, c.block("10.9.0.0/26", "a", 1), c.ipam_config(True)
    added = documents.parse(adding.add_nodes(c.read(*state), 2, None).fix.encode())
    assert len(added) == 2 and adding.add_nodes(c.read(*state, *added), 2, None).fits


def test_wireguard_takes_an_address_of_each_new_node():
    encrypting = c.node("a")
    encrypting["metadata"]["annotations"] = {
        "projectcalico.org/IPv4WireguardInterfaceAddr": "10.8.0.1"
    }
    state = c.CALICO, c.ip_pool("pods", "10.8.0.0/26"), c.block("10.8.0.0/26", "a", 63)
    assert status(c.read(A, *state)).more_nodes.count == 1
    assert status(through_a_file(c.read(encrypting, *state))).more_nodes.count == 0


def test_pods_in_another_pool_do_not_change_the_nodes_that_fit():
    manual = c.ip_pool("manual", "10.9.0.0/24", assignmentMode="Manual")
    alone = status(c.read(c.CALICO, A, POOL, HELD)).more_nodes.count
    busy = c.read(c.CALICO, A, POOL, HELD, manual, c.block("10.9.0.0/26", "a", 64))
    assert status(busy).more_nodes.count == alone == 25


def test_nodes_fit_where_every_pod_names_its_pool():
    snapshot = c.read(c.CALICO, A, c.ip_pool("pods", "10.8.0.0/24", assignmentMode="Manual"), HELD)
    assert status(snapshot).more_nodes.count == 25
    assert plan(snapshot, c.deployment(1)).count == 0


@pytest.mark.parametrize(
    ("text", "fits"),
    [
        ("null", True),
        ('["tunnels", "pods"]', True),
        ('["tunnels"]', False),
        ('["pods", "off"]', False),
    ],
)
def test_an_annotation_may_name_an_enabled_pool_that_is_not_for_pods(text, fits):
    tunnels = c.ip_pool("tunnels", "10.9.0.0/26", allowedUses=["Tunnel"])
    snapshot = c.read(c.CALICO, A, POOL, tunnels, c.ip_pool("off", "10.7.0.0/26", disabled=True))
    assert plan(snapshot, c.deployment(1, annotations={POOLS_KEY: text})).fits is fits


def test_the_fix_copies_a_pool_that_had_pods():
    balancers = c.ip_pool("balancers", "10.9.0.0/26", allowedUses=["LoadBalancer"])
    off = POOL | {"spec": POOL["spec"] | {"disabled": True}}
    [change] = plan(c.read(c.CALICO, A, balancers, off, HELD), c.deployment(1)).changes
    assert change.body["spec"].items() >= {"vxlanMode": "Always", "natOutgoing": True}.items()


def test_the_operator_turns_on_the_families_of_the_enabled_pools():
    four, six = {"cidr": "10.8.0.0/24"}, {"cidr": "fd00:8::/125"}
    off = c.ip_pool("six", six["cidr"], 125, disabled=True)
    assert plan(c.read(A, entries(four, six), POOL, off), c.deployment(20)).count == 20
    on = c.ip_pool("six", six["cidr"], 125)
    assert plan(c.read(A, entries(four), POOL, on), c.deployment(20)).count == 8


def test_an_overlay_changes_only_the_settings_that_it_has():
    host_local = {"type": "Calico", "ipam": {"type": "HostLocal"}}
    for default, overlay in (({"cni": host_local}, {}), ({}, {"cni": host_local})):
        snapshot = c.read(A, POOL, installation(**default), installation("overlay", **overlay))
        assert status(snapshot).addresses.ipam is None


@pytest.mark.parametrize(("entry", "kind"), [({"name": "pods"}, "Installation"), ({}, "IPPool")])
def test_the_operators_pool_is_known_without_its_label_by_a_named_entry(entry, kind):
    snapshot = c.read(A, entries(entry | {"cidr": "10.8.0.0/24"}), POOL, HELD)
    report = adding.add_nodes(snapshot, 99, None)
    assert report.changes[0].kind == kind
    assert ("tigerastatus apiserver" in report.fix) is bool(entry)


def test_an_address_is_leaked_by_a_pod_that_moved_and_not_by_a_stopped_vm():
    held = c.block("10.8.0.0/26", "a", 2)
    held["spec"]["attributes"][0]["secondary"]["vmi-name"] = "vm"
    moved = c.pod("10-8-0-0-26-1", "b")
    snapshot = through_a_file(c.read(c.CALICO, A, c.node("b"), POOL, held, moved))
    [finding] = findings(snapshot, "address-of-missing-pod")
    assert finding.message.endswith(": 10.8.0.1 of default/10-8-0-0-26-1")
    assert finding.fix.index("migrate lock") < finding.fix.index("ipam check")
