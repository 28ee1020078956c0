"""Deploying, finding, tagging and destroying VMs and their disks."""

import ipaddress
import re

import pytest

from elbowroom.cloudstack import errors, vms
from elbowroom.cloudstack.addresses import AddressCounter
from elbowroom.cloudstack.changes import AddTags, DropTags
from elbowroom.cloudstack.objects import CloudVolume, Nic, Vm


async def listed(target, **filters):
    return [vm.id for vm in await target.cloud.all(Vm, **filters)]


async def test_name_matches_a_whole_name_and_keyword_a_part(target):
    vm, network = await target.vm(), await target.network()
    assert await listed(target, name=vm.name, zoneid=target.zone.id) == [vm.id]
    assert await listed(target, name=vm.name.upper(), networkid=network.id) == [vm.id]
    assert await listed(target, name=vm.name[:-1]) == []
    assert await listed(target, keyword=vm.name[3:-1], zoneid=target.zone.id) == [vm.id]
    assert vm.state == "Running"
    assert ipaddress.ip_address(vm.address_in(network.id)) in ipaddress.ip_network(network.cidr)


async def test_details_leave_out_what_is_not_asked_for(target):
    vm, cloud = await target.vm(), target.cloud
    brief = await cloud.by_id(Vm, vm.id, details="nics")
    assert (brief.nic, brief.templateid) == (vm.nic, "")
    [named] = await vms.named(cloud, vm.name)
    assert (named.nic, named.templateid) == (
        vm.nic,
        (await target.deploy_parameters())["templateid"],
    )
    assert await cloud.by_id(Vm, "") is None


async def test_a_vm_is_listed_as_soon_as_its_deploy_is_accepted_and_holds_its_name(target):
    parameters = await target.deploy_parameters() | {"name": target.vm_name()}
    reply = await target.cloud.read("deployVirtualMachine", **parameters)
    assert await listed(target, keyword=parameters["name"]) == [reply["id"]]
    refusal = await target.refusal("deployVirtualMachine", **parameters)
    assert (refusal.code, "already exists" in refusal.text) == (431, True)
    await target.cloud.wait_for_job("deployVirtualMachine", reply["jobid"])


async def test_tags(target):
    vm, cloud = await target.vm(), target.cloud

    async def tags():
        return (await cloud.by_id(Vm, vm.id, details="nics")).tags

    first = {"elbowroom.dev/a~b &=+%": "é 雪*'\"", "long": "x" * 255}
    await AddTags(Vm, "UserVm", vm.id, first).apply(cloud)
    assert await tags() == first
    with pytest.raises(errors.CloudError):
        await AddTags(Vm, "UserVm", vm.id, {"new": "1", "long": "again"}).apply(cloud)
    assert await tags() == first, "a key that exists refuses the whole call"
    await DropTags(Vm, "UserVm", vm.id, ["long"]).apply(cloud)
    assert await tags() == {key: value for key, value in first.items() if key != "long"}


@pytest.mark.parametrize("count", [1, 3])
async def test_data_disks_share_the_root_disks_number_and_go_with_the_vm(target, count):
    disk = await target.disk()
    if count > 1 and (await target.cloud.capabilities()).is_older_than(4, 21):
        pytest.skip("datadisksdetails needs CloudStack 4.21")
    several = {"datadisksdetails": [disk | {"deviceid": each} for each in (1, 2, 4)]}
    vm = await target.vm(**(disk if count == 1 else several))
    volumes = await target.cloud.all(CloudVolume, virtualmachineid=vm.id)
    [root] = [each for each in volumes if each.type == "ROOT"]
    disks = [each for each in volumes if each.type == "DATADISK"]
    number = root.name.removeprefix("ROOT-")
    assert [bool(re.fullmatch(rf"DATA-{number}(-\d+)?", x.name)) for x in disks] == [True] * count
    await vms.destroy(target.cloud, vm.id)
    left = [await target.cloud.by_id(CloudVolume, each.id) for each in disks]
    assert [each for each in left if each and not each.destroyed] == []


async def test_a_data_disk_that_destroy_does_not_name_is_detached_and_kept(target):
    vm = await target.vm(**await target.disk())
    [disk] = await target.cloud.all(CloudVolume, virtualmachineid=vm.id, type="DATADISK")
    await target.write("destroyVirtualMachine", id=vm.id)
    kept = await target.cloud.by_id(CloudVolume, disk.id)
    await target.write("destroyVolume", id=disk.id)
    assert (kept.state, kept.virtualmachineid) == ("Ready", "")
    assert (await target.cloud.by_id(CloudVolume, disk.id)).destroyed


async def test_a_destroyed_vm_keeps_its_name_and_address_until_it_is_expunged(target):
    vm, network, cloud = await target.vm(), await target.network(), target.cloud
    capability = (await cloud.read("listCapabilities"))["capability"]
    free = await AddressCounter().free(cloud, network)
    await target.write("destroyVirtualMachine", id=vm.id)
    visible = [vm.id] if capability["allowuserviewdestroyedvm"] else []
    assert await listed(target, name=vm.name) == await listed(target, id=vm.id) == visible
    roots = await cloud.all(CloudVolume, type="ROOT", zoneid=target.zone.id, listall=True)
    assert [each.vmstate for each in roots if each.virtualmachineid == vm.id] == ["Destroyed"]
    [nic] = await cloud.all(Nic, virtualmachineid=vm.id)
    assert (nic.networkid, nic.ipaddress) == (network.id, vm.address_in(network.id))
    assert await AddressCounter().free(cloud, network) == free
    again = await target.deploy_parameters() | {"name": vm.name}
    assert (await target.refusal("deployVirtualMachine", **again)).code == 431


async def test_an_account_that_may_not_expunge_is_refused_before_anything_is_destroyed(target):
    if (await target.cloud.capabilities()).may_expunge_vms:
        pytest.skip("the account may expunge")
    vm = await target.vm()
    refusal = await target.refusal("destroyVirtualMachine", id=vm.id, expunge=True)
    assert "permission for expunging" in refusal.text
    assert (await target.cloud.by_id(Vm, vm.id)).state == "Running"


async def test_a_vm_can_be_destroyed_twice(target):
    vm = await target.vm()
    for _ in range(2):
        await vms.destroy(target.cloud, vm.id)
    assert await vms.named(target.cloud, vm.name) == []
