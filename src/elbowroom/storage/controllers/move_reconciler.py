"""Runs VolumeMoves: observes each, asks `next_step`, and takes that step."""

import asyncio
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import assert_never

from msgspec.structs import replace

from elbowroom.api.diskvolume import DiskVolume
from elbowroom.api.volumemove import DISRUPTION_BUDGET, FINALIZER, VolumeMove
from elbowroom.cluster.movable import CannotMove, CannotMoveYet
from elbowroom.kube import errors
from elbowroom.kube.controller import Controller
from elbowroom.kube.finalizers import set_finalizer
from elbowroom.kube.objects.node import Node
from elbowroom.kube.objects.pod import Pod
from elbowroom.kube.objects.storage import PersistentVolumeClaim
from elbowroom.storage.controllers.capacity_tracker import CapacityTracker
from elbowroom.storage.controllers.move_actions import MoveActions
from elbowroom.storage.controllers.move_admission import MoveAdmission, evict
from elbowroom.storage.controllers.move_status import MoveStatusWriter, with_reason
from elbowroom.storage.model import move_limits, move_state, move_steps
from elbowroom.storage.model.move_state import COMMITTED, MoveState
from elbowroom.storage.model.move_steps import (
    Do,
    Evict,
    Fail,
    MoveStep,
    SetTransfers,
    Succeed,
    Wait,
)
from elbowroom.storage.settings import DiskSettings

_POLL_SECONDS = 2
_LEFTOVER_SECONDS = 15
# The least time between two writes of a kind whose effect calls this reconciler again.
_PAUSE_SECONDS = {"evict": 2, "rebind": 0.5}


@dataclass
class _Timers:
    waits_for: Hashable = None
    since: float = 0
    not_before: dict[str, float] = field(default_factory=dict)


class MoveReconciler:
    """Reconciles a move's UID, so that it also finds what a deleted VolumeMove has left."""

    def __init__(self, tracker: CapacityTracker, settings: DiskSettings) -> None:
        self._tracker = tracker
        self._listers = tracker.listers
        self._settings = settings
        self._status = MoveStatusWriter(tracker)
        self._actions = MoveActions(tracker, self._status)
        self._admission = MoveAdmission(tracker, settings, self._status, self._actions)
        self._controller = Controller("disk-moves", self._reconcile, workers=8)
        self._timers: dict[str, _Timers] = {}
        # So that two moves cannot both take the last slot, or the same PVC.
        self._admitting = asyncio.Lock()

    async def run(self) -> None:
        listers = self._listers
        with (
            listers.pods.subscribed(self._on_pod, replay=False),
            listers.claims.subscribed(self._on_claim, replay=False),
        ):
            async with (
                listers.moves.subscribed_async(self._on_move),
                listers.disk_volumes.subscribed_async(self._on_disk_volume),
                listers.nodes.subscribed_async(self._on_node),
            ):
                await self._controller.run()

    def _on_move(self, old: VolumeMove | None, new: VolumeMove | None) -> None:
        if move := new or old:
            self._controller.queue.add(move.uid)

    def _on_disk_volume(self, old: DiskVolume | None, new: DiskVolume | None) -> None:
        for volume in filter(None, (old, new)):
            for uid in move_state.moves_of(volume):
                self._controller.queue.add(uid)
            if volume.spec.claim:
                self._enqueue_moves_of(volume.spec.claim.key)

    def _on_node(self, old: Node | None, new: Node | None) -> None:
        for uid in move_state.tainted_by(new) if new else ():
            self._controller.queue.add(uid)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        for key in pod.claim_keys if (pod := new or old) else ():
            self._enqueue_moves_of(key)

    def _on_claim(
        self, old: PersistentVolumeClaim | None, new: PersistentVolumeClaim | None
    ) -> None:
        if claim := new or old:
            self._enqueue_moves_of(claim.key)

    def _enqueue_moves_of(self, claim_key: str) -> None:
        for move in self._listers.moves_by_claim[claim_key]:
            self._controller.queue.add(move.uid)

    async def _reconcile(self, uid: str) -> float | None:
        listers = self._listers
        stored = next(iter(listers.moves_by_uid[uid]), None)
        records = filter(None, map(move_state.recorded_move, listers.by_move[uid]))
        move = move_state.current_move(stored, next((x for x in records if x.uid == uid), None))
        try:
            if move is None or move.finished:
                return await self._clean_up(uid, move)
            if move.status.stage is None:
                return await self._start(move)
            if move.status.stage in COMMITTED:
                move = await self._status.save(move, move.status)
            state = self._admission.observe(move)
            await self._rebind(state)
            rate = move_limits.bytes_per_second(move, self._settings.move_bytes_per_second)
            step = move_steps.next_step(state, rate, self._other_traffic(move))
            return await self._try(state, step)
        except errors.NotFound:
            # An object went during the step, which the caches are about to show.
            return _POLL_SECONDS

    async def _clean_up(self, uid: str, move: VolumeMove | None) -> float | None:
        """Undo what is left of a move that has finished or is gone, and release its finalizer."""
        again = False
        if move:
            await self._status.write_record(move)
            again = await self._rebind(self._admission.observe(move))
        has_leftovers = await self._actions.clean_up(uid)
        if move:
            await set_finalizer(self._tracker.client, self._listers.moves, move, FINALIZER, False)
        if again:
            return _POLL_SECONDS
        self._timers.pop(uid, None)
        return _LEFTOVER_SECONDS if has_leftovers else None

    async def _start(self, move: VolumeMove) -> float | None:
        if move.terminating:
            await set_finalizer(self._tracker.client, self._listers.moves, move, FINALIZER, False)
            return None
        outcome: Wait | Fail | None
        async with self._admitting:
            try:
                outcome = await self._admission.start(move)
            except CannotMoveYet as refusal:
                outcome = Wait(refusal.reason, str(refusal))
            except CannotMove as refusal:
                outcome = Fail(refusal.reason, str(refusal))
        return await self._take(self._admission.observe(move), outcome) if outcome else None

    async def _try(self, state: MoveState, step: MoveStep) -> float | None:
        """Take the step. An admission policy may refuse it for ever, so that counts as a wait."""
        try:
            return await self._take(state, step)
        except (errors.NotFound, errors.Conflict):
            raise
        except errors.ApiError as error:
            # A roll-back keeps the reason of its failure, and a deleted move has no status.
            if step is Do.ROLL_BACK or not state.move.metadata.resource_version:
                raise
            return await self._wait(state, move_steps.after_refusal(state, str(error)))

    async def _take(self, state: MoveState, step: MoveStep) -> float | None:
        move = state.move
        match step:
            case Wait():
                return await self._wait(state, step)
            case Succeed():
                await self._finish(move, "Succeeded", "Moved", step.message)
            case Fail() if move.status.stage in (None, *COMMITTED):
                await self._finish(move, "Failed", step.reason, step.message)
            case Fail():
                status = replace(move.status, stage="RollingBack")
                await self._status.save(move, with_reason(status, step.reason, step.message))
            case SetTransfers():
                for volume, transfer in step.wanted:
                    await self._actions.set_transfer(volume, transfer)
            case Evict():
                return await self._evict(state, step)
            case Do():
                try:
                    if wait := await self._do(state, step):
                        return await self._wait(state, wait)
                except CannotMove as refusal:
                    return await self._take(state, Fail(refusal.reason, str(refusal)))
            case _:
                assert_never(step)
        # Each write calls this again through a cache, unless there was nothing to write.
        return _POLL_SECONDS

    async def _do(self, state: MoveState, step: Do) -> Wait | None:
        move, actions = state.move, self._actions
        match step:
            case Do.CREATE_TARGETS:
                await actions.create_targets(state)
            case Do.BEGIN_COPY:
                await self._status.save(move, replace(move.status, stage="Copying"))
            case Do.BEGIN_STOP:
                async with self._admitting:
                    return await self._admission.begin_stop(state)
            case Do.TAINT | Do.UNTAINT:
                if state.from_node:
                    await actions.set_taint(state.from_node, move.uid, step is Do.TAINT)
            case Do.COMMIT:
                await actions.commit(state)
            case Do.SWITCH:
                await actions.switch(move)
            case Do.REMOVE_SOURCES:
                await actions.remove_sources(state)
            case Do.ROLL_BACK:
                await actions.roll_back(state)
                await self._finish(move, "Failed", move.reason, move_steps.rolled_back(state))
        return None

    async def _wait(self, state: MoveState, wait: Wait) -> float | None:
        move, now = state.move, self._tracker.monotonic()
        timers = self._timers.setdefault(move.uid, _Timers())
        if timers.waits_for != (waits_for := (move.status.stage, wait.reason, wait.progress)):
            timers.waits_for, timers.since = waits_for, now
        if wait.otherwise and now - timers.since > wait.patience * self._settings.agent_seconds:
            return await self._take(state, wait.otherwise)
        await self._status.save(move, with_reason(state.progress, wait.reason, wait.message))
        return _PAUSE_SECONDS["rebind"] if move_steps.lost_claims(state) else _POLL_SECONDS

    async def _finish(self, move: VolumeMove, phase: str, reason: str, message: str) -> None:
        status = replace(move.status, phase=phase, stage=None)
        await self._status.save(move, with_reason(status, reason, message))

    async def _evict(self, state: MoveState, step: Evict) -> float | None:
        wait = step.then
        if self._is_due(state.move, "evict"):
            if refusal := await evict(self._tracker.client, step.pods):
                wait = move_steps.blocked(refusal.reason, refusal.message, move_steps.STOP_PATIENCE)
        elif state.move.reason in (DISRUPTION_BUDGET, move_steps.EVICTION_REFUSED):
            return _POLL_SECONDS
        return await self._wait(state, wait)

    async def _rebind(self, state: MoveState) -> bool:
        """After the switch, have the PVCs bound to their new PVs. Return whether any is not yet."""
        claims = move_steps.lost_claims(state)
        if claims and self._is_due(state.move, "rebind"):
            await self._actions.rebind(claims)
        return bool(claims)

    def _is_due(self, move: VolumeMove, write: str) -> bool:
        now = self._tracker.monotonic()
        not_before = self._timers.setdefault(move.uid, _Timers()).not_before
        if due := now >= not_before.get(write, now):
            not_before[write] = now + _PAUSE_SECONDS[write]
        return due

    def _other_traffic(self, move: VolumeMove) -> int:
        nodes = {move.status.from_node, move.status.to_node}
        others = (x.status for x in self._listers.unfinished_moves[True] if x.uid != move.uid)
        return sum(x.copied_bytes for x in others if nodes & {x.from_node, x.to_node})
