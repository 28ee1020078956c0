"""The page's table of nodes."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from elbowroom.cluster.walls import COMPUTE
from elbowroom.reports.status import display, node_states
from elbowroom.reports.status.compute import NodeLoad
from elbowroom.reports.status.display import Level
from elbowroom.reports.status.headline import NEARLY_FULL
from elbowroom.reports.status.node_states import NodeState

# Keeps the page of a large cluster small.
_MOST_ROWS = 200
_URGENT: tuple[NodeState, ...] = ("notReady", "cordoned")


class Usage(NamedTuple):
    text: str
    share: float | None
    level: Level


class NodeRow(NamedTuple):
    name: str
    state: str
    tone: str
    usages: list[Usage]


class NodeTable(NamedTuple):
    # Nodes that are not Ready come first, then cordoned ones, then the fullest.
    rows: list[NodeRow]
    omitted: int
    states: str


def of(loads: Sequence[NodeLoad]) -> NodeTable:
    def urgency(load: NodeLoad) -> tuple[object, ...]:
        fullest = max(each.share or 0 for each in load.amounts)
        return *(load.state != state for state in _URGENT), -fullest, load.node.name

    counts = Counter(load.state for load in loads)
    states = [f"{counts[x]:,} {name}" for x, name in node_states.NAMES.items() if counts[x]]
    rows = [_row(load) for load in sorted(loads, key=urgency)[:_MOST_ROWS]]
    return NodeTable(rows, len(loads) - len(rows), ", ".join(states))


def _row(load: NodeLoad) -> NodeRow:
    usages = []
    for wall, each in zip(COMPUTE, load.amounts, strict=True):
        requested, share = (None, None) if load.reason else (each.requested, each.share)
        text = f"{display.amount(wall, requested)} of {display.amount(wall, each.allocatable)}"
        level: Level = (
            "error" if share == 1 else "warning" if (share or 0) >= NEARLY_FULL else "fine"
        )
        usages.append(Usage(text, share, level))
    tone = {"ready": "fine", "tainted": "unknown", "cordoned": "warning", "notReady": "error"}
    return NodeRow(load.node.name, node_states.NAMES[load.state], tone[load.state], usages)
