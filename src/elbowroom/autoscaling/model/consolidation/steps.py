"""Decides the next step of the consolidation that the NodeGroups' records describe.

A plan adds its replacement nodes, and then takes its nodes `maxNodes` at a time. It marks them, and
their NodeGroup cordons them. Once all are cordoned, their pods are evicted in waves, with a new
check before each. A node is destroyed only when the pods that it ran have other nodes.
"""

from datetime import datetime, timedelta

from elbowroom.autoscaling.model.consolidation import settings
from elbowroom.autoscaling.model.consolidation.blockers import BUDGET
from elbowroom.autoscaling.model.consolidation.changes import Changes, Event
from elbowroom.autoscaling.model.consolidation.draining import drain
from elbowroom.autoscaling.model.consolidation.packing import set_of
from elbowroom.autoscaling.model.consolidation.run import Run, bound_pods, does_not_fit
from elbowroom.autoscaling.model.groups import is_busy, min_size, staying_members
from elbowroom.cluster import wording
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.nodegroups.providers.traits import traits_of
from elbowroom.scheduling.budgets import BUDGETS
from elbowroom.scheduling.node_info import NodeInfo

# A plan that makes no progress for so long ends.
_PATIENCE = timedelta(minutes=10)
# How long a new node's disks, labels and taints may lag behind its readiness.
_NODE_LAG = timedelta(minutes=5)
# How long a budget may wait for the pods that were moved last to be Ready.
_READINESS_LAG = timedelta(minutes=2)


def advance(snapshot: Snapshot) -> Changes:
    changes = Changes(snapshot)
    if changes.running:
        _advance(Run(snapshot, changes))
        changes.drop_finished()
    return changes


def _advance(run: Run) -> None:
    if why := _why_cancelled(run):
        run.changes.give_back(why)
    elif any(record.grows and not record.grown for record in run.records):
        _await_new_nodes(run)
    else:
        waits = drain(run) if run.draining else _mark_next(run)
        if waits and run.now > run.changed + _PATIENCE:
            run.changes.give_back(f"it has waited too long for {waits}", failed=True)


def _why_cancelled(run: Run) -> str | None:
    if why := run.snapshot.why_unknown(BUDGETS):
        return f"the PodDisruptionBudgets are unknown: {why}"
    for change, record in run.running:
        group = change.group
        raised = record.nodes and change.replicas > staying_members(group, change.remove)
        if raised or not change.remove.issuperset(record.nodes):
            return f"NodeGroup {group.name} needs more nodes"
        # With its last pods evicted, a node may still go after its window has closed.
        has_pods = any(bound_pods(x) for x in run.draining if x.name in record.nodes)
        paused = settings.why_paused(group, run.now)
        if paused and (has_pods or not record.nodes or not settings.consolidation_of(group)):
            return paused
    return None


def _await_new_nodes(run: Run) -> None:
    changes, is_ready = run.changes, True
    for name, growth in {k: x for each in run.records for k, x in each.grows.items()}.items():
        if (target := changes.groups.get(name)) is None or target.replicas < growth.after:
            changes.give_back(f"NodeGroup {name} adds no node in its place")
            return
        status, deadline = target.group.status, traits_of(target.group).join_timeout + _PATIENCE
        if status.setback or run.now > run.changed + deadline:
            joined = sum(member.phase == "Joined" for member in status.members)
            if target.replicas == growth.after:
                target.replicas = min(max(growth.before, joined), growth.after)
            why = status.setback.message if status.setback else "none became Ready in time"
            changes.give_back(f"NodeGroup {name} fails to add nodes: {why}", failed=True)
            return
        is_ready &= (status.ready_replicas or 0) >= growth.after
    if not is_ready:
        return
    queued = [run.scheduler.node_infos[x] for each in run.records for x in each.queued]
    run.prepare(queued)
    if (stuck := run.first_unplaced(queued, set_of(queued))) is None:
        for record in run.records:
            record.grown = True
        changes.note_progress()
    elif run.now > _last_registration(run) + _NODE_LAG:
        changes.give_back(does_not_fit(stuck), failed=True)


def _last_registration(run: Run) -> datetime:
    grown = {name for record in run.records for name in record.grows}
    names = (name for name, group in run.blockers.group_of.items() if group.name in grown)
    nodes = filter(None, map(run.scheduler.node_infos.get, names))
    return max([run.changed, *filter(None, (x.node.metadata.creation_timestamp for x in nodes))])


def _mark_next(run: Run) -> str | None:
    """Mark the next nodes, or return what that waits for."""
    for change, _ in run.running:
        if is_busy(change.group):
            return f"NodeGroup {change.group.name} to finish adding or removing nodes"
    nodes, batch, queued = run.scheduler.node_infos, list[NodeInfo](), list[NodeInfo]()
    for change, record in run.running:
        keeps = {name: run.blockers.of(nodes[name]) for name in record.queued}
        held = next((x for x in keeps.values() if x and x.code == BUDGET), None)
        if held and record.cordoned and run.now < run.changed + _READINESS_LAG:
            return held.reason
        able = [nodes[name] for name, keep in keeps.items() if not keep]
        able = run.packer.hardest_first(able[: max(0, change.replicas - min_size(change.group))])
        count = settings.at_once(change.group, change.replicas)
        batch, queued = batch + able[:count], queued + able[count:]
    with_volumes = [each for each in batch if run.blockers.volumes_to_move(each.name)]
    if with_volumes:
        # Moves start as soon as a node is marked, and run one at a time anyway.
        now = [each for each in batch if each not in with_volumes] or with_volumes[:1]
        batch, queued = now, [each for each in batch if each not in now] + queued
    run.prepare(batch)
    while batch and (stuck := run.first_unplaced(batch, set_of((*batch, *queued)))):
        if queued:
            del queued[len(queued) // 2 :]
        else:
            batch.remove(stuck.node_info)
    if not batch:
        run.changes.give_back("its pods can no longer be evicted, or no longer fit elsewhere")
        return None
    first, later = ({each.name for each in part} for part in (batch, queued))
    for change, record in run.running:
        record.nodes = [name for name in record.queued if name in first]
        record.queued = [name for name in record.queued if name in later]
        record.cordoned, record.evict, record.scheduled = None, [], {}
        change.replicas -= len(record.nodes)
        change.remove = set(record.nodes)
        if record.nodes:
            message = f"drains {wording.listed(record.nodes)}, whose pods fit elsewhere"
            change.events.append(Event("Resized", f"{message}: replicas is now {change.replicas}"))
    run.changes.note_progress()
    return None
