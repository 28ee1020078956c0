"""Chooses the nodes that a scale-down takes."""

from collections.abc import Collection, Sequence

from elbowroom.api.nodegroup import DESTROY_LOCAL_VOLUMES, SCALE_DOWN
from elbowroom.api.nodegroup_status import Member
from elbowroom.cluster import wording
from elbowroom.kube.errors import ConditionError
from elbowroom.nodegroups.model.state import ClusterState


def deletion_blocker(cluster: ClusterState, name: str) -> ConditionError | None:
    """Why the node may not be destroyed."""
    node = cluster.node(name)
    if (node and node.may_lose_volumes) or not (volumes := cluster.local_volumes(name)):
        return None
    remedy = f", or annotate the node {DESTROY_LOCAL_VOLUMES}=true" if node else ""
    message = f"{name} holds local volumes ({wording.listed(volumes, 3)}): delete them{remedy}"
    return ConditionError(message, "LocalVolumes")


def marked_external(cluster: ClusterState, members: Sequence[Member]) -> ConditionError | None:
    for member in members:
        if member.external and (node := cluster.node(member.name)) and node.marked:
            return ConditionError(
                f"{member.name} is an external node, which scaling never removes: no node goes"
                f" until you remove its annotation {SCALE_DOWN}",
                "ExternalNodeMarked",
            )
    return None


def choose(
    cluster: ClusterState,
    members: Sequence[Member],
    how_many: int,
    named: Collection[str] = (),
    revision: str = "",
) -> tuple[list[Member], list[ConditionError]]:
    """The named, the marked, those that serve nothing, the outdated, the emptiest, the newest."""
    if refusal := marked_external(cluster, members):
        return [], [refusal]

    def order(member: Member) -> tuple[float, ...]:
        node, other = cluster.node(member.name), member.name not in named
        if node is None:
            return other, True, member.phase == "Joined", False
        current = member.revision == revision
        return other, not node.marked, True, node.ready, current, cluster.load(member.name)

    chosen: list[Member] = []
    held: list[ConditionError] = []
    passed_over: list[ConditionError] = []
    for member in sorted((each for each in reversed(members) if each.counted), key=order):
        if len(chosen) + len(held) == how_many:
            return chosen, held
        node = cluster.node(member.name)
        if (problem := deletion_blocker(cluster, member.name)) is None:
            chosen.append(member)
        elif member.name in named or (node and node.marked):
            # No other node goes in place of the one that the user named.
            held.append(problem)
        else:
            passed_over.append(problem)
    return chosen, held + passed_over[: how_many - len(chosen) - len(held)]
