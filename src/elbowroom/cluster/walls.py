"""The walls: the limits that a growing cluster hits, and how a failure is attributed to one."""

import enum
from typing import Literal, NamedTuple

Wall = Literal[
    "addresses",
    "disk",
    "cpu",
    "memory",
    "pods",
    "nodes",
    "placement",
    "volumes",
    "quota",
    "services",
]

# The walls that are also the names of a node's resources.
COMPUTE: tuple[Wall, ...] = ("cpu", "memory", "pods")

NAMES: dict[Wall, str] = {
    "addresses": "pod addresses",
    "disk": "local disk",
    "cpu": "CPU",
    "memory": "memory",
    "pods": "pod slots",
    "nodes": "nodes",
    "placement": "placement rules",
    # A PVC, PV or StorageClass is missing or cannot be used, however much disk is free.
    "volumes": "volumes",
    # A ResourceQuota or a LimitRange.
    "quota": "quota",
    "services": "Service addresses",
}


class FailureRank(enum.IntEnum):
    """How close a node comes to taking a pod, in rising order."""

    # The pod's own rules exclude the node.
    UNWANTED = enum.auto()
    # The node could not take the pod even if it were empty.
    UNFIT = enum.auto()
    FULL = enum.auto()
    # The node has capacity, but another pod or a limit is in the way.
    BARRED = enum.auto()
    # The node has capacity, and waits for a podCIDR.
    WAITING = enum.auto()


class Blocker(NamedTuple):
    """The wall that stops a pod or a scale-up, with the cause in English."""

    wall: Wall
    # About a node, a phrase that follows its name: "has too little CPU". Otherwise a whole clause.
    reason: str
    rank: FailureRank = FailureRank.FULL
