"""Finding, deploying and destroying VMs, each safe to repeat."""

import re

from elbowroom.cloudstack import errors
from elbowroom.cloudstack.client import Accepted, CloudStackClient, Parameters
from elbowroom.cloudstack.objects import CloudVolume, Network, Vm
from elbowroom.kube.errors import ConditionError


async def named(cloud: CloudStackClient, name: str, **filters: object) -> list[Vm]:
    found = await cloud.all(Vm, name=name, details="nics,tmpl", **filters)
    return [vm for vm in found if not vm.destroyed]


async def deploy(cloud: CloudStackClient, name: str, parameters: Parameters) -> None:
    """A deploy takes no idempotency key, but CloudStack refuses a name that is in use."""

    async def landed() -> Accepted | None:
        found = await named(cloud, name, zoneid=parameters["zoneid"])
        return Accepted(found[0].id) if found else None

    try:
        form = {**parameters, "name": name, "displayname": name, "projectid": cloud.project_id}
        await cloud.write("deployVirtualMachine", form, landed)
    except errors.BadParameter:
        if not await landed():
            raise
    except errors.CloudError as error:
        if error.code == errors.INTERNAL and (full := await _full_network(cloud, name, parameters)):
            message = f"network {full.name} has no free address"
            raise errors.NoCapacity("deployVirtualMachine", error.code, message) from None
        raise


async def _full_network(
    cloud: CloudStackClient, name: str, parameters: Parameters
) -> Network | None:
    """CloudStack tells a plain user only "Internal error" when a VM can get no address."""
    if any(vm.nic for vm in await named(cloud, name, zoneid=parameters["zoneid"])):
        return None
    network = await cloud.by_id(Network, str(parameters["networkids"]), listall=True)
    return network if network and not network.canusefordeploy else None


async def destroy(cloud: CloudStackClient, vm_id: str) -> None:
    """Destroys the VM and the data disks that it was deployed with, and expunges what it may."""
    server = await cloud.capabilities()
    disks = _born_with(await cloud.all(CloudVolume, virtualmachineid=vm_id))
    # `expunge` covers the disks too, and a refusal for them comes only after the VM is gone.
    at_once = server.may_expunge_vms and (server.may_expunge_volumes or not disks)
    try:
        if not (at_once and await _expunge(cloud, vm_id, disks)):
            await _send_destroy(cloud, vm_id, disks, expunge=False)
    except errors.CloudError:
        if not await _is_gone(cloud, vm_id):
            raise
        for disk in disks:
            await _destroy_volume(cloud, disk, server.may_expunge_volumes)
    if server.may_expunge_vms and not at_once:
        await _expunge(cloud, vm_id, [])


async def _expunge(cloud: CloudStackClient, vm_id: str, disks: list[str]) -> bool:
    """False if the role does not allow expungeVirtualMachine, which no capability shows."""
    try:
        await _send_destroy(cloud, vm_id, disks, expunge=True)
    except errors.CloudError as error:
        if "permission for expunging" not in error.text:
            raise
        return False
    return True


async def _send_destroy(
    cloud: CloudStackClient, vm_id: str, disks: list[str], *, expunge: bool
) -> None:
    parameters = {"id": vm_id, "expunge": expunge, "volumeids": disks}
    await cloud.write("destroyVirtualMachine", parameters, lambda: _is_gone(cloud, vm_id))


async def _is_gone(cloud: CloudStackClient, vm_id: str) -> Accepted | None:
    vm = await cloud.by_id(Vm, vm_id, details="nics")
    return Accepted() if vm is None or vm.destroyed else None


async def _destroy_volume(cloud: CloudStackClient, volume_id: str, expunge: bool) -> None:
    async def landed() -> Accepted | None:
        volume = await cloud.by_id(CloudVolume, volume_id)
        return Accepted() if volume is None or volume.destroyed else None

    try:
        if not await landed():
            await cloud.write("destroyVolume", {"id": volume_id, "expunge": expunge}, landed)
    except errors.CloudError as error:
        message = f"the VM is destroyed, but its data disk {volume_id} is left: {error}"
        raise ConditionError(message, error.reason) from None


def _born_with(volumes: list[CloudVolume]) -> list[str]:
    """The data disks that the deploy made, which CloudStack would leave behind.

    They share the root disk's number. Any other was attached later, and is not ours to delete.
    """
    numbers = {each.name.removeprefix("ROOT-") for each in volumes if each.type == "ROOT"}
    matches = ((each, re.fullmatch(r"DATA-(\d+)(-\d+)?", each.name)) for each in volumes)
    return [
        each.id for each, match in matches if match and match[1] in numbers and not each.destroyed
    ]
