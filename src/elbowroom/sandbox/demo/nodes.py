"""CKS loses SSH in a scale-up and is repaired. Then a NodeGroup scales without losing SSH."""

from datetime import timedelta

from elbowroom.api.nodegroup import NODE_GROUPS, NodeGroup
from elbowroom.api.podrange import POD_RANGES
from elbowroom.cloudstack import catalog, errors
from elbowroom.cloudstack.cks.calls import SCALE, CksCall
from elbowroom.cloudstack.client import CloudStackClient
from elbowroom.cloudstack.objects import Firewall, Forward, KubernetesCluster, Vm
from elbowroom.kube import meta
from elbowroom.kube.objects.node import NODES
from elbowroom.nodegroups import node_commands
from elbowroom.sandbox.cloud.launch import GROUP_SETTINGS
from elbowroom.sandbox.demo import database
from elbowroom.sandbox.demo.objects import manifest
from elbowroom.sandbox.demo.stage import Stage

_CKS_ADDRESS, _GROUP_ADDRESS = "203.0.113.10", "203.0.113.7"
_SETTINGS = {
    **GROUP_SETTINGS,
    "ssh": {"publicIP": _GROUP_ADDRESS, "sourceCIDRs": ["198.51.100.0/24"]},
    "externalNodes": ["gpu-box"],
}
_GROUP = manifest(NODE_GROUPS, "workers", {"replicas": 2, "cloudstack": _SETTINGS})
_RANGE = manifest(POD_RANGES, "cloud-pods", {"ipv4": {"cidr": "10.64.0.0/16", "nodeMaskSize": 24}})

# For each open port: the VM that it reaches, and the ids of its forward and firewall rules.
_SshPorts = dict[int, tuple[str, str, str]]


async def play(stage: Stage) -> None:
    async with stage.cloud() as cloud:
        await _cks_breaks(stage, cloud)
        await _cks_is_repaired(stage, cloud)
        await _group_scales(stage, cloud)
    await database.play(stage)


async def _cks_breaks(stage: Stage, cloud: CloudStackClient) -> None:
    stage.step("A CKS cluster with an external node is scaled up, and loses SSH (simulated cloud)")
    await stage.elbowroom("cks", "audit", "prod")
    cluster = await catalog.find(cloud, KubernetesCluster, "prod", "cluster")
    stage.echo("cs", "scaleKubernetesCluster", f"id={cluster.id}", "size=3")
    failure = ""
    try:
        await CksCall(SCALE, cluster, size=3).apply(cloud)
    except errors.CloudError as error:
        failure = error.text
    stage.check("unable to update network rules" in failure, f"CKS fails: {failure}")
    left = await _ssh_ports(cloud, _CKS_ADDRESS)
    stage.check(list(left) == [2224], "only the external node still has SSH")
    shown = await stage.elbowroom("cks", "audit", "prod", exits=1)
    stage.check(shown.count("not forwarded") == 3, "audit names the lost ports, and exits 1")
    stage.check("is Alert" in shown, "the cluster is in Alert, with a VM that CKS does not count")


async def _cks_is_repaired(stage: Stage, cloud: CloudStackClient) -> None:
    stage.step("Repair restores SSH and the state Running, and the same scale-up then succeeds")
    shown = await stage.elbowroom("cks", "repair", "prod", "--yes")
    stage.check(
        sorted(await _ssh_ports(cloud, _CKS_ADDRESS)) == [*range(2222, 2226)], "SSH is back"
    )
    stage.check("is Running" in shown, "the cluster is Running again")
    await stage.elbowroom("cks", "scale", "prod", "--workers", "2")
    ports = await _ssh_ports(cloud, _CKS_ADDRESS)
    roles = [ports[port][0].split("-")[1] for port in sorted(ports)]
    text = "2222 to 2225 reach the VMs that CKS deployed, and 2226 the external node"
    stage.check(roles == ["control", "node", "node", "node", "gpu"], text)


async def _group_scales(stage: Stage, cloud: CloudStackClient) -> None:
    stage.step("A NodeGroup deploys two nodes beside an external one")
    await stage.apply(_RANGE, _GROUP)
    await _settled(stage, 2)
    before = await _ssh_ports(cloud, _GROUP_ADDRESS)
    stage.check(len(before) == 3, "each of the three has a port")
    stage.echo("elbowroom", "nodes", "join-command", "gpu-box")
    # Not through the stage, which would print the token.
    line = await node_commands.join_command(stage.client, "gpu-box", timedelta(minutes=1))
    await cloud.read("simulateShell", name="gpu-box", line=line)
    joined = await stage.until("gpu-box to join", lambda: stage.client.find(NODES, "gpu-box"))
    stage.check(joined, "its owner runs the printed command, and gpu-box joins")

    stage.step("It scales up and down, and no other node's rule is touched")
    await stage.kubectl("scale", "nodegroup", "workers", "--replicas=5")
    group = await _settled(stage, 5)
    grown = await _ssh_ports(cloud, _GROUP_ADDRESS)
    stage.check(len(grown) == 6 and before.items() <= grown.items(), "three ports were added")
    await stage.elbowroom("nodes", "mark", "gpu-box", exits=2)
    first = group.status.members[1].name
    await stage.elbowroom("nodes", "mark", first)
    await stage.kubectl("scale", "nodegroup", "workers", "--replicas=1")
    await _settled(stage, 1)
    after = await _ssh_ports(cloud, _GROUP_ADDRESS)
    names = {port[0] for port in after.values()}
    stage.check(len(after) == 2 and after.items() <= grown.items(), "two nodes keep their rules")
    stage.check("gpu-box" in names and first not in names, f"{first} went, and gpu-box stayed")
    stage.check(len(await cloud.all(Vm, keyword="workers-")) == 1, "no VM is left over")
    await stage.kubectl("get", "nodegroups")
    await stage.elbowroom("ssh", "gpu-box", "--print")


async def _settled(stage: Stage, replicas: int) -> NodeGroup:
    async def settled() -> NodeGroup | None:
        group = await stage.client.get(NODE_GROUPS, "workers")
        ready = meta.find_condition(group.status.conditions, "Ready")
        counts = {group.status.replicas, group.status.ready_replicas}
        return group if ready and ready.status == "True" and counts == {replicas} else None

    return await stage.until(f"the group to have {replicas} Ready nodes", settled)


async def _ssh_ports(cloud: CloudStackClient, address: str) -> _SshPorts:
    firewalls = [rule for rule in await cloud.all(Firewall) if rule.ipaddress == address]
    return {
        forward.publicport: (forward.virtualmachinename, forward.id, firewall.id)
        for forward in await cloud.all(Forward)
        for firewall in firewalls
        if forward.ipaddress == address and forward.publicport in firewall.ports
    }
