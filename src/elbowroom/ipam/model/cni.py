"""Which network plugin the cluster runs, and whether it takes pod addresses from node blocks."""

from collections.abc import Iterator
from typing import Any

import msgspec

from elbowroom.cluster import components
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.cluster.trust import EvidenceQuery
from elbowroom.kube.cidr import Block, parse_list
from elbowroom.kube.meta import Object, Struct
from elbowroom.kube.objects.cluster import CONFIG_MAPS
from elbowroom.kube.resource import Query, Resource

KINDNET = "kindnet"
POD_SUBNET = "POD_SUBNET"
# By the name of their DaemonSet.
_WITH_OWN_ADDRESSES = {
    "aws-node": "the Amazon VPC CNI",
    "kube-ovn-cni": "Kube-OVN",
    "weave-net": "Weave Net",
}


class _Variable(Struct):
    name: str = ""
    value: str = ""


class _Container(Struct):
    env: tuple[_Variable, ...] = ()


class _PodSpec(Struct):
    containers: tuple[_Container, ...] = ()


class _Template(Struct):
    spec: _PodSpec = msgspec.field(default_factory=_PodSpec)


class _DaemonSpec(Struct):
    template: _Template = msgspec.field(default_factory=_Template)


class CniDaemon(Object):
    spec: _DaemonSpec = msgspec.field(default_factory=_DaemonSpec)

    @property
    def pod_subnets(self) -> tuple[Block, ...]:
        variables = (each for box in self.spec.template.spec.containers for each in box.env)
        return parse_list(*(each.value for each in variables if each.name == POD_SUBNET))


class _Pool(Struct):
    cidr: str = ""


class CalicoPool(Object):
    spec: _Pool = msgspec.field(default_factory=_Pool)


class _Ipam(Struct):
    type: str = ""


class _Plugin(Struct):
    type: str = ""
    ipam: _Ipam = msgspec.field(default_factory=_Ipam)


class _CalicoNetwork(Struct):
    ip_pools: tuple[_Pool, ...] = ()


class _InstallationSpec(Struct):
    cni: _Plugin = msgspec.field(default_factory=_Plugin)
    calico_network: _CalicoNetwork = msgspec.field(default_factory=_CalicoNetwork)


class CalicoInstallation(Object):
    spec: _InstallationSpec = msgspec.field(default_factory=_InstallationSpec)


def _is_a_cni(daemon: CniDaemon) -> bool:
    return daemon.name == KINDNET or daemon.name in _WITH_OWN_ADDRESSES


CILIUM_CONFIG = EvidenceQuery(CONFIG_MAPS, name="cilium-config")
CALICO_CONFIG = Query(CONFIG_MAPS, "kube-system", "calico-config")
CALICO_POOLS = Query(
    Resource("crd.projectcalico.org/v1", "IPPool", "ippools", CalicoPool, view="CalicoPool")
)
CALICO_INSTALLATIONS = Query(
    Resource(
        "operator.tigera.io/v1",
        "Installation",
        "installations",
        CalicoInstallation,
        view="CalicoInstallation",
    )
)
CNI_DAEMONS = Query(
    Resource("apps/v1", "DaemonSet", "daemonsets", CniDaemon, namespaced=True, view="CniDaemon"),
    "kube-system",
    keep=_is_a_cni,
)
QUERIES: tuple[Query[Any], ...] = (
    CILIUM_CONFIG,
    CALICO_CONFIG,
    CALICO_POOLS,
    CALICO_INSTALLATIONS,
    CNI_DAEMONS,
)


class CniIpam(msgspec.Struct, frozen=True):
    """A plugin that gives pods their addresses whatever block their node has."""

    name: str
    # Where it is configured, as `Kind/key`.
    object: str
    # How to make it use the blocks.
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
    found = (
        components.dig(each, "ipam") for each in (plugins if isinstance(plugins, list) else ())
    )
    return [ipam for ipam in found if isinstance(ipam, dict)]


def calico_pools(snapshot: Snapshot) -> tuple[Block, ...]:
    pools = [each.spec for each in snapshot[CALICO_POOLS]]
    for installation in snapshot[CALICO_INSTALLATIONS]:
        pools += installation.spec.calico_network.ip_pools
    return tuple(dict.fromkeys(parse_list(*(pool.cidr for pool in pools))))


def networks(snapshot: Snapshot) -> Iterator[Block]:
    """The ranges that the plugins are configured to give pods addresses from."""
    yield from calico_pools(snapshot)
    for config in snapshot[CILIUM_CONFIG]:
        if config.data.get("ipam") != "kubernetes":
            keys = ("cluster-pool-ipv4-cidr", "cluster-pool-ipv6-cidr")
            yield from parse_list(*(config.data.get(key, "") for key in keys))
    for daemon in snapshot[CNI_DAEMONS]:
        yield from daemon.pod_subnets
