"""Decides the next step of the consolidation that the NodeGroups' records describe.

A plan adds its replacement nodes, and then takes its nodes `maxNodes` at a time. It marks them, and
their NodeGroup cordons them. Once all are cordoned, their pods are evicted in waves, with a new
check before each. A node is destroyed only when the pods that it ran have other nodes.
"""

import functools
from collections.abc import Sequence
from datetime import datetime, timedelta

from elbowroom.autoscaling.model import scale_up
from elbowroom.autoscaling.model.cluster_scheduler import ClusterScheduler
from elbowroom.autoscaling.model.consolidation import settings, waves
from elbowroom.autoscaling.model.consolidation.blockers import BUDGET, LONGEST_WAIT, Blockers
from elbowroom.autoscaling.model.consolidation.candidates import Saving
from elbowroom.autoscaling.model.consolidation.changes import Changes, Event
from elbowroom.autoscaling.model.consolidation.packing import BoundPod, Packer, set_of
from elbowroom.autoscaling.model.consolidation.waves import Replicas, controller_of
from elbowroom.autoscaling.model.groups import is_busy, min_size, staying_members
from elbowroom.autoscaling.model.relocation import Relocator
from elbowroom.cluster import wording
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube.objects.pod import ALL_PODS, Pod
from elbowroom.nodegroups.cluster_cache import CORDONED
from elbowroom.nodegroups.model import move_turns
from elbowroom.nodegroups.model.move_records import MoveRecord
from elbowroom.nodegroups.providers.traits import traits_of
from elbowroom.scheduling.budgets import BUDGETS
from elbowroom.scheduling.framework import PendingPod
from elbowroom.scheduling.node_index import NodeSet
from elbowroom.scheduling.node_info import NodeInfo
from elbowroom.scheduling.pods import leaves_on_drain, needs_scale_up

# A plan that makes no progress for so long ends.
_PATIENCE = timedelta(minutes=10)
# How long kube-scheduler may refuse a pod that fits by the simulation. Its backoff is up to 10 s.
_SCHEDULER_LAG = timedelta(seconds=20)
# How long a new node's disks, labels and taints may lag behind its readiness.
_NODE_LAG = timedelta(minutes=5)
# How long a budget may wait for the pods that were moved last to be Ready.
_READINESS_LAG = timedelta(minutes=2)
# How long a controller has to create a pod in place of an evicted one. It may have scaled down.
_CONTROLLER_LAG = timedelta(seconds=15)


def advance(snapshot: Snapshot) -> Changes:
    changes = Changes(snapshot)
    if changes.running:
        _Run(snapshot, changes).advance()
        changes.drop_finished()
    return changes


class _Run:
    def __init__(self, snapshot: Snapshot, changes: Changes) -> None:
        self._snapshot, self._changes, self._now = snapshot, changes, snapshot.time
        self._running = changes.running
        self._records = [record for _, record in self._running]
        self._scheduler = ClusterScheduler(snapshot)
        self._relocator = Relocator(snapshot, self._scheduler)
        self._blockers = Blockers(snapshot, self._relocator)
        self._packer = Packer(self._relocator, self._blockers)
        nodes = self._scheduler.node_infos
        for record in self._records:
            record.nodes = [name for name in record.nodes if name in nodes]
            record.queued = [name for name in record.queued if name in nodes]
        self._draining = [nodes[name] for record in self._records for name in record.nodes]
        self._evicted = frozenset(uid for record in self._records for uid in record.evict)
        self._expected = {uid: n for x in self._records for uid, n in x.scheduled.items()}
        # The time from which the wait for progress counts.
        self._changed = max(record.changed for record in self._records)
        self._last_step = self._changed

    def advance(self) -> None:
        if why := self._why_cancelled():
            self._changes.give_back(why)
        elif any(record.grows and not record.grown for record in self._records):
            self._await_new_nodes()
        else:
            waits = self._drain() if self._draining else self._mark_next()
            if waits and self._now > self._changed + _PATIENCE:
                self._changes.give_back(f"it has waited too long for {waits}", failed=True)

    def _why_cancelled(self) -> str | None:
        if why := self._snapshot.why_unknown(BUDGETS):
            return f"the PodDisruptionBudgets are unknown: {why}"
        for change, record in self._running:
            group = change.group
            raised = record.nodes and change.replicas > staying_members(group, change.remove)
            if raised or not change.remove.issuperset(record.nodes):
                return f"NodeGroup {group.name} needs more nodes"
            # With its last pods evicted, a node may still go after its window has closed.
            has_pods = any(_bound(x) for x in self._draining if x.name in record.nodes)
            paused = settings.why_paused(group, self._now)
            if paused and (has_pods or not record.nodes or not settings.consolidation_of(group)):
                return paused
        return None

    def _await_new_nodes(self) -> None:
        changes, is_ready = self._changes, True
        for name, growth in {k: x for each in self._records for k, x in each.grows.items()}.items():
            if (target := changes.groups.get(name)) is None or target.replicas < growth.after:
                changes.give_back(f"NodeGroup {name} adds no node in its place")
                return
            status, deadline = target.group.status, traits_of(target.group).join_timeout + _PATIENCE
            if status.setback or self._now > self._changed + deadline:
                joined = sum(member.phase == "Joined" for member in status.members)
                if target.replicas == growth.after:
                    target.replicas = min(max(growth.before, joined), growth.after)
                why = status.setback.message if status.setback else "none became Ready in time"
                changes.give_back(f"NodeGroup {name} fails to add nodes: {why}", failed=True)
                return
            is_ready &= (status.ready_replicas or 0) >= growth.after
        if not is_ready:
            return
        queued = [self._scheduler.node_infos[x] for each in self._records for x in each.queued]
        self._prepare(queued)
        if (stuck := self._first_unplaced(queued, set_of(queued))) is None:
            for record in self._records:
                record.grown = True
            changes.note_progress()
        elif self._now > self._last_registration() + _NODE_LAG:
            changes.give_back(_does_not_fit(stuck), failed=True)

    def _last_registration(self) -> datetime:
        grown = {name for record in self._records for name in record.grows}
        names = (name for name, group in self._blockers.group_of.items() if group.name in grown)
        nodes = filter(None, map(self._scheduler.node_infos.get, names))
        return max(
            [self._changed, *filter(None, (x.node.metadata.creation_timestamp for x in nodes))]
        )

    def _mark_next(self) -> str | None:
        """Mark the next nodes, or return what that waits for."""
        for change, _ in self._running:
            if is_busy(change.group):
                return f"NodeGroup {change.group.name} to finish adding or removing nodes"
        nodes, batch, queued = self._scheduler.node_infos, list[NodeInfo](), list[NodeInfo]()
        for change, record in self._running:
            keeps = {name: self._blockers.of(nodes[name]) for name in record.queued}
            held = next((x for x in keeps.values() if x and x.code == BUDGET), None)
            if held and record.cordoned and self._now < self._changed + _READINESS_LAG:
                return held.reason
            able = [nodes[name] for name, keep in keeps.items() if not keep]
            able = self._packer.hardest_first(
                able[: max(0, change.replicas - min_size(change.group))]
            )
            count = settings.at_once(change.group, change.replicas)
            batch, queued = batch + able[:count], queued + able[count:]
        with_volumes = [each for each in batch if self._blockers.volumes_to_move(each.name)]
        if with_volumes:
            # Moves start as soon as a node is marked, and run one at a time anyway.
            now = [each for each in batch if each not in with_volumes] or with_volumes[:1]
            batch, queued = now, [each for each in batch if each not in now] + queued
        self._prepare(batch)
        while batch and (stuck := self._first_unplaced(batch, set_of((*batch, *queued)))):
            if queued:
                del queued[len(queued) // 2 :]
            else:
                batch.remove(stuck.node_info)
        if not batch:
            self._changes.give_back("its pods can no longer be evicted, or no longer fit elsewhere")
            return None
        first, later = ({each.name for each in part} for part in (batch, queued))
        for change, record in self._running:
            record.nodes = [name for name in record.queued if name in first]
            record.queued = [name for name in record.queued if name in later]
            record.cordoned, record.evict, record.scheduled = None, [], {}
            change.replicas -= len(record.nodes)
            change.remove = set(record.nodes)
            if record.nodes:
                message = f"drains {wording.listed(record.nodes)}, whose pods fit elsewhere"
                change.events.append(
                    Event("Resized", f"{message}: replicas is now {change.replicas}")
                )
        self._changes.note_progress()
        return None

    def _drain(self) -> str | None:
        """Take the next step for the marked nodes, or return what it waits for."""
        ending = [x.pod for node in self._draining for x in node.pods if x.pod.terminating]
        self._allow_until(*(pod.metadata.deletion_timestamp for pod in ending))
        emptied = [x for x in self._draining if not any(leaves_on_drain(y.pod) for y in x.pods)]
        waiting = self._check_waiting_pods(patient=bool(ending))
        if self._changes.gave_back or self._gives_back_a_blocked_node():
            return None
        if waits := self._volumes_wait() or self._cordons_wait() or waiting or self._wave_waits():
            return waits
        for record in self._records:
            record.cordoned = record.cordoned or self._changes.now
            record.evict, record.scheduled = [], {}
        self._release(emptied)
        if pods := self._packer.leaving(self._draining):
            return self._evict_next(pods)
        return f"pod {ending[0].key} to end" if ending else None

    def _allow_until(self, *times: datetime | None) -> None:
        """Count these as progress, up to a limit: tenants set them, and other plans wait."""
        latest = max(filter(None, times), default=self._changed)
        self._changed = max(self._changed, min(latest, self._last_step + LONGEST_WAIT))

    def _check_waiting_pods(self, *, patient: bool) -> str | None:
        """Give the nodes back if a pod needs one. Otherwise name a pod that is worth a wait."""
        began, moves_of = (
            min(x.began for x in self._records),
            self._blockers.volumes.lookups.moves_of,
        )
        refused = {
            pod.key: pod
            for pod in filter(needs_scale_up, self._waiting)
            if (pod.metadata.creation_timestamp or began) >= began
            and all(move.finished for key in pod.claim_keys for move in moves_of(key))
        }
        unplaced = {each.equivalence_key for each in self._prepare(self._draining)}
        kinds = {x.equivalence_key: x for x in map(self._scheduler.pending_pod, refused.values())}
        waits = None
        for key, pending in kinds.items():
            pod = pending.pod
            if pending.cause or not any(
                self._packer.would_take(pending, x) for x in self._draining
            ):
                continue
            waited = self._now - (pod.metadata.creation_timestamp or self._now)
            if key in unplaced or (waited > _SCHEDULER_LAG and not patient):
                failed = controller_of(pod) in self._expected
                self._changes.give_back(f"pod {pod.key} waits for a node", failed=failed)
                return None
            waits = f"pod {pod.key} to be scheduled"
        return waits

    def _gives_back_a_blocked_node(self) -> bool:
        cordoned = min(filter(None, (record.cordoned for record in self._records)), default=None)
        for each in self._draining:
            name, created = each.name, ((x, x.metadata.creation_timestamp) for x in _bound(each))
            if late := next((pod for pod, t in created if t and cordoned and t > cordoned), None):
                why = f"pod {late.key} has come to the node in spite of the cordon"
                self._changes.give_back(why, [name], failed=True)
            # Once evictions have begun, a budget only waits for the new pods to be Ready.
            elif keep := self._blockers.of_contents(each, self._evicted, budgets=not cordoned):
                self._changes.give_back(keep.reason, [name])
        return self._changes.gave_back

    def _volumes_wait(self) -> str | None:
        volumes, names = self._blockers.volumes, {each.name for each in self._draining}
        for record in filter(None, map(MoveRecord.of, volumes.moves)):
            if record.node in names and not move_turns.is_stuck(record.move, self._now):
                self._changed = max(self._changed, record.settled or self._now)
        holding = (f"the volumes of {name} to move" for name in sorted(names) if volumes.on(name))
        return next(holding, None)

    def _cordons_wait(self) -> str | None:
        for each in self._draining:
            if not each.node.spec.unschedulable:
                return f"{each.name} to be cordoned"
        for change, _ in self._running:
            for member in change.group.status.members:
                node_info = self._scheduler.node_infos.get(member.name)
                is_cordoned = node_info and CORDONED in node_info.node.metadata.annotations
                if is_cordoned and member.is_replica and member.name not in change.remove:
                    return f"{member.name} to be uncordoned"
        return None

    def _wave_waits(self) -> str | None:
        pods = self._snapshot[ALL_PODS]
        listed = [pod for pod in pods if pod.uid in self._evicted] if self._evicted else []
        replicas = Replicas.of(pods, self._expected)
        # A Deployment's pods may be replaced one by one, and each new pod is progress.
        self._allow_until(replicas.newest)
        for pod in listed:
            if pod.is_live:
                return f"the eviction of pod {pod.key}"
        ending = set(map(controller_of, listed))
        is_recent = self._now < self._last_step + _CONTROLLER_LAG
        for uid, count in self._expected.items():
            coming = is_recent or uid in ending or replicas.total[uid] > replicas.scheduled[uid]
            if replicas.scheduled[uid] < count and coming:
                return "the evicted pods to be replaced"
        return None

    def _release(self, emptied: Sequence[NodeInfo]) -> None:
        """Take the empty nodes off the record. Their NodeGroup then removes them."""
        for change, record in self._running:
            for each in (x for x in emptied if x.name in record.nodes):
                record.nodes.remove(each.name)
                message = f"removes {each.name}, whose pods have other nodes"
                message += f": that saves {Saving().add(each, change.group)}"
                message += ". The plan has also added nodes" if record.grows else ""
                change.events.append(Event("Consolidated", message, [each.name]))
                self._changes.note_progress()

    def _evict_next(self, pods: Sequence[BoundPod]) -> str | None:
        closed, nodes = set_of(self._draining), self._scheduler.node_infos
        if stuck := self._first_unplaced(self._draining, closed):
            self._changes.give_back(_does_not_fit(stuck), [stuck.node_info.name])
            return None
        queued = set_of(nodes[name] for record in self._records for name in record.queued)
        if queued and self._first_unplaced(self._draining, closed | queued):
            # These pods would land on a queued node, and be evicted again.
            queued = 0
            for record in self._records:
                record.queued = []
        controllers = {controller_of(each.pod_info.pod) for each in pods} - {""}
        replicas = Replicas.of(self._snapshot[ALL_PODS], controllers)
        wave = waves.next_wave(
            self._packer,
            pods,
            closed | queued,
            replicas,
            self._relocator.budgets,
            self._blockers.is_replaced_first,
        )
        for record in self._records:
            own = [each.pod_info.pod for each in wave if each.node_info.name in record.nodes]
            record.evict = [pod.uid for pod in own]
            record.scheduled = {x: replicas.scheduled[x] for x in map(controller_of, own) if x}
        if not wave:
            return f"enough Ready replicas to evict pod {pods[0].pod_info.pod.key}"
        self._changes.note_progress()
        return None

    @functools.cached_property
    def _waiting(self) -> list[Pod]:
        return scale_up.waiting_pods(self._snapshot)

    def _prepare(self, node_infos: Sequence[NodeInfo]) -> list[PendingPod]:
        """Simulate what happens by itself: pods end, and others get nodes. Return those left."""
        for node_info in node_infos:
            for each in [x for x in node_info.pods if x.pod.terminating]:
                self._scheduler.remove_pod(each, node_info)
            if sets := self._blockers.volumes_to_move(node_info.name):
                self._packer.include_volumes(node_info, sets)
        return self._packer.place_waiting(self._waiting, set_of(node_infos))

    def _first_unplaced(self, node_infos: Sequence[NodeInfo], closed: NodeSet) -> BoundPod | None:
        with self._scheduler.trial():
            return self._packer.move(self._packer.leaving(node_infos), closed)


def _does_not_fit(stuck: BoundPod) -> str:
    return f"pod {stuck.pod_info.pod.key} no longer fits on the other nodes"


def _bound(node_info: NodeInfo) -> list[Pod]:
    pods = (each.pod for each in node_info.pods)
    return [x for x in pods if x.spec.node_name and leaves_on_drain(x) and not x.terminating]
