"""Each group's next `replicas`, from one snapshot. It has no I/O and no clock."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from elbowroom.api.headroom import ALL_HEADROOMS
from elbowroom.api.nodegroup import ALL_NODE_GROUPS, NodeGroup
from elbowroom.api.nodegroup_status import OUTDATED, UNREADY, Purchase
from elbowroom.autoscaling.model import conditions, scale_up
from elbowroom.autoscaling.model.groups import (
    ScaleDownCandidates,
    counted_members,
    marked_for_deletion,
    min_size,
    scaling_of,
)
from elbowroom.autoscaling.model.outcomes import ScaleUpOutcomes
from elbowroom.autoscaling.model.purchases import Purchases
from elbowroom.autoscaling.model.scale_up import ScaleUpSimulator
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
    # For the Event.
    why: str = ""
    remove: frozenset[str] = frozenset()


@dataclass
class ScalingDecision:
    resizes: dict[str, GroupResize] = field(default_factory=dict)
    # For the groups that a wall stops.
    verdicts: dict[str, Condition] = field(default_factory=dict)
    # The pods for which no node comes, and why.
    stopped: list[tuple[Pod, str]] = field(default_factory=list)
    # For the groups whose `status.purchases` changes.
    purchases: dict[str, list[Purchase]] = field(default_factory=dict)
    # The pods were not looked at. They get their turn in the pass that the resizes bring about.
    partial: bool = False


def needs_resize(group: NodeGroup) -> bool:
    """Whether it needs a decision though no pod waits and no node is empty."""
    if not (scaling := scaling_of(group)):
        return False
    outside = not scaling.min <= size_of(group) <= scaling.max or bool(group.nodes_to_remove)
    return group.spec.replicas is None or (outside and scaling.by == "Elbowroom")


def decide(
    snapshot: Snapshot, idle: ScaleDownCandidates, placed: Sequence[Pod] = ()
) -> ScalingDecision:
    """`placed` are the pods that have got a node since the last decision, after a wait."""
    decision = ScalingDecision()
    scaling = [group for group in snapshot[ALL_NODE_GROUPS] if scaling_of(group)]
    ours = [group for group in scaling if scaling_of(group, "Elbowroom")]
    _keep_bounds(snapshot, scaling, decision)
    if decision.resizes:
        decision.partial = True
        return decision
    trimmed = {x.name: _without_failures(x) for x in ours if x.name in idle.hopeless}
    used: set[str] = set()
    added: dict[str, int] = {}
    if stuck := list(filter(needs_scale_up, scale_up.waiting_pods(snapshot))):
        # What a hopeless group gives up, such as pod blocks, is there for the others.
        snapshot, every = snapshot.copy(), snapshot[ALL_NODE_GROUPS]
        snapshot[ALL_NODE_GROUPS] = (trimmed.get(group.name, group) for group in every)
        simulator = ScaleUpSimulator(snapshot, ours)
        pending_pods, purchases = (
            scale_up.in_packing_order(map(simulator.scheduler.pending_pod, stuck)),
            simulator.purchases,
        )
        used |= ScaleUpOutcomes(snapshot, purchases, placed, simulator, pending_pods).review(ours)
        left = simulator.place_all(pending_pods)
        verdicts, decision.stopped = conditions.judge(simulator, scaling, left)
        decision.verdicts |= verdicts
        for group in ours:
            purchases.record(group, simulator.added_for[group.name].values())
        # Without its witness a group would buy the same useless node again.
        used |= simulator.unhelpful_nodes
        added, keys = simulator.added, {pod.key for pod in stuck}
        for name in {
            *idle.settled,
            *(x for group in ours for x in marked_for_deletion(group)),
        }:
            node_info = simulator.scheduler.node_infos.get(name)
            if node_info and any(pod_info.pod.key in keys for pod_info in node_info.pods):
                used.add(name)
        if not added:
            # Where no other group helps, it may as well go on trying.
            trimmed = {name: x for name, x in trimmed.items() if name not in verdicts}
    else:
        purchases = Purchases(snapshot)
        ScaleUpOutcomes(snapshot, purchases, placed).review(ours)
    for group in snapshot[ALL_NODE_GROUPS]:
        entries = purchases.entries[group.name] if scaling_of(group, "Elbowroom") else {}
        if list(entries.values()) != group.status.purchases:
            decision.purchases[group.name] = list(entries.values())
    leaving = {name for group in scaling for name in marked_for_deletion(group)}
    disks = SpareDisks(snapshot, leaving) if idle.settled else None
    for group in ours:
        size = size_of(group)
        resize = _grow(group, added.get(group.name, 0), idle.occupied | used)
        if not resize and (fewer := size_of(trimmed.get(group.name, group))) < size:
            resize = GroupResize(
                fewer, f"gives up {wording.counted(size - fewer, 'VM')} that failed"
            )
        if not resize and disks:
            resize = _shrink(group, idle.settled - used, disks)
        if resize := resize or _tidy(group):
            decision.resizes[group.name] = resize
    return decision


def _keep_bounds(
    snapshot: Snapshot, scaling: Sequence[NodeGroup], decision: ScalingDecision
) -> None:
    limits = None
    for group in scaling:
        size, bounds = size_of(group), scaling_of(group, "Elbowroom")
        wanted = min(size, max(bounds.max, min_size(group))) if bounds else size
        while bounds and wanted < bounds.min:
            limits = limits or ScaleUpLimits(snapshot)
            if wall := limits.obstacle(group):
                decision.verdicts[group.name] = conditions.blocked(
                    group, wall, "it stays below min"
                )
                break
            limits.add(group)
            wanted += 1
        if wanted != group.spec.replicas:
            why = "keeps within spec.scaling" if wanted != size else ""
            decision.resizes[group.name] = GroupResize(wanted, why)


def _grow(group: NodeGroup, more: int, needed: set[str]) -> GroupResize | None:
    """Nodes that were about to go are taken back before any is bought."""
    assert group.spec.scaling
    size, named = size_of(group), marked_for_deletion(group)
    alive = {x.name for x in group.status.members if x.counted} | named
    back = min(len(named & needed), max(0, len(alive) - size))
    replicas = min(size + back + more, max(size, group.spec.scaling.max))
    if more:
        return GroupResize(replicas, f"adds {wording.counted(more, 'node')} for the pods that wait")
    if named & needed:
        why = f"keeps {wording.listed(sorted(named & needed))}, which is needed after all"
        return GroupResize(replicas, why, frozenset(named - needed))
    return None


def _shrink(group: NodeGroup, settled: set[str], disks: SpareDisks) -> GroupResize | None:
    size, members = size_of(group), group.status.members
    # Otherwise a roll or an earlier change is under way, or the cloud is out of reach.
    moving = marked_for_deletion(group) or any(x.reason in (OUTDATED, UNREADY) for x in members)
    if moving or counted_members(group) != size or group.status.setback:
        return None
    going: list[str] = []
    for member in reversed(members):
        spare = size - len(going) > min_size(group)
        if spare and member.name in settled and disks.give_up(member.name):
            going.append(member.name)
    why = f"removes {wording.listed(sorted(going))}, left empty"
    return GroupResize(size - len(going), why, frozenset(going)) if going else None


def _tidy(group: NodeGroup) -> GroupResize | None:
    """Forgets the names of nodes that have gone, or that stay as someone has raised `replicas`."""
    named = marked_for_deletion(group)
    if counted_members(group) <= size_of(group):
        named -= {member.name for member in group.status.members if member.counted}
    stale = named != group.nodes_to_remove
    return GroupResize(size_of(group), remove=frozenset(named)) if stale else None


def _without_failures(group: NodeGroup) -> NodeGroup:
    replicas = min(size_of(group), max(counted_members(group), min_size(group)))
    return replace(group, spec=replace(group.spec, replicas=replicas))
