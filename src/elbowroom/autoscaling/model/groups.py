"""Reads the scaling settings and the size of a NodeGroup."""

from dataclasses import dataclass, field

from elbowroom.api.nodegroup import NodeGroup, Scaling
from elbowroom.nodegroups.providers.traits import traits_of


def scaling_of(group: NodeGroup, by: str = "") -> Scaling | None:
    """None until the keeper has counted the group's nodes."""
    scaling = group.spec.scaling
    known = group.status.replicas is not None and not group.terminating
    return scaling if scaling and known and by in ("", scaling.by) else None


def min_size(group: NodeGroup) -> int:
    """Return `scaling.min`, or the provider's minimum if that is higher."""
    assert group.spec.scaling
    return max(group.spec.scaling.min, traits_of(group).min_size)


def counted_members(group: NodeGroup) -> int:
    return sum(member.counted for member in group.status.members)


def marked_for_deletion(group: NodeGroup) -> set[str]:
    """The nodes that were named for removal, and can still be taken back."""
    named = group.nodes_to_remove
    alive = (x for x in group.status.members if x.counted or x.phase == "Draining")
    return {member.name for member in alive if member.name in named}


@dataclass
class ScaleDownCandidates:
    # The nodes that have been empty for their group's settling time.
    settled: set[str] = field(default_factory=set)
    # The groups that have failed, for that long, to get the VMs that they lack.
    hopeless: set[str] = field(default_factory=set)
    # The nodes that were named for removal, and have got a pod or a volume since.
    occupied: set[str] = field(default_factory=set)
    # The seconds until there is something to see that no event tells of.
    waits: list[float] = field(default_factory=list)
