import copy
import itertools
from datetime import timedelta

import pytest

from elbowroom.kube import meta
from elbowroom.kube.objects.storage import PersistentVolume
from elbowroom.nodegroups.model.state import NodeState
from elbowroom.nodegroups.node_volumes import node_keys_of
from elbowroom.sandbox.cloud import compute, seed
from tests.support.cloud import ANYWHERE, HOME, OFFICE
from tests.support.fleet import Fleet


async def settled(*arguments, **options):
    fleet = Fleet(*arguments, **options)
    await fleet.settle()
    return fleet


async def test_other_peoples_ports_are_skipped():
    fleet = Fleet(replicas=3)
    fleet.forward(2222, fleet.spare("db"), private=5432)
    fleet.firewall(2224, 2226)
    fleet.state.add(
        "loadbalancerrule",
        publicipid=fleet.ip()["id"],
        networkid=fleet.network["id"],
        publicport="2227",
        protocol="tcp",
    )
    theirs = fleet.rules()
    await fleet.settle()
    assert list(fleet.ports.values()) == [2223, 2228, 2229]
    await fleet.scale(0)
    assert fleet.rules() == theirs


async def test_a_port_that_someone_took_from_a_node_is_reported_and_won_back():
    fleet = await settled()
    fleet.state.tables["portforwardingrule"].clear()
    theirs = fleet.forward(2222, fleet.spare("db"))
    await fleet.settle()
    assert (fleet.ready.reason, fleet.forwards()) == ("PortTaken", [(2222, "db")])
    fleet.state.remove("portforwardingrule", theirs)
    await fleet.settle()
    assert fleet.ssh_targets(OFFICE) == {2222: "w-1"}


async def test_someones_rule_for_our_source_on_our_port_stays_theirs():
    fleet = await settled()
    theirs = copy.deepcopy(fleet.firewall(2222, cidr=HOME))
    fleet.spec.ssh.source_cidrs = [OFFICE, HOME]
    await fleet.settle()
    assert fleet.ready.status == "True"
    await fleet.scale(0)
    assert list(fleet.rules().values()) == [theirs]


async def test_a_rule_that_is_wider_than_the_sources_is_a_warning():
    fleet = Fleet()
    fleet.firewall(None, cidr=ANYWHERE)
    await fleet.settle()
    assert [each.reason for each in fleet.group.status.conditions] == ["Ready", "WiderAccess"]


async def test_no_free_port_is_a_condition():
    fleet = Fleet()
    fleet.firewall(1, 65535)
    await fleet.settle()
    assert fleet.ready.reason == "NoPort"


@pytest.mark.parametrize("kind", ["isolated", "vpc"])
async def test_ssh_follows_the_spec_to_another_address_and_away(kind):
    fleet = await settled(kind, 2)
    ssh_targets = fleet.ssh_targets(OFFICE)
    fleet.spec.ssh.public_ip = "203.0.113.99"
    await fleet.settle()
    assert (fleet.ready.reason, fleet.ssh_targets(OFFICE)) == ("NotFound", ssh_targets)
    seed.add_address(fleet.state, fleet.network, "203.0.113.99")
    await fleet.settle()
    assert (fleet.forwards(), fleet.ssh_targets(OFFICE, "203.0.113.99")) == ([], ssh_targets)
    fleet.spec.ssh = None
    await fleet.settle()
    assert (fleet.rules(), fleet.group.status.ssh) == ({}, None)


@pytest.mark.parametrize(
    ("acl", "reason"), [("default_allow", "SourcesUnenforceable"), ("default_deny", "AccessDenied")]
)
async def test_no_port_opens_on_a_tier_whose_list_cannot_hold_the_sources(acl, reason):
    fleet = Fleet("vpc")
    fleet.network["aclid"] = fleet.state.named("networkacllist", acl)["id"]
    await fleet.settle()
    assert (fleet.ready.reason, fleet.rules(), len(fleet.nodes)) == (reason, {}, 1)


async def test_an_earlier_deny_in_the_access_list_is_named():
    fleet = Fleet("vpc")
    await fleet.raw("createNetworkACL", aclid=fleet.network["aclid"], protocol="all", action="Deny")
    await fleet.settle()
    assert "item 1 of access list" in fleet.ready.message


async def test_a_deleted_group_has_no_rule_left_when_its_last_member_goes():
    fleet = await settled("vpc", 2)
    fleet.group.metadata.deletion_timestamp = fleet.now
    await fleet.reconcile_once()
    while fleet.plan.members or fleet.plan.rules_pending:
        await fleet.reconcile_once()
    assert (fleet.rules(), fleet.vm_names()) == ({}, set())


async def test_a_shared_network_needs_no_rule():
    fleet = await settled("shared")
    assert (fleet.ready.status, fleet.rules()) == ("True", {})


async def test_without_replicas_no_node_comes_or_goes():
    fleet = await settled(replicas=2)
    await fleet.scale(None)
    assert fleet.vm_names() == {"w-1", "w-2"}


async def test_failures_back_off_and_one_vm_tries_for_all():
    fleet = Fleet(replicas=5)
    fault = fleet.fault("deployVirtualMachine", "fail-job", times=99)
    attempts = []
    for second in range(80):
        await fleet.settle()
        attempts += [second] * (99 - fault.times - len(attempts))
        fleet.wait(1)
    assert attempts == [0] * 5 + [5, 15, 35, 75]
    assert not fleet.vm_names()
    fault.times = 0
    fleet.wait(80)
    await fleet.settle()
    assert (len(fleet.nodes), fleet.group.status.setback) == (5, None)


@pytest.mark.parametrize(
    ("code", "reason", "seconds"),
    [(533, "NoCapacity", 7200), (530, "CloudError", 7200), (535, "QuotaExceeded", 600)],
)
async def test_the_back_off_grows_longer_where_each_attempt_holds_an_address(code, reason, seconds):
    fleet = Fleet()
    fault = fleet.fault("deployVirtualMachine", "fail-job", times=99, code=code)
    for _ in range(13):
        fleet.wait(7200)
        await fleet.settle()
    assert (fleet.ready.reason, 99 - fault.times) == (reason, 13)
    assert f"from {meta.timestamp(fleet.now + timedelta(seconds=seconds))}" in fleet.ready.message
    for wait, attempts in ((seconds - 1, 13), (1, 14)):
        fleet.wait(wait)
        await fleet.settle()
        assert 99 - fault.times == attempts


async def test_a_node_that_registers_as_it_is_given_up_stays():
    fleet = Fleet()
    fleet.joins = lambda name: False
    await fleet.settle()
    fleet.wait(900)
    await fleet.reconcile_once()
    fleet.nodes["w-1"] = NodeState(ready=True, has_pod_cidr=True)
    await fleet.settle()
    assert (fleet.ready.status, fleet.vm_names()) == ("True", {"w-1"})


async def restored_to_a_launch():
    """The backup shows w-1 being deployed, and knows nothing of w-2."""
    fleet = Fleet()
    await fleet.reconcile_once()
    backup = copy.deepcopy(fleet.group)
    await fleet.scale(2)
    fleet.group, fleet.nodes = backup, {}
    fleet.restart()
    fleet.wait(10_000)
    return fleet


async def test_a_restore_of_etcd_destroys_no_vm():
    fleet = await restored_to_a_launch()
    targets = fleet.ssh_targets(OFFICE)
    await fleet.settle()
    assert fleet.vm_names() == {"w-1", "w-2", "w-3"}
    assert "w-1, w-2: these VMs" in fleet.group.status.conditions[1].message
    await fleet.scale(0)
    assert (fleet.vm_names(), fleet.ssh_targets(OFFICE)) == ({"w-1", "w-2"}, targets)


async def test_a_node_that_returns_after_a_restore_is_no_member_until_its_agent_reports():
    fleet = await restored_to_a_launch()
    fleet.nodes["w-1"] = NodeState(ready=True, has_pod_cidr=True, unreported_since=fleet.now)
    await fleet.scale(0)
    await fleet.scale(1)
    assert [member.name for member in fleet.group.status.members] == ["w-3"]
    fleet.alter("w-1", unreported_since=None)
    await fleet.scale(2)
    assert [member.name for member in fleet.group.status.members] == ["w-3", "w-1"]


async def test_no_node_goes_in_place_of_a_marked_one_that_holds_volumes():
    fleet = await settled(replicas=2)
    fleet.volumes["w-1"] = ["data"]
    fleet.alter("w-1", marked_for_deletion=True)
    await fleet.scale(1)
    assert (fleet.ready.reason, len(fleet.vm_names())) == ("LocalVolumes", 2)


async def test_a_volume_that_appears_during_the_drain_saves_the_node():
    fleet = await settled()
    fleet.group.spec.replicas = 0
    await fleet.reconcile_once()
    fleet.volumes["w-1"] = ["data"]
    await fleet.settle()
    assert (fleet.ready.reason, fleet.ssh_targets(OFFICE)) == ("LocalVolumes", {2222: "w-1"})


async def test_a_volume_that_appears_while_the_cloud_is_down_saves_the_vm():
    fleet = await settled()
    fault = fleet.fault("destroyVirtualMachine", "refuse", times=99)
    await fleet.reconcile_once()
    fleet.group.spec.replicas = 0
    while fault.times == 99:
        await fleet.reconcile_once()
    fleet.volumes["w-1"], fault.times = ["data"], 0
    await fleet.settle()
    assert (fleet.ready.reason, fleet.vm_names()) == ("LocalVolumes", {"w-1"})


async def test_a_node_is_spared_while_it_is_ready_or_has_volumes_though_its_vm_is_not_listed():
    fleet = await settled()
    fleet.volumes["w-1"] = ["data"]
    compute.expunge(fleet.state, fleet.vm("w-1"))
    await fleet.reconcile_once()
    assert [member.phase for member in fleet.plan.members] == ["Joined"]
    await fleet.settle()
    assert [member.phase for member in fleet.plan.members] == ["Lost", "Joined"]
    assert "w-1" in fleet.nodes


async def test_an_untagged_firewall_rule_goes_though_its_vm_took_the_forwarding_rule_along():
    fleet = Fleet()

    def die_before_the_tag():
        if fleet.firewalls() and fleet.vm_names() == {"w-1"}:
            compute.expunge(fleet.state, fleet.vm("w-1"))
            fleet.kill_in = 0

    fleet.simulator.observers.append(die_before_the_tag)
    await fleet.settle()
    assert (list(fleet.ssh_targets(OFFICE).values()), len(fleet.rules())) == (["w-2"], 2)


@pytest.mark.e2e
@pytest.mark.parametrize("may_expunge", [False, True])
async def test_a_kill_at_any_moment_of_a_nodes_life_leaks_nothing(may_expunge):
    for moment in itertools.count():
        fleet = Fleet()
        fleet.set(may_expunge=may_expunge)
        fleet.kill_in = moment
        for replicas in (1, 1, 0, 0):
            await fleet.scale(replicas)
        assert (fleet.vm_names(), fleet.rules(), fleet.data_disks()) == (set(), {}, [])
        assert len(fleet.state.where("volume")) == (0 if may_expunge else 2)
        assert fleet.simulator.writes["deployVirtualMachine"] == 1
        if fleet.kill_in is not None:
            break
    assert moment > 100


def test_a_local_volume_that_names_its_node_does_not_pin_the_whole_zone():
    def pinned(**labels):
        tests = [{"key": key, "operator": "In", "values": [x]} for key, x in labels.items()]
        affinity = {"required": {"nodeSelectorTerms": [{"matchExpressions": tests}]}}
        volume = {"spec": {"local": {}, "nodeAffinity": affinity}}
        return set(node_keys_of(meta.convert(volume, PersistentVolume)))

    assert pinned(hostname="db1", zone="a") == {"db1", "hostname=db1"}
    assert pinned(rack="r1") == {"rack=r1"}
