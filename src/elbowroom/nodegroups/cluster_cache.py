"""Implements `ClusterState` with look-ups in the indexes of the shared caches."""

from elbowroom.api.common import GROUP
from elbowroom.api.nodegroup import SCALE_DOWN
from elbowroom.cluster.movable import CannotMove
from elbowroom.kube.cache import Caches
from elbowroom.kube.meta import find_condition
from elbowroom.kube.objects.node import ALL_NODES, Node
from elbowroom.kube.objects.pod import ALL_PODS, Pod, node_of
from elbowroom.kube.objects.storage import ALL_CLAIMS, ALL_PERSISTENT_VOLUMES
from elbowroom.nodegroups.model.local_volumes import Consent
from elbowroom.nodegroups.model.state import NodeState
from elbowroom.nodegroups.node_volumes import NodeVolumes
from elbowroom.scheduling import surge
from elbowroom.scheduling.node_info import NodeInfo
from elbowroom.scheduling.pods import PodRole, leaves_on_drain

# Annotations that the operator sets on a Node.
VM_ID = f"{GROUP}/vm-id"
REVISION = f"{GROUP}/revision"
CORDONED = f"{GROUP}/cordoned"
# Set with the cordon: a new pod may provide the spare one that a PodDisruptionBudget lacks.
SURGE_PODS = f"{GROUP}/surge-pods"

# An unreadable Node may be running pods, so it counts as healthy and is never replaced.
_UNREADABLE_NODE = NodeState(ready=True, has_pod_cidr=True, initialized=True)


def state_of(node: Node, unreported: bool = False) -> NodeState:
    annotations = node.metadata.annotations
    ready = find_condition(node.status.conditions, "Ready")
    return NodeState(
        ready=node.ready,
        has_pod_cidr=bool(node.pod_cidrs),
        initialized=VM_ID in annotations,
        cordoned_by_us=CORDONED in annotations,
        marked_for_deletion=annotations.get(SCALE_DOWN, "").lower() == "true",
        consent=Consent.of(node),
        cordoned=node.spec.unschedulable,
        unreachable=ready is not None and ready.status == "Unknown",
        revision=annotations.get(REVISION, ""),
        unreported_since=node.metadata.creation_timestamp if unreported else None,
    )


def _failing(node: Node) -> list[bool]:
    return [True] if not node.ready and state_of(node).failing else []


def deployment_of(pod: Pod) -> list[str]:
    return [key] if (key := surge.deployment_key(pod)) else []


class CachedClusterState:
    def __init__(self, caches: Caches) -> None:
        self.nodes = caches.of(ALL_NODES)
        self.volumes = caches.of(ALL_PERSISTENT_VOLUMES)
        self.claims = caches.of(ALL_CLAIMS)
        self.pods = caches.of(ALL_PODS)
        self.local = NodeVolumes(caches)
        # Index while the caches are empty: a later index is built in one pass that never yields.
        self.pods_on = self.pods.index(node_of)
        self._failing = self.nodes.index(_failing)

    def pods_of_deployment(self, key: str) -> list[Pod]:
        return self.pods.index(deployment_of)[key]

    def node(self, name: str) -> NodeState | None:
        node = self.nodes.get(name)
        if node is None and self.nodes.unreadable.get(name):
            return _UNREADABLE_NODE
        return state_of(node, self._is_unreported(name)) if node else None

    def _is_unreported(self, name: str) -> bool:
        storage = self.local.storages.get(name)
        ready = find_condition(storage.status.conditions, "Ready") if storage else None
        return len(self.local.storages) > 0 and not (ready and ready.status == "True")

    def failing_and_total(self) -> tuple[int, int]:
        return len(self._failing[True]), len(self.nodes)

    def local_volumes(self, name: str) -> list[str]:
        return [volume.name for volume in self.local.kept_on(name)]

    def why_unmovable(self, name: str) -> CannotMove | None:
        return self.local.why_unmovable(name)

    def is_empty(self, name: str) -> bool:
        has_pods = any(map(leaves_on_drain, self.pods_on[name]))
        return not (has_pods or self.pods.unreadable.on_node(name))

    def load(self, name: str) -> float:
        node = self.nodes.get(name)
        if node is None:
            return 0
        node_info = NodeInfo.of(node, filter(leaves_on_drain, self.pods_on[name]))
        used, total = node_info.requested_by(*PodRole), node_info.allocatable
        return max(used[x] / max(total.get(x, 0), 1) for x in ("cpu", "memory", "pods"))
