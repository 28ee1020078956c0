"""For how long each node has been empty, and each group in want of VMs that fail.

A restart forgets it, which only makes nodes stay longer.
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

KEEP = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
# A retained logical volume goes with no event that we follow.
_VOLUMES_SECONDS = 30


def is_kept(node: Node) -> bool:
    return node.metadata.annotations.get(KEEP) == "true"


class UnneededNodes:
    def __init__(self, cluster: CachedClusterState) -> None:
        self._cluster = cluster
        self._since: dict[str, float] = {}

    def restart(self, node: str) -> None:
        self._since.pop(node, None)

    def survey(self, every: Iterable[NodeGroup], now: float) -> ScaleDownCandidates:
        idle, since = ScaleDownCandidates(), {}

        def has_lasted(key: str, seconds: int) -> bool:
            since[key] = self._since.get(key, now)
            left = since[key] + seconds - now
            idle.waits.append(left if left > 0 else seconds)
            return left <= 0

        for group in every:
            if not (scaling := scaling_of(group, "Elbowroom")):
                continue
            for name in marked_for_deletion(group):
                if not self._cluster.is_empty(name) or self._cluster.local_volumes(name):
                    idle.occupied.add(name)
            if size_of(group) <= min_size(group):
                continue
            if _lacks_vms(group) and has_lasted(f"group/{group.name}", scaling.settle_seconds):
                idle.hopeless.add(group.name)
            for name in (each.name for each in group.status.members if each.phase == "Joined"):
                if not self._may_go(name):
                    continue
                if self._cluster.local_volumes(name):
                    idle.waits.append(_VOLUMES_SECONDS)
                elif has_lasted(name, scaling.settle_seconds):
                    idle.settled.add(name)
        self._since = since
        return idle

    def _may_go(self, name: str) -> bool:
        """Whoever has cordoned a node is at work on it, and a failing one is left to repair."""
        node, facts = self._cluster.nodes.get(name), self._cluster.node(name)
        if not (node and facts) or facts.cordoned or facts.failing:
            return False
        return not is_kept(node) and self._cluster.is_empty(name)


def _lacks_vms(group: NodeGroup) -> bool:
    """Not in a roll, which would take a lower `replicas` as leave to drain another node."""
    status = group.status
    rolling = (status.updated_replicas or 0) < (status.replicas or 0)
    joined = sum(member.phase == "Joined" for member in status.members)
    return status.setback is not None and joined < size_of(group) and not rolling
