"""Computes `linear` and `ladder` sizes, with the results of cluster-proportional-autoscaler."""

import math
from dataclasses import dataclass

from elbowroom.api.proportional import MAX_REPLICAS, Linear, ProportionalSize
from elbowroom.kube import quantity
from elbowroom.kube.objects.node import Node


@dataclass(slots=True)
class ClusterSize:
    """Running totals. A node is schedulable when Ready and not cordoned, whatever its taints."""

    nodes: int = 0
    millicores: int = 0
    schedulable_nodes: int = 0
    schedulable_millicores: int = 0

    def add(self, node: Node, sign: int = 1) -> None:
        millicores = sign * quantity.milli(node.status.allocatable.get("cpu", 0))
        self.nodes += sign
        self.millicores += millicores
        if node.is_schedulable:
            self.schedulable_nodes += sign
            self.schedulable_millicores += millicores

    def counted_by(self, size: ProportionalSize) -> tuple[int, int]:
        """Return the nodes and the whole cores that the rule counts."""
        rule = size.linear or size.ladder
        if rule and rule.include_unschedulable_nodes:
            return self.nodes, -(-self.millicores // 1000)
        return self.schedulable_nodes, -(-self.schedulable_millicores // 1000)


def replicas(size: ProportionalSize, cluster: ClusterSize) -> int:
    nodes, cores = cluster.counted_by(size)
    if linear := size.linear:
        return max(
            _in_proportion(linear, cores, linear.cores_per_replica),
            _in_proportion(linear, nodes, linear.nodes_per_replica),
            2 if linear.prevent_single_point_failure and nodes > 1 else 0,
        )
    if ladder := size.ladder:
        return max(_step(ladder.cores_to_replicas, cores), _step(ladder.nodes_to_replicas, nodes))
    return 0


def _in_proportion(linear: Linear, amount: int, per_replica: float) -> int:
    if not per_replica:
        return 1
    # In floating point, as in cluster-proportional-autoscaler: 21 / 0.7 gives 31.
    return max(linear.min or 1, math.ceil(min(amount / per_replica, linear.max or MAX_REPLICAS)))


def _step(steps: list[list[int]], amount: int) -> int:
    ordered = sorted(steps, key=lambda step: step[0])
    reached = [step for step in ordered if step[0] <= amount] or ordered[:1]
    return reached[-1][1] if reached else 0
