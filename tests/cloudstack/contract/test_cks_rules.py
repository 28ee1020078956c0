"""What CKS does to rules, its own and other people's.

File names are those of CloudStack 4.22.1.0, under plugins/integrations/kubernetes-service.
"""

from elbowroom.cloudstack.changes import CreateFirewall, CreateForward, Delete
from elbowroom.cloudstack.cks.audit import audit
from elbowroom.cloudstack.cks.calls import ADD, REMOVE, SCALE
from elbowroom.cloudstack.objects import ANYWHERE, Forward, one_port
from tests.cloudstack.contract.cks_cluster import firewalls, forwards, new_cluster
from tests.support.cloud import HOME, OFFICE


def forward(view, vm, port, ip=None):
    ip_id = (ip or view.ip).id
    return CreateForward(ip_id=ip_id, network_id=view.network.id, vm_id=vm.id, port=port)


def firewall(view, ports, cidr=HOME):
    return CreateFirewall.of(view.ip.id, ports, [cidr], {})


async def renew_range(cluster, view):
    """Makes the rule of the nodes' range the newest."""
    await Delete(*view.range_firewalls).apply(cluster.cloud)
    await firewall(view, view.node_range, ANYWHERE).apply(cluster.cloud)


async def test_a_scale_revokes_the_oldest_rule_that_looks_like_ssh(target):
    """KubernetesClusterResourceModifierActionWorker.removeSshFirewallRule."""
    cluster, cloud = await new_cluster(target), target.cloud
    view = await cluster.view()
    await forward(view, view.deployed[0], 8022).apply(cloud)
    await firewall(view, one_port(8022)).apply(cloud)
    view = await cluster.call(SCALE, size=2)
    assert firewalls(view) == [(2222, 2224), (6443, 6443), (8022, 8022)]

    # The new range is now newer than the user's rule. Forwards go up to the revoked rule's port.
    assert "unable to update network rules" in (await cluster.failure(SCALE, size=3)).text
    view = await cluster.view()
    assert (firewalls(view), forwards(view)) == ([(2222, 2224), (6443, 6443)], [])


async def test_a_scale_deletes_forwards_on_the_networks_other_addresses(target):
    """KubernetesClusterResourceModifierActionWorker.removePortForwardingRules."""
    cluster, cloud = await new_cluster(target), target.cloud
    view = await cluster.view()
    other = await target.address(view.network)
    for port in (2223, 2300):
        await forward(view, view.deployed[0], port, other).apply(cloud)
    await cluster.call(SCALE, size=2)
    left = await cloud.all(Forward, ipaddressid=other.id, listall=True)
    assert [rule.publicport for rule in left] == [2300]


async def test_a_rule_without_ports_leaves_a_scale_in_the_state_scaling(target):
    """removeSshFirewallRule unboxes the missing ports, and the scale catches no such exception."""
    cluster, cloud = await new_cluster(target), target.cloud
    view = await cluster.view()
    await CreateFirewall(ip_id=view.ip.id, first=None, last=None, cidrs=[HOME]).apply(cloud)
    await renew_range(cluster, view)
    await cluster.failure(SCALE, size=2)
    view = await cluster.view()
    assert (view.cluster.state, view.strays) == ("Scaling", 1)
    service = cluster.service(assume_idle=True)
    await service.repair()
    await service.recover()
    view = await cluster.view()
    assert (view.cluster.state, audit(view).all_faults) == ("Running", [])


async def test_a_node_that_is_removed_loses_all_its_rules(target):
    """KubernetesClusterRemoveWorker.removeNodePortForwardingRules."""
    cluster, cloud = await new_cluster(target), target.cloud
    external = await cluster.add_external()
    view = await cluster.view()
    await forward(view, external, 8022).apply(cloud)
    await firewall(view, one_port(8022)).apply(cloud)
    view = await cluster.call(REMOVE, external)
    assert (len(forwards(view)), firewalls(view)) == (2, [(2222, 2223), (6443, 6443)])


async def test_an_add_that_meets_a_rule_on_its_port_revokes_it_and_reports_success(target):
    """KubernetesClusterAddWorker.revertNetworkRules, AddNodesToKubernetesClusterCmd.execute."""
    cluster = await new_cluster(target)
    await firewall(await cluster.view(), one_port(2224), ANYWHERE).apply(target.cloud)
    view = await cluster.call(ADD, await cluster.vm())
    assert (view.cluster.state, view.cluster.size, view.external) == ("Running", 1, [])
    assert firewalls(view) == [(2222, 2223), (6443, 6443)]


async def test_a_scale_down_needs_ssh_from_the_management_server(target):
    """KubernetesClusterScaleWorker.removeKubernetesClusterNode."""
    cluster = await new_cluster(target, workers=2)
    await cluster.service(source_cidrs=[OFFICE]).repair()
    newest = (await cluster.view()).workers[-1]
    assert "failed to remove Kubernetes node" in (await cluster.failure(SCALE, newest)).text
    view = await cluster.view()
    assert (view.cluster.state, len(view.workers)) == ("Alert", 2)
    await cluster.service(management_cidrs=[ANYWHERE]).recover()
    view = await cluster.scale(1, management_cidrs=[ANYWHERE])
    assert (view.cluster.state, len(view.workers)) == ("Running", 1)
    assert [rule.cidrs for rule in view.range_firewalls] == [{OFFICE}]
