"""Detects the cluster's CNI plugin, and whether it takes pod addresses from podCIDRs."""

from collections.abc import Iterator
from typing import Any, Literal

import msgspec

from elbowroom.cluster import components
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.ipam.model import flannel
from elbowroom.ipam.model.calico import kinds as calico
from elbowroom.ipam.model.cilium import kinds as cilium
from elbowroom.kube.cidr import Block, parse_list
from elbowroom.kube.meta import Object, Struct
from elbowroom.kube.objects.cluster import CONFIG_MAPS
from elbowroom.kube.objects.node import ALL_NODES
from elbowroom.kube.objects.templates import DAEMON_SETS
from elbowroom.kube.resource import Query

KINDNET = "kindnet"
POD_SUBNET = "POD_SUBNET"
_TO_HOST_LOCAL = "set the plugin's ipam to host-local with subnet: usePodCidr"
# By the name of their DaemonSet.
_WITH_OWN_ADDRESSES = {
    "aws-node": "the Amazon VPC CNI",
    "azure-cns": "Azure CNI",
    "kube-ovn-cni": "Kube-OVN",
    "terway-eniip": "Terway",
    "vcn-native-ip-cni": "OCI's VCN-native CNI",
    "weave-net": "Weave Net",
}


# Not shared with `components`: `elbowroom snapshot` writes out each field of a view, and that one
# must hold no variable's value.
class _CniEnvVar(Struct):
    name: str = ""
    value: str = ""


class _CniContainer(Struct):
    env: tuple[_CniEnvVar, ...] = ()


class _CniPodSpec(Struct):
    containers: tuple[_CniContainer, ...] = ()


class _CniPodTemplate(Struct):
    spec: _CniPodSpec = msgspec.field(default_factory=_CniPodSpec)


class _CniDaemonSpec(Struct):
    template: _CniPodTemplate = msgspec.field(default_factory=_CniPodTemplate)


class CniDaemon(Object):
    spec: _CniDaemonSpec = msgspec.field(default_factory=_CniDaemonSpec)

    @property
    def pod_subnets(self) -> tuple[Block, ...]:
        variables = (each for x in self.spec.template.spec.containers for each in x.env)
        return parse_list(*(each.value for each in variables if each.name == POD_SUBNET))


def _is_a_cni(daemon: CniDaemon) -> bool:
    return daemon.name == KINDNET or daemon.name in _WITH_OWN_ADDRESSES


CILIUM_CONFIG = cilium.CONFIG
CALICO_CONFIG = Query(CONFIG_MAPS, "kube-system", "calico-config")
CNI_DAEMONS = Query(DAEMON_SETS.viewed_as(CniDaemon, "CniDaemon"), "kube-system", keep=_is_a_cni)
QUERIES: tuple[Query[Any], ...] = (
    CILIUM_CONFIG,
    CALICO_CONFIG,
    calico.V1.pools,
    calico.INSTALLATIONS,
    CNI_DAEMONS,
)


class CniIpam(msgspec.Struct, frozen=True):
    """A CNI plugin that assigns pod addresses itself, and ignores the Node's podCIDR."""

    name: str
    # Where it is configured, as `Kind/key`.
    object: str
    # How to make the plugin use podCIDRs.
    change: str
    # Set for the modes whose pools can be counted.
    id: Literal["calico", "cilium"] | None = None


def own_ipam(snapshot: Snapshot) -> CniIpam | None:
    return next(own_ipams(snapshot), None)


def own_ipams(snapshot: Snapshot) -> Iterator[CniIpam]:
    for config in snapshot[CILIUM_CONFIG]:
        mode = config.data.get("ipam") or "cluster-pool"
        # When chained, Cilium leaves addresses to the plugin before it.
        alone = config.data.get("cni-chaining-mode", "") in ("", "none", "portmap")
        if alone and mode != "kubernetes":
            change = "set ipam: kubernetes (the Helm value ipam.mode)"
            known = mode in (cilium.CLUSTER_POOL, cilium.MULTI_POOL)
            name, where = f"Cilium with ipam: {mode}", f"ConfigMap/{config.key}"
            yield CniIpam(name, where, change, "cilium" if known else None)
    for config in snapshot[CALICO_CONFIG]:
        for ipam in calico_ipams(components.settings(config, "cni_network_config")):
            if ipam.get("type") == "calico-ipam":
                yield CniIpam("Calico IPAM", f"ConfigMap/{config.key}", _TO_HOST_LOCAL, "calico")
    if installations := calico.installations(snapshot):
        installation = next((x for x in installations if x.ipam_type), installations[-1])
        if (kind := installation.ipam_type or "Calico") != "HostLocal":
            change = "set spec.cni.ipam.type: HostLocal"
            where = f"Installation/{installation.name}"
            yield CniIpam(f"{kind} IPAM", where, change, "calico" if kind == "Calico" else None)
    for daemon in snapshot[CNI_DAEMONS]:
        if other := _WITH_OWN_ADDRESSES.get(daemon.name):
            yield CniIpam(other, f"DaemonSet/{daemon.key}", "move to a CNI that uses node blocks")
    if block := _unexplained_block(snapshot):
        yield CniIpam("Calico IPAM", f"IPAMBlock/{block.name}", _TO_HOST_LOCAL, "calico")


def _unexplained_block(snapshot: Snapshot) -> calico.IpamBlock | None:
    """Return a Calico block with pods in it, if no CNI's configuration can be seen.

    Some installers keep that only on the nodes. One address in a block may be a tunnel's.
    """
    blocks = snapshot[calico.group_in_use(snapshot).blocks]
    configs = (CILIUM_CONFIG, calico.INSTALLATIONS, CNI_DAEMONS, *flannel.CONFIGS)
    if not blocks or calico_plugin(snapshot) or any(snapshot[query] for query in configs):
        return None
    nodes = {node.name for node in snapshot[ALL_NODES]}
    for each in (block for block in blocks if block.spec.node in nodes):
        if any(x.size - len(each.spec.unallocated or ()) > 1 for x in parse_list(each.spec.cidr)):
            return each
    return None


def calico_plugin(snapshot: Snapshot) -> dict[str, Any]:
    """Return the `ipam` section of Calico's CNI configuration, or {}."""
    networks = (components.settings(x, "cni_network_config") for x in snapshot[CALICO_CONFIG])
    return next((ipam for network in networks for ipam in calico_ipams(network)), {})


def calico_ipams(network: dict[str, Any]) -> list[dict[str, Any]]:
    plugins = network.get("plugins")
    found = (components.dig(x, "ipam") for x in (plugins if isinstance(plugins, list) else ()))
    return [ipam for ipam in found if isinstance(ipam, dict)]


def calico_pools(snapshot: Snapshot) -> tuple[Block, ...]:
    cidrs = [each.spec.cidr for each in calico.pools_of(snapshot)]
    for installation in snapshot[calico.INSTALLATIONS]:
        cidrs += [each.cidr for each in installation.spec.calico_network.ip_pools]
    return tuple(dict.fromkeys(parse_list(*cidrs)))


def networks(snapshot: Snapshot) -> Iterator[Block]:
    """Yield the CIDRs from which the CNI plugins are configured to assign pod addresses."""
    yield from calico_pools(snapshot)
    yield from calico.reserved_in(snapshot)
    for config in snapshot[CILIUM_CONFIG]:
        if config.data.get("ipam") != "kubernetes":
            keys = ("cluster-pool-ipv4-cidr", "cluster-pool-ipv6-cidr")
            yield from parse_list(*(config.data.get(key, "") for key in keys))
    for pool in snapshot[cilium.POOLS]:
        yield from parse_list(*pool.cidrs)
    for daemon in snapshot[CNI_DAEMONS]:
        yield from daemon.pod_subnets
