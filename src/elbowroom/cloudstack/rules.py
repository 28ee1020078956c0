"""Reads every rule on one public address."""

from dataclasses import dataclass, field

from elbowroom.cloudstack.client import CloudStackClient
from elbowroom.cloudstack.objects import Firewall, Forward, LoadBalancer, Network, Rule


@dataclass
class Rules:
    # Newest first, as CloudStack lists them.
    firewalls: list[Firewall] = field(default_factory=list)
    forwards: list[Forward] = field(default_factory=list)
    balancers: list[LoadBalancer] = field(default_factory=list)

    @property
    def listeners(self) -> list[Rule]:
        """The rules that take a port for themselves."""
        return [*self.forwards, *self.balancers]


async def read_rules(cloud: CloudStackClient, network: Network, ip_id: str) -> Rules:
    return Rules(
        [] if network.vpcid else await cloud.all(Firewall, ipaddressid=ip_id, listall=True),
        await cloud.all(Forward, ipaddressid=ip_id, listall=True),
        await cloud.all(LoadBalancer, publicipid=ip_id, listall=True),
    )
