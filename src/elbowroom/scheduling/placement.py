"""Node selectors, node affinity and taints."""

from elbowroom.api import volumemove
from elbowroom.api.common import GROUP
from elbowroom.kube import taints
from elbowroom.kube.objects.node import Node
from elbowroom.kube.objects.pod import PodSpec

CORDON = taints.Taint("node.kubernetes.io/unschedulable", "NoSchedule")
# On a new node, until the nodes that were added with it in other zones have registered.
AWAITING_ZONES = f"{GROUP}/awaiting-zones"
_STARTUP_TAINTS = (
    AWAITING_ZONES,
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/unreachable",
    "node.kubernetes.io/network-unavailable",
    "node.cloudprovider.kubernetes.io/uninitialized",
    "node.cilium.io/agent-not-ready",
    "node.cluster.x-k8s.io/uninitialized",
)
_STATE_TAINT_PREFIXES = (
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "ToBeDeletedByClusterAutoscaler",
    "karpenter.sh/",
    volumemove.TAINT_PREFIX,
)


def may_run_on(pod: PodSpec, node: Node) -> bool:
    """Check the node selector, the required node affinity, the taints and the cordon."""
    return selects(pod, node) and tolerates(pod, node)


def selects(pod: PodSpec, node: Node) -> bool:
    selected = (pod.node_selector or {}).items() <= node.metadata.labels.items()
    return selected and meets_affinity(pod, node)


def meets_affinity(pod: PodSpec, node: Node) -> bool:
    affinity = pod.required_nodes
    return not affinity or affinity.matches(node.name, node.metadata.labels)


def tolerates(pod: PodSpec, node: Node) -> bool:
    return taints.tolerates_all(taints_of(node), pod.tolerations)


def taints_of(node: Node) -> tuple[taints.Taint, ...]:
    return node.spec.taints + ((CORDON,) if node.spec.unschedulable else ())


def is_startup_taint(key: str) -> bool:
    """Whether a new node loses the taint by itself once it works."""
    return key in _STARTUP_TAINTS


def is_transient_taint(key: str) -> bool:
    """Whether the taint tells of one node's state, and so would not be on a new node like it."""
    return is_startup_taint(key) or key.startswith(_STATE_TAINT_PREFIXES)
