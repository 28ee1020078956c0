"""Weighs what the removal of each node saves against the pods and bytes that it disturbs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal

from elbowroom.api.consolidation import is_tainted
from elbowroom.api.nodegroup import NodeGroup
from elbowroom.autoscaling.model.consolidation.packing import RESOURCES
from elbowroom.cluster import wording
from elbowroom.kube.quantity import GIB
from elbowroom.scheduling.node_info import NodeInfo
from elbowroom.scheduling.pods import leaves_on_drain

# Disruption is counted in pods. Saving a whole node justifies this many, or more in a cluster
# whose nodes run more.
_PODS_FOR_A_NODE, _TIMES_THE_AVERAGE = 50, 1.5
_PLACEHOLDER = 0.1
# A moved volume stops its pod for the switch, and its bytes load two disks and the network.
_VOLUME, _BYTES_LIKE_A_POD = 2, 10 * GIB
# A node that was chosen before is preferred, since new pods have been steered away from it.
_CHOSEN_BEFORE, _LOAD_IF_CHOSEN_BEFORE = 0.5, 0.8
# With no hourlyCost, a node is priced in cores: clouds charge about as much for 8 GiB as for one
# core, and each node has its own kubelet, DaemonSet pods and addresses.
_BYTES_LIKE_A_CORE, _CORES_FOR_A_NODE = 8 * GIB, 0.5


@dataclass(eq=False)
class Candidate:
    node_info: NodeInfo
    group: NodeGroup | None
    price: float
    # The pods that would be evicted, placeholders apart.
    pods: int
    placeholders: int
    # By resource, what the cluster loses with the node: its free room, and what its pods take.
    room: dict[str, int]
    # The largest share of a resource that its pods take.
    load: float
    volumes: int = 0
    bytes: int = 0

    @classmethod
    def of(cls, node_info: NodeInfo, group: NodeGroup | None, price: float) -> "Candidate":
        total, pods = node_info.allocatable, 0
        room = {name: total.get(name, 0) for name in RESOURCES}
        for each in node_info.pods:
            if not leaves_on_drain(each.pod):
                for name in RESOURCES:
                    room[name] -= each.requests.get(name, 0)
            elif each.pod.spec.node_name and not each.pod.terminating:
                pods += 1
        load = max((room[x] - node_info.free[x]) / max(room[x], 1) for x in RESOURCES)
        placeholders = sum(
            bool(x.pod.spec.node_name) and not x.pod.terminating and leaves_on_drain(x.pod)
            for x in node_info.placeholders
        )
        return cls(node_info, group, price, pods - placeholders, placeholders, room, load)

    @property
    def name(self) -> str:
        return self.node_info.name

    @property
    def disruption(self) -> float:
        moved = self.volumes * _VOLUME + self.bytes / _BYTES_LIKE_A_POD
        return self.pods + self.placeholders * _PLACEHOLDER + moved

    @property
    def bias(self) -> float:
        return _CHOSEN_BEFORE if is_tainted(self.node_info.node) else 1

    @property
    def steady_load(self) -> float:
        """The load, lowered for a tainted node so that small changes do not move the taint."""
        return self.load * (_LOAD_IF_CHOSEN_BEFORE if is_tainted(self.node_info.node) else 1)


def justified_by_a_node(candidates: Iterable[Candidate]) -> float:
    """Return the most disruption that the saving of one whole node is worth."""
    counts = [each.pods for each in candidates]
    return max(_PODS_FOR_A_NODE, _TIMES_THE_AVERAGE * sum(counts) / max(len(counts), 1))


def hourly_cost(group: NodeGroup | None) -> Decimal | None:
    return Decimal(group.spec.hourly_cost) if group and group.spec.hourly_cost else None


class Prices:
    """Prices every node in one unit. One with no hourlyCost is priced by its size."""

    def __init__(self, node_infos: Iterable[NodeInfo], group_of: Mapping[str, NodeGroup]) -> None:
        cost = size = 0.0
        for each in node_infos:
            if known := hourly_cost(group_of.get(each.name)):
                cost, size = cost + float(known), size + _size(each)
        self._per_core = cost / size if size else 1

    def of(self, node_info: NodeInfo, group: NodeGroup | None) -> float:
        known = hourly_cost(group)
        # Never zero, since savings are shares of a price.
        return _size(node_info) * self._per_core if known is None else max(float(known), 1e-12)


@dataclass
class Saving:
    nodes: int = 0
    # Allocatable millicores and bytes.
    cpu: int = 0
    memory: int = 0
    # None unless every node has an hourlyCost.
    hourly_cost: Decimal | None = Decimal(0)

    def add(self, node_info: NodeInfo, group: NodeGroup | None, count: int = 1) -> "Saving":
        """Count nodes that go, or with a negative count, nodes that are added."""
        self.nodes += count
        self.cpu += count * node_info.allocatable.get("cpu", 0)
        self.memory += count * node_info.allocatable.get("memory", 0)
        cost, total = hourly_cost(group), self.hourly_cost
        self.hourly_cost = None if cost is None or total is None else total + count * cost
        return self

    def __str__(self) -> str:
        return self.text(with_nodes=True)

    def text(self, *, with_nodes: bool) -> str:
        """Such as "2 nodes, 8 cores, 32Gi of memory and 0.24 an hour". It omits what rises."""
        parts = [
            wording.counted(self.nodes, "node") if with_nodes and self.nodes > 0 else "",
            f"{wording.cores(self.cpu)} core{'s' * (self.cpu != 1000)}" if self.cpu > 0 else "",
            f"{wording.size(self.memory)} of memory" if self.memory > 0 else "",
            f"{self.hourly_cost:,f} an hour" if (self.hourly_cost or 0) > 0 else "",
        ]
        *first, last = list(filter(None, parts)) or ["nothing"]
        return f"{', '.join(first)} and {last}" if first else last


def _size(node_info: NodeInfo) -> float:
    total = node_info.allocatable
    memory = total.get("memory", 0) / _BYTES_LIKE_A_CORE
    return total.get("cpu", 0) / 1000 + memory + _CORES_FOR_A_NODE
