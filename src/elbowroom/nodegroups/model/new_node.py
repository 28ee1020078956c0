"""Fills `status.newNode`: estimated from a machine's size, until a real Node can be measured."""

from collections.abc import Iterable, Mapping

from elbowroom.api.nodegroup_status import NewNode
from elbowroom.kube import quantity
from elbowroom.kube.objects.node import ARCH_LABEL, OS_LABEL, REGION_LABEL, ZONE_LABEL, Node
from elbowroom.kube.quantity import Quantity

# What the kernel and the filesystem leave, less the kubelet's default eviction thresholds.
_MEMORY_PERCENT, _EVICTION_MIB, _DISK_PERCENT = 97, 100, 85
# These labels outlast a change of a group's settings.
_TOPOLOGY = (
    ZONE_LABEL,
    REGION_LABEL,
    "failure-domain.beta.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region",
)
WELL_KNOWN_LABELS = (
    *_TOPOLOGY,
    OS_LABEL,
    ARCH_LABEL,
    "node.kubernetes.io/instance-type",
    "beta.kubernetes.io/os",
    "beta.kubernetes.io/arch",
    "beta.kubernetes.io/instance-type",
)


def from_capacity(capacity: Mapping[str, Quantity], arch: str = "", os: str = "") -> NewNode:
    """Estimate what a machine of this size offers to pods."""
    allocatable = dict(capacity)
    memory = quantity.value(capacity["memory"]) * _MEMORY_PERCENT // 100 // 2**20
    allocatable["memory"] = f"{max(0, memory - _EVICTION_MIB)}Mi"
    if disk := quantity.value(capacity.get("ephemeral-storage", 0)):
        allocatable["ephemeral-storage"] = f"{disk * _DISK_PERCENT // 100 // 2**20}Mi"
    return NewNode(allocatable, {OS_LABEL: os or "linux", ARCH_LABEL: arch or "amd64"})


def describe(
    known: NewNode | None, revision: str, current: Iterable[Node], estimated: NewNode | None
) -> NewNode | None:
    """Return the next `status.newNode`. `current` are the Nodes that have this revision."""
    nodes = [node for node in current if node.status.allocatable]
    kept = known if known and known.measured and known.revision == revision else None
    # Until it is Ready, a node may lack its devices and the labels of the cloud controller.
    if samples := [node for node in nodes if node.ready] or ([] if kept else nodes):
        return _measure(samples, revision)
    if kept or estimated is None:
        return kept
    topology = {k: v for k, v in known.labels.items() if k in _TOPOLOGY} if known else {}
    return NewNode(estimated.allocatable, estimated.labels | topology)


def _measure(nodes: list[Node], revision: str) -> NewNode:
    """Take the largest allocatable of each resource, since one node may have a failed device."""
    allocatable: dict[str, Quantity] = {}
    labels: dict[str, str] = {}
    for node in nodes:
        labels = {x: y for x in WELL_KNOWN_LABELS if (y := node.metadata.labels.get(x))} | labels
        for name, amount in node.status.allocatable.items():
            if quantity.parse(amount) > quantity.parse(allocatable.get(name, 0)):
                allocatable[name] = amount
    return NewNode(allocatable, labels, measured=True, revision=revision)
