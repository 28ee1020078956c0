"""Runs the scaling decision while pods are pending or nodes are empty, and writes the result."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import partial

import structlog

from elbowroom.api.clustercidr import ALL_CLUSTER_CIDRS
from elbowroom.api.nodegroup import ALL_NODE_GROUPS, NODE_GROUPS, NodeGroup
from elbowroom.api.nodegroup_status import CAN_GROW
from elbowroom.api.podrange import ALL_POD_RANGES
from elbowroom.autoscaling.controllers import group_writer
from elbowroom.autoscaling.controllers.consolidator import Consolidator
from elbowroom.autoscaling.controllers.deletion_costs import DeletionCosts
from elbowroom.autoscaling.controllers.node_taint import NodeTaint
from elbowroom.autoscaling.controllers.unneeded_nodes import UnneededNodes
from elbowroom.autoscaling.model import conditions, decision
from elbowroom.autoscaling.model.annotations import keeping_node
from elbowroom.autoscaling.model.decision import ScalingDecision
from elbowroom.autoscaling.model.groups import scaling_of
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.cluster.snapshot_source import SnapshotSource
from elbowroom.ipam.model.pod_ipam import reading
from elbowroom.kube import errors, meta, tasks
from elbowroom.kube.cache import Caches
from elbowroom.kube.client import Client
from elbowroom.kube.controller import Controller
from elbowroom.kube.events import Recorder
from elbowroom.kube.meta import find_condition
from elbowroom.kube.objects.node import Node
from elbowroom.kube.objects.pod import ALL_PODS, PODS, Pod
from elbowroom.kube.store import Index, Store
from elbowroom.kube.taints import Taint
from elbowroom.nodegroups.cluster_cache import CachedClusterState, state_of
from elbowroom.scheduling.placement import AWAITING_ZONES
from elbowroom.scheduling.pods import leaves_on_drain, needs_scale_up

_KEY = "cluster"
# The delay before a decision, so that a burst of pods is packed together.
_BATCH_SECONDS = 0.5
# While pods are pending, picks up changes that have no handler, such as a new DaemonSet.
_RECHECK_SECONDS = 10
# Expires the entries of `status.purchases` while no pod is pending.
_EXPIRY_SECONDS = 60
# How many placed pods are remembered while a group cannot be written.
_MAX_PLACED = 10_000
# A decision passes over every pod, so in a large cluster the pause grows with its cost.
_PAUSE_PER_BUSY_SECOND = 5

log = structlog.get_logger()


def index_pending(pods: Store[Pod]) -> Index[Pod]:
    """Return the index of the pods that may need a new node.

    Call it before the pods are loaded. A later first call blocks for a pass over all pods.
    """
    return pods.index(_pending_key)


def _pending_key(pod: Pod) -> list[bool]:
    return [True] if needs_scale_up(pod) else []


def _members_if_scaled(group: NodeGroup) -> list[str]:
    return [member.name for member in group.status.members] if group.spec.scaling else []


def _scale_up_namespaces(group: NodeGroup) -> set[str]:
    return {each.namespace for each in group.status.purchases}


class Autoscaler:
    def __init__(
        self,
        caches: Caches,
        source: SnapshotSource,
        client: Client,
        events: Recorder,
        clock: Callable[[], datetime] = meta.utc_now,
        monotonic: Callable[[], float] = time.monotonic,
    ) -> None:
        self._clock, self._monotonic = clock, monotonic
        self._caches, self._source = caches, source
        self._groups, self._pods = caches.of(ALL_NODE_GROUPS), caches.of(ALL_PODS)
        self._group_of = self._groups.index(_members_if_scaled)
        self._cluster = CachedClusterState(caches)
        self._unneeded = UnneededNodes(self._cluster, clock)
        self._writer = group_writer.GroupWriter(client, self._groups, clock)
        self._events = events
        self._consolidator = Consolidator(
            client, events, self._writer, self._cluster.nodes, self._snapshot, monotonic
        )
        self._deletion_costs = DeletionCosts(client, self._cluster.nodes, self._pods)
        taint = Taint(AWAITING_ZONES, "NoSchedule")
        self._awaiting_zones = NodeTaint("zone-taints", client, self._cluster.nodes, taint)
        self._controller = Controller("growth", self._reconcile)
        self._not_before = -math.inf
        self._scaled_up_for = self._groups.index(_scale_up_namespaces)
        # The pods bound since the last decision. A short-lived pod is gone by the next one.
        self._placed: list[Pod] = []

    async def run(self) -> None:
        with self._subscribed():
            taints, costs = self._consolidator.taints, self._deletion_costs
            await tasks.first(
                self._controller.run(), taints.run(), costs.run(), self._awaiting_zones.run()
            )

    @contextlib.contextmanager
    def _subscribed(self) -> Iterator[None]:
        with (
            self._groups.subscribed(self._wake),
            self._pods.subscribed(self._on_pod, replay=False),
            self._pods.unreadable.subscribed(self._wake),
            self._cluster.nodes.subscribed(self._on_node, replay=False),
            self._caches.of(ALL_POD_RANGES, optional=True).subscribed(self._wake),
            self._caches.of(ALL_CLUSTER_CIDRS, optional=True).subscribed(self._wake),
            contextlib.ExitStack() as stack,
        ):
            for query in reading.POOLS:
                stack.enter_context(self._caches.of(query, optional=True).subscribed(self._wake))
            yield

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if (old is not None and needs_scale_up(old)) != bool(new and needs_scale_up(new)):
            self._wake()
        bound = old and new and new.spec.node_name and not old.spec.node_name
        if new and bound and self._scaled_up_for[new.metadata.namespace]:
            self._placed.append(new)
            self._wake()
        was, now = (x.spec.node_name if x and leaves_on_drain(x) else "" for x in (old, new))
        if was == now:
            return
        for group in self._group_of[now]:
            self._unneeded.restart(now)
            if now in group.nodes_to_remove:
                self._wake()
        if self._group_of[was] and self._cluster.is_empty(was):
            self._wake()

    def _on_node(self, old: Node | None, new: Node | None) -> None:
        if not (old and new) or state_of(old) != state_of(new):
            self._wake()
        elif self._group_of[new.name] and keeping_node(old) != keeping_node(new):
            self._unneeded.restart(new.name)
            self._wake()

    def _wake(self, *_: object) -> None:
        self._controller.queue.add_after(_KEY, _BATCH_SECONDS)

    async def _reconcile(self, key: str) -> float | None:
        async with self._caches.snapshot_lock:
            return await self._scale()

    async def _scale(self) -> float | None:
        if (pause := self._not_before - self._monotonic()) > 0:
            return pause
        if await self._consolidator.advance(list(self._groups)):
            return _BATCH_SECONDS
        groups = list(self._groups)
        candidates = self._unneeded.candidates(groups, self._monotonic())
        scaling = any(map(scaling_of, groups))
        pending = scaling and bool(index_pending(self._pods)[True])
        has_history = any(group.status.purchases for group in groups)
        decided, placed = ScalingDecision(), list(self._placed)
        may_shrink = candidates.removable or candidates.failed_groups
        if pending or has_history or may_shrink or any(map(decision.needs_resize, groups)):
            decide = partial(decision.decide, self._snapshot(), candidates, placed)
            decided, busy = await tasks.timed_in_thread(decide)
            self._not_before = self._monotonic() + busy * _PAUSE_PER_BUSY_SECOND
        if not decided.partial:
            self._awaiting_zones.want(decided.awaiting_zones)
        for pod, found in decided.blocked_pods:
            message, cause = conditions.event_message(found), f"{found.wall} {found.code}"
            self._events.warning(PODS, pod, "GrowthBlocked", message, cause=cause)
        try:
            await self._write_all(groups, decided)
        except errors.Failure:
            del self._placed[:-_MAX_PLACED]
            raise
        if not decided.partial:
            del self._placed[: len(placed)]
        delays = [*candidates.delays, *[_RECHECK_SECONDS] * pending]
        delays += [_EXPIRY_SECONDS] * has_history
        if not decided.resizes and (due := await self._consolidator.search(list(self._groups))):
            delays.append(due)
        return min(delays, default=None)

    def _snapshot(self) -> Snapshot:
        snapshot = self._source.snapshot()
        snapshot.time = self._clock()
        return snapshot

    async def _write_all(self, groups: list[NodeGroup], decided: ScalingDecision) -> None:
        """Write each NodeGroup. A failed write stops no other, and hides no other's error."""
        failures: list[tuple[str, errors.Failure]] = []
        for group in groups:
            try:
                await self._write(group, decided)
            except errors.Failure as error:
                failures.append((group.name, error))
        # The controller logs the error that is raised, but these two only at debug level.
        serious = [x for x in failures if not isinstance(x[1], errors.Conflict | errors.NotLeader)]
        for name, failure in serious[1:]:
            log.warning("cannot write a NodeGroup", group=name, error=str(failure))
        if failures:
            raise (serious or failures)[0][1]

    async def _write(self, group: NodeGroup, decided: ScalingDecision) -> None:
        if not decided.partial:
            blocked = decided.conditions.get(group.name)
            condition = (blocked or conditions.NO_WALL) if scaling_of(group) else None
            # Before the resize, so that no crash leaves a node whose purpose is unrecorded.
            purchases = decided.purchases.get(group.name, group.status.purchases)
            await self._writer.set_status(group, condition, purchases)
            last = find_condition(group.status.conditions, CAN_GROW)
            if blocked and (last and last.reason) != blocked.reason:
                self._events.warning(NODE_GROUPS, group, blocked.reason, blocked.message)
        if resize := decided.resizes.get(group.name):
            await self._writer.resize(group, resize.replicas, resize.remove)
            if resize.why:
                message = f"{resize.why}: replicas is now {resize.replicas}"
                self._events.normal(NODE_GROUPS, group, "Resized", message)
