"""Removes the workers that are not Kubernetes nodes, and leaves CKS's size right.

No single call does that. A scale-down fails on such a VM, since it cannot drain it.
removeNodesFromKubernetesCluster takes it, but lowers the size even if CKS never counted the VM.
So the size is raised first, by a scale-down that fails half-way:

1. Scale up by one temporary worker for each uncounted VM.
2. Scale down by those workers and one stray VM. CKS goes from the newest VM to the oldest. It
   destroys the temporary workers, fails on the stray VM, and keeps the raised size.
3. Remove the stray VMs from the cluster, which lowers the size again, and destroy them.

A tag on each stray VM lets a later run finish the work.
"""

from dataclasses import dataclass

from elbowroom.api.common import GROUP
from elbowroom.cloudstack import vms
from elbowroom.cloudstack.changes import AddTags, Change, DropTags
from elbowroom.cloudstack.cks import counts, requests
from elbowroom.cloudstack.cks.calls import REMOVE, SCALE, CksCall
from elbowroom.cloudstack.cks.requests import CksRequest
from elbowroom.cloudstack.cks.service import CksService
from elbowroom.cloudstack.cks.view import CksState
from elbowroom.cloudstack.client import CloudStackClient, Parameters
from elbowroom.cloudstack.objects import Vm
from elbowroom.kube.errors import ConditionError

# Its value is the cluster's id, a slash, and the id of the newest worker when the work began.
TAG = f"{GROUP}/cks-stray"
_TAG_TYPE = "UserVm"


class Destroy(Change):
    vm_id: str

    @property
    def call(self) -> tuple[str, Parameters]:
        return "destroyVirtualMachine", {"id": self.vm_id}

    async def apply(self, cloud: CloudStackClient) -> str:
        await vms.destroy(cloud, self.vm_id)
        return ""


@dataclass(frozen=True)
class StrayVmRemoval:
    # Workers that have no node: those that the size includes, and those that it leaves out.
    counted: list[Vm]
    uncounted: list[Vm]
    # Stray VMs that an earlier run took out of the cluster, and did not destroy.
    released: list[Vm]
    # Temporary workers that an earlier run added, and how many more are needed.
    temporary: list[Vm]
    to_add: int
    tagging: list[AddTags]

    @property
    def strays(self) -> list[Vm]:
        return self.counted + self.uncounted + self.released

    def calls(self, view: CksState) -> list[object]:
        """List the calls for a dry run. The temporary workers have no ids yet."""
        calls: list[object] = [*self.tagging]
        if self.counted:
            calls.append(_remove_request(view, self.counted).call)
        if self.to_add:
            size = view.cluster.size - len(self.counted) + self.to_add
            calls.append(CksCall(SCALE, view.cluster, size=size))
        if self.uncounted:
            call = CksCall(SCALE, view.cluster, node_ids=["TEMPORARY", self.uncounted[0].id])
            calls.append(f"{call}  # destroys the temporary workers, and then fails as intended")
            calls.append(_remove_request(view, self.uncounted).call)
        return calls + [Destroy(vm.id) for vm in self.strays]


async def plan(service: CksService, view: CksState) -> StrayVmRemoval:
    """Plan the removal of the stray VMs. `view` comes from `CksService.with_nodes`."""
    prefix = f"{view.cluster.id}/"
    in_network = await service.cloud.all(Vm, networkid=view.network.id, listall=True)
    marks = {
        vm.id: vm.tags[TAG].removeprefix(prefix)
        for vm in in_network
        if vm.tags.get(TAG, "").startswith(prefix) and not vm.destroyed
    }
    if view.nodes is None or view.strays or view.unjoined:
        _check_possible(view)
    outside = [vm for vm in in_network if vm.id in marks and not view.find(vm.id)]
    released = [vm for vm in outside if vm.name.lower() not in (view.nodes or {})]
    if not view.unjoined:
        return StrayVmRemoval([], [], released, [], 0, [])
    ids = [vm.id for vm in view.workers]
    newest = next((marks[x.id] for x in view.unjoined if marks.get(x.id) in ids), ids[-1])
    added = [vm for vm in view.workers[ids.index(newest) + 1 :] if vm not in view.unjoined]
    uncounted, counted = view.unjoined[: view.strays], view.unjoined[view.strays :]
    # The scale-down must name fewer VMs than the size, so a cluster of one needs a spare worker.
    needed = len(uncounted) + (view.cluster.size - len(counted) - len(added) < 2)
    temporary = added[-needed:] if uncounted else []
    to_add = needed - len(temporary) if uncounted else 0
    untagged = [vm for vm in view.unjoined if vm.id not in marks]
    tagging = [AddTags(Vm, _TAG_TYPE, vm.id, {TAG: prefix + newest}) for vm in untagged]
    return StrayVmRemoval(counted, uncounted, released, temporary, to_add, tagging)


async def remove(service: CksService, removal: StrayVmRemoval) -> None:
    """Carry out the removal. Destroy only its VMs, and the temporary workers that it adds."""
    await service.apply(removal.tagging)
    if removal.counted:
        # These go first, or the scale-up would wait for them to be Ready.
        view = await _checked_view(service, removal)
        await _run(service, view, _remove_request(view, removal.counted))
    if removal.uncounted:
        temporary = removal.temporary + await _add_workers(service, removal)
        await _raise_size(service, removal, temporary[-len(removal.uncounted) :])
        view = await _checked_view(service, removal)
        await _run(service, view, _remove_request(view, removal.uncounted))
        if spare := [vm.id for vm in temporary[: -len(removal.uncounted)]]:
            view = await _checked_view(service, removal)
            await _run(service, view, requests.scale_without(view, spare))
    await service.apply([Destroy(vm.id) for vm in removal.strays])


async def _add_workers(service: CksService, removal: StrayVmRemoval) -> list[Vm]:
    if not removal.to_add:
        return []
    before = await _checked_view(service, removal)
    try:
        await _run(service, before, requests.scale_up(before, removal.to_add))
    except ConditionError:
        after = await service.idle_view()
        if not removal.temporary and len(after.workers) == len(before.workers):
            # Or a later run would take the workers that the user adds for temporary ones.
            await service.apply([DropTags(Vm, _TAG_TYPE, x.id, [TAG]) for x in removal.uncounted])
        raise
    return [vm for vm in (await service.view()).workers if not before.find(vm.id)]


async def _raise_size(service: CksService, removal: StrayVmRemoval, temporary: list[Vm]) -> None:
    view = await _checked_view(service, removal)
    call = CksCall(SCALE, view.cluster, node_ids=[x.id for x in (*temporary, removal.uncounted[0])])
    deployed = len(view.deployed) - len(temporary)
    try:
        await _run(service, view, CksRequest(call, deployed, len(view.external), temporary))
    except ConditionError:
        if (await service.idle_view()).strays:
            raise


def _remove_request(view: CksState, strays: list[Vm]) -> CksRequest:
    call = CksCall(REMOVE, view.cluster, node_ids=[vm.id for vm in strays])
    return CksRequest(call, len(view.deployed) - len(strays), len(view.external), moved=strays)


async def _run(service: CksService, view: CksState, request: CksRequest) -> None:
    await service.run(await service.plan(view, request))


async def _checked_view(service: CksService, removal: StrayVmRemoval) -> CksState:
    view = await service.with_nodes(await service.idle_view())
    for vm in removal.strays:
        if vm.name.lower() in (view.nodes or {}):
            message = f"{vm.name} has joined Kubernetes meanwhile, so it is not destroyed"
            raise ConditionError(message, "StrayVMs")
    _check_possible(view)
    return view


def _check_possible(view: CksState) -> None:
    if obstacle := counts.stray_removal_blocker(view):
        raise ConditionError(f"the stray VMs cannot be removed: {obstacle}", "StrayVMs")
