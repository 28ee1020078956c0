"""Chooses the nodes that a scale-down removes, and guards those that hold local volumes."""

from collections.abc import Collection, Sequence

from elbowroom.api.nodegroup import DESTROY_LOCAL_VOLUMES, SCALE_DOWN
from elbowroom.api.nodegroup_status import Member
from elbowroom.cluster import wording
from elbowroom.kube.errors import ConditionError
from elbowroom.nodegroups.model.state import ClusterState


def deletion_blocker(cluster: ClusterState, name: str) -> ConditionError | None:
    """Return why the node may not be destroyed, or None if it may."""
    node = cluster.node(name)
    if (node and node.may_lose_volumes) or not (volumes := cluster.local_volumes(name)):
        return None
    remedy = f", or annotate the node {DESTROY_LOCAL_VOLUMES}=true" if node else ""
    message = f"{name} holds local volumes ({wording.listed(volumes, 3)}): delete them{remedy}"
    return ConditionError(message, "LocalVolumes")


def marked_external(cluster: ClusterState, members: Sequence[Member]) -> ConditionError | None:
    """Return the error for an external node that is marked for deletion, if there is one."""
    for member in members:
        if member.external and (node := cluster.node(member.name)) and node.marked_for_deletion:
            return ConditionError(
                f"{member.name} is an external node, which scaling never removes: no node goes"
                f" until you remove its annotation {SCALE_DOWN}",
                "ExternalNodeMarked",
            )
    return None


def choose(
    cluster: ClusterState,
    members: Sequence[Member],
    count: int,
    named: Collection[str] = (),
    revision: str = "",
) -> tuple[list[Member], list[ConditionError]]:
    """Choose up to `count` members to remove, and say why any others cannot go.

    The order is: named, marked for deletion, not Ready, outdated, emptiest, newest.
    """
    if refusal := marked_external(cluster, members):
        return [], [refusal]

    def order(member: Member) -> tuple[float, ...]:
        node, other = cluster.node(member.name), member.name not in named
        if node is None:
            return other, True, member.phase == "Joined", False
        current, load = member.revision == revision, cluster.load(member.name)
        return other, not node.marked_for_deletion, True, node.ready, current, load

    chosen: list[Member] = []
    blocked: list[ConditionError] = []
    skipped: list[ConditionError] = []
    for member in sorted((each for each in reversed(members) if each.is_replica), key=order):
        if len(chosen) + len(blocked) == count:
            return chosen, blocked
        node = cluster.node(member.name)
        if (problem := deletion_blocker(cluster, member.name)) is None:
            chosen.append(member)
        elif member.name in named or (node and node.marked_for_deletion):
            # No other node goes in place of the one that the user named.
            blocked.append(problem)
        else:
            skipped.append(problem)
    return chosen, blocked + skipped[: count - len(chosen) - len(blocked)]
