"""Reconciles each Headroom: decides its size, syncs its objects, and writes its status."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

import msgspec

from elbowroom.api.headroom import OWNER_LABEL, PROBE_LABEL, Headroom, HeadroomStatus
from elbowroom.headroom.controllers import ownership, reporting
from elbowroom.headroom.controllers.placeholders import Placeholders
from elbowroom.headroom.controllers.probes import Probes
from elbowroom.headroom.model import durations, spare_disk, status_conditions
from elbowroom.headroom.model.durations import MINUTE
from elbowroom.headroom.model.node_usage import NodeUsageIndex
from elbowroom.headroom.model.tracker import HeadroomTracker, SizingDecision
from elbowroom.kube import errors, meta, tasks
from elbowroom.kube.cache import Cache
from elbowroom.kube.client import Client
from elbowroom.kube.controller import Controller
from elbowroom.kube.events import Recorder
from elbowroom.kube.meta import Condition, Object
from elbowroom.kube.objects.pod import Pod
from elbowroom.kube.objects.storage import PersistentVolumeClaim, StorageClass
from elbowroom.scheduling import pods

# A burst of changes costs each Headroom ten passes a second, not one for each change.
_BATCH_SECONDS = 0.1
# How stale the stored copy of what was learnt may get, if nothing else needs a write.
_SAVE_SECONDS = 60


@dataclass
class _HeadroomState:
    uid: str
    generation: int
    tracker: HeadroomTracker
    saved: float = 0
    # The last status that we computed, which is never staler than the stored one.
    status: HeadroomStatus | None = None


class HeadroomReconciler:
    def __init__(
        self,
        client: Client,
        events: Recorder,
        headrooms: Cache[Headroom],
        storage_classes: Cache[StorageClass],
        usage: NodeUsageIndex,
        placeholders: Placeholders,
        probes: Probes,
        namespace: str,
        clock: Callable[[], datetime] = meta.utc_now,
    ) -> None:
        self._namespace = namespace
        self._client = client
        self._events = events
        self._headrooms = headrooms
        self._by_label = headrooms.index(_label_of)
        self._storage_classes = storage_classes
        self._usage = usage
        self._placeholders = placeholders
        self._probes = probes
        self._clock = clock
        self._states: dict[str, _HeadroomState] = {}
        self._controller = Controller("headrooms", self._reconcile, workers=4)

    async def run(self) -> None:
        await self._controller.run()

    def enqueue(self, name: str) -> None:
        self._controller.queue.add_after(name, _BATCH_SECONDS)

    def on_headroom(self, old: Headroom | None, new: Headroom | None) -> None:
        if old and new and old.metadata.generation == new.metadata.generation:
            self.enqueue(new.name)
        elif item := new or old:
            self._controller.queue.add(item.name)

    def on_owned(self, old: Object | None, new: Object | None) -> None:
        for item in filter(None, (old, new)):
            for name in ownership.owners(item):
                self.enqueue(name)

    def on_pod(self, old: Pod | None, new: Pod | None) -> None:
        for pod in filter(None, (old, new)):
            labels = pod.metadata.labels
            if label := labels.get(OWNER_LABEL) or labels.get(PROBE_LABEL):
                for headroom in self._by_label[label]:
                    self.enqueue(headroom.name)

    def on_claim(self, _: PersistentVolumeClaim | None, new: PersistentVolumeClaim | None) -> None:
        for name in self._probes.owners_of_claim(new) if new else []:
            self.enqueue(name)

    def enqueue_all(self, *_: object) -> None:
        for headroom in self._headrooms:
            self.enqueue(headroom.name)

    async def _reconcile(self, name: str) -> float | None:
        headroom = self._headrooms.get(name)
        if headroom is None or headroom.terminating:
            self._forget(name)
            # While it is terminating, the garbage collector deletes or orphans as the user asked.
            if headroom is None:
                await self._probes.remove(name)
                await self._placeholders.remove(name)
            return None
        try:
            state = await self._state_of(headroom)
        except errors.BadInput as error:
            invalid = status_conditions.not_ready(status_conditions.INVALID_SPEC, str(error))
            await self._report_stuck(headroom, invalid)
            return MINUTE
        now, tracker = self._clock().timestamp(), state.tracker
        decision = tracker.decide(now)
        if too_many := status_conditions.too_many_domains(tracker, decision):
            await self._report_stuck(headroom, too_many)
            return MINUTE
        disk_plan = spare_disk.plan(headroom, tracker, decision, self._storage_classes)
        conditions = status_conditions.conditions(tracker, decision, disk_plan)
        try:
            await self._placeholders.sync(headroom, decision.wanted)
            probe_due = await self._probes.sync(headroom, disk_plan, now)
        except (errors.Forbidden, errors.Invalid, errors.NotFound, ownership.NameTaken) as error:
            # Keep the first message: one with a generated name would requeue on each change.
            refused = status_conditions.not_ready(status_conditions.CANNOT_CREATE, str(error))
            conditions[0] = status_conditions.refused_condition(headroom) or refused
            await self._report(headroom, state, decision, conditions)
            raise
        if failure := self._placeholders.replica_failure(name):
            conditions[0] = status_conditions.not_ready(status_conditions.PODS_REFUSED, failure)
        await self._report(headroom, state, decision, conditions)
        # `auto` moves with each minute, and a timer does not notice when the clock is set.
        due = min(decision.until, (now // MINUTE + 1) * MINUTE) - self._clock().timestamp()
        return max(0.01, min(due, probe_due or due))

    async def _state_of(self, headroom: Headroom) -> _HeadroomState:
        name, generation = headroom.name, headroom.metadata.generation
        old = self._states.get(name)
        if old and (old.uid, old.generation) == (headroom.uid, generation):
            return old
        past = old.status if old and old.uid == headroom.uid and old.status else headroom.status
        tracker = HeadroomTracker(headroom, past, lambda: self.enqueue(name))
        self._forget(name)
        async for _ in tasks.paced(self._usage.attaching(tracker)):
            pass
        state = self._states[name] = _HeadroomState(headroom.uid, generation, tracker)
        return state

    def _forget(self, name: str) -> None:
        if state := self._states.pop(name, None):
            self._usage.detach(state.tracker)

    async def _report(
        self,
        headroom: Headroom,
        state: _HeadroomState,
        decision: SizingDecision,
        conditions: list[Condition],
    ) -> None:
        now, tracker = self._clock().timestamp(), state.tracker
        domains = [tracker.domain_status(name, decision) for name in sorted(tracker.domains)]
        for each in domains:
            each.held, each.pending = self._usage.placeholders(headroom.name, each.name)
        held, pending = self._usage.placeholders(headroom.name)
        status = state.status = HeadroomStatus(
            observed_generation=headroom.metadata.generation,
            conditions=reporting.stamped(headroom, conditions, self._clock()),
            wanted=sum(decision.wanted.values()),
            held=held,
            pending=pending,
            hit_rate=tracker.hit_rate(now),
            idle_cores=held * tracker.policy.unit.get("cpu", 0) / 1000,
            lead_time=durations.formatted(tracker.lead.known) if tracker.lead.known else "",
            lead_time_samples=tracker.lead.samples,
            domains=domains,
            operator_namespace=self._namespace,
        )
        if now - state.saved >= _SAVE_SECONDS or _visible(status) != _visible(headroom.status):
            await reporting.report(self._client, self._events, self._headrooms, headroom, status)
            state.saved = now

    async def _report_stuck(self, headroom: Headroom, ready: Condition) -> None:
        """Report a Headroom that cannot be sized. Its placeholders and what was learnt stay."""
        held, pending = self._usage.placeholders(headroom.name)
        status = msgspec.structs.replace(
            headroom.status,
            observed_generation=headroom.metadata.generation,
            conditions=reporting.stamped(headroom, [ready], self._clock()),
            held=held,
            pending=pending,
            operator_namespace=self._namespace,
        )
        await reporting.report(self._client, self._events, self._headrooms, headroom, status)


def _label_of(headroom: Headroom) -> list[str]:
    return [pods.owner_label(headroom.name)]


def _visible(status: HeadroomStatus) -> HeadroomStatus:
    domains = [msgspec.structs.replace(x, learnt="") for x in status.domains]
    return msgspec.structs.replace(status, domains=domains)
