"""Reconciles each NodeGroup: observe, plan, store the plan in its status, and only then act."""

import functools
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import structlog

from elbowroom.api.common import GROUP
from elbowroom.api.consolidation import ConsolidationRecord, record_of
from elbowroom.api.nodegroup import FINALIZER, NODE_GROUPS, NodeGroup
from elbowroom.api.nodegroup_status import IN_PROGRESS_REASONS, NodeGroupStatus
from elbowroom.kube import errors, meta, tasks
from elbowroom.kube.cache import Cache
from elbowroom.kube.client import Client
from elbowroom.kube.controller import Controller
from elbowroom.kube.events import Recorder
from elbowroom.kube.finalizers import set_finalizer
from elbowroom.kube.objects.cluster import CRDS
from elbowroom.kube.objects.node import Node
from elbowroom.kube.objects.storage import PersistentVolume
from elbowroom.kube.status import patch_status, replacing
from elbowroom.nodegroups import retirement
from elbowroom.nodegroups.cluster_cache import CachedClusterState, state_of
from elbowroom.nodegroups.controllers import status_builder, volume_plan
from elbowroom.nodegroups.controllers.evacuator import Evacuator
from elbowroom.nodegroups.controllers.operation_runner import OperationRunner
from elbowroom.nodegroups.node_steps import NodeSteps
from elbowroom.nodegroups.node_volumes import node_keys_of
from elbowroom.nodegroups.providers.base import NodeGroupProvider, Step
from elbowroom.nodegroups.providers.registry import ProviderRegistry
from elbowroom.nodegroups.providers.traits import traits_of

# A provider need not have a watch, so drift is found by polling.
_RESYNC_SECONDS = 20
_UNDER_WAY_SECONDS = 5
# A burst of events costs one observation.
_DEBOUNCE_SECONDS = 0.1

log = structlog.get_logger()


@dataclass
class _GroupWork:
    uid: str
    provider: NodeGroupProvider[Any]
    runner: OperationRunner
    consolidation: ConsolidationRecord | None = None


def _member_names(group: NodeGroup) -> list[str]:
    return [member.name for member in group.status.members]


class NodeGroupReconciler:
    def __init__(
        self,
        client: Client,
        events: Recorder,
        groups: Cache[NodeGroup],
        cluster: CachedClusterState,
        providers: ProviderRegistry,
        clock: Callable[[], datetime] = meta.utc_now,
        monotonic: Callable[[], float] = time.monotonic,
    ) -> None:
        self._client = client
        self._events = events
        self._groups = groups
        self._groups_of = groups.index(_member_names)
        self._cluster = cluster
        self._nodes = NodeSteps(client, cluster, clock)
        self._evacuator = Evacuator(client, groups, cluster, clock)
        self._providers = providers
        self._clock, self._monotonic = clock, monotonic
        self._work: dict[str, _GroupWork] = {}
        self._controller = Controller("node-groups", self._reconcile, workers=16)

    async def run(self) -> None:
        try:
            await tasks.first(self._controller.run(), self._evacuator.run(self._enqueue_groups_of))
        finally:
            for name in list(self._work):
                await self._stop_work(name)

    def on_group(self, old: NodeGroup | None, new: NodeGroup | None) -> None:
        group = new or old
        assert group
        if not (old and new) or _desired_state(old) != _desired_state(new):
            self._controller.queue.add(group.name)

    def on_node(self, old: Node | None, new: Node | None) -> None:
        node = new or old
        if node and not (old and new and state_of(old) == state_of(new)):
            self._enqueue_groups_of(node.name)

    def on_volume(self, old: PersistentVolume | None, new: PersistentVolume | None) -> None:
        if old and not new:
            for pin in node_keys_of(old):
                self._enqueue_groups_of(pin)

    def _enqueue_groups_of(self, node: str) -> None:
        for group in self._groups_of[node]:
            self._enqueue(group.name)

    def _enqueue(self, name: str) -> None:
        self._controller.queue.add_after(name, _DEBOUNCE_SECONDS)

    async def _reconcile(self, name: str) -> float | None:
        # Not from the cache: its status may lack an intent whose reply was lost.
        group = await self._client.find(NODE_GROUPS, name)
        if group is None or (name in self._work and self._work[name].uid != group.uid):
            await self._stop_work(name)
        if group is None:
            return None
        try:
            if group.terminating and not await self._destroys_on_deletion(group):
                work = self._work.get(name)
                # The end of a running step queues the group again.
                if not (traits_of(group).finishes_steps and work and work.runner.progress.running):
                    await self._finalize(group)
                return None
            if FINALIZER not in group.metadata.finalizers:
                await set_finalizer(self._client, self._groups, group, FINALIZER, True)
                return 0
            return await self._sync(group)
        except (errors.Conflict, errors.NotLeader):
            raise
        except errors.Failure as error:
            await self._report_failure(group, error)
            raise

    async def _sync(self, group: NodeGroup) -> float | None:
        work = await self._work_for(group)
        progress = work.runner.progress
        observed = await work.provider.observe(group, progress)
        now = self._clock()
        plan = work.provider.plan(group, observed, progress, now)
        volume_plan.report_moves(group, plan, self._cluster, self._evacuator.waits)
        volume_plan.plan_retirement(group, plan, self._cluster, progress)
        left = plan.members or plan.given_up or plan.rules_pending or progress.running
        if group.terminating and not left:
            await self._finalize(group)
            return None
        status = status_builder.status_of(group, plan, self._cluster, progress, now)
        if plan.steps and status == group.status:
            # Observing took time, and with no status to write, no conflict would show a new spec.
            fresh = await self._client.get(NODE_GROUPS, group.name)
            if fresh.version != group.version:
                return 0
        await self._store(group, status)
        execute = functools.partial(self._execute, work.provider, group, observed)
        if (record := record_of(group)) != work.consolidation:
            work.consolidation = record
            work.runner.end_backoff("drain")
        backoff = work.runner.dispatch(plan.steps, progress, execute)
        under_way = status.conditions[0].reason in IN_PROGRESS_REASONS
        waits = [(deadline - now).total_seconds() for deadline in plan.deadlines]
        waits += [_UNDER_WAY_SECONDS if under_way else _RESYNC_SECONDS, backoff or _RESYNC_SECONDS]
        if plan.rules_pending and not plan.steps and not progress.running:
            return 0
        return min(waits)

    async def _execute(
        self, provider: NodeGroupProvider[Any], group: NodeGroup, observed: Any, step: Step
    ) -> None:
        if isinstance(step, volume_plan.RetireStep):
            for name in step.avoid:
                await self._nodes.cordon(name)
            local = self._cluster.local
            await retirement.retire(self._client, local, step.given_up, wait=bool(step.avoid))
        else:
            await provider.execute(group, observed, step)

    async def _work_for(self, group: NodeGroup) -> _GroupWork:
        if group.name not in self._work:
            provider = await self._providers.create(group, self._nodes)
            runner = OperationRunner(functools.partial(self._enqueue, group.name), self._monotonic)
            self._work[group.name] = _GroupWork(group.uid, provider, runner)
        return self._work[group.name]

    async def _stop_work(self, name: str) -> None:
        if work := self._work.pop(name, None):
            await work.runner.cancel()

    async def _destroys_on_deletion(self, group: NodeGroup) -> bool:
        if group.spec.deletion_policy != "Delete" or FINALIZER not in group.metadata.finalizers:
            return False
        # A VM or a rule is in the status before it is made, so such a group needs no cloud.
        if not (group.status.members or group.status.given_up) and group.status.ssh is None:
            return False
        # Deleting the CRD deletes every group, and must not destroy their VMs.
        crd = await self._client.get(CRDS, f"{NODE_GROUPS.plural}.{GROUP}")
        return not crd.terminating

    async def _finalize(self, group: NodeGroup) -> None:
        """Leave the machines as they are, undo the cordons, and remove the finalizer."""
        await self._stop_work(group.name)
        for member in group.status.members:
            if member.phase == "Draining" or (group.status.given_up and not member.launching):
                await self._nodes.uncordon(member.name)
        provider = await self._providers.create(group, self._nodes)
        await provider.release(group)
        await set_finalizer(self._client, self._groups, group, FINALIZER, False)

    async def _report_failure(self, group: NodeGroup, error: errors.Failure) -> None:
        """Store the error in the status. Only log a second error, so that the first is raised."""
        try:
            await self._store(group, status_builder.status_after_error(group, error, self._clock()))
        except errors.Failure as second:
            log.warning("cannot record the error in the group's status", error=str(second))

    async def _store(self, group: NodeGroup, status: NodeGroupStatus) -> None:
        if status == group.status:
            return
        fields = replacing(group.status, status)
        stored = await patch_status(self._client, self._groups, group, fields, if_unchanged=True)
        self._record_events(group, stored)

    def _record_events(self, before: NodeGroup, after: NodeGroup) -> None:
        known = {(each.type, each.reason) for each in before.status.conditions}
        for each in after.status.conditions:
            routine = each.reason in ("Ready", *IN_PROGRESS_REASONS)
            if not routine and (each.type, each.reason) not in known:
                self._events.warning(NODE_GROUPS, after, each.reason, each.message)
        for reason, message in status_builder.member_events(before.status, after.status):
            record = self._events.warning if reason == "Repairing" else self._events.normal
            record(NODE_GROUPS, after, reason, message)


def _desired_state(group: NodeGroup) -> object:
    metadata = group.metadata
    return metadata.generation, metadata.annotations, metadata.finalizers, group.terminating
