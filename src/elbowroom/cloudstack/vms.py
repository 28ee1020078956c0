"""Finds, deploys and destroys VMs. Each operation is safe to repeat."""

import re

from elbowroom.cloudstack import errors
from elbowroom.cloudstack.client import Accepted, CloudStackClient, Parameters
from elbowroom.cloudstack.objects import CloudVolume, Network, Vm
from elbowroom.kube.errors import ConditionError


async def named(cloud: CloudStackClient, name: str, **filters: object) -> list[Vm]:
    found = await cloud.all(Vm, name=name, details="nics,tmpl", **filters)
    return [vm for vm in found if not vm.destroyed]


async def deploy(cloud: CloudStackClient, name: str, parameters: Parameters) -> None:
    """Deploy a VM once. There is no idempotency key, but CloudStack refuses a name in use."""

    async def find_effect() -> Accepted | None:
        found = await named(cloud, name, zoneid=parameters["zoneid"])
        return Accepted(found[0].id) if found else None

    try:
        form = {**parameters, "name": name, "displayname": name, "projectid": cloud.project_id}
        await cloud.write("deployVirtualMachine", form, find_effect)
    except errors.BadParameter:
        if not await find_effect():
            raise
    except errors.CloudError as error:
        if error.code == errors.INTERNAL and (full := await _full_network(cloud, name, parameters)):
            message = f"network {full.name} has no free address"
            raise errors.NoCapacity("deployVirtualMachine", error.code, message) from None
        raise


async def _full_network(
    cloud: CloudStackClient, name: str, parameters: Parameters
) -> Network | None:
    """Return the network if it had no IP for the VM, which shows only as an internal error."""
    if any(vm.nic for vm in await named(cloud, name, zoneid=parameters["zoneid"])):
        return None
    network = await cloud.by_id(Network, str(parameters["networkids"]), listall=True)
    return network if network and not network.canusefordeploy else None


async def destroy(cloud: CloudStackClient, vm_id: str) -> None:
    """Destroy the VM and the data disks that it was deployed with. Expunge them if allowed."""
    server = await cloud.capabilities()
    disks = _own_data_disks(await cloud.all(CloudVolume, virtualmachineid=vm_id))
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
    """Expunge the VM. Return False if the role forbids that, which no capability shows."""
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
    async def find_effect() -> Accepted | None:
        volume = await cloud.by_id(CloudVolume, volume_id)
        return Accepted() if volume is None or volume.destroyed else None

    try:
        if not await find_effect():
            await cloud.write("destroyVolume", {"id": volume_id, "expunge": expunge}, find_effect)
    except errors.CloudError as error:
        message = f"the VM is destroyed, but its data disk {volume_id} is left: {error}"
        raise ConditionError(message, error.reason) from None


def _own_data_disks(volumes: list[CloudVolume]) -> list[str]:
    """Return the data disks that the deploy made, which CloudStack would leave behind.

    They share the root disk's number. Any other was attached later, and is not ours to delete.
    """
    numbers = {each.name.removeprefix("ROOT-") for each in volumes if each.type == "ROOT"}
    matches = ((x, re.fullmatch(r"DATA-(\d+)(-\d+)?", x.name)) for x in volumes if not x.destroyed)
    return [volume.id for volume, match in matches if match and match[1] in numbers]
