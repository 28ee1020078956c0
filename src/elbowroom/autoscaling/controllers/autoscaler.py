"""Takes a decision while pods wait or nodes are empty, and writes it to the groups."""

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
from elbowroom.autoscaling.controllers.unneeded_nodes import UnneededNodes, is_kept
from elbowroom.autoscaling.model import conditions, decision
from elbowroom.autoscaling.model.decision import ScalingDecision
from elbowroom.autoscaling.model.groups import scaling_of
from elbowroom.cluster.snapshot_source import SnapshotSource
from elbowroom.kube import errors, meta, tasks
from elbowroom.kube.cache import Caches
from elbowroom.kube.client import Client
from elbowroom.kube.controller import Controller
from elbowroom.kube.events import Recorder
from elbowroom.kube.meta import Object, find_condition
from elbowroom.kube.objects.node import Node
from elbowroom.kube.objects.pod import ALL_PODS, PODS, Pod
from elbowroom.kube.store import Index, Store
from elbowroom.nodegroups.cluster_cache import CachedClusterState, state_of
from elbowroom.scheduling.pods import leaves_on_drain, needs_scale_up

_KEY = "cluster"
# A burst of pods is packed together.
_GATHER_SECONDS = 0.5
# For the rarer ways in which a wall moves, such as a new DaemonSet or DiskPool.
_RECHECK_SECONDS = 10
# For an entry of `status.purchases` that ends while no pod waits.
_EXPIRY_SECONDS = 60
# How many placed pods are remembered while a group cannot be written.
_MOST_PLACED = 10_000
# A decision passes over every pod, so in a large cluster the pause grows with its cost.
_PAUSE_PER_BUSY_SECOND = 5

log = structlog.get_logger()


def index_stuck(pods: Store[Pod]) -> Index[Pod]:
    """Best called before the pods are loaded: later it blocks for a pass over them all."""
    return pods.index(_stuck)


def _stuck(pod: Pod) -> list[bool]:
    return [True] if needs_scale_up(pod) else []


def _members_if_scaled(group: NodeGroup) -> list[str]:
    return [member.name for member in group.status.members] if group.spec.scaling else []


def _namespaces_bought_for(group: NodeGroup) -> set[str]:
    return {each.namespace for each in group.status.purchases}


class Autoscaler:
    def __init__(
        self,
        caches: Caches,
        watch: SnapshotSource,
        client: Client,
        clock: Callable[[], datetime] = meta.utc_now,
        monotonic: Callable[[], float] = time.monotonic,
    ) -> None:
        self._clock, self._monotonic = clock, monotonic
        self._caches, self._watch = caches, watch
        self._groups, self._pods = caches.of(ALL_NODE_GROUPS), caches.of(ALL_PODS)
        self._group_of = self._groups.index(_members_if_scaled)
        self._cluster = CachedClusterState(caches)
        self._idleness = UnneededNodes(self._cluster)
        self._writer = group_writer.GroupWriter(client, self._groups, clock)
        # Of its own, so that the Events of many pods hold up nobody else's.
        self._events = Recorder(client, "elbowroom", monotonic)
        self._controller = Controller("growth", self._reconcile)
        self._not_before = -math.inf
        self._buying_for = self._groups.index(_namespaces_bought_for)
        # The pods that have got a node after a wait. A short one is gone by the next decision.
        self._placed: list[Pod] = []

    async def run(self) -> None:
        with self._subscribed():
            await tasks.first(self._controller.run(), self._events.run())

    @contextlib.contextmanager
    def _subscribed(self) -> Iterator[None]:
        with (
            self._groups.subscribed(lambda *_: self._wake()),
            self._pods.subscribed(self._on_pod, replay=False),
            self._pods.unreadable.subscribed(lambda *_: self._wake()),
            self._cluster.nodes.subscribed(self._on_node, replay=False),
            self._caches.of(ALL_POD_RANGES, optional=True).subscribed(self._on_range),
            self._caches.of(ALL_CLUSTER_CIDRS, optional=True).subscribed(self._on_range),
        ):
            yield

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if (old is not None and needs_scale_up(old)) != bool(new and needs_scale_up(new)):
            self._wake()
        bound = old and new and new.spec.node_name and not old.spec.node_name
        if new and bound and self._buying_for[new.metadata.namespace]:
            self._placed.append(new)
            self._wake()
        was, now = (x.spec.node_name if x and leaves_on_drain(x) else "" for x in (old, new))
        if was == now:
            return
        for group in self._group_of[now]:
            self._idleness.restart(now)
            if now in group.nodes_to_remove:
                self._wake()
        if self._group_of[was] and self._cluster.is_empty(was):
            self._wake()

    def _on_node(self, old: Node | None, new: Node | None) -> None:
        if not (old and new) or state_of(old) != state_of(new):
            self._wake()
        elif self._group_of[new.name] and is_kept(old) != is_kept(new):
            self._idleness.restart(new.name)
            self._wake()

    def _on_range(self, old: Object | None, new: Object | None) -> None:
        self._wake()

    def _wake(self) -> None:
        self._controller.queue.add_after(_KEY, _GATHER_SECONDS)

    async def _reconcile(self, key: str) -> float | None:
        if (pause := self._not_before - self._monotonic()) > 0:
            return pause
        seen = list(self._groups)
        idle = self._idleness.survey(seen, self._monotonic())
        scaling = any(map(scaling_of, seen))
        waiting = scaling and bool(index_stuck(self._pods)[True])
        buying = any(group.status.purchases for group in seen)
        decided, placed = ScalingDecision(), list(self._placed)
        if (
            waiting
            or buying
            or idle.settled
            or idle.hopeless
            or any(map(decision.needs_resize, seen))
        ):
            snapshot = self._watch.snapshot()
            snapshot.time = self._clock()
            decided, busy = await tasks.timed_in_thread(
                partial(decision.decide, snapshot, idle, placed)
            )
            self._not_before = self._monotonic() + busy * _PAUSE_PER_BUSY_SECOND
        for pod, message in decided.stopped:
            self._events.warning(PODS, pod, "GrowthBlocked", message)
        try:
            await self._write_all(seen, decided)
        except errors.Failure:
            del self._placed[:-_MOST_PLACED]
            raise
        if not decided.partial:
            del self._placed[: len(placed)]
        waits = [*idle.waits, *[_RECHECK_SECONDS] * waiting, *[_EXPIRY_SECONDS] * buying]
        return min(waits, default=None)

    async def _write_all(self, seen: list[NodeGroup], decided: ScalingDecision) -> None:
        """One group that cannot be written stops no other, and hides no other's error."""
        failures: list[tuple[str, errors.Failure]] = []
        for group in seen:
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
        wall = decided.verdicts.get(group.name)
        if not decided.partial:
            scaled = scaling_of(group)
            # Before the resize, so that no crash leaves a node whose purpose is unrecorded.
            purchases = decided.purchases.get(group.name, group.status.purchases)
            await self._writer.judge(
                group, (wall or conditions.NO_WALL) if scaled else None, purchases
            )
        last = find_condition(group.status.conditions, CAN_GROW)
        if wall and not decided.partial and (last and last.reason) != wall.reason:
            self._events.warning(NODE_GROUPS, group, wall.reason, wall.message)
        if resize := decided.resizes.get(group.name):
            await self._writer.resize(group, resize.replicas, resize.remove)
            if resize.why:
                message = f"{resize.why}: replicas is now {resize.replicas}"
                self._events.normal(NODE_GROUPS, group, "Resized", message)
