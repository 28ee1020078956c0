"""Slim views of CloudStack's objects. Numbers may come as text, so decoding is lenient."""

from collections.abc import Iterable
from ipaddress import ip_network
from typing import ClassVar

import msgspec

from elbowroom.cluster import wording

SSH_PORT = 22
ANYWHERE = "0.0.0.0/0"
DESTROYED_VM_STATES = ("Destroyed", "Expunging", "Expunged")


class Tag(msgspec.Struct):
    key: str = ""
    value: str = ""


class Entity(msgspec.Struct, kw_only=True):
    # The command that lists the kind, and the key under which it answers.
    LIST: ClassVar[str]
    KEY: ClassVar[str]

    id: str = ""
    name: str = ""
    state: str = ""
    tag_list: list[Tag] = msgspec.field(name="tags", default=[])

    @property
    def tags(self) -> dict[str, str]:
        return {tag.key: tag.value for tag in self.tag_list}


class Zone(Entity):
    LIST, KEY = "listZones", "zone"


class Project(Entity):
    LIST, KEY = "listProjects", "project"


class AffinityGroup(Entity):
    LIST, KEY = "listAffinityGroups", "affinitygroup"


class Template(Entity):
    LIST, KEY = "listTemplates", "template"
    arch: str = ""
    forcks: bool = False
    # Of the root disk, in bytes.
    size: int = 0


class ServiceOffering(Entity):
    LIST, KEY = "listServiceOfferings", "serviceoffering"
    cpunumber: int = 0
    # In MiB and GiB.
    memory: int = 0
    rootdisksize: int = 0


class DiskOffering(Entity):
    LIST, KEY = "listDiskOfferings", "diskoffering"
    iscustomized: bool = False
    disksize: int = 0


class CloudVolume(Entity):
    LIST, KEY = "listVolumes", "volume"
    type: str = ""
    virtualmachineid: str = ""
    vmstate: str = ""

    @property
    def destroyed(self) -> bool:
        return self.state in ("Destroy", "Expunging", "Expunged")


class Network(Entity):
    LIST, KEY = "listNetworks", "network"
    type: str = ""
    zoneid: str = ""
    vpcid: str = ""
    aclid: str = ""
    ip4routing: str = ""
    cidr: str = ""
    redundantrouter: bool = False
    # False if the network has no free address.
    canusefordeploy: bool = True
    # If false, a public address serves one purpose only.
    networkofferingconservemode: bool = True

    @property
    def behind_nat(self) -> bool:
        return self.type == "Isolated" and not self.ip4routing


class PublicIp(Entity):
    LIST, KEY = "listPublicIpAddresses", "publicipaddress"
    ipaddress: str = ""
    issourcenat: bool = False
    isstaticnat: bool = False
    # Empty for a VPC's address that no tier uses.
    associatednetworkid: str = ""


class SecondaryIp(msgspec.Struct):
    ipaddress: str = ""


class Nic(Entity):
    LIST, KEY = "listNics", "nic"
    networkid: str = ""
    ipaddress: str = ""
    isdefault: bool = False
    secondaryip: list[SecondaryIp] = []


class Vm(Entity):
    LIST, KEY = "listVirtualMachines", "virtualmachine"
    displayname: str = ""
    nic: list[Nic] = []
    templateid: str = ""
    isexternalnode: bool = False
    isetcdnode: bool | None = None

    @property
    def destroyed(self) -> bool:
        return self.state in DESTROYED_VM_STATES

    def address_in(self, network_id: str) -> str:
        return next((each.ipaddress for each in self.nic if each.networkid == network_id), "")


class Rule(Entity):
    DELETE: ClassVar[str]
    TAG_TYPE: ClassVar[str]

    protocol: str = "tcp"
    cidrlist: str = ""
    ipaddress: str = ""
    ipaddressid: str = ""
    networkid: str = ""

    @property
    def ports(self) -> range:
        """The rule's public ports. Empty if it names none."""
        raise NotImplementedError

    @property
    def cidrs(self) -> frozenset[str]:
        return frozenset(self.cidrlist.replace(",", " ").split()) or frozenset([ANYWHERE])

    @property
    def tcp(self) -> bool:
        return self.protocol.lower() not in ("udp", "icmp")

    @property
    def revoked(self) -> bool:
        return self.state in ("Revoke", "Deleting")

    def overlaps(self, ports: range) -> bool:
        mine = self.ports
        return self.tcp and max(mine.start, ports.start) < min(mine.stop, ports.stop)


class Firewall(Rule):
    LIST, KEY = "listFirewallRules", "firewallrule"
    DELETE, TAG_TYPE = "deleteFirewallRule", "FirewallRule"
    startport: int | None = None
    endport: int | None = None

    @property
    def ports(self) -> range:
        return _span(self.startport, self.endport)

    def __str__(self) -> str:
        sources, ports = ",".join(sorted(self.cidrs)), format_ports(self.ports)
        return f"firewall rule {self.id} ({self.ipaddress}:{ports} from {sources})"


class Forward(Rule):
    LIST, KEY = "listPortForwardingRules", "portforwardingrule"
    DELETE, TAG_TYPE = "deletePortForwardingRule", "PortForwardingRule"
    publicport: int = 0
    publicendport: int | None = None
    privateport: int = 0
    privateendport: int | None = None
    virtualmachineid: str = ""
    virtualmachinename: str = ""
    vmguestip: str = ""

    @property
    def ports(self) -> range:
        return _span(self.publicport, self.publicendport)

    @property
    def is_ssh(self) -> bool:
        return self.tcp and self.privateport == SSH_PORT and len(self.ports) == 1

    def __str__(self) -> str:
        target, ports = f"{self.virtualmachinename}:{self.privateport}", format_ports(self.ports)
        return f"forwarding rule {self.id} ({self.ipaddress}:{ports} to {target})"


class LoadBalancer(Rule):
    LIST, KEY = "listLoadBalancerRules", "loadbalancerrule"
    publicport: int = 0

    @property
    def ports(self) -> range:
        return one_port(self.publicport)

    def __str__(self) -> str:
        return f"load balancer {self.name} (port {self.publicport})"


class AclList(Entity):
    LIST, KEY = "listNetworkACLLists", "networkacllist"
    vpcid: str = ""

    @property
    def is_global(self) -> bool:
        """Whether tiers of any VPC and any account may use it, as they may the two defaults."""
        return not self.vpcid


class AclItem(Rule):
    LIST, KEY = "listNetworkACLs", "networkacl"
    DELETE = "deleteNetworkACL"
    startport: int | None = None
    endport: int | None = None
    action: str = ""
    traffictype: str = ""
    number: int = 0
    reason: str = ""

    @property
    def tcp(self) -> bool:
        """Whether the item covers TCP, which it may name by its protocol number."""
        return self.protocol.lower() in ("tcp", "6", "all")

    @property
    def ports(self) -> range:
        return _span(self.startport, self.endport)

    @property
    def covers_ssh(self) -> bool:
        return self.traffictype == "Ingress" and self.tcp and SSH_PORT in (self.ports or [SSH_PORT])

    def overlaps_any(self, cidrs: Iterable[str]) -> bool:
        networks = [ip_network(each, strict=False) for each in cidrs]
        return any(ip_network(a, strict=False).overlaps(b) for a in self.cidrs for b in networks)


class KubernetesCluster(Entity):
    LIST, KEY = "listKubernetesClusters", "kubernetescluster"
    networkid: str = ""
    # Of the Kubernetes API, such as https://203.0.113.7:6443/. Empty until it first answers.
    endpoint: str = ""
    clustertype: str = ""
    serviceofferingid: str = ""
    workerofferingid: str = ""
    size: int = 0
    controlnodes: int = 1
    etcdnodes: int = 0
    autoscalingenabled: bool = False
    virtualmachines: list[Vm] = []


class Job(Entity):
    LIST, KEY = "listAsyncJobs", "asyncjobs"
    jobid: str = ""
    jobstatus: int = 0
    cmd: str = ""


def vm_names(vms: Iterable[Vm]) -> str:
    return wording.listed([vm.name for vm in vms])


def one_port(port: int) -> range:
    return range(port, port + 1)


def format_ports(ports: range) -> str:
    if not ports:
        return "all ports"
    return str(ports.start) if len(ports) == 1 else f"{ports.start}-{ports[-1]}"


def _span(first: int | None, last: int | None) -> range:
    return range(first, (last or first) + 1) if first else range(0)
