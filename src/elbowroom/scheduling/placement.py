"""Whether a pod may go to a node, resources apart."""

from elbowroom.kube import taints
from elbowroom.kube.objects.node import Node
from elbowroom.kube.objects.pod import PodSpec

CORDON = taints.Taint("node.kubernetes.io/unschedulable", "NoSchedule")


def may_run_on(pod: PodSpec, node: Node) -> bool:
    """By node selector, required node affinity, taints and cordon."""
    return selects(pod, node) and tolerates(pod, node)


def selects(pod: PodSpec, node: Node) -> bool:
    labels = node.metadata.labels
    affinity = pod.affinity and pod.affinity.node_affinity and pod.affinity.node_affinity.required
    return (pod.node_selector or {}).items() <= labels.items() and (
        not affinity or affinity.matches(node.name, labels)
    )


def tolerates(pod: PodSpec, node: Node) -> bool:
    return taints.admits(taints_of(node), pod.tolerations)


def taints_of(node: Node) -> tuple[taints.Taint, ...]:
    return node.spec.taints + ((CORDON,) if node.spec.unschedulable else ())


def names_a_node(key: str) -> bool:
    """Whether this is how a local driver's topology label ends. A zone's is not."""
    return key.rpartition("/")[2].lower() in (
        "hostname",
        "node",
        "nodename",
        "nodeid",
        "metadata.name",
    )
