"""The scenarios of the pull request that proposes a fix for scaling with external nodes.

Each fault is first shown with CKS alone, and then shown not to happen through us.
"""

import re

import pytest

from elbowroom.cloudstack.cks.audit import audit
from elbowroom.cloudstack.errors import CloudError
from elbowroom.kube.errors import ConditionError
from elbowroom.sandbox.cloud import seed
from tests.support.cks import ROLLS_BACK, CksBench
from tests.support.cloud import ANYWHERE


async def assert_conflict(bench, size, ports=""):
    with pytest.raises(CloudError, match="unable to update network rules"):
        await bench.stock_scale(size)
    assert re.match(f"Failed to provision firewall rules for SSH.*{ports}", bench.cluster["_log"])


@pytest.fixture(params=["patched CKS", "us on unpatched CKS", "us on patched CKS"])
def cured(request):
    """Makes a cluster, and a way to scale it that should be free of the faults."""

    def make(**shape):
        bench = CksBench(cks_patched="unpatched" not in request.param, **shape)

        async def scale(workers=None, remove=()):
            if request.param.startswith("us"):
                await bench.scale(workers, remove, set_aside=True)
            else:
                size = workers and workers + len(bench.names("external"))
                await bench.stock_scale(size, remove)

        return bench, scale

    return make


def delete_rules_on(bench, port):
    for rule in bench.state.where("firewallrule", startport=port):
        bench.state.remove("firewallrule", rule)
    for rule in bench.state.where("portforwardingrule", publicport=str(port)):
        bench.state.remove("portforwardingrule", rule)


def make_newest(bench, port):
    [rule] = bench.state.where("firewallrule", startport=port)
    table = bench.state.tables["firewallrule"]
    table[rule["id"]] = table.pop(rule["id"])


async def live(steps):
    """The live run, which was on 4.23, up to one of its three steps."""
    bench = CksBench(**ROLLS_BACK)
    await assert_conflict(bench, 3, "2222-2224.*2224-2224")
    if steps > 1:
        delete_rules_on(bench, 2224)
        await bench.stock_scale(3)
    if steps > 2:
        await bench.stock_scale(remove=bench.names("worker")[:1])
    return bench


async def test_live_1_a_scale_up_leaves_only_the_external_nodes_rules():
    bench = await live(1)
    assert bench.forwards() == [(2224, "ext-1")]
    assert bench.firewalls() == [(2224, 2224, ANYWHERE), (6443, 6443, ANYWHERE)]
    assert bench.cluster["state"] == "Running"
    report = audit(await bench.service().view())
    down = ["not forwarded", "firewall closed"]
    assert [(x.port, x.faults) for x in report.ports] == [(2222, down), (2223, down), (2224, [])]
    await bench.service().repair()
    bench.assert_right()


async def test_live_2_it_succeeds_once_the_external_nodes_rules_are_deleted():
    bench = await live(2)
    bench.assert_right()
    assert bench.forwards()[-1] == (2225, "ext-1")
    assert not audit(await bench.service().view()).all_faults


async def test_live_3_removing_the_first_worker_swaps_ports_and_breaks_the_next_scale():
    bench = await live(3)
    [worker] = bench.names("worker")
    assert bench.forwards()[1:] == [(2223, "ext-1"), (2224, worker), (2225, "ext-1")]
    report = audit(await bench.service().view())
    assert [(x.port, x.expected, x.actual, x.faults) for x in report.ports[1:]] == [
        (2223, worker, ["ext-1"], ["wrong node"]),
        (2224, "ext-1", [worker], ["wrong node"]),
        (2225, None, ["ext-1"], ["stale forwarding rule", "stale firewall rule"]),
    ]
    await assert_conflict(bench, 3, "which has 2222-2223")
    assert 2225 not in [first for first, _, _ in bench.firewalls()]
    await bench.service().repair()
    bench.assert_right()


@pytest.mark.parametrize("steps", [1, 2, 3])
async def test_we_can_scale_from_wherever_the_live_session_stood(steps):
    bench = await live(steps)
    await bench.scale(3)
    bench.assert_right()
    assert len(bench.names("worker")) == 3


async def test_a_stock_scale_down_leaves_the_external_nodes_old_port_open():
    bench = CksBench(workers=2)
    await bench.stock_scale(remove=bench.names("worker")[1:])
    assert bench.forwards()[-2:] == [(2224, "ext-1"), (2225, "ext-1")]
    assert (2225, 2225, ANYWHERE) in bench.firewalls()


async def test_a_stock_scale_up_fails_when_external_rules_are_listed_first():
    bench = CksBench(external=2, etcd=1)
    make_newest(bench, 2222)
    make_newest(bench, 50000)
    await assert_conflict(bench, 4)


async def test_scale_up_with_two_external_nodes_and_an_etcd_node(cured):
    bench, scale = cured(external=2, etcd=1)
    make_newest(bench, 2222)
    make_newest(bench, 50000)
    etcd = {id: x for id, x in bench.rules().items() if "50000" in map(str, x.values())}
    await scale(2)
    bench.assert_right()
    assert bench.forwards()[3:5] == [(2225, "ext-1"), (2226, "ext-2")]
    assert len(etcd) == 2 and {id: bench.rules().get(id) for id in etcd} == etcd


@pytest.mark.parametrize("kind", ["isolated", "vpc"])
async def test_up_then_down_by_an_early_worker_then_up(cured, kind):
    bench, scale = cured(kind=kind)
    await scale(2)
    assert bench.forwards() == bench.right_forwards()
    await scale(remove=bench.names("worker")[:1])
    assert bench.forwards()[:3] == bench.right_forwards()
    assert bench.firewalls() == bench.right_firewalls()
    await scale(2)
    bench.assert_right()


async def test_a_stock_scale_down_on_a_vpc_puts_the_external_node_too_early():
    bench = CksBench("vpc")
    await bench.stock_scale(3)
    await bench.stock_scale(remove=bench.names("worker")[:1])
    assert bench.forwards()[1] == (2223, "ext-1")
    await bench.service().repair()
    bench.assert_right()


async def test_without_external_nodes_the_rules_are_those_of_stock_cks():
    stock, ours = CksBench(external=0), CksBench(external=0)
    await stock.stock_scale(3)
    await ours.scale(3)
    stock.assert_right()
    ours.assert_right()
    assert ours.firewalls() == stock.firewalls()
    assert not [command for command in ours.simulator.writes if command.endswith("Rule")]


async def test_external_nodes_come_last_and_etcd_nodes_are_left_out():
    bench = CksBench(control=3, etcd=3)
    await bench.scale(2)
    layout = (await bench.service().view()).layout
    kinds = [vm.name.split("-")[1] for vm in layout.values()]
    assert (list(layout), kinds) == ([*range(2222, 2228)], ["control"] * 3 + ["node"] * 2 + ["1"])


async def test_an_old_ssh_rule_goes_and_the_external_nodes_other_rules_stay(cured):
    bench, scale = cured()
    external = bench.vm("ext-1")
    seed.add_address(bench.state, bench.network, "203.0.113.99")
    bench.forward(2228, external)
    bench.firewall(2228, cidr=ANYWHERE)
    kept = [
        bench.forward(2230, external, private=80),
        bench.forward(2200, external),
        bench.forward(50010, external),
        bench.forward(2229, external, address="203.0.113.99"),
    ]
    await scale(2)
    bench.assert_right(forwards=[(2200, "ext-1"), (2230, "ext-1"), (50010, "ext-1")])
    assert all(bench.rules().get(rule["id"]) == rule for rule in kept)


async def test_a_users_ssh_rule_that_patched_cks_revokes_is_kept_by_us():
    stock, ours = CksBench(cks_patched=True), CksBench(cks_patched=True)
    for bench in (stock, ours):
        bench.forward(8022, bench.vm("ext-1"))
    await stock.stock_scale(3)
    stock.assert_right()
    await ours.scale(2, set_aside=True)
    ours.assert_right(forwards=[(8022, "ext-1")])


@pytest.mark.parametrize(
    ("command", "firewall_stays"),
    [("deleteFirewallRule", True), ("deletePortForwardingRule", False)],
)
async def test_a_failed_revoke_is_reported_and_a_retry_removes_what_is_left(
    command, firewall_stays
):
    bench = CksBench(workers=2)
    await bench.stock_scale(remove=bench.names("worker")[1:])
    fault = bench.fault(command, "fail-job", times=99, text="the router is down")
    with pytest.raises(CloudError, match="the router is down"):
        await bench.service().repair()
    assert (2225, "ext-1") in bench.forwards()
    assert ((2225, 2225, ANYWHERE) in bench.firewalls()) == firewall_stays
    fault.times = 0
    await bench.service().repair()
    bench.assert_right()


async def test_a_failed_revoke_stops_the_scale_before_cks_is_called():
    bench = CksBench()
    bench.fault("deletePortForwardingRule", "fail-job")
    with pytest.raises(ConditionError, match="SSH rules are restored"):
        await bench.scale(2)
    bench.assert_right()
    assert (bench.cluster["state"], bench.simulator.writes["scaleKubernetesCluster"]) == (
        "Running",
        0,
    )


async def test_naming_an_external_node_breaks_stock_cks_on_an_isolated_network():
    bench = CksBench()
    with pytest.raises(CloudError, match="Failed to provision firewall rules"):
        await bench.stock_scale(remove=["ext-1"])
    assert (bench.forwards(), bench.cluster["state"]) == ([(2224, "ext-1")], "Scaling")


async def test_naming_an_external_node_lowers_only_the_count_on_a_vpc():
    bench = CksBench("vpc")
    await bench.stock_scale(remove=["ext-1"])
    assert (bench.cluster["size"], bench.names("external")) == (1, ["ext-1"])


@pytest.mark.parametrize("kind", ["isolated", "vpc", "shared"])
async def test_naming_an_external_node_is_refused_before_any_change(cured, kind):
    bench, scale = cured(kind=kind, workers=2)
    before = bench.rules(), bench.vm_names()
    with pytest.raises(ConditionError, match=r"remove-node|removeNodesFromKubernetesCluster"):
        await scale(remove=[bench.names("worker")[0], "ext-1"])
    assert (bench.rules(), bench.vm_names(), bench.cluster["size"]) == (*before, 3)


async def test_a_shared_network_gets_no_rule(cured):
    bench, scale = cured(kind="shared")
    await scale(3)
    await scale(remove=bench.names("worker")[:1])
    assert (len(bench.names("worker")), bench.rules()) == (2, {})
