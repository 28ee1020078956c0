"""Counts the ClusterIPs that are in use and free in the Service ranges."""

from collections.abc import Iterator
from typing import Any

import msgspec

from elbowroom.cluster import components
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.ipam.model import cluster_network
from elbowroom.ipam.model.cluster_network import ALL_SERVICE_CIDRS
from elbowroom.ipam.model.pod_ipam.pool import outermost
from elbowroom.kube.cidr import IPV4, IPV6, Block, parse_valid
from elbowroom.kube.meta import Object, Struct, find_condition
from elbowroom.kube.resource import Gate, Query, Resource

# Without ServiceCIDRs, the API server uses no more of an IPv6 range than this.
_MOST_IN_BITMAP = 65536
WITHOUT_SERVICE_CIDRS = (
    "Upgrade to Kubernetes 1.33 and add a ServiceCIDR. Until then, delete unused Services, or make"
    " them headless."
)
_NOTHING: dict[str, str] = {}


class ServiceSpec(Struct):
    type: str = ""
    cluster_ip: str = msgspec.field(name="clusterIP", default="")
    cluster_ips: tuple[str, ...] = msgspec.field(name="clusterIPs", default=())
    ip_families: tuple[str, ...] = ()
    ip_family_policy: str = ""

    @property
    def ips(self) -> tuple[Block, ...]:
        return parse_valid(self.cluster_ips or [self.cluster_ip])

    @property
    def needs_ip(self) -> bool:
        return self.type != "ExternalName" and "None" not in (self.cluster_ip, *self.cluster_ips)


class _Slim(Object):
    def compact(self) -> None:
        self.metadata.annotations = self.metadata.labels = _NOTHING


class Service(_Slim):
    spec: ServiceSpec = msgspec.field(default_factory=ServiceSpec)


class IpAddress(_Slim):
    """Its name is the address."""


ALL_SERVICES = Query(Resource("v1", "Service", "services", Service, namespaced=True))
ALL_IP_ADDRESSES = Query(
    Resource("networking.k8s.io/v1", "IPAddress", "ipaddresses", IpAddress),
    gate=Gate(ALL_SERVICE_CIDRS),
)
USE_QUERIES: tuple[Query[Any], ...] = (ALL_SERVICES, ALL_IP_ADDRESSES)
QUERIES: tuple[Query[Any], ...] = (
    ALL_SERVICE_CIDRS,
    components.COMPONENT_PODS,
    components.KUBEADM_CONFIG,
    *USE_QUERIES,
)


class FamilyUsage(msgspec.Struct, rename="camel"):
    family: str
    cidrs: list[str]
    used: int
    free: int


class ServiceReport(msgspec.Struct, rename="camel"):
    # Of the IP family that has the least left.
    used: int | None
    free: int | None
    # Why they are null.
    reason: str | None = None
    # The primary family comes first.
    families: list[FamilyUsage] = []

    @property
    def tightest(self) -> FamilyUsage | None:
        return min(self.families, key=lambda each: each.free, default=None)


def report(snapshot: Snapshot) -> ServiceReport:
    ranges = cluster_network.effective_service_ranges(snapshot)
    if why := _why_unknown(snapshot, bool(ranges)):
        return ServiceReport(None, None, why)
    taken, by_flag = addresses_in_use(snapshot), not snapshot[ALL_SERVICE_CIDRS]
    is_covered = all(any(each.contains(ip) for each in ranges) for ip in taken)
    if not (is_covered or snapshot.is_complete(ALL_SERVICE_CIDRS)):
        return ServiceReport(None, None, "the file has no ServiceCIDRs, and Services use some")
    usable = outermost(ranges if by_flag else _allocatable(snapshot))
    found = ServiceReport(None, None)
    for width in dict.fromkeys(each.width for each in ranges):
        cidrs = [each for each in usable if each.width == width]
        spans = [_span(each, by_flag=by_flag) for each in cidrs]
        own = [ip.start for ip in taken if ip.width == width]
        inside = sum(any(start <= ip < end for start, end in spans) for ip in own)
        free = sum(end - start for start, end in spans) - inside
        family = Block(width, 0, 0).family
        found.families.append(FamilyUsage(family, list(map(str, cidrs)), len(own), free))
    assert found.tightest
    found.used, found.free = found.tightest.used, found.tightest.free
    return found


def addresses_in_use(snapshot: Snapshot) -> set[Block]:
    """An IPAddress may outlive its Service, and a file may hold only one of the two kinds."""
    stored = (each for each in snapshot[ALL_SERVICES] if each.spec.needs_ip)
    names = (each.name for each in snapshot[ALL_IP_ADDRESSES])
    return {*parse_valid(names), *(ip for each in stored for ip in each.spec.ips)}


def _why_unknown(snapshot: Snapshot, has_ranges: bool) -> str | None:
    has_addresses = snapshot[ALL_IP_ADDRESSES] and snapshot.is_complete(ALL_IP_ADDRESSES)
    if why := snapshot.unknown.get(ALL_SERVICE_CIDRS):
        return why
    if not has_addresses and (why := snapshot.why_unknown(ALL_SERVICES)):
        return why
    if not has_ranges:
        return "there is no ServiceCIDR, and kube-apiserver's flags cannot be seen"
    if snapshot[ALL_IP_ADDRESSES] and not snapshot[ALL_SERVICE_CIDRS]:
        return "the file has IPAddresses, and no ServiceCIDRs"
    return None


def _allocatable(snapshot: Snapshot) -> Iterator[Block]:
    for each in snapshot[ALL_SERVICE_CIDRS]:
        ready = find_condition(each.status.conditions, "Ready")
        if not each.terminating and (ready is None or ready.status == "True"):
            # The API server has no allocator for a wider IPv6 range.
            yield from (
                x for x in parse_valid(each.spec.cidrs) if x.width == IPV4 or x.prefix >= 64
            )


def _span(cidr: Block, *, by_flag: bool) -> tuple[int, int]:
    """Return the first address that a Service can get, and the one after the last."""
    size = min(cidr.size, _MOST_IN_BITMAP) if by_flag and cidr.width == IPV6 else cidr.size
    return cidr.start + 1, cidr.start + max(1, size - (cidr.width == IPV4))
