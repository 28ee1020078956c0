"""Stores a VolumeMove's status and its switch record, and reports each change."""

from msgspec.structs import replace

from elbowroom.api.diskvolume import DISK_VOLUMES
from elbowroom.api.volumemove import DISRUPTION_BUDGET, VOLUME_MOVES, VolumeMove, VolumeMoveStatus
from elbowroom.kube import meta
from elbowroom.kube.meta import Condition, Json
from elbowroom.kube.objects.storage import CLAIMS
from elbowroom.kube.status import patch_status, replacing
from elbowroom.storage import metrics
from elbowroom.storage.controllers.capacity_tracker import CapacityTracker
from elbowroom.storage.model import move_state
from elbowroom.storage.model.move_state import SWITCH

# The reasons that get an Event on each PVC too, besides the outcome.
_ON_CLAIMS = ("Copying", DISRUPTION_BUDGET, "StoppingPods")


def with_reason(status: VolumeMoveStatus, reason: str, message: str) -> VolumeMoveStatus:
    ready = Condition.of("Ready", status.phase == "Succeeded", reason, message)
    return replace(status, conditions=[ready])


class MoveStatusWriter:
    def __init__(self, tracker: CapacityTracker) -> None:
        self._tracker = tracker
        self._listers = tracker.listers

    async def save(self, move: VolumeMove, status: VolumeMoveStatus) -> VolumeMove:
        """Store the status, and return the move with it. Raise Conflict if the move has changed."""
        generation, now = move.metadata.generation, self._tracker.clock()
        stamped = meta.stamp_conditions(status.conditions, move.status.conditions, generation, now)
        saved = replace(move, status=replace(status, conditions=stamped))
        saved.status.observed_generation = generation
        # A move that was deleted by force is known only from its record, which has no version.
        if move.metadata.resource_version:
            cached = self._listers.moves.get(move.name)
            old = cached if cached and cached.uid == move.uid else move
            if old.status != saved.status:
                client, patch = self._tracker.client, replacing(old.status, saved.status)
                # These are stored even at their defaults, for `kubectl get` and scripts.
                patch |= {"phase": status.phase, "copiedBytes": status.copied_bytes}
                moves = self._listers.moves
                saved = await patch_status(client, moves, move, patch, if_unchanged=True)
                self._report(old, saved)
        await self.write_record(saved)
        return saved

    async def write_record(self, move: VolumeMove) -> None:
        """Set or remove the annotation on the first target. Setting it first is the commit."""
        volumes, wanted = self._listers.disk_volumes, move_state.switch_record(move)
        first = volumes.get(move.status.volumes[0].target) if move.status.volumes else None
        recorded = move_state.recorded_move(first) if first else None
        # Only the end of a switch removes its record. A commit that landed late must stand.
        ended = move.finished or move.status.stage == "Cleaning"
        if first and (
            first.metadata.annotations.get(SWITCH) != wanted
            if wanted
            else ended and recorded and recorded.uid == move.uid
        ):
            patch: Json = {"metadata": {"annotations": {SWITCH: wanted}}}
            client = self._tracker.client
            volumes.cache.assume(await client.patch(DISK_VOLUMES, first, patch, if_unchanged=True))

    def _report(self, old: VolumeMove, new: VolumeMove) -> None:
        status, events = new.status, self._tracker.events
        ends = new.finished and not old.finished
        if ends:
            metrics.MOVES_FINISHED.labels(status.phase, new.reason).inc()
        if status.switch_time and status.stop_time and not old.status.switch_time:
            metrics.MOVE_STOPS.observe((status.switch_time - status.stop_time).total_seconds())
        if not ends and (new.reason in ("", old.reason) or status.stage == "RollingBack"):
            return
        record = events.warning if status.phase == "Failed" else events.normal
        record(VOLUME_MOVES, new, new.reason, new.message)
        if ends or new.reason in _ON_CLAIMS:
            reason = f"VolumeMove{status.phase}" if ends else "VolumeMoving"
            message = f"VolumeMove {new.name}: {new.message}"
            if status.phase == "Succeeded":
                message += ". A ClaimLost Event comes from the switch: no data was lost"
            for claim in filter(None, map(self._listers.claims.get, new.claim_keys)):
                record(CLAIMS, claim, reason, message)
