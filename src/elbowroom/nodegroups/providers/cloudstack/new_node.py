"""Estimates a new node from its offering."""

from elbowroom.api.nodegroup_status import NewNode
from elbowroom.cloudstack.objects import ServiceOffering, Template
from elbowroom.kube.objects.node import DEFAULT_MAX_PODS
from elbowroom.kube.quantity import Quantity
from elbowroom.nodegroups.model import new_node


def estimate(
    offering: ServiceOffering,
    image: Template | None = None,
    max_pods: int | None = None,
    root_bytes: int = 0,
) -> NewNode:
    capacity: dict[str, Quantity] = {
        "cpu": str(offering.cpunumber),
        "memory": f"{offering.memory}Mi",
        "pods": str(max_pods or DEFAULT_MAX_PODS),
    }
    if root := offering.rootdisksize * 2**30 or root_bytes or (image.size if image else 0):
        capacity["ephemeral-storage"] = root
    return new_node.from_capacity(capacity, "arm64" if image and image.arch == "aarch64" else "")
