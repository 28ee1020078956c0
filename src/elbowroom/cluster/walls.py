import enum
from typing import Literal, NamedTuple

Wall = Literal["addresses", "disk", "cpu", "memory", "pods", "nodes", "placement"]

NAMES: dict[Wall, str] = {
    "addresses": "pod addresses",
    "disk": "local disk",
    "cpu": "CPU",
    "memory": "memory",
    "pods": "pod slots",
    "nodes": "nodes",
    "placement": "placement rules",
}


# Each reads on from "then".
STOPS: dict[Wall, str] = {
    "addresses": "pod addresses run out",
    "disk": "local disk runs out",
    "cpu": "CPU runs out",
    "memory": "memory runs out",
    "pods": "pod slots run out",
    "nodes": "nodes run out",
    "placement": "placement rules stop the rest",
}


class Nearness(enum.IntEnum):
    """How near a node comes to taking a pod."""

    UNWANTED = enum.auto()
    UNFIT = enum.auto()
    FULL = enum.auto()
    # It has room, and a rule stands in the way.
    BARRED = enum.auto()
    WAITING = enum.auto()


class Refusal(NamedTuple):
    wall: Wall
    # Of a node, it reads on from the node's name: "has too little CPU". Otherwise a whole clause.
    reason: str
    nearness: Nearness = Nearness.FULL
