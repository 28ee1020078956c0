"""`why` for a VolumeMove, and its notes on a pod or a claim whose volume moves."""

from collections.abc import Collection

from elbowroom.api.volumemove import ALL_VOLUME_MOVES, VolumeMove
from elbowroom.autoscaling.model.causes.answer import Answer
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.reports.why.why_report import WhyReport

_UNSEEN = "the operator has not seen it yet"


def report(move: VolumeMove) -> WhyReport:
    if move.status.phase == "Succeeded":
        return WhyReport.not_waiting(move.reason, f"it has succeeded: {move.message}")
    if move.finished:
        fix = "Remove the cause, and create a new VolumeMove: this one is not tried again."
        return WhyReport.of(Answer(None, move.reason, f"it has failed: {move.message}", fix))
    if not move.reason:
        fix = "If this lasts, check that the operator runs with the part `disks`."
        return WhyReport.of(Answer(None, "NotObserved", _UNSEEN, fix))
    return WhyReport.of(Answer(None, move.reason, move.message))


def unfinished(snapshot: Snapshot, claim_keys: Collection[str]) -> list[VolumeMove]:
    """Return the moves of these PVCs, those that have started first."""
    moves = (move for move in snapshot[ALL_VOLUME_MOVES] if not move.finished)
    found = [move for move in moves if any(key in claim_keys for key in move.claim_keys)]
    return sorted(found, key=lambda move: (move.status.phase == "Pending", move.name))


def notes(snapshot: Snapshot, claim_keys: Collection[str]) -> list[str]:
    return [
        f"VolumeMove {move.name} is {move.status.phase}: {move.message.rstrip('.') or _UNSEEN}."
        for move in unfinished(snapshot, claim_keys)
    ]
