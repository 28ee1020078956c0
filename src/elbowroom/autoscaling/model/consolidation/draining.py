"""Decides the next step for the marked nodes: a wave of evictions, a wait, or their removal."""

from collections.abc import Sequence
from datetime import timedelta

from elbowroom.autoscaling.model.consolidation import waves
from elbowroom.autoscaling.model.consolidation.candidates import Saving
from elbowroom.autoscaling.model.consolidation.changes import Event
from elbowroom.autoscaling.model.consolidation.packing import BoundPod, set_of
from elbowroom.autoscaling.model.consolidation.run import Run, bound_pods, does_not_fit
from elbowroom.autoscaling.model.consolidation.waves import Replicas, controller_of
from elbowroom.kube.objects.pod import ALL_PODS
from elbowroom.nodegroups.cluster_cache import CORDONED
from elbowroom.nodegroups.model import move_turns
from elbowroom.nodegroups.model.move_records import MoveRecord
from elbowroom.scheduling.node_info import NodeInfo
from elbowroom.scheduling.pods import leaves_on_drain, needs_scale_up

# How long kube-scheduler may refuse a pod that fits by the simulation. Its backoff is up to 10 s.
_SCHEDULER_LAG = timedelta(seconds=20)
# How long a controller has to create a pod in place of an evicted one. It may have scaled down.
_CONTROLLER_LAG = timedelta(seconds=15)


def drain(run: Run) -> str | None:
    """Take the next step for the marked nodes, or return what it waits for."""
    ending = [x.pod for node in run.draining for x in node.pods if x.pod.terminating]
    run.allow_until(*(pod.metadata.deletion_timestamp for pod in ending))
    emptied = [x for x in run.draining if not any(leaves_on_drain(y.pod) for y in x.pods)]
    waiting = _check_waiting_pods(run, patient=bool(ending))
    if run.changes.gave_back or _gives_back_a_blocked_node(run):
        return None
    if waits := _volumes_wait(run) or _cordons_wait(run) or waiting or _wave_waits(run):
        return waits
    for record in run.records:
        record.cordoned = record.cordoned or run.changes.now
        record.evict, record.scheduled = [], {}
    _release(run, emptied)
    if pods := run.packer.leaving(run.draining):
        return _evict_next(run, pods)
    return f"pod {ending[0].key} to end" if ending else None


def _check_waiting_pods(run: Run, *, patient: bool) -> str | None:
    """Give the nodes back if a pod needs one. Otherwise name a pod that is worth a wait."""
    began = min(each.began for each in run.records)
    moves_of = run.blockers.volumes.lookups.moves_of
    refused = {
        pod.key: pod
        for pod in filter(needs_scale_up, run.waiting)
        if (pod.metadata.creation_timestamp or began) >= began
        and all(move.finished for key in pod.claim_keys for move in moves_of(key))
    }
    unplaced = {each.equivalence_key for each in run.prepare(run.draining)}
    kinds = {x.equivalence_key: x for x in map(run.scheduler.pending_pod, refused.values())}
    waits = None
    for key, pending in kinds.items():
        pod = pending.pod
        if pending.cause or not any(run.packer.would_take(pending, x) for x in run.draining):
            continue
        waited = run.now - (pod.metadata.creation_timestamp or run.now)
        if key in unplaced or (waited > _SCHEDULER_LAG and not patient):
            failed = controller_of(pod) in run.expected
            run.changes.give_back(f"pod {pod.key} waits for a node", failed=failed)
            return None
        waits = f"pod {pod.key} to be scheduled"
    return waits


def _gives_back_a_blocked_node(run: Run) -> bool:
    cordoned = min(filter(None, (record.cordoned for record in run.records)), default=None)
    for each in run.draining:
        name, created = each.name, ((x, x.metadata.creation_timestamp) for x in bound_pods(each))
        if late := next((pod for pod, t in created if t and cordoned and t > cordoned), None):
            why = f"pod {late.key} has come to the node in spite of the cordon"
            run.changes.give_back(why, [name], failed=True)
        # Once evictions have begun, a budget only waits for the new pods to be Ready.
        elif keep := run.blockers.of_contents(each, run.evicted, budgets=not cordoned):
            run.changes.give_back(keep.reason, [name])
    return run.changes.gave_back


def _volumes_wait(run: Run) -> str | None:
    volumes, names = run.blockers.volumes, {each.name for each in run.draining}
    for record in filter(None, map(MoveRecord.of, volumes.moves)):
        if record.node in names and not move_turns.is_stuck(record.move, run.now):
            run.changed = max(run.changed, record.settled or run.now)
    holding = (f"the volumes of {name} to move" for name in sorted(names) if volumes.on(name))
    return next(holding, None)


def _cordons_wait(run: Run) -> str | None:
    for each in run.draining:
        if not each.node.spec.unschedulable:
            return f"{each.name} to be cordoned"
    for change, _ in run.running:
        for member in change.group.status.members:
            node_info = run.scheduler.node_infos.get(member.name)
            is_cordoned = node_info and CORDONED in node_info.node.metadata.annotations
            if is_cordoned and member.is_replica and member.name not in change.remove:
                return f"{member.name} to be uncordoned"
    return None


def _wave_waits(run: Run) -> str | None:
    pods = run.snapshot[ALL_PODS]
    listed = [pod for pod in pods if pod.uid in run.evicted] if run.evicted else []
    replicas = Replicas.of(pods, run.expected)
    # A Deployment's pods may be replaced one by one, and each new pod is progress.
    run.allow_until(replicas.newest)
    for pod in listed:
        if pod.is_live:
            return f"the eviction of pod {pod.key}"
    ending = set(map(controller_of, listed))
    is_recent = run.now < run.last_step + _CONTROLLER_LAG
    for uid, count in run.expected.items():
        coming = is_recent or uid in ending or replicas.total[uid] > replicas.scheduled[uid]
        if replicas.scheduled[uid] < count and coming:
            return "the evicted pods to be replaced"
    return None


def _release(run: Run, emptied: Sequence[NodeInfo]) -> None:
    """Take the empty nodes off the record. Their NodeGroup then removes them."""
    for change, record in run.running:
        for each in (x for x in emptied if x.name in record.nodes):
            record.nodes.remove(each.name)
            message = f"removes {each.name}, whose pods have other nodes"
            message += f": that saves {Saving().add(each, change.group)}"
            message += ". The plan has also added nodes" if record.grows else ""
            change.events.append(Event("Consolidated", message, [each.name]))
            run.changes.note_progress()


def _evict_next(run: Run, pods: Sequence[BoundPod]) -> str | None:
    closed, nodes = set_of(run.draining), run.scheduler.node_infos
    if stuck := run.first_unplaced(run.draining, closed):
        run.changes.give_back(does_not_fit(stuck), [stuck.node_info.name])
        return None
    queued = set_of(nodes[name] for record in run.records for name in record.queued)
    if queued and run.first_unplaced(run.draining, closed | queued):
        # These pods would land on a queued node, and be evicted again.
        queued = 0
        for record in run.records:
            record.queued = []
    controllers = {controller_of(each.pod_info.pod) for each in pods} - {""}
    replicas = Replicas.of(run.snapshot[ALL_PODS], controllers)
    wave = waves.next_wave(
        run.packer,
        pods,
        closed | queued,
        replicas,
        run.relocator.budgets,
        run.blockers.is_replaced_first,
    )
    for record in run.records:
        own = [each.pod_info.pod for each in wave if each.node_info.name in record.nodes]
        record.evict = [pod.uid for pod in own]
        record.scheduled = {x: replicas.scheduled[x] for x in map(controller_of, own) if x}
    if not wave:
        return f"enough Ready replicas to evict pod {pods[0].pod_info.pod.key}"
    run.changes.note_progress()
    return None
