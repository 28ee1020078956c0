"""Finds the nodes that come nearest to taking a pod. What stops those is the cause."""

import enum
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from elbowroom.api import volumemove
from elbowroom.autoscaling.model.causes import volumes
from elbowroom.cluster.walls import FailureRank
from elbowroom.scheduling import placement
from elbowroom.scheduling.failures import Code, FilterFailure
from elbowroom.scheduling.framework import PendingPod, VolumeAffinity
from elbowroom.scheduling.node_info import NodeInfo
from elbowroom.scheduling.scheduler import Scheduler
from elbowroom.storage.model.volume_binding import claims_of

NodeFailures = Mapping[NodeInfo, Sequence[FilterFailure]]


class Stage(enum.IntEnum):
    """The questions that narrow down the nodes, in order. A node stops at its first failure."""

    # Does the node reach the pod's volumes?
    VOLUME = enum.auto()
    # Does the pod select it?
    SELECTION = enum.auto()
    # Has it the kinds of disk, device and label that the pod needs?
    EQUIPMENT = enum.auto()
    TAINT = enum.auto()
    # Is it uncordoned and healthy?
    STATE = enum.auto()
    # Does another pod hold one of the pod's claims?
    CLAIM = enum.auto()
    CAPACITY = enum.auto()
    # Do host ports, addresses, pod affinity and topology spread allow it?
    NEIGHBOURS = enum.auto()
    POD_CIDR = enum.auto()


STAGE_BY_RANK = {
    FailureRank.UNWANTED: Stage.SELECTION,
    FailureRank.UNFIT: Stage.EQUIPMENT,
    FailureRank.FULL: Stage.CAPACITY,
    FailureRank.BARRED: Stage.NEIGHBOURS,
    FailureRank.WAITING: Stage.POD_CIDR,
}
_STAGES = {code: STAGE_BY_RANK[code.rank] for code in Code} | {
    Code.VolumeNodeConflict: Stage.VOLUME,
    Code.NoTopologyLabel: Stage.EQUIPMENT,
    Code.UntoleratedTaint: Stage.TAINT,
    Code.NodeLost: Stage.STATE,
    Code.Unschedulable: Stage.STATE,
    Code.NotReady: Stage.STATE,
    Code.ClaimUsedByPod: Stage.CLAIM,
    Code.ClaimUsedOnNode: Stage.CLAIM,
}


def stage_of(failure: FilterFailure) -> Stage:
    stage = _STAGES[failure.code]
    if stage is not Stage.TAINT:
        return stage
    key = str(failure.details["key"])
    return Stage.STATE if placement.is_transient_taint(key) or is_for_move(failure) else stage


def is_for_move(failure: FilterFailure) -> bool:
    """Whether the failure is the taint with which a VolumeMove keeps a pod stopped."""
    return str(failure.details.get("key")).startswith(volumemove.TAINT_PREFIX)


@dataclass(frozen=True)
class Nearest:
    stage: Stage
    # The nodes that get as far as the stage, with their failures in it. The first lacks the least.
    nodes: NodeFailures
    # Every node, with all its failures.
    cluster: NodeFailures

    @property
    def first(self) -> tuple[NodeInfo, FilterFailure]:
        node, failures = next(iter(self.nodes.items()))
        return node, failures[0]

    def failing_with(self, code: Code) -> Iterable[tuple[NodeInfo, FilterFailure]]:
        return ((node, x) for node, each in self.nodes.items() for x in each if x.code is code)


def nearest(cluster: NodeFailures) -> Nearest:
    """Return the nodes that pass the most stages. There must be a node, and each must fail."""
    reached = {node: min(map(stage_of, failures)) for node, failures in cluster.items()}
    stage = max(reached.values())
    nodes = [node for node, each in reached.items() if each is stage]
    # The user cannot look at a simulated node, so one is named only if no real one gets as far.
    nodes = [node for node in nodes if not node.added_by] or nodes
    nodes.sort(key=lambda node: len(cluster[node]))
    at_stage = {node: [x for x in cluster[node] if stage_of(x) is stage] for node in nodes}
    return Nearest(stage, at_stage, cluster)


def sole_node(scheduler: Scheduler, pending: PendingPod) -> tuple[NodeInfo, str] | None:
    """Return the one node that a volume or a name ties the pod to, with a clause that says so."""
    for claim in claims_of(pending):
        if claim.node_affinity is None:
            continue
        name, home = claim.claim.name, scheduler.node_infos.get(volumes.node_of(claim))
        reaching = scheduler.nodes_reaching(VolumeAffinity(name, claim.node_affinity))
        if len(nodes := [home] if home and home.lost else list(islice(reaching, 2))) == 1:
            where = "is" if volumes.node_of(claim) else "can only be used"
            return nodes[0], f"the volume of claim {name} {where} on node {nodes[0].name}"
    spec = pending.pod.spec
    affinity = spec.required_nodes
    names = [spec.node_name] if spec.node_name else []
    # The DaemonSet controller names each pod's node in this way.
    if affinity and not names and len(terms := affinity.node_selector_terms) == 1:
        names = [name for x in terms[0].match_fields if x.operator == "In" for name in x.values]
    node = scheduler.node_infos.get(names[0]) if len(names) == 1 else None
    return (node, f"it is for node {node.name}") if node else None
