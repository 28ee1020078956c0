"""Times how long each node has been empty, and how long each NodeGroup's VMs have failed.

The timers are in memory. A restart resets them, which only makes nodes stay longer.
"""

from collections.abc import Iterable

from elbowroom.api.nodegroup import NodeGroup
from elbowroom.autoscaling.model.groups import (
    ScaleDownCandidates,
    marked_for_deletion,
    min_size,
    scaling_of,
)
from elbowroom.autoscaling.model.scale_up_limits import size_of
from elbowroom.kube.objects.node import Node
from elbowroom.nodegroups.cluster_cache import CachedClusterState

SCALE_DOWN_DISABLED = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
# No event that the autoscaler handles tells of the deletion of a retained LV.
_VOLUME_RECHECK_SECONDS = 30


def is_scale_down_disabled(node: Node) -> bool:
    return node.metadata.annotations.get(SCALE_DOWN_DISABLED) == "true"


class UnneededNodes:
    def __init__(self, cluster: CachedClusterState) -> None:
        self._cluster = cluster
        self._since: dict[str, float] = {}

    def restart(self, node: str) -> None:
        self._since.pop(node, None)

    def candidates(self, groups: Iterable[NodeGroup], now: float) -> ScaleDownCandidates:
        """Advance the timers, and return what may be scaled down now."""
        found, since = ScaleDownCandidates(), {}

        def has_lasted(key: str, seconds: int) -> bool:
            since[key] = self._since.get(key, now)
            left = since[key] + seconds - now
            found.delays.append(left if left > 0 else seconds)
            return left <= 0

        for group in groups:
            if not (scaling := scaling_of(group, "Elbowroom")):
                continue
            for name in marked_for_deletion(group):
                if not self._cluster.is_empty(name) or self._cluster.local_volumes(name):
                    found.occupied.add(name)
            if size_of(group) <= min_size(group):
                continue
            if _lacks_vms(group) and has_lasted(f"group/{group.name}", scaling.settle_seconds):
                found.failed_groups.add(group.name)
            for name in (each.name for each in group.status.members if each.phase == "Joined"):
                if not self._is_unneeded(name):
                    continue
                if self._cluster.local_volumes(name):
                    found.delays.append(_VOLUME_RECHECK_SECONDS)
                elif has_lasted(name, scaling.settle_seconds):
                    found.removable.add(name)
        self._since = since
        return found

    def _is_unneeded(self, name: str) -> bool:
        """Whether the node is empty and may be removed.

        A cordoned node is left to whoever cordoned it, and a failing node to repair.
        """
        node, state = self._cluster.nodes.get(name), self._cluster.node(name)
        if not (node and state) or state.cordoned or state.failing:
            return False
        return not is_scale_down_disabled(node) and self._cluster.is_empty(name)


def _lacks_vms(group: NodeGroup) -> bool:
    """Whether the group is short of nodes because its VMs fail.

    False during a rolling update, where a lower `replicas` would drain another node.
    """
    status = group.status
    rolling = (status.updated_replicas or 0) < (status.replicas or 0)
    joined = sum(member.phase == "Joined" for member in status.members)
    return status.setback is not None and joined < size_of(group) and not rolling
