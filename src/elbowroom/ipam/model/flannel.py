"""Reads flannel's net-conf.json as flanneld does."""

import ipaddress
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any

import msgspec

from elbowroom.cluster import components
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube.cidr import IPV4, IPV6, Block, family_name, parse_valid
from elbowroom.kube.objects.cluster import CONFIG_MAPS, ConfigMap
from elbowroom.kube.resource import Query

CONFIGS = (
    Query(CONFIG_MAPS, "kube-flannel", "kube-flannel-cfg"),
    Query(CONFIG_MAPS, "kube-system", "kube-flannel-cfg"),
    Query(CONFIG_MAPS, "kube-system", "canal-config"),
)
NETWORK_KEYS = {IPV4: "Network", IPV6: "IPv6Network"}
FILE = "net-conf.json"
_BACKENDS = ("alloc", "extension", "host-gw", "ipip", "ipsec", "udp", "vxlan", "wireguard")
_Length = Annotated[int, msgspec.Meta(ge=0)]
_TYPES: dict[str, Any] = {
    "EnableIPv4": bool,
    "EnableIPv6": bool,
    "Network": str,
    "IPv6Network": str,
    "SubnetLen": _Length,
    "IPv6SubnetLen": _Length,
    "Backend": dict,
}


@dataclass(frozen=True)
class FlannelConfig:
    # As `Kind/key`.
    object: str
    # The enabled IP families, by the width of an address.
    families: tuple[int, ...]
    # One for each enabled family that has one.
    networks: tuple[Block, ...]

    def missing_from(self, blocks: Iterable[Block]) -> str | None:
        """Return an enabled family that the blocks lack. flannel makes no route to such a Node."""
        held = {block.width for block in blocks}
        return next((family_name(each) for each in self.families if each not in held), None)

    def unused(self, blocks: Iterable[Block]) -> list[Block]:
        """Return the blocks of disabled families, from which pods get no address."""
        return [block for block in blocks if block.width not in self.families]

    def network_of(self, width: int) -> Block | None:
        return next((each for each in self.networks if each.width == width), None)


def configured(snapshot: Snapshot) -> FlannelConfig | None:
    for query in CONFIGS:
        for config_map in snapshot[query]:
            config = _normalized(components.settings(config_map, FILE))
            enabled = {IPV4: config.get("enableipv4", True), IPV6: config.get("enableipv6", False)}
            families = tuple(width for width, value in enabled.items() if value is True)
            networks = tuple(
                network
                for width in families
                for network in parse_valid([str(config.get(NETWORK_KEYS[width].lower()))])
                if network.width == width
            )
            if networks:
                return FlannelConfig(f"ConfigMap/{config_map.key}", families, networks)
    return None


def _normalized(config: dict[Any, Any]) -> dict[str, Any]:
    """flannel's JSON reader ignores the case of keys, and takes null for the default."""
    return {str(key).lower(): value for key, value in config.items() if value is not None}


def is_json(text: str) -> bool:
    try:
        msgspec.json.decode(text, type=dict)
    except (msgspec.DecodeError, RecursionError):
        return False
    return True


def rejection(config_map: ConfigMap) -> str | None:
    """Return why flanneld exits on every node with this configuration."""
    text = config_map.data.get(FILE)
    if text is None or components.is_hidden(text):
        return None
    if not is_json(text):
        return f"{FILE} is not a JSON object"
    config = _normalized(msgspec.json.decode(text))
    for key in (each for each in _TYPES if each.lower() in config):
        try:
            msgspec.convert(config[key.lower()], _TYPES[key])
        except msgspec.ValidationError as error:
            return f"{key} in {FILE}: {error}"
    for key in NETWORK_KEYS.values():
        if (cidr := config.get(key.lower())) is not None and not _is_cidr(cidr):
            return f"{key} in {FILE}: {cidr!r} is not one CIDR"
    if ":" in config.get("network", ""):
        return f"Network in {FILE} takes IPv4 only"
    if config.get("enableipv4", True) and "network" not in config:
        return f"{FILE} has IPv4 enabled and no Network"
    backend = _normalized(config.get("backend", {"type": "udp"})).get("type", "")
    if str(backend).lower() not in _BACKENDS:
        return f"Backend.Type in {FILE}: {backend!r} is not one of {', '.join(_BACKENDS)}"
    return None


def _is_cidr(text: str) -> bool:
    """Parse as strictly as Go does, which unlike Kubernetes refuses leading zeros."""
    try:
        ipaddress.ip_network(text, strict=False)
    except ValueError:
        return False
    return text.partition("/")[2].isdecimal()
