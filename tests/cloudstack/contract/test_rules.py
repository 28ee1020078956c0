"""Forwarding rules, firewall rules, load balancers and access lists."""

import pytest

from elbowroom.cloudstack import catalog, errors
from elbowroom.cloudstack.changes import AddTags, AllowSsh, CreateFirewall, CreateForward, Delete
from elbowroom.cloudstack.objects import AclItem, AclList, Firewall, Forward, PublicIp
from elbowroom.cloudstack.rules import read_rules
from tests.support.cloud import HOME, OFFICE

TAGS = {"elbowroom.dev/contract": "test"}


def forward(ip, network, vm, port):
    return CreateForward(ip_id=ip.id, network_id=network.id, vm_id=vm.id, port=port, tags=TAGS)


def firewall(ip, first, last, *cidrs):
    return CreateFirewall.of(ip.id, range(first, last + 1), cidrs, TAGS)


@pytest.mark.parametrize("where", ["network", "tier"])
async def test_a_forwarding_rule_reads_back_as_it_was_made_and_holds_its_port(target, where):
    vm, network, cloud = await target.vm(where), await target.network(where), target.cloud
    ip = await target.address(network)
    change = forward(ip, network, vm, 2222)
    id = await change.apply(cloud)
    rules = await read_rules(cloud, network, ip.id)
    [rule] = rules.forwards
    assert (rule.id, rule.state, rule.tags, rule.is_ssh) == (id, "Active", TAGS, True)
    assert (rule.networkid, rule.virtualmachinename) == (network.id, vm.name)
    assert change.matches(rule)
    assert rules.firewalls == [], "openfirewall=false was ignored"
    assert id in [x.id for x in await cloud.all(Forward, networkid=network.id, listall=True)]
    with pytest.raises(errors.RuleConflict):
        await change.apply(cloud)

    for _ in range(2):
        await Delete(rule).apply(cloud)
    assert (await read_rules(cloud, network, ip.id)).forwards == []
    await CreateForward.like(rule).apply(cloud)
    assert [change.matches(x) for x in (await read_rules(cloud, network, ip.id)).forwards] == [True]


async def test_firewall_rules_conflict_only_if_ports_overlap_and_a_cidr_is_the_same(target):
    await target.vm()
    network, cloud = await target.network(), target.cloud
    ip = await target.address(network)
    changes = [firewall(ip, 2222, 2224, OFFICE, HOME), firewall(ip, 2224, 2224, "192.0.2.0/25")]
    ids = [await change.apply(cloud) for change in changes]
    with pytest.raises(errors.RuleConflict):
        await firewall(ip, 2224, 2225, HOME).apply(cloud)
    rules = await cloud.all(Firewall, ipaddressid=ip.id, listall=True)
    assert [rule.id for rule in rules] == ids[::-1], "the newest is listed first"
    for change, rule in zip(changes, rules[::-1], strict=True):
        assert (change.matches(rule), rule.tags) == (True, TAGS)
        await Delete(rule).apply(cloud)
    assert await cloud.all(Firewall, ipaddressid=ip.id, listall=True) == []


async def test_a_load_balancer_holds_its_port(target):
    vm, network = await target.vm(), await target.network()
    ip = await target.address(network)
    await target.write(
        "createLoadBalancerRule",
        name=target.new_name(),
        algorithm="roundrobin",
        publicipid=ip.id,
        publicport=2222,
        privateport=80,
        openfirewall=False,
    )
    [rule] = (await read_rules(target.cloud, network, ip.id)).balancers
    assert rule.overlaps(range(2222, 2223))
    with pytest.raises(errors.RuleConflict):
        await forward(ip, network, vm, 2222).apply(target.cloud)


async def test_a_destroyed_vm_keeps_its_forwarding_rule_and_takes_no_new_one(target):
    vm, network = await target.vm(), await target.network()
    ip = await target.address(network)
    await forward(ip, network, vm, 2222).apply(target.cloud)
    await target.write("destroyVirtualMachine", id=vm.id)
    [rule] = (await read_rules(target.cloud, network, ip.id)).forwards
    with pytest.raises(errors.BadParameter):
        await forward(ip, network, vm, 2223).apply(target.cloud)
    await Delete(rule).apply(target.cloud)
    assert (await read_rules(target.cloud, network, ip.id)).forwards == []


async def test_an_isolated_network_has_a_source_nat_address_and_an_address_takes_tags(target):
    await target.vm()
    network, cloud = await target.network(), target.cloud
    assert (await catalog.public_ip(cloud, network, "", "publicIP")).issourcenat
    ip = await target.address(network)
    await AddTags(PublicIp, "PublicIpAddress", ip.id, TAGS).apply(cloud)
    found = await catalog.public_ip(cloud, network, ip.ipaddress, "publicIP")
    assert (found.id, found.issourcenat, found.tags) == (ip.id, False, TAGS)


async def test_a_vpcs_source_nat_address_belongs_to_no_tier(target):
    tier = await target.network("tier")
    addresses = await target.cloud.all(PublicIp, vpcid=tier.vpcid, listall=True)
    assert tier.behind_nat
    assert [each.associatednetworkid for each in addresses if each.issourcenat] == [""]


async def test_a_vpcs_address_serves_the_tier_of_its_rules_and_has_no_firewall(target):
    vm, tier, cloud = await target.vm("tier"), await target.network("tier"), target.cloud
    ip = await target.address(tier)

    async def served():
        return (await cloud.by_id(PublicIp, ip.id, listall=True)).associatednetworkid

    assert await served() == ""
    id = await forward(ip, tier, vm, 2222).apply(cloud)
    assert await served() == tier.id
    with pytest.raises(errors.CloudError):
        await firewall(ip, 2222, 2222, OFFICE).apply(cloud)
    await Delete(Forward(id=id)).apply(cloud)
    assert await served() == ""


async def test_an_access_list_item_keeps_its_reason_and_comes_last(target):
    acl_id, cloud = await target.access_list(await target.network("tier")), target.cloud
    deny = {"action": "Deny", "traffictype": "Ingress", "cidrlist": HOME}
    await target.write("createNetworkACL", aclid=acl_id, protocol="47", number=7, **deny)
    change = AllowSsh(acl_id, OFFICE, "elbowroom.dev/owner=contract/test")
    id = await change.apply(cloud)
    assert (await change.find_effect(cloud)).id == id
    items = await cloud.all(AclItem, aclid=acl_id, listall=True)
    theirs, ours = sorted(items, key=lambda item: item.number)
    assert (theirs.protocol, theirs.tcp, theirs.action) == ("47", False, "Deny")
    assert (ours.number, ours.action, ours.traffictype) == (8, "Allow", "Ingress")
    assert (ours.tcp, ours.ports) == (True, range(22, 23))
    await Delete(ours).apply(cloud)
    assert await change.find_effect(cloud) is None


async def test_only_a_global_access_list_has_no_vpc(target):
    tier = await target.network("tier")
    own = await target.cloud.by_id(AclList, await target.access_list(tier), listall=True)
    [default] = await target.cloud.all(AclList, name="default_allow", listall=True)
    assert (own.vpcid, own.is_global, default.is_global) == (tier.vpcid, False, True)
    assert (await target.cloud.by_id(AclList, tier.aclid, listall=True)).id == tier.aclid
