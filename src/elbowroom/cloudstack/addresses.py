"""Counts the unused addresses of a guest network, which CloudStack does not report."""

import contextlib
import ipaddress

from elbowroom.cloudstack import errors
from elbowroom.cloudstack.client import CloudStackClient
from elbowroom.cloudstack.objects import DESTROYED_VM_STATES, CloudVolume, Network, Nic, Vm


class AddressCounter:
    """Counts free addresses, and remembers the NICs of VMs that can no longer be listed.

    A destroyed VM keeps its addresses until it is expunged, by default one or two days later.
    A plain user cannot list such a VM, but can list its root disk and then its NICs. A VM whose
    deploy failed has no disk, so it is counted only if it was seen before it was destroyed.
    """

    def __init__(self) -> None:
        # By the id of a destroyed VM. They do not change until the VM is expunged.
        self._nics: dict[str, list[Nic]] = {}
        # The same for the VMs that were seen in the state Error, oldest first.
        self._failed: dict[str, list[Nic]] = {}

    async def free(self, cloud: CloudStackClient, network: Network) -> int | None:
        """Count the free addresses. None for a shared network, whose ranges cannot be seen."""
        if not network.canusefordeploy:
            return 0
        if network.type != "Isolated":
            return None
        try:
            size = ipaddress.IPv4Network(network.cidr, strict=False).num_addresses
        except ValueError:
            return None
        listed = await cloud.all(Vm, networkid=network.id, details="nics", listall=True)
        destroyed = await self._of_destroyed_vms(cloud, network)
        failed = await self._of_failed_vms(cloud, listed)
        by_vm = destroyed | failed | {vm.id: vm.nic for vm in listed}
        nics = [nic for each in by_vm.values() for nic in each if nic.networkid == network.id]
        taken = sum(bool(nic.ipaddress) + len(nic.secondaryip) for nic in nics)
        # Network, broadcast and gateway; and each of a pair of routers has one of its own.
        return max(0, size - 3 - 2 * network.redundantrouter - taken)

    async def _of_destroyed_vms(
        self, cloud: CloudStackClient, network: Network
    ) -> dict[str, list[Nic]]:
        roots = await cloud.all(CloudVolume, type="ROOT", zoneid=network.zoneid, listall=True)
        ids = [root.virtualmachineid for root in roots if root.vmstate in DESTROYED_VM_STATES]
        self._nics = {id: self._nics.get(id) or await _held_by(cloud, id, network) for id in ids}
        return self._nics

    async def _of_failed_vms(
        self, cloud: CloudStackClient, listed: list[Vm]
    ) -> dict[str, list[Nic]]:
        self._failed |= {vm.id: vm.nic for vm in listed if vm.state == "Error"}
        visible = {vm.id for vm in listed}
        for id in [each for each in self._failed if each not in visible]:
            # They are expunged oldest first, so if this one still exists, the rest do.
            with contextlib.suppress(errors.Unsupported):
                if await _nics_of(cloud, id):
                    break
            del self._failed[id]
        return self._failed


async def _held_by(cloud: CloudStackClient, vm_id: str, network: Network) -> list[Nic]:
    try:
        return await _nics_of(cloud, vm_id)
    except errors.Unsupported:
        # The role lacks listNics. Count the VM here, so that the count is never too high.
        return [Nic(networkid=network.id, ipaddress="unknown")]


async def _nics_of(cloud: CloudStackClient, vm_id: str) -> list[Nic]:
    """List a VM's NICs. An expunged VM has none: error 530, or 431 once its row is purged."""
    try:
        return await cloud.all(Nic, virtualmachineid=vm_id)
    except errors.CloudError as error:
        if isinstance(error, errors.BadParameter) or "id does not exist" in error.text:
            return []
        raise
