"""The CPU, memory and pod-slot section of `status`: in total, and for each value of a label."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from elbowroom.cluster import wording
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.cluster.walls import COMPUTE, Wall
from elbowroom.headroom.model.node_usage import NodeUsageIndex
from elbowroom.kube import quantity
from elbowroom.kube.errors import BadInput
from elbowroom.kube.objects.node import ALL_NODES, Node
from elbowroom.kube.objects.pod import ALL_PODS
from elbowroom.kube.resource import Query
from elbowroom.reports.status.node_states import NodeState, Unavailable, states_of

QUERIES: tuple[Query[Any], ...] = (ALL_NODES, ALL_PODS)


class ResourceUsage(msgspec.Struct, rename="camel"):
    allocatable: int | None
    # By every pod on a node but placeholders.
    requested: int | None = None
    placeholders: int | None = None
    # Unrequested, on the nodes that accept any pod. Placeholders count as free: pods preempt them.
    free: int | None = None
    unavailable: Unavailable | None = None
    # If `requested` is null: the requests of the pods that could be read.
    requested_at_least: int | None = None


class ComputeReport(msgspec.Struct):
    cpu: ResourceUsage
    memory: ResourceUsage
    pods: ResourceUsage
    # Why a figure is null.
    reason: str | None

    @property
    def by_wall(self) -> dict[Wall, ResourceUsage]:
        return {"cpu": self.cpu, "memory": self.memory, "pods": self.pods}


class LabelValueReport(msgspec.Struct):
    # Null for the nodes without the label.
    value: str | None
    nodes: int
    compute: ComputeReport


class Amounts(NamedTuple):
    allocatable: int
    requested: int
    placeholders: int

    @property
    def share(self) -> float | None:
        return min(1, self.requested / self.allocatable) if self.allocatable else None


class NodeLoad(NamedTuple):
    node: Node
    state: NodeState
    # In the order of COMPUTE.
    amounts: tuple[Amounts, ...]
    # Why the requests are unknown.
    reason: str | None


def node_loads(snapshot: Snapshot, usage_index: NodeUsageIndex) -> list[NodeLoad]:
    states, found = states_of(snapshot[ALL_NODES]), []
    for node in snapshot[ALL_NODES]:
        load, allocatable = usage_index.load(node.name), node.status.allocatable
        amounts = tuple(
            Amounts(
                quantity.for_scheduler(name, allocatable.get(name, 0)),
                load.workloads[name] + load.overhead[name],
                load.placeholders[name],
            )
            for name in COMPUTE
        )
        reason = snapshot.why_unknown_on(ALL_PODS, node.name)
        found.append(NodeLoad(node, states[node.name], amounts, reason))
    return found


def report(snapshot: Snapshot, loads: Sequence[NodeLoad]) -> ComputeReport:
    if why := snapshot.unknown.get(ALL_NODES):
        return ComputeReport(ResourceUsage(None), ResourceUsage(None), ResourceUsage(None), why)
    return _total(loads, snapshot.why_unlisted(ALL_PODS))


def by_label(
    snapshot: Snapshot, loads: Sequence[NodeLoad], key: str
) -> list[LabelValueReport] | None:
    """Return the totals for each value, and last for the nodes without the label."""
    if snapshot.why_unlisted(ALL_NODES):
        return None
    groups: dict[str | None, list[NodeLoad]] = {}
    for load in loads:
        groups.setdefault(load.node.metadata.labels.get(key), []).append(load)
    if groups.keys() == {None}:
        raise BadInput(f"--by: no node has the label {key}{_hint(key, loads)}")
    values = sorted(groups, key=lambda value: (value is None, value))
    return [LabelValueReport(x, len(groups[x]), _total(groups[x], None)) for x in values]


def _hint(key: str, loads: Sequence[NodeLoad]) -> str:
    keys = sorted({each for load in loads for each in load.node.metadata.labels})
    # People leave out the prefix, as in `zone`.
    by_name = {each.rpartition("/")[2]: each for each in keys} | {x: x for x in keys}
    if meant := wording.mistyped(key.partition("=")[0], by_name):
        return f"; did you mean {by_name[meant]}?"
    return "; `kubectl get nodes --show-labels` lists the labels"


def _total(loads: Sequence[NodeLoad], reason: str | None) -> ComputeReport:
    reason = reason or next((load.reason for load in loads if load.reason), None)

    def usage(index: int) -> ResourceUsage:
        amounts = [load.amounts[index] for load in loads]
        total = sum(each.allocatable for each in amounts)
        requested, held = sum(x.requested for x in amounts), sum(x.placeholders for x in amounts)
        if reason:
            return ResourceUsage(total, requested_at_least=requested)
        free, unavailable = 0, Unavailable()
        for load, each in zip(loads, amounts, strict=True):
            left = max(0, each.allocatable - each.requested)
            if load.state == "ready":
                free += left
            else:
                unavailable.add(load.state, each.requested, left)
        return ResourceUsage(total, requested, held, free, unavailable)

    return ComputeReport(usage(0), usage(1), usage(2), reason)
