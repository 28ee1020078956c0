"""Times how long each node has been empty, and how long each NodeGroup's VMs have failed.

The timers are in memory. A restart resets them, which only makes nodes stay longer.
"""

from collections.abc import Callable, Iterable
from datetime import datetime

from elbowroom.api.nodegroup import NodeGroup
from elbowroom.api.nodegroup_status import Member
from elbowroom.autoscaling.model import annotations
from elbowroom.autoscaling.model.consolidation import settings
from elbowroom.autoscaling.model.groups import (
    ScaleDownCandidates,
    marked_for_deletion,
    min_size,
    scaling_of,
)
from elbowroom.autoscaling.model.scale_up_limits import size_of
from elbowroom.cluster.movable import VolumeSet
from elbowroom.kube import meta
from elbowroom.nodegroups.cluster_cache import CachedClusterState
from elbowroom.nodegroups.model.move_targets import MoveTargets

# No event that the autoscaler handles tells of the deletion of a retained LV.
_VOLUME_RECHECK_SECONDS = 30


class UnneededNodes:
    def __init__(
        self, cluster: CachedClusterState, clock: Callable[[], datetime] = meta.utc_now
    ) -> None:
        self._cluster, self._clock = cluster, clock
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
                has_volumes = bool(self._cluster.local.on(name))
                found.delays += [_VOLUME_RECHECK_SECONDS] * has_volumes
                if not self._cluster.is_empty(name) or (has_volumes and self._is_held(group, name)):
                    found.occupied.add(name)
            if size_of(group) <= min_size(group):
                continue
            if _lacks_vms(group) and has_lasted(f"group/{group.name}", scaling.settle_seconds):
                found.failed_groups.add(group.name)
            movable = []
            for member in (each for each in group.status.members if each.phase == "Joined"):
                if not self._is_unneeded(group, name := member.name):
                    continue
                if not self._cluster.local.on(name):
                    found.removable |= {name} if has_lasted(name, scaling.settle_seconds) else set()
                elif self._is_held(group, name):
                    found.delays.append(_VOLUME_RECHECK_SECONDS)
                elif has_lasted(name, scaling.settle_seconds):
                    movable.append(member)
            found.removable.update(self._first_to_empty(group, movable, found.removable))
        self._since = since
        return found

    def _is_held(self, group: NodeGroup, name: str) -> bool:
        """Whether the node's volumes must stay. After a failed move they do, while it is kept."""
        local = self._cluster.local
        # The autoscaler never acts on a consent to lose data.
        given_up = local.kept_on(name) != local.on(name)
        if given_up or not group.moves_volumes or local.why_unmovable(name):
            return True
        return local.has_failed_move(name)

    def _first_to_empty(
        self, group: NodeGroup, members: list[Member], going: set[str]
    ) -> list[str]:
        """Choose one node whose volumes fit on those that stay. Two could need the same space."""
        if not members:
            return []
        local = self._cluster.local
        targets = MoveTargets.of(self._cluster, [group], local.storages)
        for member in reversed(members):
            others = {name for each in targets.choices(group, member, False) for name in each}
            states = {name: self._cluster.node(name) for name in others - going - {member.name}}
            nodes = [name for name, x in states.items() if x and x.ready and not x.cordoned]
            found = local.sets_on(member.name)
            sets = [each for each in found if isinstance(each, VolumeSet)]
            if len(sets) == len(found) and targets.have_space(sets, sorted(nodes)):
                return [member.name]
        return []

    def _is_unneeded(self, group: NodeGroup, name: str) -> bool:
        """Whether the node is empty and may be removed.

        A cordoned node is left to whoever cordoned it, and a failing node to repair.
        """
        node, state = self._cluster.nodes.get(name), self._cluster.node(name)
        if not (node and state) or state.cordoned or state.failing:
            return False
        if annotations.keeping_node(node) or not self._cluster.is_empty(name):
            return False
        # Without consolidation, no tenant's DaemonSet may stop the removal of empty nodes.
        pods = self._cluster.pods_on[name] if settings.consolidation_of(group) else ()
        return not any(annotations.keeping_pod(pod, self._clock()) for pod in pods)


def _lacks_vms(group: NodeGroup) -> bool:
    """Whether the group is short of nodes because its VMs fail.

    False during a rolling update, where a lower `replicas` would drain another node.
    """
    status = group.status
    rolling = (status.updated_replicas or 0) < (status.replicas or 0)
    joined = sum(member.phase == "Joined" for member in status.members)
    return status.setback is not None and joined < size_of(group) and not rolling
