"""Calico's IPAM objects, in both of its API groups, and the Tigera operator's Installation."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypeVar

import msgspec

from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube import intern
from elbowroom.kube.cidr import IPV4, IPV6, Block, parse_valid
from elbowroom.kube.meta import BuiltInCondition, Object, Struct
from elbowroom.kube.resource import Gate, Query, Resource

T = TypeVar("T", bound=Object)

HOST_PREFIX = "host:"
# What stands for the node in the affinity of a block of load balancer addresses.
LOAD_BALANCER = "load-balancer"
# Set on a Node whose WireGuard interface has an address from a pool.
WIREGUARD_ANNOTATIONS = {
    IPV4: "projectcalico.org/IPv4WireguardInterfaceAddr",
    IPV6: "projectcalico.org/IPv6WireguardInterfaceAddr",
}
_MANAGED_BY = "app.kubernetes.io/managed-by", "tigera-operator"


class PoolSpec(Struct):
    cidr: str = ""
    block_size: int = 0
    disabled: bool = False
    node_selector: str = ""
    namespace_selector: str = ""
    allowed_uses: tuple[str, ...] = ()
    assignment_mode: str = ""
    nat_outgoing: bool = False
    ipip_mode: str = ""
    vxlan_mode: str = ""
    disable_bgp_export: bool = msgspec.field(name="disableBGPExport", default=False)

    def allows(self, use: str) -> bool:
        return use in (self.allowed_uses or ("Workload", "Tunnel"))

    @property
    def tunnels(self) -> list[str]:
        modes = {"IPIP": self.ipip_mode, "VXLAN": self.vxlan_mode}
        return [name for name, mode in modes.items() if mode in ("Always", "CrossSubnet")]


class _PoolStatus(Struct):
    conditions: tuple[BuiltInCondition, ...] = ()


class IpPool(Object):
    spec: PoolSpec = msgspec.field(default_factory=PoolSpec)
    status: _PoolStatus = msgspec.field(default_factory=_PoolStatus)


class _BlockSpec(Struct):
    cidr: str = ""
    affinity: str | None = None
    affinity_claim_time: datetime | None = None
    unallocated: tuple[int, ...] | None = None
    deleted: bool = False

    @property
    def node(self) -> str:
        """The node that holds the block, or "" if none does."""
        affinity = self.affinity or ""
        # Interned, because each simulation keeps it for each block.
        return intern.text(affinity[len(HOST_PREFIX) :]) if affinity.startswith(HOST_PREFIX) else ""


class IpamBlock(Object):
    """A block without the owners of its addresses, which are most of it."""

    spec: _BlockSpec = msgspec.field(default_factory=_BlockSpec)

    def compact(self) -> None:
        self.metadata.annotations = self.metadata.labels = _NOTHING
        self.spec.affinity = self.spec.affinity and intern.text(self.spec.affinity)


_NOTHING: dict[str, str] = {}


class Owner(Struct):
    node: str = ""
    namespace: str = ""
    pod: str = ""
    # As Go prints it: "2026-01-02 03:04:05.6 +0000 UTC".
    timestamp: str = ""
    # A KubeVirt VM keeps its address between its pods.
    vm: str = msgspec.field(name="vmi-name", default="")


class _Attribute(Struct):
    secondary: Owner | None = None


class _OwnersSpec(Struct):
    allocations: tuple[int | None, ...] | None = None
    attributes: tuple[_Attribute, ...] | None = None


class BlockOwners(Object):
    spec: _OwnersSpec = msgspec.field(default_factory=_OwnersSpec)

    @property
    def owners(self) -> list[tuple[int, Owner]]:
        """Each allocated address, by its offset in the block, with its owner."""
        by_index = {n: x.secondary for n, x in enumerate(self.spec.attributes or ())}
        taken = ((n, x) for n, x in enumerate(self.spec.allocations or ()) if x is not None)
        return [(offset, owner) for offset, index in taken if (owner := by_index.get(index))]


class _AffinitySpec(Struct):
    node: str = ""
    cidr: str = ""
    state: str = ""
    # A string in crd.projectcalico.org.
    deleted: str | bool = False


class BlockAffinity(Object):
    spec: _AffinitySpec = msgspec.field(default_factory=_AffinitySpec)

    @property
    def is_confirmed(self) -> bool:
        return self.spec.state in ("confirmed", "") and self.spec.deleted not in (True, "true")


class ConfigSpec(Struct):
    strict_affinity: bool = False
    auto_allocate_blocks: bool = True
    max_blocks_per_host: int = 0


class IpamConfig(Object):
    spec: ConfigSpec = msgspec.field(default_factory=ConfigSpec)


class _ReservationSpec(Struct):
    reserved_cidrs: tuple[str, ...] | None = msgspec.field(name="reservedCIDRs", default=None)


class IpReservation(Object):
    spec: _ReservationSpec = msgspec.field(default_factory=_ReservationSpec)


class InstalledPool(Struct):
    name: str = ""
    cidr: str = ""


class _CalicoIpam(Struct):
    type: str = ""


class _CalicoCni(Struct):
    type: str = ""
    ipam: _CalicoIpam = msgspec.field(default_factory=_CalicoIpam)


class _CalicoNetwork(Struct):
    ip_pools: tuple[InstalledPool, ...] = ()


class _InstallationSpec(Struct):
    cni: _CalicoCni = msgspec.field(default_factory=_CalicoCni)
    calico_network: _CalicoNetwork = msgspec.field(default_factory=_CalicoNetwork)


class Installation(Object):
    spec: _InstallationSpec = msgspec.field(default_factory=_InstallationSpec)

    @property
    def ipam_type(self) -> str:
        return self.spec.cni.ipam.type or self.spec.cni.type

    def manages(self, pool: IpPool) -> bool:
        """Whether the pool is from an entry, under a release of the operator that follows them.

        Such a release names each entry and labels its pools. The label is missing from
        crd.projectcalico.org once Calico's API server has written the pool.
        """
        labelled, cidrs = _MANAGED_BY in pool.metadata.labels.items(), parse_valid([pool.spec.cidr])
        entries = self.spec.calico_network.ip_pools
        return any(parse_valid([x.cidr]) == cidrs and (x.name or labelled) for x in entries)


INSTALLATIONS = Query(
    Resource(
        "operator.tigera.io/v1",
        "Installation",
        "installations",
        Installation,
        view="CalicoInstallation",
    )
)


@dataclass(frozen=True)
class ApiGroup:
    pools: Query[IpPool]
    blocks: Query[IpamBlock]
    config: Query[IpamConfig]
    reservations: Query[IpReservation]
    # Only `doctor` reads these two.
    owners: Query[BlockOwners]
    affinities: Query[BlockAffinity]

    @property
    def for_counting(self) -> tuple[Query[Any], ...]:
        return self.pools, self.blocks, self.config, self.reservations


def _group(api_version: str, config_kind: str, gate: Gate | None) -> ApiGroup:
    pools = Query(Resource(api_version, "IPPool", "ippools", IpPool, view="CalicoPool"), gate=gate)

    def query(kind: str, struct: type[T], view: str = "", plural: str = "") -> Query[T]:
        resource = Resource(api_version, kind, plural or f"{kind.lower()}s", struct, view=view)
        return Query(resource, gate=Gate(pools))

    return ApiGroup(
        pools,
        query("IPAMBlock", IpamBlock),
        query(config_kind, IpamConfig),
        query("IPReservation", IpReservation),
        query("IPAMBlock", BlockOwners, "BlockOwners"),
        query("BlockAffinity", BlockAffinity, plural="blockaffinities"),
    )


V1 = _group("crd.projectcalico.org/v1", "IPAMConfig", None)
# Beside the first group, this one is an aggregated API that shows only some of the same objects.
V3 = _group("projectcalico.org/v3", "IPAMConfiguration", Gate(V1.pools, inverted=True))
GROUPS = V1, V3


def group_in_use(snapshot: Snapshot) -> ApiGroup:
    """Return the group that stores the blocks."""
    if snapshot[V1.blocks]:
        return V1
    return V3 if snapshot[V3.blocks] or not len(snapshot[V1.pools]) else V1


def merged(snapshot: Snapshot, *queries: Query[T]) -> list[T]:
    """Return the objects of both groups by name. A file may hold either, and a manifest wins."""
    items = [each for query in reversed(queries) for each in snapshot[query]]
    by_name = {each.name: each for each in sorted(items, key=lambda x: not x.version)}
    return [by_name[name] for name in sorted(by_name)]


def installations(snapshot: Snapshot) -> list[Installation]:
    """Return the Installations that the operator reads. The first one's settings win."""
    by_name = {each.name: each for each in snapshot[INSTALLATIONS]}
    return [by_name[x] for x in ("overlay", "default") if x in by_name and "default" in by_name]


def pools_of(snapshot: Snapshot) -> list[IpPool]:
    return merged(snapshot, V1.pools, V3.pools)


def reserved_in(snapshot: Snapshot) -> tuple[Block, ...]:
    items = merged(snapshot, V1.reservations, V3.reservations)
    return parse_valid(text for each in items for text in each.spec.reserved_cidrs or ())
