"""Decides whether a setting that holds one pod network can be widened to hold more.

flannel, Cilium and kindnet do not masquerade traffic to their network, and kube-controller-manager
allocates from all of its own. So a wider network must take in nothing but pod addresses.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from elbowroom.ipam.model.address_space import AddressSpace
from elbowroom.kube.cidr import Block, parse_list, parse_valid, supernet
from elbowroom.kube.objects.node import Node

PRIVATE = parse_list("10.0.0.0/8 172.16.0.0/12 100.64.0.0/10 192.168.0.0/16 fd00::/8")
KUBEADM_SERVICES = Block.parse("10.96.0.0/12")
# Not routed on the internet either, and sometimes used for pods.
_NOT_PUBLIC = (*PRIVATE, *parse_list("198.18.0.0/15 240.0.0.0/4 fc00::/8"))


@dataclass(frozen=True)
class OtherAddresses:
    """The cluster's addresses that are not for pods."""

    services: frozenset[Block]
    # Each node IP, with its node's name.
    machines: Sequence[tuple[Block, str]] = ()

    @classmethod
    def of(cls, services: Iterable[Block], nodes: Iterable[Node]) -> "OtherAddresses":
        machines = {(ip, node.name) for node in nodes for ip in parse_valid(node.ips)}
        return cls(frozenset(services), sorted(machines))

    def taken_in(self, networks: Sequence[Block], added: Sequence[Block]) -> str | None:
        """Name what else the smallest network around both would take in, or return None."""
        return self._newly_in(supernet([*networks, *added]), networks, added)

    def supernets(self, network: Block) -> Iterator[Block]:
        """Yield what the network can safely be widened to, the smallest first."""
        for prefix in reversed(range(network.prefix)):
            if self._newly_in(wider := network.widened(prefix), [network], ()):
                return
            yield wider

    def _newly_in(
        self, wider: Block, networks: Sequence[Block], added: Sequence[Block]
    ) -> str | None:
        def is_new(block: Block) -> bool:
            return wider.overlaps(block) and not any(each.contains(block) for each in networks)

        if AddressSpace([*networks, *added, *_NOT_PUBLIC]).count_free(wider, wider.width):
            return "public addresses"
        if service := next(filter(is_new, sorted(self.services)), None):
            return f"the Service range {service}"
        for ip, node in self.machines:
            if is_new(ip):
                return f"the address {ip.address()} of node {node}"
        if not self.services and is_new(KUBEADM_SERVICES):
            return f"{KUBEADM_SERVICES}, which is the usual Service range"
        return None
