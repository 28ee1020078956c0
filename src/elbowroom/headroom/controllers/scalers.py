"""Reconciles each ProportionalScaler."""

import asyncio
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime

from elbowroom.api.scaler import ProportionalScaler, ProportionalScalerStatus
from elbowroom.cluster import wording
from elbowroom.headroom.controllers import reporting, targets
from elbowroom.headroom.model import durations, proportional, validation
from elbowroom.headroom.model.proportional import ClusterSize
from elbowroom.headroom.model.stabilization import StabilizationWindow
from elbowroom.headroom.model.status_conditions import INVALID_SPEC, not_ready
from elbowroom.kube import errors, meta
from elbowroom.kube.cache import Cache
from elbowroom.kube.client import Client
from elbowroom.kube.controller import Controller
from elbowroom.kube.events import Recorder
from elbowroom.kube.meta import Condition, Object
from elbowroom.kube.objects.node import Node
from elbowroom.kube.objects.workloads import Scale
from elbowroom.kube.resource import Query, Resource

_GATHER_SECONDS = 0.05
# Slower, to bound a quarrel with another controller that sets the same replicas.
_PUT_BACK_SECONDS = 0.25
# For a target that we may not watch, or that cannot be scaled yet.
_POLL_SECONDS = 10


@dataclass
class _Followed:
    scaler: ProportionalScaler
    size: ClusterSize = field(default_factory=ClusterSize)
    settling: StabilizationWindow | None = None
    target: Cache[Object] | None = None
    watch: asyncio.Task[None] | None = None

    def count(self, node: Node | None, sign: int) -> None:
        selector = self.scaler.spec.node_selector
        if node and (not selector or selector.matches(node.metadata.labels)):
            self.size.add(node, sign)


def _target_of(scaler: ProportionalScaler) -> list[tuple[str, str, str]]:
    return [(scaler.metadata.namespace, scaler.spec.target.kind.lower(), scaler.spec.target.name)]


class ProportionalScalerReconciler:
    def __init__(
        self,
        client: Client,
        events: Recorder,
        scalers: Cache[ProportionalScaler],
        nodes: Cache[Node],
        clock: Callable[[], datetime] = meta.utc_now,
        monotonic: Callable[[], float] = time.monotonic,
    ) -> None:
        self._client = client
        self._events = events
        self._scalers = scalers
        self._nodes = nodes
        self._clock, self._monotonic = clock, monotonic
        self._by_target = scalers.index(_target_of)
        self._followed: dict[str, _Followed] = {}
        self._watches = asyncio.TaskGroup()
        self._controller = Controller("proportional-scalers", self._reconcile, workers=4)

    async def run(self) -> None:
        async with self._watches:
            await self._controller.run()

    def on_scaler(self, old: ProportionalScaler | None, new: ProportionalScaler | None) -> None:
        for scaler in filter(None, (old, new)):
            for each in (scaler, *self._by_target[_target_of(scaler)[0]]):
                self._controller.queue.add_after(each.key, _GATHER_SECONDS)

    def on_node(self, old: Node | None, new: Node | None) -> None:
        for key, subscribed_async in self._followed.items():
            rule = subscribed_async.scaler.spec.size
            before = subscribed_async.size.counted_by(rule)
            subscribed_async.count(old, -1)
            subscribed_async.count(new, 1)
            if subscribed_async.size.counted_by(rule) != before:
                self._controller.queue.add_after(key, _GATHER_SECONDS)

    async def _reconcile(self, key: str) -> float | None:
        scaler = self._scalers.get(key)
        if scaler is None or scaler.terminating:
            self._forget(key)
            return None
        status = ProportionalScalerStatus(observed_generation=scaler.metadata.generation)
        due = math.inf
        if ready := self._objection(scaler):
            self._forget(key)
        else:
            subscribed_async = self._follow(scaler)
            ready = await self._attempt(subscribed_async, status)
            target = subscribed_async.target
            watched = target is not None and target.loaded.is_set() and not target.forbidden
            if ready.status != "True" or not watched:
                due = _POLL_SECONDS
            if subscribed_async.settling and subscribed_async.settling.falls_at:
                due = min(due, subscribed_async.settling.falls_at - self._monotonic())
        status.conditions = reporting.stamped(scaler, [ready], self._clock())
        await reporting.report(self._client, self._events, self._scalers, scaler, status)
        return None if due == math.inf else max(due, 0.01)

    def _objection(self, scaler: ProportionalScaler) -> Condition | None:
        if problem := validation.scaler_problem(scaler.spec):
            return not_ready(INVALID_SPEC, problem)
        rivals = [
            each
            for each in self._by_target[_target_of(scaler)[0]]
            if _may_be_one_target(each, scaler) and not validation.scaler_problem(each.spec)
        ]
        first = min(rivals, key=lambda each: (str(each.metadata.creation_timestamp), each.name))
        if first.uid != scaler.uid:
            return not_ready(
                "TargetTaken", f"spec.target: {first.name} scales it: delete one of the two"
            )
        return None

    async def _attempt(
        self, subscribed_async: _Followed, status: ProportionalScalerStatus
    ) -> Condition:
        target = subscribed_async.scaler.spec.target
        try:
            wanted = await self._scale(subscribed_async, status)
        except errors.BadInput as error:
            return not_ready("NotScalable", str(error))
        except errors.NotFound:
            return not_ready(
                "TargetNotFound", f"spec.target: there is no {target.kind} {target.name}"
            )
        except (errors.Forbidden, errors.Invalid) as error:
            return not_ready("Refused", f"cannot get and patch the target's scale: {error}")
        message = f"{target.kind} {target.name} has {wording.counted(wanted, 'replica')}"
        return Condition.of("Ready", True, "Scaled", message)

    async def _scale(self, subscribed_async: _Followed, status: ProportionalScalerStatus) -> int:
        scaler = subscribed_async.scaler
        spec, namespace = scaler.spec, scaler.metadata.namespace
        resource = await self._resource(subscribed_async)
        scale = await targets.read_scale(self._client, resource, spec.target.name, namespace)
        if subscribed_async.settling is None:
            # After a restart the last count gets a whole settling time. An edit applies at once.
            edited = scaler.status.observed_generation != scaler.metadata.generation
            last = 0 if edited else scaler.status.wanted or 0
            subscribed_async.settling = StabilizationWindow(
                durations.seconds(spec.settling_time), last
            )
        status.nodes, status.cores = subscribed_async.size.counted_by(spec.size)
        asked = proportional.replicas(spec.size, subscribed_async.size)
        wanted = status.wanted = subscribed_async.settling.settle(asked, self._monotonic())
        if scale.spec.replicas != wanted:
            patch = {"spec": {"replicas": wanted}}
            await self._client.patch(resource.viewed_as(Scale), scale, patch, subresource="scale")
            message = (
                f"{resource.kind} {scale.name}: from {scale.spec.replicas} to {wanted} replicas"
            )
            self._events.normal(self._scalers.query.resource, scaler, "Scaled", message)
        return wanted

    async def _resource(self, subscribed_async: _Followed) -> Resource[Object]:
        if subscribed_async.target is None:
            scaler, queue = subscribed_async.scaler, self._controller.queue
            resource = await targets.resolve(self._client, scaler.spec.target)
            query = Query(resource, scaler.metadata.namespace, scaler.spec.target.name)
            subscribed_async.target = Cache(self._client, query, optional=True)
            subscribed_async.watch = self._watches.create_task(
                _watch(
                    subscribed_async.target, lambda: queue.add_after(scaler.key, _PUT_BACK_SECONDS)
                )
            )
        return subscribed_async.target.query.resource

    def _follow(self, scaler: ProportionalScaler) -> _Followed:
        old = self._followed.get(scaler.key)
        if old and _revision(old.scaler) == _revision(scaler):
            return old
        self._forget(scaler.key)
        subscribed_async = self._followed[scaler.key] = _Followed(scaler)
        for node in self._nodes:
            subscribed_async.count(node, 1)
        return subscribed_async

    def _forget(self, key: str) -> None:
        subscribed_async = self._followed.pop(key, None)
        if subscribed_async and subscribed_async.watch:
            subscribed_async.watch.cancel()


def _revision(scaler: ProportionalScaler) -> tuple[str, int]:
    return scaler.uid, scaler.metadata.generation


def _may_be_one_target(*scalers: ProportionalScaler) -> bool:
    versions = filter(None, (each.spec.target.api_version for each in scalers))
    return len({version.rpartition("/")[0] for version in versions}) < 2


async def _watch(target: Cache[Object], changed: Callable[[], None]) -> None:
    def on_change(old: Object | None, new: Object | None) -> None:
        if not (old and new and 0 < old.metadata.generation == new.metadata.generation):
            changed()

    with target.subscribed(on_change):
        await target.run()
