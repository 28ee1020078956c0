"""A group under CloudStack's permissions, its VPC rules and its delayed expunge."""

import pytest

from elbowroom.cloudstack import vms
from elbowroom.cloudstack.addresses import AddressCounter
from elbowroom.cloudstack.objects import Network
from elbowroom.sandbox.cloud import compute, seed
from tests.support.cloud import ADDRESS, OFFICE
from tests.support.fleet import Fleet


async def test_each_node_costs_one_deploy_and_a_group_at_rest_one_listing():
    fleet = Fleet(replicas=3)
    await fleet.settle()
    assert (fleet.ready.status, fleet.simulator.calls["deployVirtualMachine"]) == ("True", 3)
    fleet.simulator.calls.clear()
    await fleet.reconcile_once()
    assert fleet.simulator.calls["listVirtualMachines"] == 1


async def test_a_new_vm_that_paging_skips_is_found_by_its_name_and_not_deployed_again():
    fleet = Fleet()
    handle = fleet.simulator.handle
    empty = 200, b'{"listvirtualmachinesresponse": {}}'
    fleet.simulator.handle = lambda form: empty if "keyword" in form else handle(form)
    await fleet.settle()
    assert (fleet.ready.status, fleet.simulator.calls["deployVirtualMachine"]) == ("True", 1)


@pytest.mark.parametrize(
    ("public_ip", "reason", "text"),
    [
        ("", "NoPublicIP", f"one of {ADDRESS}, 203.0.113.51"),
        ("203.0.113.254", "SourceNat", "is the source NAT address of the VPC"),
        ("203.0.113.50", "OtherTier", "serves another tier"),
    ],
)
async def test_a_tier_takes_no_rule_on_an_address_that_is_not_its_own(public_ip, reason, text):
    fleet = Fleet("vpc")
    other = seed.add_network(fleet.state, "other", "10.2.0.0/24", vpcid=fleet.network["vpcid"])
    seed.add_address(fleet.state, other, "203.0.113.50")
    del seed.add_address(fleet.state, other, "203.0.113.51")["associatednetworkid"]
    fleet.spec.ssh.public_ip = public_ip
    await fleet.settle()
    assert (fleet.ready.reason, fleet.rules(), len(fleet.nodes)) == (reason, {}, 1)
    assert text in fleet.ready.message
    assert fleet.ip("203.0.113.254")["issourcenat"]

    fleet.spec.ssh.public_ip = "203.0.113.51"
    await fleet.settle()
    assert fleet.ssh_targets(OFFICE, "203.0.113.51") == {2222: "w-1"}


async def test_a_global_access_list_is_never_changed():
    fleet = Fleet("vpc")
    shared = fleet.state.add("networkacllist", name="everyone")
    fleet.network.update(aclid=shared["id"], aclname="everyone")
    await fleet.settle()
    assert (fleet.ready.reason, fleet.simulator.calls["createNetworkACL"]) == ("AccessDenied", 0)
    assert "global access list everyone" in fleet.ready.message


@pytest.mark.parametrize(
    ("protocol", "reason"),
    [("47", "Ready"), ("17", "Ready"), ("6", "AccessDenied"), ("all", "AccessDenied")],
)
async def test_a_deny_counts_only_if_it_covers_tcp(protocol, reason):
    fleet = Fleet("vpc")
    aclid = fleet.network["aclid"]
    await fleet.raw("createNetworkACL", aclid=aclid, protocol=protocol, action="Deny")
    await fleet.settle()
    assert fleet.ready.reason == reason


async def free_addresses(fleet):
    network = await fleet.cloud.by_id(Network, fleet.network["id"])
    return await AddressCounter().free(fleet.cloud, network)


@pytest.mark.parametrize("may_view_destroyed", [False, True])
async def test_a_destroyed_vm_holds_its_address_until_it_is_expunged(may_view_destroyed):
    fleet = Fleet(replicas=2)
    fleet.set(may_view_destroyed=may_view_destroyed)
    elsewhere = seed.add_network(fleet.state, "other", "10.2.0.0/24")
    await vms.destroy(fleet.cloud, seed.add_vm(fleet.state, "old", elsewhere)["id"])
    await fleet.settle()
    await fleet.scale(1)
    assert await free_addresses(fleet) == 1024 - 3 - 2
    for vm in fleet.state.where("virtualmachine", state="Destroyed"):
        compute.expunge(fleet.state, vm)
    assert await free_addresses(fleet) == 1024 - 3 - 1


async def test_the_nics_of_a_destroyed_vm_are_asked_for_once():
    fleet = Fleet(replicas=0)
    await vms.destroy(fleet.cloud, fleet.spare("old")["id"])
    network, counter = await fleet.cloud.by_id(Network, fleet.network["id"]), AddressCounter()
    assert [await counter.free(fleet.cloud, network) for _ in range(3)] == [1020] * 3
    assert fleet.simulator.calls["listNics"] == 1


async def test_a_failed_deploy_holds_its_address_until_it_is_expunged():
    fleet, counter = Fleet(replicas=3), AddressCounter()
    network = await fleet.cloud.by_id(Network, fleet.network["id"])
    fleet.fault("deployVirtualMachine", "fail-job", times=3)
    await fleet.reconcile_once()
    assert await counter.free(fleet.cloud, network) == 1021 - 3
    await fleet.scale(0)
    failed = fleet.state.where("virtualmachine", state="Destroyed")
    fleet.simulator.calls.clear()
    assert await counter.free(fleet.cloud, network) == 1021 - 3
    assert fleet.simulator.calls["listNics"] == 1
    for vm in failed[:2]:
        compute.expunge(fleet.state, vm)
    assert await counter.free(fleet.cloud, network) == 1021 - 1


async def test_a_deploy_into_a_full_network_says_so_and_leaves_no_vm():
    fleet = Fleet(replicas=2)
    fleet.network["cidr"] = "10.1.0.0/30"
    await fleet.settle()
    setback = fleet.group.status.setback
    assert (setback.reason, fleet.vm_names()) == ("NoCapacity", {"w-1"})
    assert "network k8s has no free address" in setback.message


async def test_another_failure_of_the_vm_that_took_the_last_address_keeps_its_own_cause():
    fleet = Fleet()
    fleet.network["cidr"] = "10.1.0.0/30"
    fleet.fault("deployVirtualMachine", "fail-job")
    await fleet.settle()
    assert "told to fail" in fleet.group.status.setback.message


async def test_a_new_network_needs_no_source_nat_address_until_its_first_vm_runs():
    fleet = Fleet(replicas=0)
    fleet.state.remove("publicipaddress", fleet.ip(ADDRESS))
    fleet.network["state"] = "Allocated"
    await fleet.settle()
    assert fleet.ready.status == "True"
    await fleet.scale(1)
    assert fleet.ssh_targets(OFFICE, fleet.group.status.ssh.address) == {2222: "w-1"}


async def test_a_network_that_never_gets_a_source_nat_address_says_so():
    fleet = Fleet()
    fleet.state.remove("publicipaddress", fleet.ip(ADDRESS))
    await fleet.settle()
    assert (fleet.ready.reason, "no source NAT address" in fleet.ready.message) == (
        "NotFound",
        True,
    )


async def test_without_conserve_mode_the_source_nat_address_is_refused_beforehand():
    fleet = Fleet()
    fleet.network["networkofferingconservemode"] = False
    await fleet.settle()
    assert (fleet.ready.reason, "conserve mode off" in fleet.ready.message) == ("SourceNat", True)
    assert fleet.simulator.calls["createPortForwardingRule"] == 0
    fleet.spec.ssh.public_ip = seed.add_address(fleet.state, fleet.network, "203.0.113.50")["id"]
    await fleet.settle()
    assert fleet.ssh_targets(OFFICE, "203.0.113.50") == {2222: "w-1"}


async def test_a_role_without_list_nics_counts_each_destroyed_vm_of_the_zone():
    fleet = Fleet(replicas=0)
    fleet.set(denied_commands="listNics")
    await vms.destroy(fleet.cloud, fleet.spare("old")["id"])
    assert await free_addresses(fleet) == 1020


@pytest.mark.parametrize("kind", ["isolated", "shared"])
async def test_a_network_that_cloudstack_calls_full_has_no_free_address(kind):
    fleet = Fleet(kind, replicas=0)
    fleet.network["cidr"] = "10.1.0.0/30"
    fleet.spare("of-another-account")["projectid"] = "theirs"
    assert await free_addresses(fleet) == 0


@pytest.mark.parametrize(
    ("settings", "vm_states", "disk_states"),
    [
        ({}, ["Destroyed"], ["Destroy"]),
        ({"may_expunge": True}, [], []),
        ({"may_expunge": True, "may_expunge_volumes": False}, [], ["Destroy"]),
        (
            {"may_expunge": True, "denied_commands": "expungeVirtualMachine"},
            ["Destroyed"],
            ["Destroy"],
        ),
    ],
)
async def test_a_node_goes_with_its_disks_under_any_permission(settings, vm_states, disk_states):
    fleet = Fleet()
    fleet.set(**settings)
    await fleet.settle()
    await fleet.scale(0)
    assert (fleet.ready.status, fleet.group.status.members) == ("True", [])
    assert [vm["state"] for vm in fleet.state.where("virtualmachine")] == vm_states
    assert [disk["state"] for disk in fleet.state.where("volume", type="DATADISK")] == disk_states


async def test_disks_that_a_failed_destroy_leaves_are_destroyed_one_by_one():
    fleet = Fleet()
    await fleet.settle()
    theirs = compute.attach(fleet.state, fleet.vm("w-1"), "pvc-1", 1)
    fleet.fault("destroyVirtualMachine", "fail-midway")
    await fleet.scale(0)
    assert (fleet.vm_names(), fleet.data_disks()) == (set(), [theirs])


async def test_maintenance_of_the_management_server_is_no_failed_deploy():
    fleet = Fleet(replicas=2)
    fleet.set(maintenance=True)
    for _ in range(3):
        await fleet.reconcile_once()
    assert (fleet.ready.reason, fleet.group.status.setback) == ("CloudUnreachable", None)
    fleet.set(maintenance=False)
    await fleet.settle()
    assert (fleet.ready.status, fleet.vm_names()) == ("True", {"w-1", "w-2"})


async def test_a_vm_that_could_not_be_deployed_in_time_is_not_blamed_on_its_template():
    fleet = Fleet()
    fleet.set(maintenance=True)
    await fleet.reconcile_once()
    fleet.wait(900)
    await fleet.reconcile_once()
    assert fleet.group.status.setback.reason == "CloudUnreachable"
