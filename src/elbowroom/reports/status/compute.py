"""The CPU, memory and pod-slot section of `status`."""

from collections import Counter
from typing import Any

import msgspec

from elbowroom.cluster.snapshot import Snapshot
from elbowroom.cluster.walls import Wall
from elbowroom.headroom.model.node_usage import NodeUsageIndex
from elbowroom.kube import quantity
from elbowroom.kube.meta import naming_object
from elbowroom.kube.objects.node import ALL_NODES
from elbowroom.kube.objects.pod import ALL_PODS
from elbowroom.kube.resource import Query

QUERIES: tuple[Query[Any], ...] = (ALL_NODES, ALL_PODS)


class ResourceUsage(msgspec.Struct):
    allocatable: int | None
    # By every pod on a node but placeholders.
    requested: int | None
    placeholders: int | None

    @property
    def free(self) -> int | None:
        """The unrequested amount. Placeholders count as free, since pods preempt them."""
        if self.allocatable is None or self.requested is None:
            return None
        return max(0, self.allocatable - self.requested)


class ComputeReport(msgspec.Struct):
    cpu: ResourceUsage
    memory: ResourceUsage
    pods: ResourceUsage
    # Why a figure is null.
    reason: str | None

    @property
    def by_wall(self) -> dict[Wall, ResourceUsage]:
        return {"cpu": self.cpu, "memory": self.memory, "pods": self.pods}


def report(snapshot: Snapshot, usage_index: NodeUsageIndex) -> ComputeReport:
    reason = next((snapshot.unknown[each] for each in QUERIES if each in snapshot.unknown), None)
    if not reason and not snapshot.is_complete(ALL_PODS):
        reason = "the file has no Pods"
    allocatable, requested, placeholders = Counter[str](), Counter[str](), Counter[str]()
    for node in snapshot[ALL_NODES]:
        with naming_object(node):
            for name, amount in node.status.allocatable.items():
                allocatable[name] += quantity.for_scheduler(name, amount)
        load = usage_index.load(node.name)
        requested.update(load.workloads + load.overhead)
        placeholders.update(load.placeholders)

    def usage(name: str) -> ResourceUsage:
        total = None if ALL_NODES in snapshot.unknown else allocatable[name]
        if reason:
            return ResourceUsage(total, None, None)
        return ResourceUsage(total, requested[name], placeholders[name])

    return ComputeReport(usage("cpu"), usage("memory"), usage("pods"), reason)
