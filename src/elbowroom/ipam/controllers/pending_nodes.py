"""Requeues the Nodes that wait for a podCIDR, and reports the cause in a condition and an Event."""

import asyncio
import contextlib

from elbowroom.ipam.model.allocation_failures import AllocationFailure
from elbowroom.kube import errors, meta
from elbowroom.kube.cache import Cache
from elbowroom.kube.client import Client
from elbowroom.kube.controller import Controller
from elbowroom.kube.events import Recorder
from elbowroom.kube.meta import Condition, Json
from elbowroom.kube.objects.node import NODES, Node
from elbowroom.kube.queue import WorkQueue
from elbowroom.kube.status import patch_status

# A Node has this condition only while it waits.
CONDITION = "PodBlockUnavailable"
# The reason that the built-in allocator and node-ipam-controller give, so alerts carry over.
REASON = "CIDRNotAvailable"

# Events expire after an hour by default.
_REMIND_SECONDS = 20 * 60
_REPORT_DELAY_SECONDS = 1


class PendingNodes:
    def __init__(
        self, client: Client, events: Recorder, nodes: Cache[Node], allocations: WorkQueue
    ) -> None:
        self._client = client
        self._events = events
        self._nodes = nodes
        self._allocations = allocations
        self._failures: dict[str, AllocationFailure] = {}
        # Nodes with the same cause, oldest first, so that one freed block requeues one of each.
        self._queues: dict[object, dict[str, None]] = {}
        self._reporter = Controller("waiting-nodes", self._report, workers=4)

    def __len__(self) -> int:
        return len(self._failures)

    async def run(self) -> None:
        await self._reporter.run()

    def add(self, node: Node, failure: AllocationFailure) -> None:
        old = self._failures.get(node.name)
        if old != failure:
            self.dequeue(node)
            self._failures[node.name] = failure
            self._queues.setdefault(failure.cause, {})[node.name] = None
            if not failure.transient:
                self._reporter.queue.add(node.name)

    def dequeue(self, node: Node) -> None:
        """Take the Node out of its queue, and requeue the next Node with the same cause."""
        if failure := self._failures.pop(node.name, None):
            queue = self._queues[failure.cause]
            del queue[node.name]
            if not queue:
                del self._queues[failure.cause]
            elif failure.cause:
                self._allocations.add(next(iter(queue)))

    def remove(self, node: Node) -> None:
        self.dequeue(node)
        if meta.find_condition(node.status.conditions, CONDITION):
            self._reporter.queue.add(node.name)

    def requeue_first(self) -> None:
        for cause, queue in self._queues.items():
            if cause:
                self._allocations.add(next(iter(queue)))

    def requeue_all(self) -> None:
        for name in self._failures:
            self._allocations.add(name)

    async def _report(self, name: str) -> float | None:
        # In a burst, allocations go before the conditions and Events of Nodes that wait.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_REPORT_DELAY_SECONDS):
                await self._allocations.idle.wait()
        node, failure = self._nodes.get(name), self._failures.get(name)
        if node is None or (failure and failure.transient):
            return None
        current = meta.find_condition(node.status.conditions, CONDITION)
        if failure is None:
            if current:
                await self._patch(node, {"type": CONDITION, "$patch": "delete"})
            return None
        self._events.warning(NODES, node, REASON, failure.message)
        if current is None or current.message != failure.message:
            condition = Condition.of(CONDITION, True, REASON, failure.message)
            stamped = meta.stamp_conditions([condition], node.status.conditions, 0, meta.utc_now())
            await self._patch(node, stamped[0])
        return _REMIND_SECONDS

    async def _patch(self, node: Node, condition: Condition | Json) -> None:
        with contextlib.suppress(errors.NotFound):
            status = {"conditions": [condition]}
            await patch_status(self._client, self._nodes, node, status, strategic=True)
