"""Writes a podCIDR to each Node that has none."""

from collections.abc import Callable

import msgspec
import structlog

from elbowroom.api import podrange
from elbowroom.ipam import metrics
from elbowroom.ipam.controllers import fence
from elbowroom.ipam.controllers.pending_nodes import PendingNodes
from elbowroom.ipam.model.allocation_failures import AllocationFailure
from elbowroom.ipam.model.cidr_allocator import Allocation, AllocatorChanges, CidrAllocator
from elbowroom.kube import errors, tasks
from elbowroom.kube.cache import Cache
from elbowroom.kube.client import Client
from elbowroom.kube.controller import Controller
from elbowroom.kube.events import Recorder
from elbowroom.kube.objects.node import NODES, Node

_PATCHES_AT_ONCE = 32

log = structlog.get_logger()


class NodeCidrController:
    def __init__(
        self,
        client: Client,
        events: Recorder,
        nodes: Cache[Node],
        allocator: CidrAllocator,
        changed: Callable[[], None],
    ) -> None:
        self._client = client
        self._nodes = nodes
        self._allocator = allocator
        self._changed = changed
        self._controller = Controller("pod-blocks", self._reconcile, workers=_PATCHES_AT_ONCE)
        self.waiting = PendingNodes(client, events, nodes, self._controller.queue)
        # UIDs of Nodes whose patch got no reply, and so may still be applied.
        self._in_doubt: set[str] = set()
        self._refused: set[str] = set()

    async def run(self) -> None:
        await tasks.first(self._controller.run(), self.waiting.run())

    def has_backlog(self) -> bool:
        return len(self._controller.queue) > _PATCHES_AT_ONCE

    def on_node(self, old: Node | None, new: Node | None) -> None:
        node = new or old
        assert node
        if new:
            self._allocator.observe(new)
        else:
            self._allocator.forget(node)
        if not new or new.pod_cidrs:
            self._in_doubt.discard(node.uid)
            self._refused.discard(node.uid)
            self.waiting.remove(node)
        elif old is None or _choice_inputs(old) != _choice_inputs(new):
            self._controller.queue.add(new.name)
        self._changed()

    def on_changes(self, changes: AllocatorChanges) -> None:
        if changes.config_changed:
            self.waiting.requeue_all()
        elif changes.freed:
            self.waiting.requeue_first()

    async def _reconcile(self, name: str) -> None:
        node = self._nodes.get(name)
        if node is None or node.pod_cidrs:
            return
        allocation = self._allocator.reserved(node)
        if allocation and (node.terminating or not self._allocator.is_valid(node, allocation)):
            await self._withdraw(node)
            self._controller.queue.add(name)
            return
        if node.terminating:
            self.waiting.remove(node)
            return
        self._check_all_blocks_are_known()
        choice = allocation or self._allocator.choose(node)
        if isinstance(choice, AllocationFailure):
            self.waiting.add(node, choice)
            return
        if not allocation:
            self._allocator.reserve(node, choice)
            self._changed()
        if node.uid not in self._refused:
            self.waiting.dequeue(node)
        await self._write(node, choice)

    def _check_all_blocks_are_known(self) -> None:
        """Raise if an unreadable Node may hold a podCIDR that the allocator has not seen.

        A podCIDR never changes, so an earlier version that has one is enough. If the cache holds
        the unreadable version itself, a handler failed on that version, perhaps ours.
        """
        for bad in self._nodes.unreadable:
            held = self._nodes.get(bad.key)
            if not (held and held.uid == bad.uid and held.pod_cidrs) or held.version == bad.version:
                raise errors.Failure(f"Node {bad.name} cannot be read, and may hold any block")

    async def _write(self, node: Node, allocation: Allocation) -> None:
        key, cidrs = allocation.range_key, allocation.cidrs
        patch = {
            "metadata": {"annotations": {podrange.RANGE_ANNOTATION: key, fence.FENCE: None}},
            "spec": {"podCIDR": cidrs[0], "podCIDRs": cidrs},
        }
        try:
            metadata = await self._client.patch_for_metadata(NODES, node, patch)
        except errors.OutcomeUnknown:
            self._in_doubt.add(node.uid)
            raise
        except errors.NotFound:
            return
        except errors.Conflict:
            await self._nodes.reread(node)
            raise
        except errors.Refused as error:
            await self._release_refused(node, error)
            raise
        # The patch carried this resourceVersion, so nothing else in the Node has changed.
        spec = msgspec.structs.replace(node.spec, pod_cidr=cidrs[0], pod_cidrs=cidrs)
        self._nodes.assume(Node(metadata, spec, node.status))
        metrics.ALLOCATIONS.inc()
        log.info("gave a block", blocks=cidrs, range=key)

    async def _release_refused(self, node: Node, error: errors.Refused) -> None:
        """Release the reservation of a Node that cannot be patched, so others can use it."""
        if self._allocator.reserved(node):
            self._refused.add(node.uid)
            message = f"the API server refuses the node's block: {error}"
            self.waiting.add(node, AllocationFailure(message))
            await self._withdraw(node)

    async def _withdraw(self, node: Node) -> None:
        if node.uid in self._in_doubt:
            # If the lost patch was applied first, the allocator now sees the Node's podCIDR.
            await fence.bump_resource_version(self._client, self._nodes, node)
            self._in_doubt.discard(node.uid)
        self._allocator.withdraw(node)
        self._changed()


def _choice_inputs(node: Node) -> object:
    return node.metadata.labels, node.status.capacity.get("pods"), node.terminating
