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

_BATCH_SECONDS = 0.05
# Slower, to limit the writes if another controller sets the same replicas.
_REVERT_SECONDS = 0.25
# For a target that we may not watch, or that cannot be scaled yet.
_POLL_SECONDS = 10


@dataclass
class _ScalerState:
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
        self._states: dict[str, _ScalerState] = {}
        self._watches = asyncio.TaskGroup()
        self._controller = Controller("proportional-scalers", self._reconcile, workers=4)

    async def run(self) -> None:
        async with self._watches:
            await self._controller.run()

    def on_scaler(self, old: ProportionalScaler | None, new: ProportionalScaler | None) -> None:
        for scaler in filter(None, (old, new)):
            for each in (scaler, *self._by_target[_target_of(scaler)[0]]):
                self._controller.queue.add_after(each.key, _BATCH_SECONDS)

    def on_node(self, old: Node | None, new: Node | None) -> None:
        for key, state in self._states.items():
            rule = state.scaler.spec.size
            before = state.size.counted_by(rule)
            state.count(old, -1)
            state.count(new, 1)
            if state.size.counted_by(rule) != before:
                self._controller.queue.add_after(key, _BATCH_SECONDS)

    async def _reconcile(self, key: str) -> float | None:
        scaler = self._scalers.get(key)
        if scaler is None or scaler.terminating:
            self._forget(key)
            return None
        status = ProportionalScalerStatus(observed_generation=scaler.metadata.generation)
        due = math.inf
        if ready := self._spec_problem(scaler):
            self._forget(key)
        else:
            state = self._state_of(scaler)
            ready = await self._try_scale(state, status)
            target = state.target
            watched = target is not None and target.loaded.is_set() and not target.forbidden
            if ready.status != "True" or not watched:
                due = _POLL_SECONDS
            if state.settling and state.settling.falls_at:
                due = min(due, state.settling.falls_at - self._monotonic())
        status.conditions = reporting.stamped(scaler, [ready], self._clock())
        await reporting.report(self._client, self._events, self._scalers, scaler, status)
        return None if due == math.inf else max(due, 0.01)

    def _spec_problem(self, scaler: ProportionalScaler) -> Condition | None:
        if problem := validation.scaler_problem(scaler.spec):
            return not_ready(INVALID_SPEC, problem)
        named = (x for x in self._by_target[_target_of(scaler)[0]] if _may_be_one_target(x, scaler))
        valid = (each for each in named if not validation.scaler_problem(each.spec))
        first = min(valid, key=lambda each: each.creation_order)
        if first.uid != scaler.uid:
            message = f"ProportionalScaler {first.name} has the same target: delete one of the two"
            return not_ready("TargetTaken", f"spec.target: {message}")
        return None

    async def _try_scale(self, state: _ScalerState, status: ProportionalScalerStatus) -> Condition:
        name = f"{state.scaler.spec.target.kind} {state.scaler.spec.target.name}"
        try:
            wanted = await self._scale(state, status)
        except errors.BadInput as error:
            return not_ready("NotScalable", str(error))
        except errors.NotFound:
            return not_ready("TargetNotFound", f"spec.target: there is no {name}")
        except (errors.Forbidden, errors.Invalid) as error:
            return not_ready("Refused", f"cannot get and patch the target's scale: {error}")
        message = f"{name} has {wording.counted(wanted, 'replica')}"
        return Condition.of("Ready", True, "Scaled", message)

    async def _scale(self, state: _ScalerState, status: ProportionalScalerStatus) -> int:
        scaler = state.scaler
        spec, namespace = scaler.spec, scaler.metadata.namespace
        resource = await self._resource(state)
        scale = await targets.read_scale(self._client, resource, spec.target.name, namespace)
        if state.settling is None:
            # After a restart the last count gets a whole settling time. An edit applies at once.
            edited = scaler.status.observed_generation != scaler.metadata.generation
            last = 0 if edited else scaler.status.wanted or 0
            state.settling = StabilizationWindow(durations.seconds(spec.settling_time), last)
        status.nodes, status.cores = state.size.counted_by(spec.size)
        replicas = proportional.replicas(spec.size, state.size)
        wanted = status.wanted = state.settling.settle(replicas, self._monotonic())
        if scale.spec.replicas != wanted:
            patch = {"spec": {"replicas": wanted}}
            await self._client.patch(resource.viewed_as(Scale), scale, patch, subresource="scale")
            change = f"from {scale.spec.replicas} to {wanted} replicas"
            message = f"{resource.kind} {scale.name}: {change}"
            self._events.normal(self._scalers.query.resource, scaler, "Scaled", message)
        return wanted

    async def _resource(self, state: _ScalerState) -> Resource[Object]:
        if state.target is None:
            scaler, queue = state.scaler, self._controller.queue
            resource = await targets.resolve(self._client, scaler.spec.target)
            query = Query(resource, scaler.metadata.namespace, scaler.spec.target.name)
            state.target = Cache(self._client, query, optional=True)
            watch = _watch(state.target, lambda: queue.add_after(scaler.key, _REVERT_SECONDS))
            state.watch = self._watches.create_task(watch)
        return state.target.query.resource

    def _state_of(self, scaler: ProportionalScaler) -> _ScalerState:
        old, revision = self._states.get(scaler.key), (scaler.uid, scaler.metadata.generation)
        if old and (old.scaler.uid, old.scaler.metadata.generation) == revision:
            return old
        self._forget(scaler.key)
        state = self._states[scaler.key] = _ScalerState(scaler)
        for node in self._nodes:
            state.count(node, 1)
        return state

    def _forget(self, key: str) -> None:
        state = self._states.pop(key, None)
        if state and state.watch:
            state.watch.cancel()


def _may_be_one_target(*scalers: ProportionalScaler) -> bool:
    versions = filter(None, (each.spec.target.api_version for each in scalers))
    return len({version.rpartition("/")[0] for version in versions}) < 2


async def _watch(target: Cache[Object], changed: Callable[[], None]) -> None:
    def on_change(old: Object | None, new: Object | None) -> None:
        if not (old and new and 0 < old.metadata.generation == new.metadata.generation):
            changed()

    with target.subscribed(on_change):
        await target.run()
