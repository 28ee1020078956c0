"""Keeps only the ConfigMap settings that reports read, because the rest may hold credentials."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec

from elbowroom.cluster import components
from elbowroom.ipam.model import flannel
from elbowroom.kube.objects.cluster import ConfigMap
from elbowroom.reports import history
from elbowroom.reports.snapshot.programs import FLAGS

# A shape names the keys to keep. True keeps a plain value, or a list of them.
_NET_CONF = ("network", "ipv6network", "enableipv4", "enableipv6", "subnetlen", "ipv6subnetlen")
_FLANNEL = {flannel.FILE: {**dict.fromkeys(_NET_CONF, True), "backend": {"type": True}}}
_CILIUM = (
    "ipam",
    "cni-chaining-mode",
    "routing-mode",
    "tunnel",
    "enable-ip-masq-agent",
    "ipv4-native-routing-cidr",
    "ipv6-native-routing-cidr",
    "cluster-pool-ipv4-cidr",
    "cluster-pool-ipv6-cidr",
    "cluster-pool-ipv4-mask-size",
    "cluster-pool-ipv6-mask-size",
    "enable-ipv4",
    "enable-ipv6",
    "enable-health-checking",
    "enable-endpoint-health-checking",
    "enable-envoy-config",
    "enable-ipv4-masquerade",
    "enable-ipv6-masquerade",
    "encryption-strict-egress-cidr",
    "encryption-strict-mode-cidr",
    "ipam-default-ip-pool",
    "ipam-multi-pool-pre-allocation",
)
_CALICO = ("type", "assign_ipv4", "assign_ipv6", "ipv4_pools", "ipv6_pools")
_SHAPES: dict[str, Mapping[str, Any]] = {
    "kubeadm-config": {
        "ClusterConfiguration": {
            "networking": {"podsubnet": True, "servicesubnet": True},
            "controllermanager": {
                "extraargs": dict.fromkeys(FLAGS[components.CONTROLLER_MANAGER], True)
            },
        }
    },
    "kube-proxy": {"config.conf": {"detectlocalmode": True, "clustercidr": True}},
    "kube-flannel-cfg": _FLANNEL,
    "canal-config": _FLANNEL,
    "ip-masq-agent": {"config": {"nonmasqueradecidrs": True}},
    "calico-config": {"cni_network_config": {"plugins": {"ipam": dict.fromkeys(_CALICO, True)}}},
    "cilium-config": dict.fromkeys(_CILIUM, True),
}
_HISTORY_KEY = re.compile(r"version|[0-9]{4}-[0-9]{2}-[0-9]{2}")


def kept_data(config_map: ConfigMap) -> dict[str, str]:
    data = config_map.data
    if config_map.name == history.NAME:
        return {key: text if _HISTORY_KEY.fullmatch(key) else "" for key, text in data.items()}
    kept = {}
    for key, shape in _SHAPES.get(config_map.name, {}).items():
        if key in data and shape is True:
            kept[key] = data[key]
        elif key == flannel.FILE and key in data and not flannel.is_json(data[key]):
            # Written as JSON, it would lose the fault for which flannel refuses it.
            kept[key] = "***" if components.is_hidden(data[key]) else "not JSON"
        elif (settings := components.settings(config_map, key)) or data.get(
            key, ""
        ).strip() == "{}":
            # A configuration that sets none of these still differs from a malformed one.
            kept[key] = msgspec.json.encode(_pick(settings, shape) or {"...": None}).decode()
    return kept


def _pick(value: Any, shape: Any) -> Any:
    if isinstance(value, list):
        return [_pick(each, shape) for each in value]
    if not isinstance(value, dict):
        return value if shape is True else None
    if shape is True:
        return None
    if value.keys() == {"name", "value"}:
        # How newer versions of kubeadm list flags.
        name = str(value["name"])
        return {"name": name, "value": _pick(value["value"], True)} if name in shape else None
    return {key: _pick(x, shape[key.lower()]) for key, x in value.items() if key.lower() in shape}
