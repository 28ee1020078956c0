"""Compares the size that CKS has stored with the cluster's VMs and its Kubernetes nodes.

CKS stores the size last, so a scale that fails leaves it wrong. No call sets it.
"""

import re

from elbowroom.cloudstack.cks.view import CksState, is_busy
from elbowroom.cloudstack.objects import vm_names
from elbowroom.cluster import wording


def size_mismatches(view: CksState) -> list[str]:
    if not _has_final_size(view):
        return []
    if view.cluster.size > view.actual_size:
        return [_shortfall(view)]
    return [stray_warning(view)] if view.strays else []


def needs_correction(view: CksState) -> bool:
    return _has_final_size(view) and bool(size_mismatches(view) or view.unjoined)


def stray_warning(view: CksState) -> str:
    vms, counted = wording.counted(len(view.workers), "worker VM"), view.counted_workers
    return f"CKS holds {vms} but counts {counted}: a failed scale-up left {view.strays}"


def ready_mismatch(view: CksState) -> str:
    """Say why the Ready nodes differ from CKS's count. A scale-up waits for them to match."""
    if view.nodes is None:
        return ""
    ready, wanted = sum(view.nodes.values()), view.cluster.controlnodes + view.cluster.size
    if ready == wanted:
        return ""
    members = {vm.name.lower() for vm in view.deployed + view.external}
    causes = [
        f"{text}: {wording.listed(sorted(names))}"
        for text, names in (
            ("not Ready", {name for name, is_ready in view.nodes.items() if not is_ready}),
            ("without a node", members - view.nodes.keys()),
            ("joined without CKS", view.nodes.keys() - members),
        )
        if names
    ]
    return (
        f"it needs exactly as many Ready nodes as it counts, {wanted}, and there are {ready}"
        f" ({'; '.join(causes + size_mismatches(view))})"
    )


def stray_removal_blocker(view: CksState) -> str:
    """Return why `cks repair --remove-strays` cannot work, or an empty string if it can."""
    if view.nodes is None:
        return f"the cluster's nodes could not be read ({view.nodes_error})"
    if view.ip is None:
        return f"CKS needs a public address for it, and network {view.network.name} has none"
    if view.not_running:
        return f"not every VM is running ({vm_names(view.not_running)})"
    if view.actual_size < view.cluster.size:
        return _shortfall(view)
    if joined := max(0, view.strays - len(view.unjoined)):
        return (
            f"{joined} of the uncounted workers joined Kubernetes. To give up that many workers,"
            " drain and delete their nodes with kubectl first"
        )
    return ""


def steps(view: CksState) -> list[str]:
    """List what someone must do about the state or the size, beyond a plain `cks repair`."""
    found = []
    stopped = [vm for vm in view.not_running if vm not in view.unjoined]
    if stopped and view.cluster.state == "Alert":
        found.append(f"Start {vm_names(stopped)}: CKS stays in Alert while a VM is not running.")
    if not needs_correction(view):
        return found
    removal = f"`elbowroom cks repair {view.cluster.name} --remove-strays`"
    if not (view.strays or view.unjoined):
        return found + administrator_steps(view)
    if obstacle := stray_removal_blocker(view):
        return [*found, f"{removal} cannot help: {obstacle}.", *administrator_steps(view)]
    return [*found, f"{removal} destroys the VMs that are not nodes: {vm_names(view.unjoined)}."]


def administrator_steps(view: CksState) -> list[str]:
    strays, found = view.unjoined, []
    if view.nodes is None and view.strays:
        strays = view.workers[-view.strays :]
        found.append(
            f"Check that `kubectl get nodes` lacks {vm_names(strays)}. If it lacks other workers"
            " instead, use their ids below."
        )
    found.append("An administrator can correct the cluster in CloudStack's database:")
    if strays:
        ids = ", ".join(_quoted(vm.id) for vm in strays)
        found.append(
            "  DELETE FROM cloud.kubernetes_cluster_vm_map"
            f" WHERE vm_id IN (SELECT id FROM cloud.vm_instance WHERE uuid IN ({ids}));"
        )
    if (size := view.actual_size - len(strays)) != view.cluster.size:
        found.append(
            f"  UPDATE cloud.kubernetes_cluster SET node_count = {size}"
            f" WHERE uuid = {_quoted(view.cluster.id)};"
        )
    names = vm_names(strays)
    cleanup = f"delete the forwarding rules of {names}, destroy each, and " if strays else ""
    return [*found, f"Then {cleanup}run `elbowroom cks repair {view.cluster.name}`."]


def _has_final_size(view: CksState) -> bool:
    """Whether the stored size is final. It is not during a scale, or after a failed create."""
    return not is_busy(view.cluster) and view.cluster.state != "Error"


def _shortfall(view: CksState) -> str:
    counted = wording.counted(view.cluster.size, "worker")
    return f"CKS counts {counted} but holds {view.actual_size}, and will not scale"


def _quoted(id: str) -> str:
    """Quote a UUID for SQL, replacing any character that could end the string."""
    return "'" + re.sub(r"[^\w-]", "?", id) + "'"
