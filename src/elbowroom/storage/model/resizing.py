"""Reads the state of a PVC's expansion from its status.

An API server without RecoverVolumeExpansionFailure, as 1.31 is by default, drops a PVC's
`allocatedResources` and `allocatedResourceStatuses`, and refuses a lower request. Only the
conditions then hold the state.
"""

from elbowroom.kube.objects.storage import PersistentVolumeClaim

IN_PROGRESS = "ControllerResizeInProgress"
INFEASIBLE = "ControllerResizeInfeasible"
NODE_PENDING = "NodeResizePending"
# By state, the type of the condition that goes with it.
CONDITIONS = {
    IN_PROGRESS: "Resizing",
    INFEASIBLE: "ControllerResizeError",
    NODE_PENDING: "FileSystemResizePending",
}
ALL_CONDITIONS = frozenset({*CONDITIONS.values(), "NodeResizeError"})


def has_allocation(claim: PersistentVolumeClaim) -> bool:
    """Whether the API server kept the allocation fields that a resizer wrote to the PVC."""
    return bool(claim.status.allocated_resources or claim.status.allocated_resource_statuses)


def state_of(claim: PersistentVolumeClaim) -> str:
    """Return the state of the PVC's expansion. Empty if none is under way."""
    if has_allocation(claim):
        return claim.status.allocated_resource_statuses.get("storage", "")
    true = {each.type for each in claim.status.conditions if each.status == "True"}
    return next((state for state in reversed(CONDITIONS) if CONDITIONS[state] in true), "")


def with_undo_advice(remedy: str, claim: PersistentVolumeClaim | None) -> str:
    """Append to the remedy for a refused expansion whether the PVC's request can be lowered."""
    if claim and has_allocation(claim):
        return f"{remedy}, or lower the request to any size above the PVC's capacity"
    return f"{remedy} (a request cannot be lowered before Kubernetes 1.32)"
