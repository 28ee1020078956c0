"""Chooses the nodes that a scale-down removes, and guards those that hold local volumes."""

from collections.abc import Collection, Sequence
from datetime import datetime, timedelta

from elbowroom.api.nodegroup import SCALE_DOWN, NodeGroup
from elbowroom.api.nodegroup_status import OUTDATED, SCALED_DOWN, UNREADY, Member
from elbowroom.cluster import wording
from elbowroom.kube.errors import ConditionError
from elbowroom.nodegroups.model.state import MOVES_NOT_ENABLED, ClusterState
from elbowroom.nodegroups.providers.traits import traits_of

# The time to lower `replicas` after marking a node, before the node is replaced instead.
MARK_GRACE = timedelta(seconds=30)
_ENABLE = "set disks.moves.enabled=true in the chart"


class HoldsVolumes(ConditionError):
    """A node's volumes keep it. A condition lists several findings, and gives the advice once."""

    reason = "LocalVolumes"

    def __init__(self, finding: str, advice: str) -> None:
        super().__init__(f"{finding}. {advice}")
        self.finding, self.advice = finding, advice


def deletion_blocker(
    cluster: ClusterState, name: str, group: NodeGroup | None = None
) -> HoldsVolumes | None:
    """Return why the node may not be destroyed, or None if it may. `group` improves the advice."""
    if not (volumes := cluster.local_volumes(name)):
        return None
    finding = f"{name} holds local volumes ({wording.listed(volumes, 3)})"
    if (node := cluster.node(name)) is None:
        return HoldsVolumes(finding, f"To give up the data, run `elbowroom disks retire {name}`")
    give_up = f"run `elbowroom nodes mark {name} --destroy-local-volumes`"
    if group is None:
        return HoldsVolumes(finding, f"To give up the data, {give_up}")
    if not node.ready:
        return HoldsVolumes(finding, f"To keep the data, mend the node; to give it up, {give_up}")
    refusal = cluster.why_unmovable(name)
    if refusal and refusal.reason != MOVES_NOT_ENABLED:
        cause = f", which cannot be moved: {refusal}" if group.moves_volumes else ""
        return HoldsVolumes(finding + cause, f"To give up the data, {give_up}")
    steps = [_ENABLE] if refusal else []
    if not traits_of(group).can_move_volumes:
        steps.append(f"run `elbowroom disks drain {name}`")
    elif not group.moves_volumes:
        steps.append("set spec.localVolumes to Move")
    elif refusal:
        finding += ", and moves are not enabled"
    keep = f"To keep the data, {' and '.join(steps) or 'wait until it has moved'}"
    return HoldsVolumes(finding, f"{keep}; to give it up, {give_up}")


def drain_blocker(cluster: ClusterState, group: NodeGroup | None, name: str) -> HoldsVolumes | None:
    """Return why the node may not begin to leave. It may if its volumes will be moved first."""
    if group and group.moves_volumes and cluster.node(name) and not cluster.why_unmovable(name):
        return None
    return deletion_blocker(cluster, name, group)


def review(
    cluster: ClusterState, group: NodeGroup, member: Member, revision: str, now: datetime
) -> None:
    """Time the member's mark, and end its drain if it has volumes and no longer has to go."""
    node, was_marked = cluster.node(member.name), member.marked_since
    # A consent with no list may be older than `localVolumes`, when a mark alone removed no node.
    marked = node is not None and node.marked_for_deletion and not node.consent.covers_any
    marked &= group.moves_volumes
    member.marked_since = (was_marked or now.replace(microsecond=0)) if marked else None
    if member.phase != "Draining" or member.reason not in (SCALED_DOWN, OUTDATED, UNREADY):
        return
    if not cluster.local_volumes(member.name):
        return
    if not group.moves_volumes or member.reason == UNREADY:
        # The node has gained a volume since it was chosen. A cordon would strand that pod.
        stays = True
    elif member.reason == OUTDATED:
        stays = member.revision == revision and not marked
    else:
        stays = was_marked is not None and not marked
    if stays:
        member.phase, member.reason = "Joined", ""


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
    group: NodeGroup | None = None,
) -> tuple[list[Member], list[ConditionError]]:
    """Choose up to `count` members to remove, and say why any others cannot go.

    The order is: named, marked, without volumes, not Ready, outdated, emptiest, newest.
    """
    if refusal := marked_external(cluster, members):
        return [], [refusal]

    def order(member: Member) -> tuple[float, ...]:
        node, other = cluster.node(member.name), member.name not in named
        if node is None:
            return other, True, False, False, member.phase == "Joined"
        current, load = member.revision == revision, cluster.load(member.name)
        moves = bool(group and group.moves_volumes and cluster.local_volumes(member.name))
        return other, not node.marked_for_deletion, moves, True, node.ready, current, load

    chosen: list[Member] = []
    blocked: list[ConditionError] = []
    skipped: list[ConditionError] = []
    for member in sorted((each for each in reversed(members) if each.is_replica), key=order):
        if len(chosen) + len(blocked) == count:
            return chosen, blocked
        node = cluster.node(member.name)
        if (problem := drain_blocker(cluster, group, member.name)) is None:
            chosen.append(member)
        elif member.name in named or (node and node.marked_for_deletion):
            # No other node goes in place of the one that the user named.
            blocked.append(problem)
        else:
            skipped.append(problem)
    return chosen, blocked + skipped[: count - len(chosen) - len(blocked)]
