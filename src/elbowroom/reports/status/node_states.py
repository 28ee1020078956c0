"""Tells the free room that any pod can use from that on cordoned, tainted and not Ready nodes."""

from collections.abc import Iterable
from typing import Literal

import msgspec

from elbowroom.api import volumemove
from elbowroom.kube.meta import find_condition
from elbowroom.kube.objects.node import CONTROL_PLANE_LABEL, Node
from elbowroom.kube.taints import Taint

NodeState = Literal["ready", "tainted", "cordoned", "notReady"]
NAMES: dict[NodeState, str] = {
    "ready": "Ready",
    "tainted": "tainted",
    "cordoned": "cordoned",
    "notReady": "not Ready",
}

_CONDITION = "node.kubernetes.io/"
# These taints tell of a node's state, and the others reserve a node for some pods.
_STATES = (_CONDITION, volumemove.TAINT_PREFIX)
# These follow the Ready condition, a moment later.
_NOT_READY = (f"{_CONDITION}not-ready", f"{_CONDITION}unreachable")


class Unavailable(msgspec.Struct, rename="camel"):
    """Amounts on the nodes that do not accept every pod."""

    # What is not used, by the node's state.
    cordoned: int = 0
    tainted: int = 0
    not_ready: int = 0
    # What is used on all of them.
    used: int = 0

    @property
    def by_state(self) -> dict[NodeState, int]:
        return {"tainted": self.tainted, "cordoned": self.cordoned, "notReady": self.not_ready}

    def add(self, state: NodeState, used: int, free: int) -> None:
        self.used += used
        self.cordoned += free if state == "cordoned" else 0
        self.tainted += free if state == "tainted" else 0
        self.not_ready += free if state == "notReady" else 0


def states_of(nodes: Iterable[Node]) -> dict[str, NodeState]:
    """Return each node's state. If every worker has a taint, pods must be tolerating them."""
    nodes = list(nodes)
    workers = [node for node in nodes if CONTROL_PLANE_LABEL not in node.metadata.labels]
    tolerated = {node.name for node in workers} if all(map(_is_reserved, workers)) else set()
    return {node.name: _state_of(node, node.name in tolerated) for node in nodes}


def _state_of(node: Node, tolerated: bool) -> NodeState:
    ready, taints = find_condition(node.status.conditions, "Ready"), _hard_taints(node)
    if ready.status != "True" if ready else any(each.key in _NOT_READY for each in taints):
        return "notReady"
    taints = [each for each in taints if each.key not in _NOT_READY]
    if node.spec.unschedulable or node.terminating:
        return "cordoned"
    if any(each.key.startswith(_STATES) or not tolerated for each in taints):
        return "tainted"
    return "ready"


def _is_reserved(node: Node) -> bool:
    return any(not each.key.startswith(_STATES) for each in _hard_taints(node))


def _hard_taints(node: Node) -> list[Taint]:
    return [each for each in node.spec.taints if each.effect != "PreferNoSchedule"]
