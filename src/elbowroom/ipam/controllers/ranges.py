"""Reconciles the finalizer, status and Events of each PodRange and ClusterCIDR."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

from elbowroom.api.clustercidr import ClusterCidr
from elbowroom.api.podrange import PodRange, PodRangeStatus
from elbowroom.ipam.model.cidr_allocator import AllocatorChanges, CidrAllocator, RangeUsage
from elbowroom.ipam.model.cluster_network import ANOTHER_ALLOCATOR
from elbowroom.ipam.model.conditions import range_condition
from elbowroom.ipam.model.effective_ranges import DISABLED, EffectiveRange
from elbowroom.ipam.model.ranges import finalizer_of, range_key, range_of
from elbowroom.kube import errors, meta
from elbowroom.kube.cache import Cache
from elbowroom.kube.client import Client
from elbowroom.kube.controller import Controller
from elbowroom.kube.events import Recorder
from elbowroom.kube.finalizers import set_finalizer
from elbowroom.kube.meta import Condition
from elbowroom.kube.status import patch_status

Source = PodRange | ClusterCidr

# A burst of nodes costs each range a few status writes a second, not one for each node.
_STATUS_DELAY_SECONDS = 0.2
# While nodes queue for their patch, each status write would delay them (benchmark `blocks`).
_BACKLOG_STATUS_DELAY_SECONDS = 2
_REMIND_SECONDS = 20 * 60
_INT64_MAX = 2**63 - 1


class RangeReconciler:
    def __init__(
        self,
        client: Client,
        events: Recorder,
        caches: Iterable[Cache[Any]],
        allocator: CidrAllocator,
        changed: Callable[[], None],
        namespace: str,
        has_backlog: Callable[[], bool],
    ) -> None:
        self._namespace = namespace
        self._has_backlog = has_backlog
        self._client = client
        self._events = events
        self._caches = {cache.query.resource.kind: cache for cache in caches}
        self._allocator = allocator
        self._changed = changed
        self._controller = Controller("pod-ranges", self._reconcile, workers=4)
        # By UID, why the range could not be given its finalizer.
        self._finalizer_errors: dict[str, str] = {}

    async def run(self) -> None:
        await self._controller.run()

    def on_range(self, old: Source | None, new: Source | None) -> None:
        if new:
            self._update_allocator(new)
            if old is None or old.metadata.generation != new.metadata.generation:
                self._controller.queue.add(range_key(new))
            else:
                self._controller.queue.add_after(range_key(new), self._status_delay())
        elif old:
            self._finalizer_errors.pop(old.uid, None)
            self._allocator.remove_range(range_key(old))
            self._changed()

    def on_changes(self, changes: AllocatorChanges) -> None:
        delay = _STATUS_DELAY_SECONDS if changes.config_changed else self._status_delay()
        for key in changes.ranges:
            self._controller.queue.add_after(key, delay)

    def _status_delay(self) -> float:
        return _BACKLOG_STATUS_DELAY_SECONDS if self._has_backlog() else _STATUS_DELAY_SECONDS

    def _update_allocator(self, source: Source) -> None:
        range = range_of(source)
        if not range.has_finalizer and (problem := self._finalizer_errors.get(source.uid)):
            # Nodes would otherwise wait for this range for ever, though others have free blocks.
            range = dataclasses.replace(range, problem=problem)
        self._allocator.set_range(range)
        self._changed()

    async def _reconcile(self, key: str) -> float | None:
        kind, _, name = key.partition("/")
        cache = self._caches[kind]
        source: Source | None = cache.get(name)
        if source is None:
            return None
        ours = self._manages_finalizer(source)
        with contextlib.suppress(errors.NotFound):
            if ours and source.terminating and not self._allocator.usage(key).nodes:
                await set_finalizer(self._client, cache, source, finalizer_of(source), False)
                return None
            try:
                if ours and not source.terminating and not range_of(source).problem:
                    await self._add_finalizer(cache, source)
            finally:
                needs_attention = await self._report(cache, key, name)
            return _REMIND_SECONDS if needs_attention else None
        return None

    def _manages_finalizer(self, source: Source) -> bool:
        """Whether to manage the finalizer: not a ClusterCIDR's while node-ipam-controller runs.

        That controller has the same finalizer. Its v0.2.0 loads a new ClusterCIDR only if the
        finalizer is absent, and unloads a deleted one only while the finalizer is present.
        """
        shared = isinstance(source, ClusterCidr) and self._allocator.network_config.upstream_runs
        return not shared or ANOTHER_ALLOCATOR in range_of(source).allow_despite

    async def _add_finalizer(self, cache: Cache[Any], source: Source) -> None:
        try:
            await set_finalizer(self._client, cache, source, finalizer_of(source), True)
        except (errors.Forbidden, errors.Invalid, errors.ServerError) as error:
            if cache.get(source.key) is source:
                self._finalizer_errors[source.uid] = f"cannot add its finalizer: {error}"
                self._update_allocator(source)
            raise

    async def _report(self, cache: Cache[Any], key: str, name: str) -> bool:
        """Write the Events and the status. Return whether a fault shows only in an Event."""
        source: Source | None = cache.get(name)
        if source is None:
            return False
        effective, usage = self._allocator.effective_ranges[key], self._allocator.usage(key)
        findings = list(effective.warnings)
        if effective.refusal and effective.refusal.reason != DISABLED:
            findings.append(range_condition(effective, usage))
        for finding in findings:
            self._events.warning(cache.query.resource, source, finding.reason, finding.message)
        if isinstance(source, ClusterCidr):
            return bool(findings)
        if (status := _status(source, effective, usage, self._namespace)) != source.status:
            await patch_status(self._client, cache, source, status)
        return False


def _status(
    source: PodRange, effective: EffectiveRange, usage: RangeUsage, namespace: str
) -> PodRangeStatus:
    state = range_condition(effective, usage)
    conditions = [Condition.of("Ready", effective.refusal is None, state.reason, state.message)]
    if effective.warnings:
        message = "; ".join(warning.message for warning in effective.warnings)
        conditions.append(Condition.of("Warning", True, effective.warnings[0].reason, message))
    generation, previous = source.metadata.generation, source.status.conditions
    stamped = meta.stamp_conditions(conditions, previous, generation, meta.utc_now())
    return PodRangeStatus(
        observed_generation=generation,
        conditions=stamped,
        nodes=usage.nodes,
        free_blocks=min(usage.free_blocks, _INT64_MAX),
        block_size=usage.block_size or "none",
        operator_namespace=namespace,
    )
