"""Detects the cluster's CNI plugin, and whether it takes pod addresses from podCIDRs."""

from collections.abc import Iterator
from typing import Any

import msgspec

from elbowroom.cluster import components
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.cluster.trust import EvidenceQuery
from elbowroom.kube.cidr import Block, parse_list
from elbowroom.kube.meta import Object, Struct
from elbowroom.kube.objects.cluster import CONFIG_MAPS
from elbowroom.kube.objects.templates import DAEMON_SETS
from elbowroom.kube.resource import Query, Resource

KINDNET = "kindnet"
POD_SUBNET = "POD_SUBNET"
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


class _CalicoPoolSpec(Struct):
    cidr: str = ""


class CalicoPool(Object):
    spec: _CalicoPoolSpec = msgspec.field(default_factory=_CalicoPoolSpec)


class _CalicoIpam(Struct):
    type: str = ""


class _CalicoCni(Struct):
    type: str = ""
    ipam: _CalicoIpam = msgspec.field(default_factory=_CalicoIpam)


class _CalicoNetwork(Struct):
    ip_pools: tuple[_CalicoPoolSpec, ...] = ()


class _InstallationSpec(Struct):
    cni: _CalicoCni = msgspec.field(default_factory=_CalicoCni)
    calico_network: _CalicoNetwork = msgspec.field(default_factory=_CalicoNetwork)


class CalicoInstallation(Object):
    spec: _InstallationSpec = msgspec.field(default_factory=_InstallationSpec)


def _is_a_cni(daemon: CniDaemon) -> bool:
    return daemon.name == KINDNET or daemon.name in _WITH_OWN_ADDRESSES


CILIUM_CONFIG = EvidenceQuery(CONFIG_MAPS, name="cilium-config")
CALICO_CONFIG = Query(CONFIG_MAPS, "kube-system", "calico-config")
_IP_POOLS = Resource("crd.projectcalico.org/v1", "IPPool", "ippools", Object)
CALICO_POOLS = Query(_IP_POOLS.viewed_as(CalicoPool, "CalicoPool"))
_INSTALLATIONS = Resource("operator.tigera.io/v1", "Installation", "installations", Object)
CALICO_INSTALLATIONS = Query(_INSTALLATIONS.viewed_as(CalicoInstallation, "CalicoInstallation"))
CNI_DAEMONS = Query(DAEMON_SETS.viewed_as(CniDaemon, "CniDaemon"), "kube-system", keep=_is_a_cni)
QUERIES: tuple[Query[Any], ...] = (
    CILIUM_CONFIG,
    CALICO_CONFIG,
    CALICO_POOLS,
    CALICO_INSTALLATIONS,
    CNI_DAEMONS,
)


class CniIpam(msgspec.Struct, frozen=True):
    """A CNI plugin that assigns pod addresses itself, and ignores the Node's podCIDR."""

    name: str
    # Where it is configured, as `Kind/key`.
    object: str
    # How to make the plugin use podCIDRs.
    change: str


def own_ipam(snapshot: Snapshot) -> CniIpam | None:
    return next(_own_ipams(snapshot), None)


def _own_ipams(snapshot: Snapshot) -> Iterator[CniIpam]:
    for config in snapshot[CILIUM_CONFIG]:
        mode = config.data.get("ipam") or "cluster-pool"
        # When chained, Cilium leaves addresses to the plugin before it.
        alone = config.data.get("cni-chaining-mode", "") in ("", "none", "portmap")
        if alone and mode != "kubernetes":
            change = "set ipam: kubernetes (the Helm value ipam.mode)"
            yield CniIpam(f"Cilium with ipam: {mode}", f"ConfigMap/{config.key}", change)
    for config in snapshot[CALICO_CONFIG]:
        for ipam in calico_ipams(components.settings(config, "cni_network_config")):
            if ipam.get("type") == "calico-ipam":
                change = "set the plugin's ipam to host-local with subnet: usePodCidr"
                yield CniIpam("Calico IPAM", f"ConfigMap/{config.key}", change)
    for installation in snapshot[CALICO_INSTALLATIONS]:
        plugin = installation.spec.cni
        if (kind := plugin.ipam.type or plugin.type or "Calico") != "HostLocal":
            change = "set spec.cni.ipam.type: HostLocal"
            yield CniIpam(f"{kind} IPAM", f"Installation/{installation.name}", change)
    for daemon in snapshot[CNI_DAEMONS]:
        if name := _WITH_OWN_ADDRESSES.get(daemon.name):
            yield CniIpam(name, f"DaemonSet/{daemon.key}", "move to a CNI that uses node blocks")


def calico_ipams(network: dict[str, Any]) -> list[dict[str, Any]]:
    plugins = network.get("plugins")
    found = (components.dig(x, "ipam") for x in (plugins if isinstance(plugins, list) else ()))
    return [ipam for ipam in found if isinstance(ipam, dict)]


def calico_pools(snapshot: Snapshot) -> tuple[Block, ...]:
    pools = [each.spec for each in snapshot[CALICO_POOLS]]
    for installation in snapshot[CALICO_INSTALLATIONS]:
        pools += installation.spec.calico_network.ip_pools
    return tuple(dict.fromkeys(parse_list(*(pool.cidr for pool in pools))))


def networks(snapshot: Snapshot) -> Iterator[Block]:
    """Yield the CIDRs from which the CNI plugins are configured to assign pod addresses."""
    yield from calico_pools(snapshot)
    for config in snapshot[CILIUM_CONFIG]:
        if config.data.get("ipam") != "kubernetes":
            keys = ("cluster-pool-ipv4-cidr", "cluster-pool-ipv6-cidr")
            yield from parse_list(*(config.data.get(key, "") for key in keys))
    for daemon in snapshot[CNI_DAEMONS]:
        yield from daemon.pod_subnets
