"""Each group's next `replicas`, from one snapshot. It has no I/O and no clock."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from elbowroom.api.headroom import ALL_HEADROOMS
from elbowroom.api.nodegroup import ALL_NODE_GROUPS, NodeGroup, Purchase
from elbowroom.autoscaling.controllers import group_writer
from elbowroom.autoscaling.controllers.unneeded_nodes import Idle
from elbowroom.autoscaling.model import conditions, scale_up
from elbowroom.autoscaling.model.outcomes import Outcomes
from elbowroom.autoscaling.model.purchases import Purchases
from elbowroom.autoscaling.model.scale_up import Expansion
from elbowroom.autoscaling.model.scale_up_limits import Allowance, size_of
from elbowroom.autoscaling.model.spare_disks import SpareDisks
from elbowroom.cluster import wording
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube.meta import Condition
from elbowroom.kube.objects.pod import Pod
from elbowroom.kube.resource import Query
from elbowroom.nodegroups.providers.cloudstack.plan_input import OUTDATED, UNREADY

QUERIES: tuple[Query[Any], ...] = (*scale_up.QUERIES, ALL_HEADROOMS)


@dataclass(frozen=True)
class Resize:
    replicas: int
    # For the Event.
    why: str = ""
    remove: frozenset[str] = frozenset()


@dataclass
class Decision:
    resizes: dict[str, Resize] = field(default_factory=dict)
    # For the groups that a wall stops.
    verdicts: dict[str, Condition] = field(default_factory=dict)
    # The pods for which no node comes, and why.
    stopped: list[tuple[Pod, str]] = field(default_factory=list)
    # For the groups whose `status.purchases` changes.
    purchases: dict[str, list[Purchase]] = field(default_factory=dict)
    # The pods were not looked at. They get their turn in the pass that the resizes bring about.
    partial: bool = False


def is_stuck(pod: Pod) -> bool:
    """The scheduler tests claims one by one, so it may never give up on a pod that has several."""
    if pod.spec.node_name or pod.terminating:
        return False
    return len(pod.spec.volumes) > 1 or (pod.unschedulable and not pod.status.nominated_node_name)


def is_untidy(group: NodeGroup) -> bool:
    """Whether it needs a decision though no pod waits and no node is empty."""
    if not (scaling := group_writer.scaling_of(group)):
        return False
    outside = not scaling.min <= size_of(group) <= scaling.max or bool(group.nodes_to_remove)
    return group.spec.replicas is None or (outside and scaling.by == "Elbowroom")


def decide(snapshot: Snapshot, idle: Idle, placed: Sequence[Pod] = ()) -> Decision:
    """`placed` are the pods that have got a node since the last decision, after a wait."""
    decision = Decision()
    scaling = [group for group in snapshot[ALL_NODE_GROUPS] if group_writer.scaling_of(group)]
    ours = [group for group in scaling if group_writer.scaling_of(group, "Elbowroom")]
    _keep_bounds(snapshot, scaling, decision)
    if decision.resizes:
        decision.partial = True
        return decision
    trimmed = {x.name: _without_failures(x) for x in ours if x.name in idle.hopeless}
    used: set[str] = set()
    added: dict[str, int] = {}
    if stuck := list(filter(is_stuck, scale_up.waiting_pods(snapshot))):
        # What a hopeless group gives up, such as pod blocks, is there for the others.
        snapshot, every = snapshot.copy(), snapshot[ALL_NODE_GROUPS]
        snapshot[ALL_NODE_GROUPS] = (trimmed.get(group.name, group) for group in every)
        future = Expansion(snapshot, ours)
        asks, purchases = scale_up.in_packing_order(map(future.floor.ask, stuck)), future.purchases
        used |= Outcomes(snapshot, purchases, placed, future, asks).review(ours)
        left = future.place_all(asks)
        verdicts, decision.stopped = conditions.judge(future, scaling, left)
        decision.verdicts |= verdicts
        for group in ours:
            purchases.record(group, future.added_for[group.name].values())
        # Without its witness a group would buy the same useless node again.
        used |= future.witnesses
        added, keys = future.added, {pod.key for pod in stuck}
        for name in {
            *idle.settled,
            *(x for group in ours for x in group_writer.still_named(group)),
        }:
            berth = future.floor.berths.get(name)
            if berth and any(tenant.pod.key in keys for tenant in berth.tenants):
                used.add(name)
        if not added:
            # Where no other group helps, it may as well go on trying.
            trimmed = {name: x for name, x in trimmed.items() if name not in verdicts}
    else:
        purchases = Purchases(snapshot)
        Outcomes(snapshot, purchases, placed).review(ours)
    for group in snapshot[ALL_NODE_GROUPS]:
        entries = (
            purchases.entries[group.name] if group_writer.scaling_of(group, "Elbowroom") else {}
        )
        if list(entries.values()) != group.status.purchases:
            decision.purchases[group.name] = list(entries.values())
    leaving = {name for group in scaling for name in group_writer.still_named(group)}
    disks = SpareDisks(snapshot, leaving) if idle.settled else None
    for group in ours:
        size = size_of(group)
        resize = _grow(group, added.get(group.name, 0), idle.occupied | used)
        if not resize and (fewer := size_of(trimmed.get(group.name, group))) < size:
            resize = Resize(fewer, f"gives up {wording.counted(size - fewer, 'VM')} that failed")
        if not resize and disks:
            resize = _shrink(group, idle.settled - used, disks)
        if resize := resize or _tidy(group):
            decision.resizes[group.name] = resize
    return decision


def _keep_bounds(snapshot: Snapshot, scaling: Sequence[NodeGroup], decision: Decision) -> None:
    allowance = None
    for group in scaling:
        size, bounds = size_of(group), group_writer.scaling_of(group, "Elbowroom")
        wanted = min(size, max(bounds.max, group_writer.fewest(group))) if bounds else size
        while bounds and wanted < bounds.min:
            allowance = allowance or Allowance(snapshot)
            if wall := allowance.obstacle(group):
                decision.verdicts[group.name] = conditions.blocked(
                    group, wall, "it stays below min"
                )
                break
            allowance.add(group)
            wanted += 1
        if wanted != group.spec.replicas:
            why = "keeps within spec.scaling" if wanted != size else ""
            decision.resizes[group.name] = Resize(wanted, why)


def _grow(group: NodeGroup, more: int, needed: set[str]) -> Resize | None:
    """Nodes that were about to go are taken back before any is bought."""
    assert group.spec.scaling
    size, named = size_of(group), group_writer.still_named(group)
    alive = {x.name for x in group.status.members if x.counted} | named
    back = min(len(named & needed), max(0, len(alive) - size))
    replicas = min(size + back + more, max(size, group.spec.scaling.max))
    if more:
        return Resize(replicas, f"adds {wording.counted(more, 'node')} for the pods that wait")
    if named & needed:
        why = f"keeps {wording.listed(sorted(named & needed))}, which is needed after all"
        return Resize(replicas, why, frozenset(named - needed))
    return None


def _shrink(group: NodeGroup, settled: set[str], disks: SpareDisks) -> Resize | None:
    size, members = size_of(group), group.status.members
    # Otherwise a roll or an earlier change is under way, or the cloud is out of reach.
    moving = group_writer.still_named(group) or any(
        x.reason in (OUTDATED, UNREADY) for x in members
    )
    if moving or group_writer.counted(group) != size or group.status.setback:
        return None
    going: list[str] = []
    for member in reversed(members):
        spare = size - len(going) > group_writer.fewest(group)
        if spare and member.name in settled and disks.give_up(member.name):
            going.append(member.name)
    why = f"removes {wording.listed(sorted(going))}, left empty"
    return Resize(size - len(going), why, frozenset(going)) if going else None


def _tidy(group: NodeGroup) -> Resize | None:
    """Forgets the names of nodes that have gone, or that stay as someone has raised `replicas`."""
    named = group_writer.still_named(group)
    if group_writer.counted(group) <= size_of(group):
        named -= {member.name for member in group.status.members if member.counted}
    stale = named != group.nodes_to_remove
    return Resize(size_of(group), remove=frozenset(named)) if stale else None


def _without_failures(group: NodeGroup) -> NodeGroup:
    replicas = min(size_of(group), max(group_writer.counted(group), group_writer.fewest(group)))
    return replace(group, spec=replace(group.spec, replicas=replicas))
