"""Looks for nodes to consolidate, and writes each step of the plan that is under way."""

import contextlib
import math
from collections.abc import Callable
from functools import partial

from elbowroom.api.consolidation import CANDIDATE_TAINT, KEEP_UNTIL, record_of
from elbowroom.api.nodegroup import NODE_GROUPS, NodeGroup
from elbowroom.autoscaling.controllers.group_writer import GroupWriter
from elbowroom.autoscaling.controllers.node_taint import NodeTaint
from elbowroom.autoscaling.model.consolidation import settings, steps
from elbowroom.autoscaling.model.consolidation.changes import Changes, nodes_in_plans
from elbowroom.autoscaling.model.consolidation.planner import BOUNDED_EFFORT, Planner, Proposal
from elbowroom.autoscaling.model.consolidation.settling import Settling
from elbowroom.autoscaling.model.groups import is_shrinking
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube import errors, meta, tasks
from elbowroom.kube.cache import Cache
from elbowroom.kube.client import Client
from elbowroom.kube.events import Recorder
from elbowroom.kube.objects.node import NODES, Node
from elbowroom.kube.taints import Taint
from elbowroom.scheduling.budgets import BUDGETS

_SEARCHES_PER_SETTLE, _LEAST_SECONDS, _MOST_SECONDS = 4, 1, 30
_STEP_SECONDS = 0.5
# kube-scheduler prefers the emptiest nodes, which are the next to go. Without this taint, new and
# evicted pods would land there and be evicted again. It never keeps a pod from running.
_CANDIDATE = Taint(CANDIDATE_TAINT, "PreferNoSchedule")
# Both pass over every pod, so in a large cluster the pauses grow with their cost.
_SEARCH_PAUSE_PER_BUSY_SECOND, _STEP_PAUSE_PER_BUSY_SECOND = 10, 3


def _plan(snapshot: Snapshot, groups: list[NodeGroup]) -> tuple[Proposal, list[str]]:
    """Return what could go now, and the nodes to taint."""
    planner = Planner(snapshot, BOUNDED_EFFORT)
    proposal = planner.consolidate(groups)
    return proposal, [each.name for each in (*proposal.leaving, *planner.next_to_go(groups))]


class Consolidator:
    """Runs inside the autoscaler's loop, so that only one decision writes `replicas` at a time."""

    def __init__(
        self,
        client: Client,
        events: Recorder,
        writer: GroupWriter,
        nodes: Cache[Node],
        snapshot: Callable[[], Snapshot],
        monotonic: Callable[[], float],
    ) -> None:
        self.taints = NodeTaint("consolidation-taints", client, nodes, _CANDIDATE)
        self._client, self._events, self._writer, self._nodes = client, events, writer, nodes
        self._snapshot, self._monotonic = snapshot, monotonic
        self._settling = Settling()
        self._next_search = self._next_step = -math.inf
        self._settings: list[object] = []

    async def advance(self, groups: list[NodeGroup]) -> bool:
        """Take the next step of a running plan if that is due, and return whether it wrote."""
        if not any(map(record_of, groups)) or self._monotonic() < self._next_step:
            return False
        self.taints.add(nodes_in_plans(groups))
        changes, busy = await tasks.timed_in_thread(partial(steps.advance, self._snapshot()))
        if changes.gave_back:
            self._settling.restart()
            self.taints.want(name for _, record in changes.running for name in record.nodes)
        self._next_step = self._monotonic() + busy * _STEP_PAUSE_PER_BUSY_SECOND
        self._next_search = -math.inf
        await self._write(changes)
        return bool(changes.writes)

    async def search(self, groups: list[NodeGroup]) -> float | None:
        """Plan if that is due, and begin what has settled. Return when to come again."""
        if any(map(record_of, groups)):
            return max(_STEP_SECONDS, self._next_step - self._monotonic())
        ours = [group for group in groups if settings.consolidation_of(group)]
        if not ours:
            self._settling.restart()
            self.taints.want(())
            return None
        now, specs = self._monotonic(), list[object](group.spec.scaling for group in ours)
        if now < self._next_search and specs == self._settings:
            return self._next_search - now
        self._settings, snapshot = specs, self._snapshot()
        shrinking = {group.name for group in ours if is_shrinking(group)}
        pool = [x for x in ours if self._may_evict(x, snapshot) and x.name not in shrinking]
        proposal, tainted, busy = Proposal(), list[str](), 0.0
        if pool:
            (proposal, tainted), busy = await tasks.timed_in_thread(partial(_plan, snapshot, pool))
        kept = (x.name for group in ours if group.name in shrinking for x in group.status.members)
        self.taints.want([*filter(self.taints.has, kept), *tainted])
        settled, delays = self._settling.settled(pool, shrinking, proposal, now)
        regular = min(map(settings.settle_seconds, ours)) / _SEARCHES_PER_SETTLE
        delay = min(_LEAST_SECONDS if shrinking else regular, _MOST_SECONDS, *delays)
        delay = max(delay, _LEAST_SECONDS, busy * _SEARCH_PAUSE_PER_BUSY_SECOND)
        self._next_search = self._monotonic() + delay
        if settled.leaving:
            changes = Changes(snapshot)
            changes.begin(settled)
            await self._write(changes)
        return delay

    def _may_evict(self, group: NodeGroup, snapshot: Snapshot) -> bool:
        unknown = snapshot.why_unknown(BUDGETS)
        problem = settings.problem(group) or (unknown and f"cannot read the budgets: {unknown}")
        if problem:
            self._events.warning(NODE_GROUPS, group, "CannotConsolidate", problem)
        return not (problem or settings.why_paused(group, snapshot.time))

    async def _write(self, changes: Changes) -> None:
        for name, until in changes.keep_until.items():
            if node := self._nodes.get(name):
                patch = {"metadata": {"annotations": {KEEP_UNTIL: meta.timestamp(until)}}}
                with contextlib.suppress(errors.NotFound):
                    self._nodes.assume(await self._client.patch(NODES, node, patch))
        for each in changes.writes:
            await self._writer.consolidate(each.group, each.replicas, each.remove, each.record)
            for reason, message, names in each.events:
                self._events.normal(NODE_GROUPS, each.group, reason, message)
                for node in filter(None, map(self._nodes.get, names)):
                    self._events.normal(NODES, node, reason, message)
