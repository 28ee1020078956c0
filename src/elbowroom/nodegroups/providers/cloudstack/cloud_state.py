"""Reads what the cloud holds for one group."""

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
    # By name: the members' VMs, and any others that bear the group's mark.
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


async def locate(cloud: CloudStackClient, spec: CloudStackSpec) -> Location:
    cloud = await catalog.in_project(cloud, spec.project, "spec.cloudstack.project")
    zone = await catalog.find(cloud, Zone, spec.zone, "spec.cloudstack.zone")
    field = "spec.cloudstack.network"
    network = await catalog.find(cloud, Network, spec.network, field, zoneid=zone.id)
    return Location(cloud, zone.id, network)


async def take(site: Location, group: NodeGroup, owner: str, busy: Collection[str]) -> CloudState:
    spec = group.spec.cloudstack
    assert spec
    survey = CloudState(owner, site.network, await _own_vms(site, group, owner, busy))
    for name in spec.external_nodes:
        for vm in await vms.named(site.cloud, name, networkid=site.network.id):
            survey.external[name.lower()] = vm
    if spec.ssh and site.network.behind_nat:
        try:
            field = "spec.cloudstack.ssh.publicIP"
            ip = await catalog.public_ip(site.cloud, site.network, spec.ssh.public_ip, field)
            survey.wanted_address = PublicAddress(ip.ipaddress, ip.id)
        except ConditionError as problem:
            if type(problem) is not ConditionError:
                raise
            # A new network gets its source NAT address when its first VM starts.
            started = any(vm.state == "Running" for vm in (survey.vms | survey.external).values())
            if started or spec.ssh.public_ip or problem.reason != "NotFound":
                survey.address_problem = problem
    survey.address = recorded = group.status.ssh
    if recorded is None or (
        recorded != survey.wanted_address
        and await site.cloud.by_id(PublicIp, recorded.id, listall=True) is None
    ):
        survey.address = survey.wanted_address
    if survey.address:
        survey.rules = await read_rules(site.cloud, site.network, survey.address.id)
        if site.network.aclid:
            survey.acl = await site.cloud.by_id(AclList, site.network.aclid, listall=True)
            survey.access_list = await site.cloud.all(
                AclItem, aclid=site.network.aclid, listall=True
            )
    return survey


async def _own_vms(
    site: Location, group: NodeGroup, owner: str, busy: Collection[str]
) -> dict[str, Vm]:
    cloud = site.cloud
    members = {each.name: each for each in group.status.members if not each.external}
    # `name` matches only whole names. Not by network: a VM whose deploy failed may have none.
    found = await cloud.all(
        Vm, keyword=template.name_prefix(group), zoneid=site.zone_id, details="nics"
    )
    listed = {vm.id for vm in found} | {vm.name for vm in found}
    for member in members.values():
        # Paging can skip a VM while others come and go, so a missing one is asked for again.
        if (member.vm_id or member.name) in listed or member.name in busy:
            continue
        if member.vm_id:
            found += filter(None, [await cloud.by_id(Vm, member.vm_id, details="nics")])
        else:
            found += await vms.named(cloud, member.name, zoneid=site.zone_id)
    by_id = {member.vm_id: member.name for member in members.values()}
    own = {}
    for vm in found:
        mark = vm.tags.get(marks.OWNER)
        awaited = vm.name in members and not members[vm.name].vm_id and mark in (None, owner)
        if vm.destroyed:
            continue
        if vm.id in by_id:
            own[by_id[vm.id]] = vm
        elif awaited or (mark == owner and vm.name not in members):
            own[vm.name] = vm
    return own
