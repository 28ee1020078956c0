"""The filter plug-in interface, and the order in which the filters run."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from elbowroom.kube.objects.node import Node
from elbowroom.kube.objects.pod import Pod
from elbowroom.kube.objects.storage import PersistentVolumeClaim
from elbowroom.scheduling import filters
from elbowroom.scheduling.failures import FilterFailure
from elbowroom.scheduling.node_info import NodeInfo, PodInfo
from elbowroom.scheduling.pod_topology import PodTopology

Undo = Callable[[], object]


class PreFilterResult(NamedTuple):
    # Whatever the plug-in wants to find in `PendingPod.state`.
    state: object
    # Equal for pods that the plug-in treats alike. It must be encodable as JSON.
    equivalence_key: object
    # Why no node can take the pod, such as a PVC that does not exist.
    problem: str | None = None


@dataclass(frozen=True, eq=False)
class PendingPod:
    """A pod that needs a node. `Scheduler.pending_pod` makes one."""

    pod_info: PodInfo
    # Equal for pods that the same nodes would take, so that filter results can be reused.
    equivalence_key: bytes = b""
    # By the plug-in's class: the state from its `pre_filter`.
    state: Mapping[type, object] = field(default_factory=dict)
    # Why no node can take the pod, whatever it has free.
    problem: str | None = None

    @property
    def pod(self) -> Pod:
        return self.pod_info.pod


class FilterPlugin(Protocol):
    """A check that needs state from outside this package, such as free disk space.

    A failure must still hold after more pods are added: the scheduler does not ask again.
    """

    def pre_filter(self, pod: Pod, planned: Mapping[str, PersistentVolumeClaim]) -> PreFilterResult:
        """Compute what does not depend on the node. `planned` has PVCs that do not exist yet."""

    def filter_constraints(self, pending: PendingPod, node: NodeInfo) -> FilterFailure | None:
        """Return why the node cannot take the pod, whatever it has free."""

    def filter_capacity(self, pending: PendingPod, node: NodeInfo) -> FilterFailure | None:
        """Return what the node has too little of."""

    def reserve(self, pending: PendingPod, node: NodeInfo) -> None:
        """Subtract what the pod takes on the node."""

    def unreserve(self, pending: PendingPod, node: NodeInfo) -> None:
        """Undo `reserve`."""

    def count_pod(self, pod: Pod, node: NodeInfo, step: int) -> None:
        """Note that a pod was added to the node (1) or removed from it (-1)."""

    def remove_node(self, node: Node) -> Undo:
        """Forget an empty node, and return a function that restores it."""


def lasting_failures(
    pending: PendingPod, node: NodeInfo, topology: PodTopology, plugins: Sequence[FilterPlugin] = ()
) -> Iterator[FilterFailure | None]:
    """Run the filters whose failure still holds after more pods are added, one at a time."""
    yield filters.filter_constraints(pending.pod, node)
    for plugin in plugins:
        yield plugin.filter_constraints(pending, node)
    yield filters.filter_capacity(pending.pod_info, node, preempting=True)
    for plugin in plugins:
        yield plugin.filter_capacity(pending, node)
    yield topology.filter_anti_affinity(node.node)
    yield filters.filter_ready(pending.pod, node)


def first_failure(
    pending: PendingPod, node: NodeInfo, topology: PodTopology, plugins: Sequence[FilterPlugin] = ()
) -> FilterFailure | None:
    """Run all filters, and return the first failure. None means that the pod can run there."""
    lasting = next(filter(None, lasting_failures(pending, node, topology, plugins)), None)
    return lasting or topology.filter_affinity_and_spread(node.node)
