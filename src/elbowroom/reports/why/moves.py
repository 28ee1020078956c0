"""What `why` says about the VolumeMoves of a pod's or a claim's volumes."""

from collections.abc import Collection

from elbowroom.api.volumemove import ALL_VOLUME_MOVES, VolumeMove
from elbowroom.cluster.snapshot import Snapshot


def unfinished(snapshot: Snapshot, claim_keys: Collection[str]) -> list[VolumeMove]:
    """Return the moves of these PVCs, those that have started first."""
    moves = (move for move in snapshot[ALL_VOLUME_MOVES] if not move.finished)
    found = [move for move in moves if any(key in claim_keys for key in move.claim_keys)]
    return sorted(found, key=lambda move: (move.status.phase == "Pending", move.name))


def notes(snapshot: Snapshot, claim_keys: Collection[str]) -> list[str]:
    return [
        f"VolumeMove {move.name} is {move.status.phase}:"
        f" {move.message.rstrip('.') or 'the operator has not seen it yet'}."
        for move in unfinished(snapshot, claim_keys)
    ]
