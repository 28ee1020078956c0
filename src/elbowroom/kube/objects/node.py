import msgspec

from elbowroom.kube import quantity
from elbowroom.kube.meta import BuiltInCondition, Object, Struct, find_condition
from elbowroom.kube.quantity import Quantity
from elbowroom.kube.resource import Query, Resource
from elbowroom.kube.taints import Taint

CONTROL_PLANE_LABEL = "node-role.kubernetes.io/control-plane"
HOSTNAME_LABEL = "kubernetes.io/hostname"
ZONE_LABEL, REGION_LABEL = "topology.kubernetes.io/zone", "topology.kubernetes.io/region"
OS_LABEL, ARCH_LABEL = "kubernetes.io/os", "kubernetes.io/arch"
# The kubelet's default, for when there is no Node to read it from.
DEFAULT_MAX_PODS = 110


class NodeSpec(Struct):
    pod_cidr: str = msgspec.field(name="podCIDR", default="")
    pod_cidrs: tuple[str, ...] = msgspec.field(name="podCIDRs", default=())
    provider_id: str = msgspec.field(name="providerID", default="")
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class NodeAddress(Struct):
    type: str = ""
    address: str = ""


class NodeSystemInfo(Struct):
    kubelet_version: str = ""


class NodeStatus(Struct):
    capacity: dict[str, Quantity] = {}
    allocatable: dict[str, Quantity] = {}
    addresses: tuple[NodeAddress, ...] = ()
    conditions: tuple[BuiltInCondition, ...] = ()
    node_info: NodeSystemInfo = msgspec.field(default_factory=NodeSystemInfo)


class Node(Object):
    spec: NodeSpec = msgspec.field(default_factory=NodeSpec)
    status: NodeStatus = msgspec.field(default_factory=NodeStatus)

    @property
    def pod_cidrs(self) -> tuple[str, ...]:
        return self.spec.pod_cidrs or ((self.spec.pod_cidr,) if self.spec.pod_cidr else ())

    @property
    def ips(self) -> tuple[str, ...]:
        return tuple(each.address for each in self.status.addresses if each.type.endswith("IP"))

    @property
    def pod_capacity(self) -> int | None:
        """The node's maxPods, or None until the kubelet has reported it."""
        return quantity.value(self.status.capacity.get("pods", 0)) or None

    @property
    def ready(self) -> bool:
        condition = find_condition(self.status.conditions, "Ready")
        return condition is not None and condition.status == "True"

    @property
    def is_schedulable(self) -> bool:
        return self.ready and not self.spec.unschedulable


NODES = Resource("v1", "Node", "nodes", Node)
ALL_NODES = Query(NODES)
