"""Reads a CKS cluster's VMs and rules, and tells CKS's rules from other people's."""

from dataclasses import dataclass, field
from functools import cached_property
from urllib.parse import urlsplit

from elbowroom.cloudstack import catalog, objects
from elbowroom.cloudstack.cks import journal
from elbowroom.cloudstack.client import CloudStackClient
from elbowroom.cloudstack.errors import Unsupported
from elbowroom.cloudstack.rules import Rules, read_rules
from elbowroom.kube.errors import ConditionError

FIRST_PORT = 2222
ETCD_START_PORT = 50000
# How far past the last node's port a rule can be one that CKS left behind.
_STALE_REACH = 16
# In any other state a job of CKS is changing the cluster. CloudStack does not say which cluster
# a job is about, and hides the jobs of other accounts, so only the state shows it.
_IDLE_STATES = ("Running", "Alert", "Stopped", "Error")


@dataclass
class CksState:
    cluster: objects.KubernetesCluster
    network: objects.Network
    # None where the nodes need no rules.
    ip: objects.PublicIp | None = None
    rules: Rules = field(default_factory=Rules)
    # On the network's other addresses, where CKS deletes too.
    other_forwards: list[objects.Forward] = field(default_factory=list)
    etcd_start_port: int = ETCD_START_PORT
    # Whether each Kubernetes node is Ready, by name. None if they were not read.
    nodes: dict[str, bool] | None = None
    nodes_error: str = ""
    # A VPC tier's own access list, once it has been read. None for a global one.
    acl: objects.AclList | None = None
    acl_items: list[objects.AclItem] = field(default_factory=list)

    @cached_property
    def journal(self) -> journal.Journal | None:
        return journal.read(self.ip) if self.ip else None

    @cached_property
    def deployed(self) -> list[objects.Vm]:
        """The control nodes and then the workers that CKS deployed."""
        vms = self.cluster.virtualmachines
        return [vm for vm in vms if not vm.isexternalnode and not self._is_etcd(vm)]

    @cached_property
    def external(self) -> list[objects.Vm]:
        return [vm for vm in self.cluster.virtualmachines if vm.isexternalnode]

    @property
    def workers(self) -> list[objects.Vm]:
        return self.deployed[self.cluster.controlnodes :]

    @property
    def counted_workers(self) -> int:
        return min(len(self.workers), self.cluster.size - len(self.external))

    @property
    def actual_size(self) -> int:
        """What the cluster's size should be: its workers and its external nodes."""
        return len(self.workers) + len(self.external)

    @property
    def strays(self) -> int:
        """How many workers a failed scale-up left in the cluster without counting them."""
        return len(self.workers) - self.counted_workers

    @property
    def unjoined(self) -> list[objects.Vm]:
        """The workers that are known to have no Kubernetes node."""
        nodes = self.nodes
        return [] if nodes is None else [x for x in self.workers if x.name.lower() not in nodes]

    @property
    def not_running(self) -> list[objects.Vm]:
        return [vm for vm in self.cluster.virtualmachines if vm.state != "Running"]

    @property
    def has_firewall(self) -> bool:
        return self.ip is not None and not self.network.vpcid

    @cached_property
    def layout(self) -> dict[int, objects.Vm]:
        """The VM that each SSH port should lead to."""
        return dict(enumerate(self.deployed + self.external, FIRST_PORT)) if self.ip else {}

    @property
    def node_range(self) -> range:
        return range(FIRST_PORT, FIRST_PORT + len(self.deployed))

    @cached_property
    def reach(self) -> int:
        """The first port past those on which a rule may be CKS's."""
        end = FIRST_PORT + len(self.layout)
        reach = max(end, self.journal.reach) if self.journal else end + _STALE_REACH
        return min(reach, self.etcd_start_port)

    @cached_property
    def forwards(self) -> list[objects.Forward]:
        """CKS's own forwarding rules. CKS tags nothing, so they are known by their shape."""
        nodes = {vm.id for vm in self.layout.values()}
        rules = filter(self._may_be_cks, self.rules.forwards)
        return [rule for rule in rules if rule.is_ssh and rule.virtualmachineid in nodes]

    @cached_property
    def range_firewalls(self) -> list[objects.Firewall]:
        """CKS's rule for the deployed nodes, or those that a user put in its place."""
        shortest = min(2, len(self.deployed))
        rules = filter(self._may_be_cks, self.rules.firewalls)
        candidates = [x for x in rules if x.startport == FIRST_PORT and len(x.ports) >= shortest]
        longest = max((len(rule.ports) for rule in candidates), default=0)
        return [rule for rule in candidates if len(rule.ports) == longest]

    @cached_property
    def port_firewalls(self) -> list[objects.Firewall]:
        """CKS's one-port rules, made for external nodes."""
        rules = filter(self._may_be_cks, self.rules.firewalls)
        single = (x for x in rules if len(x.ports) == 1 and x not in self.range_firewalls)
        return list(filter(self._made_for_external_node, single))

    @cached_property
    def foreign_firewalls(self) -> list[objects.Firewall]:
        ours = {rule.id for rule in self.range_firewalls + self.port_firewalls}
        return [rule for rule in self.rules.firewalls if rule.id not in ours and rule.tcp]

    @cached_property
    def foreign_listeners(self) -> list[objects.Rule]:
        ours = {rule.id for rule in self.forwards}
        return [rule for rule in self.rules.listeners if rule.id not in ours]

    def find(self, text: str) -> objects.Vm | None:
        vms = self.cluster.virtualmachines
        return next((vm for vm in vms if text.lower() in (vm.id, vm.name.lower())), None)

    def _is_etcd(self, vm: objects.Vm) -> bool:
        if vm.isetcdnode is not None:
            return vm.isetcdnode
        return bool(self.cluster.etcdnodes) and vm.name.split("-")[-2:-1] == ["etcd"]

    def _may_be_cks(self, rule: objects.Rule) -> bool:
        inside = FIRST_PORT <= rule.ports.start < rule.ports.stop <= self.reach
        set_aside = self.journal and any(each.matches(rule) for each in self.journal.set_aside)
        return inside and rule.tcp and not rule.tag_list and not set_aside

    def _made_for_external_node(self, rule: objects.Firewall) -> bool:
        port = rule.ports.start
        if any(each.overlaps(rule.ports) for each in self.foreign_listeners):
            return False
        targets = {each.virtualmachineid for each in self.forwards if each.publicport == port}
        if targets & {vm.id for vm in self.external}:
            return True
        if any(port in each.ports for each in self.range_firewalls):
            return False
        if targets and rule.cidrs == {objects.ANYWHERE}:
            return True
        if port in self.layout and port not in self.node_range:
            return True
        # It leads to no external node. CKS's ports have no gaps, and it opens them to everyone.
        return rule.cidrs == {objects.ANYWHERE} and all(
            below in self.layout or any(below in each.ports for each in self.rules.firewalls)
            for below in range(FIRST_PORT, port)
        )


async def read_view(cloud: CloudStackClient, cluster_id: str, etcd_start_port: int) -> CksState:
    cluster = await read_cluster(cloud, cluster_id)
    if cluster.clustertype == "ExternalManaged":
        raise ConditionError(f"cluster {cluster.name} is not managed by CKS", "NotManaged")
    network = await cloud.by_id(objects.Network, cluster.networkid, listall=True)
    if network is None:
        raise ConditionError(f"the network of cluster {cluster.name} is not found", "NotFound")
    if not network.behind_nat:
        return CksState(cluster, network)
    address = _tier_address(cluster) if network.vpcid else ""
    ip = await catalog.public_ip(cloud, network, address, f"cluster {cluster.name}")
    rules = await read_rules(cloud, network, ip.id)
    in_network = await cloud.all(objects.Forward, networkid=network.id, listall=True)
    others = [rule for rule in in_network if rule.ipaddressid != ip.id]
    return CksState(cluster, network, ip, rules, others, etcd_start_port)


async def read_cluster(cloud: CloudStackClient, cluster_id: str) -> objects.KubernetesCluster:
    cluster = await cloud.by_id(objects.KubernetesCluster, cluster_id, listall=True)
    if cluster is None:
        raise ConditionError(f"CKS cluster {cluster_id} is gone", "NotFound")
    return cluster


async def find_cluster(cloud: CloudStackClient, text: str, field: str) -> objects.KubernetesCluster:
    try:
        return await catalog.find(cloud, objects.KubernetesCluster, text, field, listall=True)
    except Unsupported:
        if (await cloud.capabilities()).has_cks:
            raise
    raise ConditionError(
        "CloudStack's Kubernetes service is turned off: an administrator can turn it on with the"
        " setting cloud.kubernetes.service.enabled",
        Unsupported.reason,
    )


def is_busy(cluster: objects.KubernetesCluster) -> bool:
    return cluster.state not in _IDLE_STATES


def _tier_address(cluster: objects.KubernetesCluster) -> str:
    """Return the address that CKS acquired for a VPC tier, which only the endpoint shows."""
    if host := urlsplit(cluster.endpoint).hostname:
        return host
    cause = f"cluster {cluster.name} is {cluster.state} and has no endpoint yet"
    raise ConditionError(f"{cause}, so its public address is not known", "NotRunning")
