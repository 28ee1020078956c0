"""The VolumeMoves that empty nodes. They are the only record of whose turn it is.

Each is named after a serial number, one above the highest so far. So a create that is repeated,
or that a former leader sent, is refused, and cannot start a second move.
"""

import contextlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

from elbowroom.api import volumemove
from elbowroom.api.common import GROUP
from elbowroom.api.nodegroup import GROUP_LABEL
from elbowroom.api.volumemove import VolumeMove
from elbowroom.cluster.movable import VolumeSet
from elbowroom.kube.meta import Json
from elbowroom.scheduling.eviction import is_healthy

_PREFIX = "node-group-"
_NODE = f"{GROUP}/empties-node"
_ATTEMPT = f"{GROUP}/attempt"
# The pods before the move: "Ready", "NotReady", or absent if there were none.
_PODS = f"{GROUP}/pods-before"
# When the move had ended and its pods were Ready again, so that the next could start.
SETTLED = f"{GROUP}/settled"


@dataclass(frozen=True)
class MoveRecord:
    move: VolumeMove
    group: str
    node: str
    attempt: int
    had_pods: bool
    pods_were_ready: bool
    settled: datetime | None

    @classmethod
    def of(cls, move: VolumeMove) -> "MoveRecord | None":
        """Return None for a move that someone else made."""
        notes, settled = move.metadata.annotations, None
        if _NODE not in notes:
            return None
        with contextlib.suppress(ValueError):
            settled = datetime.fromisoformat(notes.get(SETTLED, "")).astimezone()
        group, attempt = move.metadata.labels.get(GROUP_LABEL, ""), _number(notes.get(_ATTEMPT, ""))
        ready = notes.get(_PODS) == "Ready"
        return cls(move, group, notes[_NODE], attempt or 1, _PODS in notes, ready, settled)


def next_name(moves: Iterable[VolumeMove]) -> str:
    serials = (_number(x.name.removeprefix(_PREFIX)) for x in moves if x.name.startswith(_PREFIX))
    return f"{_PREFIX}{max(serials, default=0) + 1}"


def manifest(
    name: str, group: str, moving: VolumeSet, attempt: int, candidates: Sequence[str]
) -> Json:
    notes = {_NODE: moving.node, _ATTEMPT: str(attempt)}
    if moving.pods:
        notes[_PODS] = "Ready" if all(map(is_healthy, moving.pods)) else "NotReady"
    claims = [each.claim for each in moving.volumes]
    body = volumemove.manifest(
        claims[0].metadata.namespace,
        # The pods' other PVCs move with these anyway.
        [claim.name for claim in claims[: volumemove.MAX_CLAIMS]],
        name=name,
        labels={GROUP_LABEL: group},
        annotations=notes,
    )
    body["spec"].candidate_nodes = list(candidates)
    return body


def nodes_held_by(move: VolumeMove) -> set[str]:
    """Return the nodes that may not be destroyed because of the move, as index keys.

    A source stays until the moved pods are Ready, so that a roll can still be undone.
    """
    held = set() if move.finished else {move.status.from_node, move.status.to_node}
    record = MoveRecord.of(move)
    if record and not record.settled and move.status.phase != "Failed":
        held.add(record.node)
    return held - {""}


def _number(text: str) -> int:
    return int(text) if re.fullmatch(r"[0-9]{1,18}", text) else 0
