"""Decides each NodeGroup's next `replicas` from one snapshot. It has no I/O and no clock."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from elbowroom.api.consolidation import record_of
from elbowroom.api.headroom import ALL_HEADROOMS
from elbowroom.api.nodegroup import ALL_NODE_GROUPS, NodeGroup
from elbowroom.api.nodegroup_status import ScaleUpRecord
from elbowroom.autoscaling.model import conditions, scale_up, zone_wait
from elbowroom.autoscaling.model.causes.answer import Explanation
from elbowroom.autoscaling.model.consolidation.given_back import as_if_given_back
from elbowroom.autoscaling.model.groups import (
    ScaleDownCandidates,
    counted_members,
    is_changing,
    marked_for_deletion,
    min_size,
    scaling_of,
    staying_members,
)
from elbowroom.autoscaling.model.outcomes import ScaleUpOutcomes
from elbowroom.autoscaling.model.scale_up import ScaleUpSimulator
from elbowroom.autoscaling.model.scale_up_history import ScaleUpHistory
from elbowroom.autoscaling.model.scale_up_limits import ScaleUpLimits, size_of
from elbowroom.autoscaling.model.spare_disks import SpareDisks
from elbowroom.cluster import wording
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube.meta import Condition
from elbowroom.kube.objects.pod import Pod
from elbowroom.kube.resource import Query
from elbowroom.scheduling.pods import needs_scale_up

QUERIES: tuple[Query[Any], ...] = (*scale_up.QUERIES, ALL_HEADROOMS)


@dataclass(frozen=True)
class GroupResize:
    replicas: int
    # The message of the Resized Event. Empty for no Event.
    why: str = ""
    remove: frozenset[str] = frozenset()


@dataclass
class ScalingDecision:
    resizes: dict[str, GroupResize] = field(default_factory=dict)
    # By group, the CanGrow condition of each that is blocked.
    conditions: dict[str, Condition] = field(default_factory=dict)
    # The pods for which no node is added, and why.
    blocked_pods: list[tuple[Pod, Explanation]] = field(default_factory=list)
    # By group, the new `status.purchases` where it changes.
    purchases: dict[str, list[ScaleUpRecord]] = field(default_factory=dict)
    # The new nodes that take no pod until another zone has a node.
    awaiting_zones: set[str] = field(default_factory=set)
    # True if only min and max were enforced. The resizes cause another pass, for the pods.
    partial: bool = False


def needs_resize(group: NodeGroup) -> bool:
    """Whether the group needs a decision even if no pod is pending and no node is empty."""
    if not (scaling := scaling_of(group)):
        return False
    outside = not scaling.min <= size_of(group) <= scaling.max or bool(group.nodes_to_remove)
    return group.spec.replicas != size_of(group) or (outside and scaling.by == "Elbowroom")


def decide(
    snapshot: Snapshot, candidates: ScaleDownCandidates, placed: Sequence[Pod] = ()
) -> ScalingDecision:
    """Decide all scale-ups and scale-downs. `placed` are the pods bound since the last call."""
    decision = ScalingDecision()
    scaling = [group for group in snapshot[ALL_NODE_GROUPS] if scaling_of(group)]
    ours = [group for group in scaling if scaling_of(group, "Elbowroom")]
    _enforce_bounds(snapshot, scaling, decision)
    if decision.resizes:
        decision.partial = True
        return decision
    failed = (group for group in ours if group.name in candidates.failed_groups)
    trimmed = {group.name: _without_failed_vms(group) for group in failed}
    needed: set[str] = set()
    records = list(filter(None, map(record_of, ours)))
    added: dict[str, int] = {}
    if pods := list(filter(needs_scale_up, scale_up.waiting_pods(snapshot))):
        # The podCIDRs and node IPs that a failed group gives up are free for the others.
        snapshot, groups = as_if_given_back(snapshot), snapshot[ALL_NODE_GROUPS]
        snapshot[ALL_NODE_GROUPS] = (trimmed.get(group.name, group) for group in groups)
        simulator = ScaleUpSimulator(snapshot, ours)
        history, added = simulator.history, simulator.added
        queue = scale_up.in_packing_order(map(simulator.scheduler.pending_pod, pods))
        needed |= ScaleUpOutcomes(snapshot, history, placed, simulator, queue).review(ours)
        left = simulator.place_all(queue)
        decision.awaiting_zones = zone_wait.waiting_nodes(snapshot, simulator, queue)
        blocked, decision.blocked_pods = conditions.explain(simulator, scaling, left)
        decision.conditions |= blocked
        for group in ours:
            history.record(group, simulator.added_for[group.name].values())
        # If an unhelpful node were removed, its group would add the same node again.
        needed |= simulator.unhelpful_nodes
        keys = {pod.key for pod in pods}
        for name in candidates.removable.union(*map(marked_for_deletion, ours)):
            node_info = simulator.scheduler.node_infos.get(name)
            if node_info and any(pod_info.pod.key in keys for pod_info in node_info.pods):
                needed.add(name)
        if not added:
            # If no other group helps, a failed group may as well keep trying.
            trimmed = {name: x for name, x in trimmed.items() if name not in blocked}
    else:
        history = ScaleUpHistory(snapshot)
        ScaleUpOutcomes(snapshot, history, placed).review(ours)
    for group in snapshot[ALL_NODE_GROUPS]:
        entries = history.entries[group.name] if scaling_of(group, "Elbowroom") else {}
        if list(entries.values()) != group.status.purchases:
            decision.purchases[group.name] = list(entries.values())
    leaving = {name for group in scaling for name in marked_for_deletion(group)}
    disks = SpareDisks(snapshot, leaving) if candidates.removable else None
    # A consolidation gives its nodes back by itself, and will fill the nodes that it has added.
    kept = (candidates.occupied | needed).difference(*(each.nodes for each in records))
    replacing = {name for each in records for name in each.grows}
    for group in ours:
        size = size_of(group)
        resize = _scale_up(group, added.get(group.name, 0), kept)
        if not resize and (fewer := size_of(trimmed.get(group.name, group))) < size:
            why = f"gives up {wording.counted(size - fewer, 'VM')} that failed"
            resize = GroupResize(fewer, why)
        if not resize and disks and group.name not in replacing:
            resize = _scale_down(group, candidates.removable - needed, disks)
        if resize := resize or _drop_stale_marks(group):
            decision.resizes[group.name] = resize
    return decision


def _enforce_bounds(snapshot: Snapshot, groups: list[NodeGroup], decision: ScalingDecision) -> None:
    limits = None
    for group in groups:
        size, bounds = size_of(group), scaling_of(group, "Elbowroom")
        wanted = min(size, max(bounds.max, min_size(group))) if bounds else size
        while bounds and wanted < bounds.min:
            limits = limits or ScaleUpLimits(snapshot)
            if wall := limits.blocker(group):
                effect = f"replicas stays below spec.scaling.min of {bounds.min}"
                decision.conditions[group.name] = conditions.blocked(group, wall, effect)
                break
            limits.add(group)
            wanted += 1
        if wanted != group.spec.replicas:
            why = "keeps within spec.scaling" if wanted != size else ""
            decision.resizes[group.name] = GroupResize(wanted, why)


def _scale_up(group: NodeGroup, more: int, needed: set[str]) -> GroupResize | None:
    """Add `more` nodes, and keep the `needed` nodes that were marked for removal."""
    assert group.spec.scaling
    size, marked = size_of(group), marked_for_deletion(group)
    alive = {x.name for x in group.status.members if x.is_replica} | marked
    back = min(len(marked & needed), max(0, len(alive) - size))
    replicas = min(size + back + more, max(size, group.spec.scaling.max))
    if more:
        return GroupResize(replicas, f"adds {wording.counted(more, 'node')} for the pods that wait")
    if marked & needed:
        why = f"keeps {wording.listed(sorted(marked & needed))}, which is needed after all"
        return GroupResize(replicas, why, frozenset(marked - needed))
    return None


def _scale_down(group: NodeGroup, removable: set[str], disks: SpareDisks) -> GroupResize | None:
    size, members = size_of(group), group.status.members
    if is_changing(group):
        return None
    removed: list[str] = []
    for member in reversed(members):
        spare = size - len(removed) > min_size(group)
        if spare and member.name in removable and disks.try_release(member.name):
            removed.append(member.name)
    why = f"removes {wording.listed(sorted(removed))}, left empty"
    return GroupResize(size - len(removed), why, frozenset(removed)) if removed else None


def _drop_stale_marks(group: NodeGroup) -> GroupResize | None:
    """Unmark the nodes that are gone, or that stay because someone has raised `replicas`."""
    marked = marked_for_deletion(group)
    if counted_members(group) <= size_of(group):
        marked -= {member.name for member in group.status.members if member.is_replica}
    stale = marked != group.nodes_to_remove
    return GroupResize(size_of(group), remove=frozenset(marked)) if stale else None


def _without_failed_vms(group: NodeGroup) -> NodeGroup:
    replicas = min(size_of(group), max(staying_members(group, set()), min_size(group)))
    return replace(group, spec=replace(group.spec, replicas=replicas))
