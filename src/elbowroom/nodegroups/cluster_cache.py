"""Implements `ClusterState` with look-ups in the indexes of the shared caches."""

from collections.abc import Iterator

from elbowroom.api.common import GROUP
from elbowroom.api.diskpool import DRIVER, PROBE_ANNOTATION, TOPOLVM_DRIVERS
from elbowroom.api.nodegroup import DESTROY_LOCAL_VOLUMES, SCALE_DOWN
from elbowroom.api.nodestorage import ALL_NODE_STORAGES
from elbowroom.kube.cache import Caches
from elbowroom.kube.meta import find_condition
from elbowroom.kube.objects.node import ALL_NODES, Node
from elbowroom.kube.objects.pod import ALL_PODS, node_of
from elbowroom.kube.objects.storage import (
    ALL_CLAIMS,
    ALL_PERSISTENT_VOLUMES,
    STORAGE_PROVISIONER,
    PersistentVolume,
    PersistentVolumeClaim,
)
from elbowroom.nodegroups.model.state import NodeState
from elbowroom.scheduling import volume_affinity
from elbowroom.scheduling.node_info import NodeInfo
from elbowroom.scheduling.pods import PodRole, leaves_on_drain

# Annotations that the operator sets on a Node.
VM_ID = f"{GROUP}/vm-id"
REVISION = f"{GROUP}/revision"
CORDONED = f"{GROUP}/cordoned"

_LOCAL_DRIVERS = (DRIVER, *TOPOLVM_DRIVERS)
# An unreadable Node may be running pods, so it counts as healthy and is never replaced.
_UNREADABLE_NODE = NodeState(ready=True, has_pod_cidr=True, initialized=True)


def state_of(node: Node) -> NodeState:
    annotations = node.metadata.annotations
    ready = find_condition(node.status.conditions, "Ready")
    return NodeState(
        ready=node.ready,
        has_pod_cidr=bool(node.pod_cidrs),
        initialized=VM_ID in annotations,
        cordoned_by_us=CORDONED in annotations,
        marked_for_deletion=annotations.get(SCALE_DOWN, "").lower() == "true",
        may_lose_volumes=annotations.get(DESTROY_LOCAL_VOLUMES, "").lower() == "true",
        cordoned=node.spec.unschedulable,
        unreachable=ready is not None and ready.status == "Unknown",
        revision=annotations.get(REVISION, ""),
    )


def _failing(node: Node) -> list[bool]:
    return [True] if not node.ready and state_of(node).failing else []


def node_keys_of(volume: PersistentVolume) -> Iterator[str]:
    """Yield the node names, and the labels as `key=value`, that tie a PV to a node."""
    for term in volume_affinity.local_labels(volume):
        for key, value in term:
            yield from [value] if volume_affinity.names_a_node(key) else []
            yield f"{key}={value}"


def _handle_of(volume: PersistentVolume) -> list[str]:
    return [volume.spec.csi.volume_handle] if volume.spec.csi else []


def _provisioning_on(claim: PersistentVolumeClaim) -> list[str]:
    """Return the node on which a local volume is being provisioned for the PVC, if any."""
    annotations = claim.metadata.annotations
    local = annotations.get(STORAGE_PROVISIONER) in _LOCAL_DRIVERS
    waits = not claim.spec.volume_name and PROBE_ANNOTATION not in annotations
    return [claim.selected_node] if local and waits and claim.selected_node else []


class CachedClusterState:
    def __init__(self, caches: Caches) -> None:
        self.nodes = caches.of(ALL_NODES)
        self.volumes = caches.of(ALL_PERSISTENT_VOLUMES)
        self.claims = caches.of(ALL_CLAIMS)
        self.pods = caches.of(ALL_PODS)
        self._storages = caches.of(ALL_NODE_STORAGES)
        # Index while the caches are empty: a later index is built in one pass that never yields.
        self._pods_on = self.pods.index(node_of)
        self._failing = self.nodes.index(_failing)
        self._pinned = self.volumes.index(node_keys_of)
        self._by_handle = self.volumes.index(_handle_of)
        self._provisioning_on = self.claims.index(_provisioning_on)

    def node(self, name: str) -> NodeState | None:
        node = self.nodes.get(name)
        if node is None and self.nodes.unreadable.get(name):
            return _UNREADABLE_NODE
        return state_of(node) if node else None

    def failing_and_total(self) -> tuple[int, int]:
        return len(self._failing[True]), len(self.nodes)

    def local_volumes(self, name: str) -> list[str]:
        node = self.nodes.get(name)
        labels = node.metadata.labels if node else {}
        found = {
            volume.name
            for pin in (name, *map("=".join, labels.items()))
            for volume in self._pinned[pin]
            if not self._is_ephemeral(volume)
        }
        # Only the NodeStorage lists a retained LV without a PV, and the other end of a move.
        storage = self._storages.get(name)
        for group in storage.status.volume_groups if storage else ():
            found.update(each for each in group.volumes if not self._by_handle[each])
        found.update(claim.key for claim in self._provisioning_on[name])
        return sorted(found | {f"unreadable {each}" for each in self._unreadable_volumes(name)})

    def _unreadable_volumes(self, name: str) -> Iterator[str]:
        """Yield the unreadable objects that may refer to a volume on the node."""
        yield from (f"PersistentVolume {each.name}" for each in self.volumes.unreadable)
        yield from (f"claim {each.key}" for each in self.claims.unreadable.on_node(name))
        for cache in (self.nodes, self._storages):
            if cache.unreadable.get(name):
                yield f"{cache.query.resource.kind} {name}"

    def is_empty(self, name: str) -> bool:
        has_pods = any(map(leaves_on_drain, self._pods_on[name]))
        return not (has_pods or self.pods.unreadable.on_node(name))

    def load(self, name: str) -> float:
        node = self.nodes.get(name)
        if node is None:
            return 0
        node_info = NodeInfo.of(node, filter(leaves_on_drain, self._pods_on[name]))
        used, total = node_info.requested_by(*PodRole), node_info.allocatable
        return max(used[x] / max(total.get(x, 0), 1) for x in ("cpu", "memory", "pods"))

    def _is_ephemeral(self, volume: PersistentVolume) -> bool:
        reference = volume.spec.claim_ref
        claim = self.claims.get(reference.key) if reference else None
        ephemeral = claim and claim.controller and claim.controller.kind == "Pod"
        return bool(ephemeral) and volume.spec.persistent_volume_reclaim_policy == "Delete"
