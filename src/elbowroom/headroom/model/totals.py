"""Keeps running totals over the nodes of one domain: all that its size depends on."""

import bisect
from collections import Counter
from dataclasses import dataclass, field

from elbowroom.api.proportional import Linear
from elbowroom.headroom.model.node_usage import NodeUsage
from elbowroom.headroom.model.policy import HeadroomPolicy
from elbowroom.headroom.model.proportional import ClusterSize
from elbowroom.kube import quantity
from elbowroom.kube.objects.node import Node


@dataclass(frozen=True, slots=True)
class NodeContribution:
    """What one node adds to the totals."""

    node: Node
    requests: dict[str, int]
    started: dict[str, int]
    busy: bool
    # The placeholders that the node could hold with no workload. None until it has allocatable.
    slots: int | None
    has_disk: bool | None
    # The requests of DaemonSet and static pods when `slots` was counted.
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
            policy.has_disk(node) if tolerated and node.is_schedulable else None,
            _overhead(policy, load),
        )

    def differs_only_in_requests(self, policy: HeadroomPolicy, load: NodeUsage) -> bool:
        """Whether only the workloads' requests have changed, as after most pod events."""
        busy = load.workloads["pods"] > 0
        return self.busy == busy and self.overhead == _overhead(policy, load)


def _overhead(policy: HeadroomPolicy, load: NodeUsage) -> tuple[int, ...]:
    return tuple([load.overhead.get(name, 0) for name in (*policy.unit, "pods")])


def _slots(policy: HeadroomPolicy, node: Node, load: NodeUsage) -> int:
    """Count the placeholders that `filter_capacity` admits beside DaemonSet and static pods.

    The podCIDR sets no limit: kube-scheduler binds a placeholder that gets no address.
    """
    allocatable, requests = node.status.allocatable, policy.unit | {"pods": 1}
    amounts = {name: quantity.for_scheduler(name, allocatable.get(name, 0)) for name in requests}
    return max(0, min((amounts[name] - load.overhead[name]) // x for name, x in requests.items()))


@dataclass
class DomainTotals:
    size: ClusterSize = field(default_factory=ClusterSize)
    # The requests of workload pods.
    requests: Counter[str] = field(default_factory=Counter)
    # The requests of those that have started. It depends on each node's size at that time.
    started: Counter[str] = field(default_factory=Counter, compare=False)
    # The nodes that have allocatable; those that can hold a placeholder; how many they can hold.
    measured: int = 0
    fitting: ClusterSize = field(default_factory=ClusterSize)
    slots: int = 0
    with_disk: set[str] = field(default_factory=set)
    # The sorted creation times of nodes that lack the free disk, though they run no workload.
    idle_without_disk: list[float] = field(default_factory=list)

    def add(self, counted: NodeContribution, sign: int = 1) -> None:
        node = counted.node
        self.size.add(node, sign)
        for name, amount in counted.requests.items():
            self.requests[name] += sign * amount
            self.started[name] += sign * counted.started[name]
        self.measured += sign * (counted.slots is not None)
        if counted.slots:
            self.fitting.add(node, sign)
            self.slots += sign * counted.slots
        if counted.has_disk:
            (self.with_disk.add if sign > 0 else self.with_disk.remove)(node.name)
        elif counted.has_disk is False and not counted.busy and node.metadata.creation_timestamp:
            made = node.metadata.creation_timestamp.timestamp()
            if sign > 0:
                bisect.insort(self.idle_without_disk, made)
            else:
                del self.idle_without_disk[bisect.bisect_left(self.idle_without_disk, made)]

    def update_requests(self, counted: NodeContribution, load: NodeUsage) -> None:
        for name, before in counted.requests.items():
            amount = counted.requests[name] = load.workloads[name]
            self.requests[name] += amount - before
            self.started[name] += load.started[name] - counted.started[name]
            counted.started[name] = load.started[name]

    def replicas_for(self, linear: Linear) -> float:
        """Return the placeholders that `linear` gives for the nodes that can hold one."""
        nodes, cores = self.fitting.nodes, self.fitting.millicores / 1000
        return max(
            nodes / linear.nodes_per_replica if linear.nodes_per_replica else 0,
            cores / linear.cores_per_replica if linear.cores_per_replica else 0,
        )

    @property
    def fits_no_node(self) -> bool:
        return self.measured > 0 and not self.slots
