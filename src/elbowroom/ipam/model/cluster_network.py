"""Reads what else affects pod addresses: Service CIDRs, other allocators, flannel, kube-proxy."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from elbowroom.api import leadership
from elbowroom.cluster import components
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.cluster.trust import EvidenceQuery
from elbowroom.ipam.model import controller_manager, flannel, kube_proxy
from elbowroom.ipam.model.flannel import FlannelConfig
from elbowroom.kube.cidr import IPV4, Block, parse_valid
from elbowroom.kube.objects.cluster import LEASES, SERVICE_CIDRS, Lease
from elbowroom.kube.resource import Query

ANOTHER_ALLOCATOR = "AnotherAllocator"
SERVICE_RANGE_UNKNOWN = "ServiceRangeUnknown"

ALL_SERVICE_CIDRS = Query(SERVICE_CIDRS)
UPSTREAM_LEASES = EvidenceQuery(LEASES, name=components.NODE_IPAM_CONTROLLER)
OUR_LEASES = EvidenceQuery(LEASES, name=leadership.LEASE_NAME)
LEASE_QUERIES = (UPSTREAM_LEASES, OUR_LEASES)
QUERIES: tuple[Query[Any], ...] = (
    ALL_SERVICE_CIDRS,
    components.COMPONENT_PODS,
    components.KUBEADM_CONFIG,
    *LEASE_QUERIES,
    kube_proxy.CONFIG,
    *flannel.CONFIGS,
)


@dataclass(frozen=True)
class NetworkProblem:
    reason: str
    message: str


@dataclass(frozen=True)
class ClusterNetwork:
    service_ranges: frozenset[Block] = frozenset()
    # Each of these withholds every range that does not override it.
    hazards: tuple[NetworkProblem, ...] = ()
    flannel: FlannelConfig | None = None
    warnings: tuple[NetworkProblem, ...] = ()
    # The width of the family that comes first in a node's podCIDRs.
    first_family: int = IPV4
    # Whether node-ipam-controller is running.
    upstream_runs: bool = False
    # Why no new node would work, whichever range serves it. Never set for the real allocator.
    broken: NetworkProblem | None = None

    @property
    def flannel_networks(self) -> tuple[Block, ...]:
        return self.flannel.networks if self.flannel else ()


def network_of(
    snapshot: Snapshot, *, service_ranges: Iterable[Block] = (), own_namespace: str | None = None
) -> ClusterNetwork:
    """Read the settings and hazards. An operator gives `own_namespace` to detect a second one."""
    if own_namespace is None:
        service_ranges = (*service_ranges, *_operators_service_ranges(snapshot))
    services = (*_service_ranges(snapshot), *service_ranges)
    others = [*_other_allocators(snapshot), *_other_operators(snapshot, own_namespace)]
    hazards = [NetworkProblem(ANOTHER_ALLOCATOR, message) for message in others[:1]]
    if not services and own_namespace is not None:
        why = snapshot.unknown.get(ALL_SERVICE_CIDRS, "the cluster has no ServiceCIDR")
        message = f"the Service range is unknown ({why}): give the operator --service-cidr"
        hazards.append(NetworkProblem(SERVICE_RANGE_UNKNOWN, message))
    warnings = (*_kube_proxy(snapshot), *_possible_allocators(snapshot), *_unchecked(snapshot))
    # The built-in allocator matches blocks to --cluster-cidr by position, so that order wins.
    ordered = (*controller_manager.cluster_cidrs(snapshot), *services)
    return ClusterNetwork(
        frozenset(services),
        tuple(hazards),
        flannel.configured(snapshot),
        warnings,
        first_family=ordered[0].width if ordered else IPV4,
        upstream_runs=any(_running_upstream(snapshot)),
    )


def _service_ranges(snapshot: Snapshot) -> tuple[Block, ...]:
    """Return the Service CIDRs. The API server's own come first, with their families in order."""
    listed = sorted(snapshot[ALL_SERVICE_CIDRS], key=lambda x: (x.name != "kubernetes", x.name))
    texts = [cidr for each in listed for cidr in each.spec.cidrs]
    if not texts:
        texts = [*_flag_ranges(snapshot), _kubeadm_range(snapshot)]
    return _parse(texts)


def effective_service_ranges(snapshot: Snapshot) -> tuple[Block, ...]:
    """Return the Service CIDRs from the best source alone, where `network_of` takes them all."""
    if snapshot[ALL_SERVICE_CIDRS]:
        return _service_ranges(snapshot)
    found = _parse(_flag_ranges(snapshot)[:1]) or _parse([_kubeadm_range(snapshot)])
    return found or _operators_service_ranges(snapshot)


def _flag_ranges(snapshot: Snapshot) -> list[str]:
    servers = components.running(snapshot, components.API_SERVER)
    return [server.flags.get("service-cluster-ip-range", "") for server in servers]


def _kubeadm_range(snapshot: Snapshot) -> str:
    return str(components.dig(components.kubeadm_settings(snapshot), "networking", "serviceSubnet"))


def _parse(texts: Iterable[str]) -> tuple[Block, ...]:
    return parse_valid(",".join(texts).split(","))


def _operators_service_ranges(snapshot: Snapshot) -> tuple[Block, ...]:
    """Return the operators' --service-cidr, which reports and autoscaling must exclude too."""
    leases = our_allocators(snapshot)
    texts = (each.metadata.annotations.get(leadership.SERVICE_CIDRS, "") for each in leases)
    return _parse(texts)


def kubeadm_allocates(snapshot: Snapshot) -> bool:
    flags = controller_manager.kubeadm_flags(components.kubeadm_settings(snapshot))
    return controller_manager.allocates(flags)


def _other_allocators(snapshot: Snapshot) -> Iterator[str]:
    managers = list(components.running(snapshot, components.CONTROLLER_MANAGER))
    for manager in managers:
        if controller_manager.allocates(manager.flags):
            yield (
                f"kube-controller-manager (pod {manager.pod}) also gives nodes their blocks:"
                " set --allocate-node-cidrs=false on every replica"
            )
    if not managers and kubeadm_allocates(snapshot):
        yield (
            "kubeadm-config has kube-controller-manager give nodes their blocks:"
            " set allocate-node-cidrs to false in controllerManager.extraArgs and on every replica"
        )
    for upstream in _running_upstream(snapshot):
        yield f"node-ipam-controller is running ({upstream.evidence}): stop it"


class AllocatorEvidence(NamedTuple):
    object: str
    evidence: str


def upstream_controllers(snapshot: Snapshot) -> Iterator[AllocatorEvidence]:
    """Find node-ipam-controller by its pod, its Lease (v0.2.0 has none) or its Deployment."""
    yield from _running_upstream(snapshot)
    # The operator may not read Deployments, so `_running_upstream` leaves them out.
    for each in components.deployed(snapshot, components.NODE_IPAM_CONTROLLER):
        yield AllocatorEvidence(each.object, each.object)


def _running_upstream(snapshot: Snapshot) -> Iterator[AllocatorEvidence]:
    for upstream in components.running(snapshot, components.NODE_IPAM_CONTROLLER):
        yield AllocatorEvidence(f"Pod/{upstream.pod}", f"pod {upstream.pod}")
    for lease in snapshot[UPSTREAM_LEASES]:
        if snapshot.is_renewed(lease):
            yield AllocatorEvidence(f"Lease/{lease.key}", f"it holds Lease {lease.key}")


def our_allocators(snapshot: Snapshot) -> list[Lease]:
    return [
        lease
        for lease in snapshot[OUR_LEASES]
        if snapshot.is_renewed(lease)
        and "addresses" in lease.metadata.annotations.get(leadership.PARTS, "").split(",")
    ]


def _other_operators(snapshot: Snapshot, own_namespace: str | None) -> Iterator[str]:
    """Yield a message if another operator has led for longer, so a stray one stops nothing."""
    if own_namespace is None:
        return
    leases = our_allocators(snapshot)
    oldest = min(leases, key=lambda x: (x.spec.acquire_time or snapshot.time, x.key), default=None)
    if oldest and oldest.metadata.namespace != own_namespace:
        yield (
            f"another Elbowroom operator is running (it holds Lease {oldest.key}):"
            " stop it, or give both the same --namespace"
        )


def _possible_allocators(snapshot: Snapshot) -> Iterator[NetworkProblem]:
    managers = list(components.running(snapshot, components.CONTROLLER_MANAGER))
    stopped = managers and not any(controller_manager.allocates(x.flags) for x in managers)
    if stopped and kubeadm_allocates(snapshot):
        yield NetworkProblem(
            "KubeadmWouldAllocate",
            "the next kubeadm upgrade will turn the built-in allocator back on: set"
            " allocate-node-cidrs to false in kubeadm-config's controllerManager.extraArgs",
        )
    # Most cloud providers use this flag only for routes, so it does not prove that they allocate.
    for cloud in components.running(snapshot, components.CLOUD_CONTROLLER_MANAGER):
        if controller_manager.allocates(cloud.flags):
            yield NetworkProblem(
                "CloudMayAllocate",
                f"pod {cloud.pod} runs with --allocate-node-cidrs:"
                " make sure that your cloud provider gives nodes no blocks",
            )
            return


def _kube_proxy(snapshot: Snapshot) -> Iterator[NetworkProblem]:
    for config_map in snapshot[kube_proxy.CONFIG]:
        config = components.settings(config_map, "config.conf")
        mode = config.get("detectLocalMode") or "ClusterCIDR"
        if config and mode != "NodeCIDR":
            harm = ""
            if mode == "ClusterCIDR" and (cidr := config.get("clusterCIDR")):
                harm = f", so it masquerades the Service traffic of pods outside {cidr}"
            yield NetworkProblem(
                "KubeProxyNotNodeCIDR",
                f"kube-proxy is in {mode} mode{harm}: set detectLocalMode: NodeCIDR"
                f" in ConfigMap {config_map.key} and restart kube-proxy",
            )


def _unchecked(snapshot: Snapshot) -> Iterator[NetworkProblem]:
    if unread := [str(query) for query in QUERIES if query in snapshot.unknown]:
        yield NetworkProblem(
            "HazardsUnchecked",
            f"cannot check for hazards in {', '.join(unread)}: allow get, list and watch on them",
        )
