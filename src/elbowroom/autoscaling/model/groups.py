"""Reads the scaling settings and the size of a NodeGroup."""

from dataclasses import dataclass, field

from elbowroom.api.nodegroup import NodeGroup, Scaling
from elbowroom.api.nodegroup_status import OUTDATED, SCALED_DOWN, UNREADY
from elbowroom.cluster import wording
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube.objects.node import ALL_NODES
from elbowroom.kube.objects.pod import ALL_PODS
from elbowroom.nodegroups.cluster_cache import CORDONED
from elbowroom.nodegroups.providers.traits import traits_of
from elbowroom.scheduling.pods import leaves_on_drain


def scaling_of(group: NodeGroup, by: str = "") -> Scaling | None:
    """Return `spec.scaling`, or None if `by` differs or the group's nodes are not counted yet."""
    scaling = group.spec.scaling
    known = group.status.replicas is not None and not group.terminating
    return scaling if scaling and known and by in ("", scaling.by) else None


def min_size(group: NodeGroup) -> int:
    """Return `scaling.min`, or the provider's minimum if that is higher."""
    assert group.spec.scaling
    return max(group.spec.scaling.min, traits_of(group).min_size)


def counted_members(group: NodeGroup) -> int:
    return sum(member.is_replica for member in group.status.members)


def marked_for_deletion(group: NodeGroup) -> set[str]:
    """Return the nodes that are marked for removal and can still be kept."""
    named = group.nodes_to_remove
    alive = (x for x in group.status.members if x.is_replica or x.phase == "Draining")
    return {member.name for member in alive if member.name in named}


def is_changing(group: NodeGroup) -> bool:
    """Whether a rolling update or a resize runs, or the cloud is out of reach."""
    replacing = any(member.reason in (OUTDATED, UNREADY) for member in group.status.members)
    resizing = group.spec.replicas not in (None, counted_members(group))
    replacing |= traits_of(group).defers_removals
    return replacing or resizing or bool(marked_for_deletion(group) or group.status.setback)


def is_shrinking(group: NodeGroup) -> bool:
    leaving = (x for x in group.status.members if x.phase in ("Draining", "Destroying"))
    return bool(marked_for_deletion(group)) or any(x.reason == SCALED_DOWN for x in leaving)


def is_busy(group: NodeGroup) -> bool:
    """As `is_changing`, and also while nodes are still joining or being destroyed."""
    launching = any(member.launching for member in group.status.members)
    return launching or is_changing(group) or is_shrinking(group)


def staying_members(group: NodeGroup, marked: set[str]) -> int:
    """Count the members without a mark, with those that a higher `replicas` would take back."""
    members = (each for each in group.status.members if each.name not in marked)
    return sum(x.is_replica or (x.phase, x.reason) == ("Draining", SCALED_DOWN) for x in members)


def idle_cordoned(snapshot: Snapshot, group: NodeGroup) -> str | None:
    """Name the empty nodes that a user has cordoned. They count toward `max`, and none goes."""
    members = {member.name for member in group.status.members if member.is_replica}
    cordoned = (x for x in snapshot[ALL_NODES] if x.spec.unschedulable and x.name in members)
    names = {node.name for node in cordoned if CORDONED not in node.metadata.annotations}
    for pod in snapshot[ALL_PODS] if names else ():
        if pod.spec.node_name in names and leaves_on_drain(pod):
            names.remove(pod.spec.node_name)
    if not names:
        return None
    return f"the cordoned node{'s' * (len(names) > 1)} {wording.listed(sorted(names), 3)}"


@dataclass
class ScaleDownCandidates:
    # The nodes that have been empty for their group's `settleSeconds`.
    removable: set[str] = field(default_factory=set)
    # The groups that have failed, for that long, to get the VMs that they lack.
    failed_groups: set[str] = field(default_factory=set)
    # The nodes that are marked for removal, and have got a pod or a volume since.
    occupied: set[str] = field(default_factory=set)
    # The seconds until each timer ends, or until a recheck is due.
    delays: list[float] = field(default_factory=list)
