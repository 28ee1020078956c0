"""Deploys that fail, networks that are new or full, and the addresses that VMs hold."""

import pytest

from elbowroom.cloudstack import catalog, errors, vms
from elbowroom.cloudstack.addresses import AddressCounter
from elbowroom.cloudstack.changes import CreateForward
from elbowroom.cloudstack.objects import CloudVolume, Nic, PublicIp, ServiceOffering, Vm
from elbowroom.kube.errors import ConditionError


async def test_a_failed_deploy_loses_its_disks_and_keeps_its_address(target):
    """UserVmManagerImpl.updateVmStateForFailedVmCreation."""
    network, cloud, counter = await target.network(), target.cloud, AddressCounter()
    offering = await target.find(ServiceOffering, "too_large_offering")
    parameters = await target.deploy_parameters() | {"serviceofferingid": offering.id}
    name, free = target.vm_name(), await counter.free(cloud, network)
    with pytest.raises(errors.NoCapacity):
        await vms.deploy(cloud, name, parameters)
    [vm] = await vms.named(cloud, name)
    assert (vm.state, await counter.free(cloud, network)) == ("Error", free - 1)
    assert [
        x for x in await cloud.all(CloudVolume, virtualmachineid=vm.id) if not x.destroyed
    ] == []
    await target.write("destroyVirtualMachine", id=vm.id)
    [nic] = await cloud.all(Nic, virtualmachineid=vm.id)
    assert nic.ipaddress == vm.address_in(network.id)
    assert await counter.free(cloud, network) == free - 1


async def test_a_full_network_is_an_internal_error_that_leaves_a_vm_without_a_nic(target):
    network, cloud = await target.network("small_network"), target.cloud
    free = await AddressCounter().free(cloud, network)
    if not 0 < free < 6:
        pytest.skip(f"{network.name} has {free} free addresses, and the test needs 1 to 5")
    for _ in range(free):
        assert (await target.network("small_network")).canusefordeploy
        await target.vm("small_network")
    assert not (await target.network("small_network")).canusefordeploy
    parameters, name = await target.deploy_parameters("small_network"), target.vm_name()
    refusal = await target.refusal("deployVirtualMachine", name=name, **parameters)
    assert (refusal.code, refusal.text.startswith("Internal error")) == (530, True)
    [vm] = await cloud.all(Vm, name=name)
    assert (vm.state, vm.nic) == ("Error", [])
    with pytest.raises(errors.NoCapacity, match="has no free address"):
        await vms.deploy(cloud, target.vm_name(), parameters)


async def test_the_nics_of_an_expunged_vm_are_an_internal_error(target):
    """ListNicsCmd.execute."""
    if not target.is_real:
        target.simulator("").set(may_expunge=True)
    if not (await target.cloud.capabilities()).may_expunge_vms:
        pytest.skip("the account may not expunge")
    vm = await target.vm()
    await target.write("destroyVirtualMachine", id=vm.id, expunge=True)
    refusal = await target.refusal("listNics", virtualmachineid=vm.id)
    assert (refusal.code, refusal.text) == (530, "Virtual machine id does not exist")


async def test_a_network_that_has_had_no_vm_has_no_public_address(target):
    network = await target.network("new_network")
    assert (network.state, network.behind_nat) == ("Allocated", True)
    assert await target.cloud.all(PublicIp, associatednetworkid=network.id, listall=True) == []


async def test_without_conserve_mode_the_source_nat_address_takes_no_forwarding_rule(target):
    """NetworkModelImpl.canIpUsedForNonConserveService."""
    where, cloud = "no_conserve_network", target.cloud
    vm, network = await target.vm(where), await target.network(where)
    [ip] = await cloud.all(PublicIp, associatednetworkid=network.id, issourcenat=True, listall=True)

    def forward(ip):
        return CreateForward(ip_id=ip.id, network_id=network.id, vm_id=vm.id, port=2222)

    with pytest.raises(errors.BadParameter, match="already used as SourceNat"):
        await forward(ip).apply(cloud)
    with pytest.raises(ConditionError, match="conserve mode off"):
        await catalog.public_ip(cloud, network, "", "publicIP")
    other = await target.address(network)
    assert await forward(await catalog.public_ip(cloud, network, other.id, "publicIP")).apply(cloud)
