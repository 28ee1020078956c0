"""Counts the unused addresses of a guest network, which CloudStack does not report."""

import ipaddress

from elbowroom.cloudstack import errors
from elbowroom.cloudstack.client import Cloud
from elbowroom.cloudstack.objects import DESTROYED_VM_STATES, Network, Nic, Vm, Volume


class AddressCounter:
    """A destroyed VM keeps its addresses until it is expunged, by default one or two days later.

    A plain user cannot list such a VM, but can list its root disk and then its NICs.
    """

    def __init__(self) -> None:
        # By the id of a destroyed VM. They do not change until the VM is expunged.
        self._nics: dict[str, list[Nic]] = {}

    async def free(self, cloud: Cloud, network: Network) -> int | None:
        """None for a shared network with room: its ranges and other tenants cannot be seen."""
        if not network.canusefordeploy:
            return 0
        if network.type != "Isolated":
            return None
        try:
            size = ipaddress.IPv4Network(network.cidr, strict=False).num_addresses
        except ValueError:
            return None
        listed = await cloud.all(Vm, networkid=network.id, details="nics", listall=True)
        by_vm = await self._of_destroyed_vms(cloud, network) | {vm.id: vm.nic for vm in listed}
        nics = [nic for each in by_vm.values() for nic in each if nic.networkid == network.id]
        taken = sum(bool(nic.ipaddress) + len(nic.secondaryip) for nic in nics)
        # Network, broadcast and gateway; and each of a pair of routers has one of its own.
        return max(0, size - 3 - 2 * network.redundantrouter - taken)

    async def _of_destroyed_vms(self, cloud: Cloud, network: Network) -> dict[str, list[Nic]]:
        roots = await cloud.all(Volume, type="ROOT", zoneid=network.zoneid, listall=True)
        ids = [root.virtualmachineid for root in roots if root.vmstate in DESTROYED_VM_STATES]
        self._nics = {id: self._nics.get(id) or await _nics_of(cloud, id, network) for id in ids}
        return self._nics


async def _nics_of(cloud: Cloud, vm_id: str, network: Network) -> list[Nic]:
    try:
        return await cloud.all(Nic, virtualmachineid=vm_id)
    except errors.BadParameter:
        # It has just been expunged.
        return []
    except errors.Unsupported:
        # The role lacks listNics. Count the VM here, so that no room is promised in error.
        return [Nic(networkid=network.id, ipaddress="unknown")]
