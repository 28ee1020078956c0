"""Reads one group's VMs and SSH rules from CloudStack."""

from collections.abc import Collection
from dataclasses import dataclass, field

from elbowroom.api.nodegroup import CloudStackSpec, NodeGroup
from elbowroom.api.nodegroup_status import PublicAddress
from elbowroom.cloudstack import catalog, marks, vms
from elbowroom.cloudstack.client import CloudStackClient
from elbowroom.cloudstack.objects import AclItem, AclList, Network, PublicIp, Vm, Zone
from elbowroom.cloudstack.rules import Rules, read_rules
from elbowroom.kube.errors import ConditionError
from elbowroom.nodegroups.model import template


@dataclass(frozen=True)
class Location:
    cloud: CloudStackClient
    zone_id: str
    network: Network


@dataclass
class CloudState:
    owner: str
    network: Network
    # By name: the members' VMs, and any others that have the group's owner tag.
    vms: dict[str, Vm] = field(default_factory=dict)
    external: dict[str, Vm] = field(default_factory=dict)
    # The address that the spec asks for, and the one that the status records and `rules` are on.
    wanted_address: PublicAddress | None = None
    address: PublicAddress | None = None
    # Why the spec's address is unknown. Nothing is then opened or closed for its sake.
    address_problem: ConditionError | None = None
    rules: Rules = field(default_factory=Rules)
    # A VPC tier's access list, and its items.
    acl: AclList | None = None
    access_list: list[AclItem] = field(default_factory=list)
    # What is left for new nodes, or None if unknown. podCIDRs are counted only for a surge.
    free_addresses: int | None = None
    free_pod_cidrs: int | None = 0


async def locate(cloud: CloudStackClient, spec: CloudStackSpec) -> Location:
    cloud = await catalog.in_project(cloud, spec.project, "spec.cloudstack.project")
    zone = await catalog.find(cloud, Zone, spec.zone, "spec.cloudstack.zone")
    field = "spec.cloudstack.network"
    network = await catalog.find(cloud, Network, spec.network, field, zoneid=zone.id)
    return Location(cloud, zone.id, network)


async def read(where: Location, group: NodeGroup, owner: str, busy: Collection[str]) -> CloudState:
    spec, cloud, network = group.spec.cloudstack, where.cloud, where.network
    assert spec
    state = CloudState(owner, network, await _own_vms(where, group, owner, busy))
    for name in spec.external_nodes:
        for vm in await vms.named(cloud, name, networkid=network.id):
            state.external[name.lower()] = vm
    if spec.ssh and network.behind_nat:
        try:
            field = "spec.cloudstack.ssh.publicIP"
            ip = await catalog.public_ip(cloud, network, spec.ssh.public_ip, field)
            state.wanted_address = PublicAddress(ip.ipaddress, ip.id)
        except ConditionError as problem:
            if type(problem) is not ConditionError:
                raise
            # A new network gets its source NAT address when its first VM starts.
            started = any(vm.state == "Running" for vm in (state.vms | state.external).values())
            if started or spec.ssh.public_ip or problem.reason != "NotFound":
                state.address_problem = problem
    state.address = recorded = group.status.ssh
    if recorded is None or (
        recorded != state.wanted_address
        and await cloud.by_id(PublicIp, recorded.id, listall=True) is None
    ):
        state.address = state.wanted_address
    if state.address:
        state.rules = await read_rules(cloud, network, state.address.id)
        if network.aclid:
            state.acl = await cloud.by_id(AclList, network.aclid, listall=True)
            state.access_list = await cloud.all(AclItem, aclid=network.aclid, listall=True)
    return state


async def _own_vms(
    where: Location, group: NodeGroup, owner: str, busy: Collection[str]
) -> dict[str, Vm]:
    cloud = where.cloud
    members = {each.name: each for each in group.status.members if not each.external}
    # `name` matches only whole names. Not by network: a VM whose deploy failed may have none.
    prefix = template.name_prefix(group)
    found = await cloud.all(Vm, keyword=prefix, zoneid=where.zone_id, details="nics")
    listed = {vm.id for vm in found} | {vm.name for vm in found}
    for member in members.values():
        # Paging can skip a VM while others come and go, so a missing one is asked for again.
        if (member.vm_id or member.name) in listed or member.name in busy:
            continue
        if member.vm_id:
            found += filter(None, [await cloud.by_id(Vm, member.vm_id, details="nics")])
        else:
            found += await vms.named(cloud, member.name, zoneid=where.zone_id)
    by_id = {member.vm_id: member.name for member in members.values()}
    own = {}
    for vm in found:
        tag = vm.tags.get(marks.OWNER)
        awaited = vm.name in members and not members[vm.name].vm_id and tag in (None, owner)
        if vm.destroyed:
            continue
        if vm.id in by_id:
            own[by_id[vm.id]] = vm
        elif awaited or (tag == owner and vm.name not in members):
            own[vm.name] = vm
    return own
