"""Decides when a move has had its turn, and when a failed one is tried again."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from elbowroom.api.volumemove import DISRUPTION_BUDGET, NO_TARGET, VolumeMove
from elbowroom.kube.objects.pod import Pod
from elbowroom.nodegroups.model.move_records import MoveRecord
from elbowroom.scheduling.eviction import is_healthy

# After this long, a wait is reported, and holds up only its own namespace and group.
_PATIENCE = timedelta(minutes=10)
# How long a controller has to replace a stopped pod, and a pod that was not Ready has to start.
_RESTART = timedelta(minutes=1)
_FIRST_RETRY, _LAST_RETRY = timedelta(seconds=10), timedelta(minutes=10)
# A retry costs more once an attempt has stopped the pods.
_STOPPED_FACTOR = 6


def has_settled(record: MoveRecord, pods: Sequence[Pod], now: datetime) -> bool:
    """Whether a finished move's pods are back. `pods` use its PVCs, and have not finished."""
    status = record.move.status
    stopped = status.switch_time or status.stop_time
    if stopped is None or not (record.had_pods or pods):
        return True
    moved = status.phase == "Succeeded"
    # The pod cache may still show the old pod on the source.
    if pods and all(is_healthy(x) and (not moved or x.spec.node_name != record.node) for x in pods):
        return True
    if not (pods and record.pods_were_ready):
        return now >= stopped + _RESTART
    # Another attempt may be what lets the pod start. Its siblings still wait for it.
    return not moved and now >= stopped + _PATIENCE


def is_refused(move: VolumeMove) -> bool:
    """Whether a move has found no target among its candidates."""
    current = move.status.observed_generation == move.metadata.generation
    return current and has_no_target(move)


def has_no_target(move: VolumeMove) -> bool:
    return move.status.stage is None and move.reason in NO_TARGET


def is_stuck(move: VolumeMove, now: datetime) -> bool:
    """Whether the move has long waited for something that one tenant can withhold."""
    status = move.status
    waits = move.finished or status.stage is None or move.reason == DISRUPTION_BUDGET
    since = status.switch_time or move.metadata.creation_timestamp or now
    return waits and now >= since + _PATIENCE


def retry_time(failed: MoveRecord, now: datetime) -> datetime:
    delay: timedelta = min(_FIRST_RETRY * 2 ** min(failed.attempt - 1, 16), _LAST_RETRY)
    return (failed.settled or now) + delay * (
        _STOPPED_FACTOR if failed.move.status.stop_time else 1
    )
