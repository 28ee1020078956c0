"""Running totals over the nodes of one domain: all that its size depends on."""

import bisect
from collections import Counter
from dataclasses import dataclass, field

from elbowroom.api.proportional import Linear
from elbowroom.headroom.model.node_usage import NodeUsage
from elbowroom.headroom.model.policy import HeadroomPolicy
from elbowroom.headroom.model.proportional import ClusterSize, is_schedulable
from elbowroom.kube import quantity
from elbowroom.kube.objects.node import Node


@dataclass(frozen=True, slots=True)
class NodeContribution:
    """What one node adds to the totals."""

    node: Node
    requests: dict[str, int]
    started: dict[str, int]
    busy: bool
    # The placeholders that it could hold with no workload on it. None until it tells its size.
    slots: int | None
    has_disk: bool | None
    # What `slots` was counted beside.
    overhead: tuple[int, ...]

    @classmethod
    def of(cls, policy: HeadroomPolicy, node: Node, load: NodeUsage) -> "NodeContribution":
        tolerated = policy.tolerates(node)
        slots = _slots(policy, node, load) if tolerated else 0
        return cls(
            node,
            {name: load.workloads[name] for name in policy.unit},
            {name: load.started[name] for name in policy.unit},
            load.workloads["pods"] > 0,
            slots if node.status.allocatable else None,
            policy.has_disk(node) if tolerated and is_schedulable(node) else None,
            _overhead(policy, load),
        )

    def differs_only_in_requests(self, policy: HeadroomPolicy, load: NodeUsage) -> bool:
        """As after most changes to a node's pods."""
        return self.busy == (load.workloads["pods"] > 0) and self.overhead == _overhead(
            policy, load
        )


def _overhead(policy: HeadroomPolicy, load: NodeUsage) -> tuple[int, ...]:
    return tuple([load.overhead.get(name, 0) for name in (*policy.unit, "pods")])


def _slots(policy: HeadroomPolicy, node: Node, load: NodeUsage) -> int:
    allocatable = node.status.allocatable
    unit = policy.unit | ({"pods": 1} if "pods" in allocatable else {})

    def room(name: str) -> int:
        return quantity.for_scheduler(name, allocatable.get(name, 0)) - load.overhead[name]

    return max(0, min(room(name) // amount for name, amount in unit.items()))


@dataclass
class DomainTotals:
    size: ClusterSize = field(default_factory=ClusterSize)
    # Of real workloads.
    requests: Counter[str] = field(default_factory=Counter)
    # Of those of them that have started to run. It depends on each node's size at that time.
    started: Counter[str] = field(default_factory=Counter, compare=False)
    # The nodes that have told their size; those of them that can hold a placeholder; how many.
    measured: int = 0
    fitting: ClusterSize = field(default_factory=ClusterSize)
    slots: int = 0
    with_disk: set[str] = field(default_factory=set)
    # When each node was made that lacks the disk although no workload runs on it, in order.
    idle_without_disk: list[float] = field(default_factory=list)

    def add(self, share: NodeContribution, sign: int = 1) -> None:
        node = share.node
        self.size.add(node, sign)
        for name, amount in share.requests.items():
            self.requests[name] += sign * amount
            self.started[name] += sign * share.started[name]
        self.measured += sign * (share.slots is not None)
        if share.slots:
            self.fitting.add(node, sign)
            self.slots += sign * share.slots
        if share.has_disk:
            (self.with_disk.add if sign > 0 else self.with_disk.remove)(node.name)
        elif share.has_disk is False and not share.busy and node.metadata.creation_timestamp:
            made = node.metadata.creation_timestamp.timestamp()
            if sign > 0:
                bisect.insort(self.idle_without_disk, made)
            else:
                del self.idle_without_disk[bisect.bisect_left(self.idle_without_disk, made)]

    def follow_requests(self, share: NodeContribution, load: NodeUsage) -> None:
        for name, counted in share.requests.items():
            amount = share.requests[name] = load.workloads[name]
            self.requests[name] += amount - counted
            self.started[name] += load.started[name] - share.started[name]
            share.started[name] = load.started[name]

    def asked_by(self, linear: Linear) -> float:
        """The placeholders that the nodes which can hold one ask for."""
        nodes, cores = self.fitting.nodes, self.fitting.millicores / 1000
        return max(
            nodes / linear.nodes_per_replica if linear.nodes_per_replica else 0,
            cores / linear.cores_per_replica if linear.cores_per_replica else 0,
        )

    @property
    def fits_no_node(self) -> bool:
        return self.measured > 0 and not self.slots
