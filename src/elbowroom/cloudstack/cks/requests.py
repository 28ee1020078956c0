"""Builds the requests that change a CKS cluster, and refuses those that would fail."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from elbowroom.cloudstack.cks import counts
from elbowroom.cloudstack.cks.calls import ADD, REMOVE, SCALE, START, CksCall
from elbowroom.cloudstack.cks.view import CksState
from elbowroom.cloudstack.objects import Vm, vm_names
from elbowroom.kube.errors import ConditionError

# A successful startKubernetesCluster takes a cluster from any of these to Running.
_RESTARTABLE = ("Alert", "Scaling", "Importing", "RemovingNodes")


@dataclass(frozen=True)
class CksRequest:
    call: CksCall
    # How many nodes of each sort the cluster has afterwards.
    deployed: int
    external: int
    destroyed: Sequence[Vm] = ()
    # The nodes that come or go while their VMs keep running.
    moved: Sequence[Vm] = ()
    warnings: list[str] = field(default_factory=list)

    @property
    def rebuilds(self) -> bool:
        """Whether CKS deletes the SSH rules and makes them again."""
        return self.call.command == SCALE

    @property
    def scales_up(self) -> bool:
        return self.rebuilds and not self.call.node_ids


def scale_to(view: CksState, workers: int) -> CksRequest | None:
    """Return the request that scales to this many workers, or None if there are that many."""
    _check_scalable(view)
    more = workers - view.counted_workers
    if more == 0:
        return None
    if more > 0:
        return scale_up(view, more)
    # By size CKS would count external nodes among those to go, and then keep them.
    return scale_without(view, [vm.id for vm in removable_workers(view)[more:]])


def scale_up(view: CksState, more: int) -> CksRequest:
    _check_scalable(view)
    warnings = counts.size_mismatches(view)
    if view.nodes is None:
        warnings.append(f"CKS fails after an hour unless every node is Ready. {_unchecked(view)}")
    elif mismatch := counts.ready_mismatch(view):
        message = f"CKS would wait an hour and then fail: {mismatch}"
        raise ConditionError(message, "NodeCountMismatch")
    call = CksCall(SCALE, view.cluster, size=view.cluster.size + more)
    return CksRequest(call, len(view.deployed) + more, len(view.external), warnings=warnings)


def removable_workers(view: CksState) -> list[Vm]:
    """Return the workers among which a scale-down by number may choose, oldest first."""
    if view.strays > len(view.unjoined):
        message = f"{counts.stray_warning(view)}, so name the nodes to remove"
        raise ConditionError(message, "StrayVMs")
    joined = [vm for vm in view.workers if vm not in view.unjoined]
    if view.unjoined and not joined:
        raise _no_node(view, view.unjoined)
    return joined


def scale_without(view: CksState, names: Sequence[str]) -> CksRequest:
    vms = _members(view, names)
    for vm in vms:
        if vm.isexternalnode:
            cause = f"{vm.name} is an external node, which scaling never removes"
            remedy = f"use `elbowroom cks remove-node {view.cluster.name} {vm.name}`"
            raise ConditionError(f"{cause}: {remedy}", "ExternalNodeMarked")
        if vm not in view.workers:
            raise ConditionError(f"{vm.name} is a control or etcd node, not a worker", "NotAWorker")
    _check_scalable(view)
    if view.cluster.size <= len(vms):
        raise ConditionError("CKS keeps at least one worker in a cluster", "TooSmall")
    if unjoined := [vm for vm in vms if vm in view.unjoined]:
        raise _no_node(view, unjoined)
    warnings = []
    if view.nodes is None and view.strays:
        risk = "CKS fails on a VM that is not a Kubernetes node"
        if newest := [vm for vm in vms if vm in view.workers[-view.strays :]]:
            message = f"{risk}, and a failed scale-up may have left {vm_names(newest)}."
            raise ConditionError(f"{message} {_unchecked(view)}", "StrayVMs")
        warnings.append(f"{risk}. {_unchecked(view)}")
    call = CksCall(SCALE, view.cluster, node_ids=[vm.id for vm in vms])
    deployed = len(view.deployed) - len(vms)
    return CksRequest(call, deployed, len(view.external), destroyed=vms, warnings=warnings)


def add_nodes(view: CksState, vms: Sequence[Vm]) -> CksRequest:
    _check_takes_external_nodes(view)
    if view.strays:
        effect = "CKS would give a new node a port that is in use"
        raise ConditionError(f"{counts.stray_warning(view)}, so {effect}", "StrayVMs")
    for vm in vms:
        if view.find(vm.id):
            message = f"{vm.name} is in cluster {view.cluster.name} already"
            raise ConditionError(message, "AlreadyAdded")
        if not any(nic.isdefault and nic.networkid == view.network.id for nic in vm.nic):
            message = f"the default network of {vm.name} is not {view.network.name}"
            raise ConditionError(message, "WrongNetwork")
    call = CksCall(ADD, view.cluster, node_ids=[vm.id for vm in vms])
    warnings = [f"CKS will reboot {vm_names(vms)} and replace its user data"]
    if mismatch := counts.ready_mismatch(view):
        warnings.append(f"CKS will wait an hour before it ends: {mismatch}")
    external = len(view.external) + len(vms)
    return CksRequest(call, len(view.deployed), external, moved=vms, warnings=warnings)


def remove_nodes(view: CksState, names: Sequence[str]) -> CksRequest:
    vms = _members(view, names)
    for vm in vms:
        if not vm.isexternalnode:
            remedy = f"use `elbowroom cks scale {view.cluster.name} --remove {vm.name}`"
            raise ConditionError(f"{vm.name} is not an external node: {remedy}", "NotExternal")
        if vm.displayname and vm.displayname.lower() != vm.name.lower():
            raise ConditionError(
                f"CKS would take the display name {vm.displayname!r} for the name of the"
                f" Kubernetes node, and leave node {vm.name.lower()} in the cluster. First call"
                f" `updateVirtualMachine id={vm.id} displayname={vm.name}`",
                "DisplayNameDiffers",
            )
    _check_takes_external_nodes(view)
    call = CksCall(REMOVE, view.cluster, node_ids=[vm.id for vm in vms])
    # CKS passes kubectl a flag that 1.31 removed, and goes on when the drain fails.
    warning = (
        f"CKS will reset {vm_names(vms)}; the VM keeps running. On Kubernetes 1.31 and later CKS"
        " evicts no pod beforehand, so run `kubectl drain` first"
    )
    external = len(view.external) - len(vms)
    return CksRequest(call, len(view.deployed), external, moved=vms, warnings=[warning])


def start_request(view: CksState) -> CksRequest | None:
    """Return the start request for a cluster whose VMs all run. It only sets the state.

    CKS's status scanner never takes a cluster with uncounted VMs out of Alert. None if there is
    nothing to do, or if the scanner would put the cluster back into Alert.
    """
    if (
        view.cluster.state not in _RESTARTABLE
        or view.not_running
        or view.actual_size < view.cluster.size
    ):
        return None
    return CksRequest(CksCall(START, view.cluster), len(view.deployed), len(view.external))


def _members(view: CksState, names: Sequence[str]) -> list[Vm]:
    found = {}
    for name in names:
        if not (vm := view.find(name)):
            known = vm_names(view.cluster.virtualmachines)
            message = f"cluster {view.cluster.name} has no node {name!r} (it has: {known})"
            raise ConditionError(message, "NotFound")
        found[vm.id] = vm
    return list(found.values())


def _check_scalable(view: CksState) -> None:
    if view.cluster.autoscalingenabled:
        message = f"CKS's own autoscaler is on for cluster {view.cluster.name}: turn it off first"
        raise ConditionError(message, "AutoscalerOn")
    _check_state(view, "Running")
    if view.actual_size < view.cluster.size:
        message = (
            f"{counts.size_mismatches(view)[0]}: see `elbowroom cks audit {view.cluster.name}`"
        )
        raise ConditionError(message, "CksMiscounts")


def _check_takes_external_nodes(view: CksState) -> None:
    if view.ip is None:
        need = "CKS adds and removes external nodes through a public address"
        raise ConditionError(f"{need}, and network {view.network.name} has none", "NoPublicIP")
    _check_state(view, "Running", "Alert")


def _check_state(view: CksState, *allowed: str) -> None:
    name, state = view.cluster.name, view.cluster.state
    if state not in allowed:
        remedy = f": run `elbowroom cks repair {name}`" if state == "Alert" else ""
        message = f"cluster {name} is {state}, and must be Running{remedy}"
        raise ConditionError(message, "NotRunning")


def _no_node(view: CksState, vms: Sequence[Vm]) -> ConditionError:
    cause = f"CKS would fail to drain {vm_names(vms)}, which Kubernetes has no node for"
    remedy = f"use `elbowroom cks repair {view.cluster.name} --remove-strays`"
    return ConditionError(f"{cause}: {remedy}", "StrayVMs")


def _unchecked(view: CksState) -> str:
    return f"The cluster's nodes could not be checked: {view.nodes_error}"
