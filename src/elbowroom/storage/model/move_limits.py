"""Bounds the moves that run at once, and the bandwidth of each."""

from collections.abc import Sequence

from elbowroom.api.volumemove import DISRUPTION_BUDGET, VolumeMove
from elbowroom.cluster import wording
from elbowroom.kube import quantity
from elbowroom.storage.model.move_steps import Wait

_QUEUED = "Queued"


def bytes_per_second(move: VolumeMove, default: int) -> int:
    """Return the limit for each of the move's volumes. 0 is no limit."""
    asked = move.spec.max_bytes_per_second
    limit = quantity.value(asked) if asked else default
    return limit and max(1, limit // max(1, len(move.status.volumes)))


def wait_to_start(move: VolumeMove, unfinished: Sequence[VolumeMove], most: int) -> Wait | None:
    """Return why a new move may not start yet. Moves start in the order of their creation."""
    queued = (
        x for x in unfinished if x.reason == _QUEUED and x.creation_order < move.creation_order
    )
    return _wait_for_slot([*filter(_is_running, unfinished), *queued], most)


def wait_to_stop(move: VolumeMove, unfinished: Sequence[VolumeMove], most: int) -> Wait | None:
    """Return why a move may not stop its pods yet."""
    others = [each for each in unfinished if each.uid != move.uid]
    if wait := _wait_for_slot(list(filter(_is_running, others)), most):
        return wait
    # A seal cannot be lifted without failing the move. So two moves must not both seal on the
    # strength of the one eviction that a PodDisruptionBudget allows.
    for other in others:
        stopping = other.status.stage in ("Stopping", "Switching")
        if stopping and other.spec.namespace == move.spec.namespace:
            message = f"copied; waiting until VolumeMove {other.name} has switched"
            return Wait("WaitingForTurn", message)
    return None


def _wait_for_slot(ahead: Sequence[VolumeMove], most: int) -> Wait | None:
    if len(ahead) < most:
        return None
    return Wait(
        _QUEUED, f"waiting for other moves: at most {wording.counted(most, 'move')} at once"
    )


def _is_running(move: VolumeMove) -> bool:
    """A move that waits for a budget does not count, or it could block the move that frees it."""
    if move.status.stage == "Copying":
        return move.reason not in (DISRUPTION_BUDGET, _QUEUED)
    return move.status.stage in ("Reserving", "Stopping", "Switching")
