"""Reads kube-proxy's settings for pod addresses, and checks them as kube-proxy does."""

from collections.abc import Iterator
from dataclasses import dataclass

from elbowroom.cluster import components
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube.cidr import Block, parse_list
from elbowroom.kube.objects.cluster import CONFIG_MAPS
from elbowroom.kube.resource import Query

CONFIG = Query(CONFIG_MAPS, "kube-system", "kube-proxy")
QUERIES = (CONFIG, components.COMPONENT_DAEMONS)

_MODES = ("ClusterCIDR", "NodeCIDR", "BridgeInterface", "InterfaceNamePrefix")


@dataclass(frozen=True)
class KubeProxy:
    # As `Kind/key`.
    object: str
    mode: str
    cluster_cidr: str

    @property
    def cidrs(self) -> tuple[Block, ...]:
        return parse_list(self.cluster_cidr)

    @property
    def rejection(self) -> str | None:
        """Why kube-proxy exits at its start with these settings."""
        if components.is_hidden(self.mode + self.cluster_cidr):
            return None
        if self.mode not in _MODES:
            return f"detectLocalMode: {self.mode} is not one of {', '.join(_MODES)}"
        if self.mode != "ClusterCIDR" or not self.cluster_cidr:
            return None
        try:
            cidrs = [Block.parse(text) for text in self.cluster_cidr.split(",")]
        except ValueError as error:
            return f"clusterCIDR: {error}"
        if len({cidr.width for cidr in cidrs}) < len(cidrs):
            return "clusterCIDR takes one CIDR of each family"
        return None


def configured(snapshot: Snapshot) -> Iterator[KubeProxy]:
    for config_map in snapshot[CONFIG]:
        config = components.settings(config_map, "config.conf")
        mode, cidr = config.get("detectLocalMode") or _MODES[0], config.get("clusterCIDR") or ""
        yield KubeProxy(f"ConfigMap/{config_map.key}", str(mode), str(cidr))
    for daemon in components.deployed(snapshot, components.KUBE_PROXY):
        # kube-proxy ignores these flags if it has a configuration file.
        if "config" not in (flags := daemon.flags):
            mode = flags.get("detect-local-mode") or _MODES[0]
            yield KubeProxy(daemon.object, mode, flags.get("cluster-cidr", ""))
