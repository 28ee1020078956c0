"""The types in which every command and Event gets a cause."""

from dataclasses import dataclass

from elbowroom.api.nodegroup import NodeGroup
from elbowroom.cluster.changes import Change
from elbowroom.cluster.walls import Wall


@dataclass(frozen=True)
class Answer:
    """Why an object waits."""

    # None if no wall stops it, or if the cause is unknown.
    wall: Wall | None
    # A stable word, such as InsufficientCPU.
    code: str
    # A whole clause: "the pod needs 6 CPU; the most free is 2.3, on n4".
    reason: str
    # One line: a command, or a sentence. Empty if there is nothing to do.
    fix: str = ""
    # The fix for a program, if it has such a form.
    changes: tuple[Change, ...] = ()


@dataclass(frozen=True)
class Explanation(Answer):
    """Why a pod fits on no node."""

    wall: Wall
    # The groups whose next node would take the pod, but that cannot add one. The first is the wall.
    blocked_groups: tuple[NodeGroup, ...] = ()
