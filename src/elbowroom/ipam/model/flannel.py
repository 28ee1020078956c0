"""Reads flannel's net-conf.json as flanneld does."""

from collections.abc import Iterable
from dataclasses import dataclass

from elbowroom.cluster import components
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube.cidr import IPV4, IPV6, Block, family_name, parse_valid
from elbowroom.kube.objects.cluster import CONFIG_MAPS
from elbowroom.kube.resource import Query

CONFIGS = (
    Query(CONFIG_MAPS, "kube-flannel", "kube-flannel-cfg"),
    Query(CONFIG_MAPS, "kube-system", "kube-flannel-cfg"),
    Query(CONFIG_MAPS, "kube-system", "canal-config"),
)
NETWORK_KEYS = {IPV4: "Network", IPV6: "IPv6Network"}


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
            config = components.settings(config_map, "net-conf.json")
            # flannel's JSON reader ignores the case of keys, and takes null for the default.
            config = {str(key).lower(): value for key, value in config.items() if value is not None}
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
