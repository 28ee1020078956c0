"""Writes a block to each Node that has none."""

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
        ledger: CidrAllocator,
        changed: Callable[[], None],
    ) -> None:
        self._client = client
        self._nodes = nodes
        self._ledger = ledger
        self._changed = changed
        self._controller = Controller("pod-blocks", self._reconcile, workers=_PATCHES_AT_ONCE)
        self.waiting = PendingNodes(client, events, nodes, self._controller.queue)
        # UIDs of nodes with a patch that got no verdict, and so may yet land.
        self._in_doubt: set[str] = set()
        self._refused: set[str] = set()

    async def run(self) -> None:
        await tasks.first(self._controller.run(), self.waiting.run())

    def on_node(self, old: Node | None, new: Node | None) -> None:
        node = new or old
        assert node
        if new:
            self._ledger.observe(new)
        else:
            self._ledger.forget(node)
        if not new or new.pod_cidrs:
            self._in_doubt.discard(node.uid)
            self._refused.discard(node.uid)
            self.waiting.leave(node)
        elif old is None or _bears_on_choice(old) != _bears_on_choice(new):
            self._controller.queue.add(new.name)
        self._changed()

    def react(self, changes: AllocatorChanges) -> None:
        if changes.offers_changed:
            self.waiting.wake_all()
        elif changes.freed:
            self.waiting.wake_first()

    async def _reconcile(self, name: str) -> None:
        node = self._nodes.get(name)
        if node is None or node.pod_cidrs:
            return
        grant = self._ledger.reserved(node)
        if grant and (node.terminating or not self._ledger.still_stands(node, grant)):
            await self._withdraw(node)
            self._controller.queue.add(name)
            return
        if node.terminating:
            self.waiting.leave(node)
            return
        self._check_all_blocks_are_known()
        choice = grant or self._ledger.choose(node)
        if isinstance(choice, AllocationFailure):
            self.waiting.enter(node, choice)
            return
        if not grant:
            self._ledger.reserve(node, choice)
            self._changed()
        if node.uid not in self._refused:
            self.waiting.step_aside(node)
        await self._write(node, choice)

    def _check_all_blocks_are_known(self) -> None:
        """A node's block never changes, so an earlier state that has one is enough.

        If the cache holds the unreadable version itself, a handler failed on it, perhaps ours.
        """
        for bad in self._nodes.unreadable:
            held = self._nodes.get(bad.key)
            if not (held and held.uid == bad.uid and held.pod_cidrs) or held.version == bad.version:
                raise errors.Failure(f"Node {bad.name} cannot be read, and may hold any block")

    async def _write(self, node: Node, grant: Allocation) -> None:
        cidrs = grant.cidrs
        patch = {
            "metadata": {"annotations": {podrange.GRANTED_BY: grant.range_key, fence.FENCE: None}},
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
            await self._give_way(node, error)
            raise
        # The patch was guarded by this very version, so nothing else in the node has changed.
        spec = msgspec.structs.replace(node.spec, pod_cidr=cidrs[0], pod_cidrs=cidrs)
        self._nodes.assume(Node(metadata, spec, node.status))
        metrics.GRANTS.inc()
        log.info("gave a block", blocks=cidrs, range=grant.range_key)

    async def _give_way(self, node: Node, error: errors.Refused) -> None:
        """A node that may not be patched must not keep a block from the others."""
        if self._ledger.reserved(node):
            self._refused.add(node.uid)
            self.waiting.enter(
                node, AllocationFailure(f"the API server refuses the node's block: {error}")
            )
            await self._withdraw(node)

    async def _withdraw(self, node: Node) -> None:
        if node.uid in self._in_doubt:
            # If the lost patch got there first, the ledger now learns that the block is held.
            await fence.move_version(self._client, self._nodes, node)
            self._in_doubt.discard(node.uid)
        self._ledger.withdraw(node)
        self._changed()


def _bears_on_choice(node: Node) -> object:
    return node.metadata.labels, node.status.capacity.get("pods"), node.terminating
