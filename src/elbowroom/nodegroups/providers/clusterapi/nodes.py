"""Finds each Machine's Node, and checks that the Machines belong to this cluster."""

from collections.abc import Iterable, Mapping

from elbowroom.kube.errors import ConditionError
from elbowroom.kube.objects.node import CONTROL_PLANE_LABEL, Node
from elbowroom.kube.store import Store
from elbowroom.nodegroups.providers.clusterapi.objects import (
    NODE_CLUSTER_NAME,
    NODE_CLUSTER_NAMESPACE,
    Machine,
    MachineDeployment,
)


def _provider_id(node: Node) -> list[str]:
    return [node.spec.provider_id] if node.spec.provider_id else []


def _cluster_of(node: Node) -> str:
    notes = node.metadata.annotations
    name = notes.get(NODE_CLUSTER_NAME)
    return f"{notes.get(NODE_CLUSTER_NAMESPACE)}/{name}" if name else ""


def _cluster_keys(node: Node) -> list[str]:
    if not (cluster := _cluster_of(node)):
        return []
    return [cluster, *({CONTROL_PLANE_LABEL} & node.metadata.labels.keys())]


def match(nodes: Store[Node], machines: Iterable[Machine]) -> dict[str, Node]:
    """Return the Nodes by their Machines' names. A Node registers before `nodeRef` is set."""
    by_provider_id, found = nodes.index(_provider_id), {}
    for machine in machines:
        named = nodes.get(machine.status.node_ref.name)
        if named and named.spec.provider_id in ("", machine.spec.provider_id):
            found[machine.name] = named
        elif same := by_provider_id[machine.spec.provider_id]:
            found[machine.name] = same[0]
    return found


def other_cluster(
    nodes: Store[Node],
    deployment: MachineDeployment,
    machines: Iterable[Machine],
    matched: Mapping[str, Node],
) -> ConditionError | None:
    """Return an error if the Machines join another cluster, whose pods and volumes are unseen."""
    cluster = f"{deployment.metadata.namespace}/{deployment.spec.cluster_name}"
    by_cluster = nodes.index(_cluster_keys)
    if matched or by_cluster[cluster]:
        return None
    if control_plane := by_cluster[CONTROL_PLANE_LABEL]:
        finding = f"this is Cluster {_cluster_of(control_plane[0])}"
    elif any(map(_has_healthy_node, machines)):
        finding = "none of its Nodes is in this cluster"
    else:
        return None
    return ConditionError(
        f"MachineDeployment {deployment.key} belongs to Cluster {cluster}, but {finding}:"
        " create the NodeGroup in the cluster that the Machines join",
        "OtherCluster",
    )


def _has_healthy_node(machine: Machine) -> bool:
    healthy = machine.status.condition("NodeHealthy")
    return healthy is not None and healthy.status == "True" and not machine.terminating
