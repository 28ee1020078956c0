"""Nodes that wait for a block: wakes them when it may help, and tells their owners why."""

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

# On a Node, only while it waits.
CONDITION = "PodBlockUnavailable"
# The reason that the built-in allocator and node-ipam-controller give, so alerts carry over.
REASON = "CIDRNotAvailable"

# Events expire after an hour by default.
_REMIND_SECONDS = 20 * 60
_YIELD_TO_GRANTS_SECONDS = 1


class PendingNodes:
    def __init__(
        self, client: Client, events: Recorder, nodes: Cache[Node], allocations: WorkQueue
    ) -> None:
        self._client = client
        self._events = events
        self._nodes = nodes
        self._allocations = allocations
        self._waits: dict[str, AllocationFailure] = {}
        # Nodes with the same cause, oldest first, so that one freed block wakes one of each.
        self._lines: dict[object, dict[str, None]] = {}
        self._announcer = Controller("waiting-nodes", self._announce, workers=4)

    def __len__(self) -> int:
        return len(self._waits)

    async def run(self) -> None:
        await self._announcer.run()

    def enter(self, node: Node, wait: AllocationFailure) -> None:
        old = self._waits.get(node.name)
        if old != wait:
            self.step_aside(node)
            self._waits[node.name] = wait
            self._lines.setdefault(wait.cause, {})[node.name] = None
            if not wait.brief:
                self._announcer.queue.add(node.name)

    def step_aside(self, node: Node) -> None:
        """Takes the node out of its line, and lets the next one try."""
        if wait := self._waits.pop(node.name, None):
            line = self._lines[wait.cause]
            del line[node.name]
            if not line:
                del self._lines[wait.cause]
            elif wait.cause:
                self._allocations.add(next(iter(line)))

    def leave(self, node: Node) -> None:
        self.step_aside(node)
        if meta.find_condition(node.status.conditions, CONDITION):
            self._announcer.queue.add(node.name)

    def wake_first(self) -> None:
        for cause, line in self._lines.items():
            if cause:
                self._allocations.add(next(iter(line)))

    def wake_all(self) -> None:
        for name in self._waits:
            self._allocations.add(name)

    async def _announce(self, name: str) -> float | None:
        # In a burst, giving blocks comes before talking about them.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_YIELD_TO_GRANTS_SECONDS):
                await self._allocations.idle.wait()
        node, wait = self._nodes.get(name), self._waits.get(name)
        if node is None or (wait and wait.brief):
            return None
        current = meta.find_condition(node.status.conditions, CONDITION)
        if wait is None:
            if current:
                await self._patch(node, {"type": CONDITION, "$patch": "delete"})
            return None
        self._events.warning(NODES, node, REASON, wait.message)
        if current is None or current.message != wait.message:
            wanted = Condition.of(CONDITION, True, REASON, wait.message)
            [dated] = meta.stamp_conditions([wanted], node.status.conditions, 0, meta.utc_now())
            await self._patch(node, dated)
        return _REMIND_SECONDS

    async def _patch(self, node: Node, condition: Condition | Json) -> None:
        with contextlib.suppress(errors.NotFound):
            status = {"conditions": [condition]}
            await patch_status(self._client, self._nodes, node, status, strategic=True)
