"""Reads the settings of CNIs, kube-proxy and others that must list every pod range."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from elbowroom.cluster import components
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.ipam.model import cni, flannel, kube_proxy
from elbowroom.ipam.model.calico import kinds as calico
from elbowroom.kube.cidr import Block, parse_list
from elbowroom.kube.objects.cluster import CONFIG_MAPS
from elbowroom.kube.resource import Query
from elbowroom.reports.doctor.finding import Finding, error, named, warning

MASQUERADE_CONFIG = Query(CONFIG_MAPS, "kube-system", "ip-masq-agent")
QUERIES: tuple[Query[Any], ...] = (
    *flannel.CONFIGS,
    kube_proxy.CONFIG,
    MASQUERADE_CONFIG,
    components.COMPONENT_DAEMONS,
    components.COMPONENT_PODS,
    *cni.QUERIES,
)

# The second is its name before Cilium 1.19.
_STRICT_EGRESS = ("encryption-strict-egress-cidr", "encryption-strict-mode-cidr")
_NO_MASQUERADE = "pods' traffic to there would not be masqueraded"
# By the IPAM. NodeCIDR is right only where pods take their addresses from the Node's podCIDR.
_DETECT_LOCAL = {
    None: "set detectLocalMode: NodeCIDR",
    "calico": "set detectLocalMode: InterfaceNamePrefix, detectLocal.interfaceNamePrefix: cali,",
    "cilium": "empty clusterCIDR, or widen it to {supernet} if only pods use that,",
}
_PRIVATE = parse_list("10.0.0.0/8 172.16.0.0/12 192.168.0.0/16")
# What ip-masq-agent's --nomasq-all-reserved-ranges adds.
_RESERVED = parse_list(
    "100.64.0.0/10 192.0.0.0/24 192.0.2.0/24 192.88.99.0/24 198.18.0.0/15 198.51.100.0/24",
    "203.0.113.0/24 240.0.0.0/4",
)


@dataclass(frozen=True)
class Setting:
    """The networks that a setting lists. It applies only to the IP families among them."""

    networks: tuple[Block, ...]
    # The finding for an uncovered range, with the fields {outside}, {networks} and {supernet}.
    finding: Finding
    # For a setting that takes one CIDR: its name, and the harm if it holds more than pods.
    name: str = ""
    harm: str = ""


def settings(snapshot: Snapshot) -> Iterator[Setting]:
    """Yield the settings in the order in which the user should change them."""
    ipam = cni.own_ipam(snapshot)
    sources = [_flannel, _kube_proxy, _masquerade, _cilium, _calico, _kindnet, _cloud_routes]
    for source in [_kube_proxy, _masquerade, _cilium] if ipam and ipam.id else sources:
        yield from source(snapshot)


def networks_of(snapshot: Snapshot) -> list[Block]:
    """Return the networks of the settings that take one CIDR. A pool inside them changes none."""
    single = (each for each in settings(snapshot) if each.finding.id != "masquerade-range")
    return [network for each in single for network in each.networks]


def _flannel(snapshot: Snapshot) -> Iterator[Setting]:
    if not (found := flannel.configured(snapshot)):
        return
    for network in found.networks:
        finding = error(
            "flannel-network",
            found.object,
            "flannel does not start on a node with a block of {outside}: its network is {networks}",
            f"widen {flannel.NETWORK_KEYS[network.width]} in net-conf.json to {{supernet}}, which"
            " nothing else may use, and delete all of flannel's pods: a rolling restart stops at"
            " a node where flannel cannot start",
        )
        yield Setting((network,), finding, "flannel's network", _NO_MASQUERADE)


def _kube_proxy(snapshot: Snapshot) -> Iterator[Setting]:
    ipam = cni.own_ipam(snapshot)
    for proxy in kube_proxy.configured(snapshot):
        if proxy.mode == "ClusterCIDR" and not proxy.rejection:
            finding = warning(
                "kube-proxy-cluster-cidr",
                proxy.object,
                "kube-proxy treats only {networks} as pod addresses, so it masquerades the Service"
                " traffic of pods in {outside}, and NetworkPolicies see the wrong source",
                f"{_DETECT_LOCAL[ipam.id if ipam else None]} and restart kube-proxy",
            )
            yield Setting(proxy.cidrs, finding)


def _masquerade(snapshot: Snapshot) -> Iterator[Setting]:
    agent = next(components.deployed(snapshot, components.IP_MASQ_AGENT), None)
    wide = agent and components.is_on(agent.flags.get("nomasq-all-reserved-ranges"))
    networks = (*_PRIVATE, *(_RESERVED if wide else ()))
    if found := snapshot[MASQUERADE_CONFIG]:
        where = named("ConfigMap", found[0])
        given = components.settings(found[0], "config").get("nonMasqueradeCIDRs")
        networks = parse_list(*given) if isinstance(given, list) else networks
    elif agent and snapshot.is_complete(MASQUERADE_CONFIG):
        where = agent.object
    else:
        return
    message = "ip-masq-agent masquerades traffic to pods in {outside}: it exempts only {networks}"
    fix = "add {outside} to nonMasqueradeCIDRs in the ConfigMap ip-masq-agent"
    finding = warning("masquerade-range", where, message, fix)
    yield Setting(networks, finding)


def _cilium(snapshot: Snapshot) -> Iterator[Setting]:
    for config in snapshot[cni.CILIUM_CONFIG]:
        data = config.data
        for key in filter(data.get, _STRICT_EGRESS):
            finding = warning(
                "cilium-strict-encryption",
                named("ConfigMap", config),
                "Cilium enforces encryption only for {networks}, and not for pods in {outside}",
                f"widen {key} to {{supernet}} and restart Cilium",
            )
            yield Setting(parse_list(data[key]), finding, key, "traffic to there would be dropped")
        tunnels = data.get("routing-mode") == "tunnel" or data.get("tunnel") in ("vxlan", "geneve")
        if tunnels or components.is_on(data.get("enable-ip-masq-agent")):
            continue
        for family in ("ipv4", "ipv6"):
            if not components.is_on(data.get(f"enable-{family}-masquerade", "true")):
                continue
            key = f"{family}-native-routing-cidr"
            finding = warning(
                "cilium-native-routing",
                named("ConfigMap", config),
                f"Cilium masquerades traffic to pods in {{outside}}: its {key} is {{networks}}",
                f"widen {key}, which takes one CIDR, to {{supernet}} and restart Cilium",
            )
            yield Setting(parse_list(data.get(key)), finding, key, _NO_MASQUERADE)


def _calico(snapshot: Snapshot) -> Iterator[Setting]:
    owners = [named("IPPool", each) for each in calico.pools_of(snapshot)]
    owners += [named("Installation", each) for each in snapshot[calico.INSTALLATIONS]]
    if owners:
        message = "Calico's pools are {networks}: it does not encapsulate or NAT pods in {outside}"
        fix = "add an IPPool like this one for {outside}"
        finding = warning("calico-pool", min(owners), message, fix)
        yield Setting(cni.calico_pools(snapshot), finding)


def _kindnet(snapshot: Snapshot) -> Iterator[Setting]:
    for daemon in snapshot[cni.CNI_DAEMONS]:
        message = "POD_SUBNET is {networks}, so kindnet may masquerade traffic to pods in {outside}"
        fix = "widen POD_SUBNET to {supernet}"
        finding = warning("kindnet-pod-subnet", named("DaemonSet", daemon), message, fix)
        yield Setting(daemon.pod_subnets, finding, cni.POD_SUBNET, _NO_MASQUERADE)


def _cloud_routes(snapshot: Snapshot) -> Iterator[Setting]:
    for cloud in components.running(snapshot, components.CLOUD_CONTROLLER_MANAGER):
        flags = cloud.flags
        if components.is_on(flags.get("configure-cloud-routes", flags.get("allocate-node-cidrs"))):
            message = "--cluster-cidr is {networks}, so routes to {outside} are never removed"
            fix = "widen --cluster-cidr to {supernet}, but not over anyone else's routes"
            finding = warning("cloud-routes", f"Pod/{cloud.pod}", message, fix)
            harm = "the cloud's routes to there would be deleted"
            yield Setting(parse_list(flags.get("cluster-cidr")), finding, "--cluster-cidr", harm)
