"""The filter plug-in interface, and the order in which the filters run."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import msgspec

from elbowroom.kube.objects.node import Node
from elbowroom.kube.objects.pod import Pod
from elbowroom.kube.objects.storage import PersistentVolumeClaim
from elbowroom.kube.selectors import NodeSelector
from elbowroom.scheduling import filters
from elbowroom.scheduling.failures import Code, FilterFailure
from elbowroom.scheduling.node_info import NodeInfo, PodInfo
from elbowroom.scheduling.pod_topology import PodTopology

Undo = Callable[[], object]

# These differ between replicas, and no affinity term or spread constraint selects by them.
_ORDINAL_LABELS = (
    "statefulset.kubernetes.io/pod-name",
    "apps.kubernetes.io/pod-index",
    "batch.kubernetes.io/job-completion-index",
)


class VolumeAffinity(NamedTuple):
    """The nodes on which a PVC's volume is, or must be made."""

    claim: str
    # A string is a node's name.
    nodes: NodeSelector | str

    def admits(self, node: Node) -> bool:
        if isinstance(self.nodes, str):
            return self.nodes == node.name
        return self.nodes.matches(node.name, node.metadata.labels)


class PreFilterResult(NamedTuple):
    # Whatever the plug-in wants to find in `PendingPod.state`.
    state: object
    # Equal for pods that the plug-in treats alike. It must be encodable as JSON.
    equivalence_key: object
    # Why no node can take the pod, such as a PVC that does not exist.
    problem: FilterFailure | None = None
    volume_affinities: tuple[VolumeAffinity, ...] = ()


@dataclass(frozen=True, eq=False)
class PendingPod:
    """A pod that needs a node. `Scheduler.pending_pod` makes one."""

    pod_info: PodInfo
    # Equal for pods that the same nodes would take, so that filter results can be reused.
    equivalence_key: bytes = b""
    # By the plug-in's class: the state from its `pre_filter`.
    state: Mapping[type, object] = field(default_factory=dict)
    # Why no node can take the pod, whatever it has free.
    cause: FilterFailure | None = None
    volume_affinities: tuple[VolumeAffinity, ...] = ()
    # The requests that are left to a scheduler extender, and so are not in `pod_info`.
    ignored_resources: tuple[str, ...] = ()

    @property
    def pod(self) -> Pod:
        return self.pod_info.pod

    @property
    def problem(self) -> str | None:
        """The cause as a clause, such as "claim shop/data does not exist"."""
        return self.cause.reason if self.cause else None


class FilterPlugin(Protocol):
    """A check that needs state from outside this package, such as free disk space.

    A failure must still hold after more pods are added: the scheduler does not ask again.
    """

    def pre_filter(self, pod: Pod, planned: Mapping[str, PersistentVolumeClaim]) -> PreFilterResult:
        """Compute what does not depend on the node. `planned` has PVCs that do not exist yet."""

    def constraint_failures(self, pending: PendingPod, node: NodeInfo) -> Iterable[FilterFailure]:
        """Yield each reason why the node cannot take the pod, whatever it has free."""

    def capacity_failures(self, pending: PendingPod, node: NodeInfo) -> Iterable[FilterFailure]:
        """Yield each thing that the node has too little of."""

    def reserve(self, pending: PendingPod, node: NodeInfo) -> None:
        """Subtract what the pod takes on the node."""

    def unreserve(self, pending: PendingPod, node: NodeInfo) -> None:
        """Undo `reserve`."""

    def count_pod(self, pod: Pod, node: NodeInfo, step: int) -> None:
        """Note that a pod was added to the node (1) or removed from it (-1)."""

    def remove_node(self, node: Node) -> Undo:
        """Forget an empty node, and return a function that restores it."""


def pre_filter(
    pod_info: PodInfo,
    planned: Mapping[str, PersistentVolumeClaim],
    plugins: Sequence[FilterPlugin],
    ignored: tuple[str, ...] = (),
) -> PendingPod:
    """Prepare a pod for filtering. `planned` has the PVCs that would be made for it, by key."""
    pod = pod_info.pod
    if ignored:
        requests = {name: x for name, x in pod_info.requests.items() if name not in ignored}
        pod_info = msgspec.structs.replace(pod_info, requests=requests)
    results = {type(each): each.pre_filter(pod, planned) for each in plugins}
    labels = {key: x for key, x in pod.metadata.labels.items() if key not in _ORDINAL_LABELS}
    spec = msgspec.structs.replace(pod.spec, volumes=())
    keys = [each.equivalence_key for each in results.values()]
    return PendingPod(
        pod_info,
        msgspec.json.encode(
            (pod.metadata.namespace, labels, spec, keys, ignored), order="deterministic"
        ),
        {plugin: each.state for plugin, each in results.items()},
        next((each.problem for each in results.values() if each.problem), None),
        tuple(x for each in results.values() for x in each.volume_affinities),
        ignored,
    )


def lasting_failures(
    pending: PendingPod, node: NodeInfo, topology: PodTopology, plugins: Sequence[FilterPlugin] = ()
) -> Iterator[FilterFailure]:
    """Yield the failures that still hold after more pods are added. Each filter runs on demand."""
    # First, so that only the nodes that reach the pod's volumes give another reason.
    for each in pending.volume_affinities:
        if not each.admits(node.node):
            yield FilterFailure(Code.VolumeNodeConflict, {"claim": each.claim})
    yield from filters.constraint_failures(pending.pod, node)
    for plugin in plugins:
        yield from plugin.constraint_failures(pending, node)
    yield from filters.capacity_failures(pending.pod_info, node, preempting=True)
    for plugin in plugins:
        yield from plugin.capacity_failures(pending, node)
    if failure := topology.filter_anti_affinity(node.node):
        yield failure
    if not node.lost and (failure := filters.filter_ready(pending.pod, node)):
        yield failure


def first_failure(
    pending: PendingPod, node: NodeInfo, topology: PodTopology, plugins: Sequence[FilterPlugin] = ()
) -> FilterFailure | None:
    """Run the filters until one fails, and return that. None means that the pod can run there."""
    lasting = next(lasting_failures(pending, node, topology, plugins), None)
    return lasting or topology.filter_affinity_and_spread(node.node)


def all_failures(
    pending: PendingPod, node: NodeInfo, topology: PodTopology, plugins: Sequence[FilterPlugin] = ()
) -> Iterator[FilterFailure]:
    """Yield every failure of the node once, starting with that of `first_failure`."""
    seen: list[FilterFailure] = []
    for each in lasting_failures(pending, node, topology, plugins):
        if each not in seen:
            seen.append(each)
            yield each
    labelled = all(each.code is not Code.NoTopologyLabel for each in seen)
    if labelled and (failure := topology.filter_affinity_and_spread(node.node)):
        yield failure
