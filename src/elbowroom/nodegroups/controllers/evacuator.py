"""Creates and cancels the VolumeMoves that empty draining nodes, for all groups together."""

import contextlib
from collections.abc import Callable
from datetime import datetime

from elbowroom.api.nodegroup import NodeGroup
from elbowroom.api.volumemove import VOLUME_MOVES, VolumeMove
from elbowroom.kube import errors, meta
from elbowroom.kube.cache import Cache
from elbowroom.kube.client import Client
from elbowroom.kube.controller import Controller
from elbowroom.kube.errors import ConditionError
from elbowroom.kube.meta import Json
from elbowroom.nodegroups.cluster_cache import CachedClusterState
from elbowroom.nodegroups.model import evacuation, move_records
from elbowroom.nodegroups.model.evacuation import Evacuation
from elbowroom.nodegroups.model.move_records import MoveRecord
from elbowroom.nodegroups.model.move_targets import MoveTargets
from elbowroom.nodegroups.node_steps import NodeSteps

_KEY = "cluster"
_DEBOUNCE_SECONDS = 0.1
# Pods, PVCs and agents' reports are polled while a node is being emptied.
_BUSY_SECONDS = 1
_PRUNE_SECONDS = 3600


class Evacuator:
    def __init__(
        self,
        client: Client,
        groups: Cache[NodeGroup],
        cluster: CachedClusterState,
        clock: Callable[[], datetime] = meta.utc_now,
    ) -> None:
        # By node, what it waits for. The group's reconciler reports that.
        self.waits: dict[str, ConditionError] = {}
        self._client, self._groups, self._cluster, self._clock = client, groups, cluster, clock
        self._moves = cluster.local.moves
        self._nodes = NodeSteps(client, cluster, clock)
        self._on_change: Callable[[str], None] = lambda node: None
        self._controller = Controller("node-volumes", self._reconcile)

    async def run(self, on_change: Callable[[str], None]) -> None:
        """`on_change` is called with each node that has a new wait, or none any more."""
        self._on_change = on_change
        # The last leader's move must be seen, or its turn would be given to another.
        await self._moves.refresh()
        with self._groups.subscribed(self._on_group), self._moves.subscribed(self._on_move):
            await self._controller.run()

    def _on_group(self, old: NodeGroup | None, new: NodeGroup | None) -> None:
        if any(group and group.moves_volumes for group in (old, new)):
            self._controller.queue.add_after(_KEY, _DEBOUNCE_SECONDS)

    def _on_move(self, old: VolumeMove | None, new: VolumeMove | None) -> None:
        if (move := new or old) and MoveRecord.of(move):
            self._controller.queue.add_after(_KEY, _DEBOUNCE_SECONDS)

    async def _reconcile(self, key: str) -> float | None:
        groups, moves = list(self._groups), list(self._moves)
        records = list(filter(None, map(MoveRecord.of, moves)))
        busy = any(evacuation.draining(groups)) or any(not x.settled for x in records)
        storages = self._cluster.local.storages if busy else ()
        targets = MoveTargets.of(self._cluster, groups if busy else (), storages)
        state = self._cluster, self._cluster.local, groups, moves, targets, self._clock()
        plan = evacuation.Planner(*state).plan()
        try:
            await self._apply(plan)
        except (errors.Conflict, errors.NotFound):
            # An object has changed, which its cache is about to show.
            return _BUSY_SECONDS
        except errors.ApiError as error:
            wait = ConditionError(f"cannot move volumes: {error}", evacuation.BLOCKED)
            self._publish(dict.fromkeys(plan.waits, wait))
            raise
        self._publish(plan.waits)
        return _BUSY_SECONDS if busy else _PRUNE_SECONDS if records else None

    async def _apply(self, plan: Evacuation) -> None:
        for name in plan.uncordon:
            await self._nodes.uncordon(name)
        for move in plan.settle:
            notes = {move_records.SETTLED: meta.timestamp(self._clock())}
            await self._patch(move, {"metadata": {"annotations": notes}})
        for move in plan.delete:
            await self._client.delete(VOLUME_MOVES, move)
        for move, nodes in plan.retarget:
            with contextlib.suppress(errors.NotFound):
                await self._patch(move, {"spec": {"candidateNodes": nodes}})
        for name in plan.cordon:
            await self._nodes.cordon(name)
        if plan.create:
            self._moves.assume(await self._client.create(VOLUME_MOVES, plan.create))

    async def _patch(self, move: VolumeMove, patch: Json) -> None:
        self._moves.assume(await self._client.patch(VOLUME_MOVES, move, patch))

    def _publish(self, waits: dict[str, ConditionError]) -> None:
        old, self.waits = self.waits, waits
        for node in old.keys() | waits.keys():
            if str(old.get(node)) != str(waits.get(node)):
                self._on_change(node)
