"""Cilium's ConfigMap and IPAM objects."""

from typing import Any

import msgspec

from elbowroom.cluster.trust import EvidenceQuery
from elbowroom.kube.meta import Object, Struct
from elbowroom.kube.objects.cluster import CONFIG_MAPS
from elbowroom.kube.resource import Gate, Query, Resource
from elbowroom.kube.selectors import LabelSelector

CLUSTER_POOL, MULTI_POOL = "cluster-pool", "multi-pool"


class _Allocation(Struct):
    pool: str = ""
    cidrs: tuple[str, ...] = ()


class _Demand(Struct):
    ipv4: int = msgspec.field(name="ipv4-addrs", default=0)
    ipv6: int = msgspec.field(name="ipv6-addrs", default=0)


class _PoolRequest(Struct):
    pool: str = ""
    needed: _Demand = msgspec.field(default_factory=_Demand)


class _NodePools(Struct):
    requested: tuple[_PoolRequest, ...] = ()
    allocated: tuple[_Allocation, ...] = ()


class _NodeIpam(Struct):
    pod_cidrs: tuple[str, ...] = msgspec.field(name="podCIDRs", default=())
    pools: _NodePools = msgspec.field(default_factory=_NodePools)


class _NodeSpec(Struct):
    ipam: _NodeIpam = msgspec.field(default_factory=_NodeIpam)


class _OperatorStatus(Struct):
    error: str = ""

    def __post_init__(self) -> None:
        # Only its presence is read, and a snapshot must hold no free text.
        self.error = self.error and "failed"


class _IpamStatus(Struct):
    operator: _OperatorStatus | None = msgspec.field(name="operator-status", default=None)


class _NodeStatus(Struct):
    ipam: _IpamStatus = msgspec.field(default_factory=_IpamStatus)


class CiliumNode(Object):
    spec: _NodeSpec = msgspec.field(default_factory=_NodeSpec)
    status: _NodeStatus = msgspec.field(default_factory=_NodeStatus)

    @property
    def was_refused(self) -> bool:
        return bool(self.status.ipam.operator and self.status.ipam.operator.error)

    def compact(self) -> None:
        # They are a copy of the Node's.
        self.metadata.annotations, self.metadata.labels = {}, {}
        self.metadata.owner_references = ()


class _ReservedRange(Struct):
    start: str = ""


class _CidrSettings(Struct):
    reserved_ranges: tuple[_ReservedRange, ...] = ()


class FamilySpec(Struct):
    cidrs: tuple[str, ...] = ()
    mask_size: int = 0
    pool: tuple[_CidrSettings, ...] = ()


class PodIpPoolSpec(Struct):
    ipv4: FamilySpec | None = None
    ipv6: FamilySpec | None = None
    allow_first_ip: bool = msgspec.field(name="allowFirstIP", default=False)
    allow_last_ip: bool = msgspec.field(name="allowLastIP", default=False)
    pod_selector: LabelSelector | None = None
    namespace_selector: LabelSelector | None = None


class PodIpPool(Object):
    spec: PodIpPoolSpec = msgspec.field(default_factory=PodIpPoolSpec)

    @property
    def cidrs(self) -> list[str]:
        return [cidr for each in (self.spec.ipv4, self.spec.ipv6) if each for cidr in each.cidrs]


CONFIG = EvidenceQuery(CONFIG_MAPS, name="cilium-config")
NODES = Query(Resource("cilium.io/v2", "CiliumNode", "ciliumnodes", CiliumNode), gate=Gate(CONFIG))
POOLS = Query(
    Resource("cilium.io/v2alpha1", "CiliumPodIPPool", "ciliumpodippools", PodIpPool),
    gate=Gate(CONFIG),
)
QUERIES: tuple[Query[Any], ...] = (NODES, POOLS)
