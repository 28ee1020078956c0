"""The operator's main job. The cluster is a control plane on loopback, and no guest joins it."""

import asyncio

import pytest

from elbowroom.api.diskpool import ALL_DISK_POOLS
from elbowroom.api.nodegroup import ALL_NODE_GROUPS, NODE_GROUPS
from elbowroom.cloudstack import marks, vms
from elbowroom.cloudstack.changes import Delete
from elbowroom.cloudstack.objects import AclItem, CloudVolume, DiskOffering, Vm
from elbowroom.cloudstack.rules import read_rules
from elbowroom.kube import tasks
from elbowroom.kube.objects.node import ALL_NODES, NODES
from elbowroom.kube.objects.secret import SECRETS
from elbowroom.kube.resource import Query
from elbowroom.sandbox.cloud import launch
from tests.cloudstack.contract.guests import Guests
from tests.support.cloud import OFFICE
from tests.support.groups import Groups


class Story:
    """One NodeGroup, with a public address of its own."""

    def __init__(self, target, cluster, network, ip):
        self.target, self.cloud, self.network, self.ip = target, target.cloud, network, ip
        self.name = target.new_name()
        self.groups = Groups(cluster, seconds=target.patience_seconds)

    async def vms(self):
        found = await self.cloud.all(Vm, keyword=f"{self.name}-")
        return {vm.name: vm for vm in found if not vm.destroyed}

    async def acl_items(self):
        if not self.network.aclid:
            return []
        items = await self.cloud.all(AclItem, aclid=self.network.aclid, listall=True)
        return [item for item in items if item.reason.endswith(f"/{self.name}")]

    async def ports(self):
        """The port of each node, after checking that it is tagged and open to the source alone."""
        rules = await read_rules(self.cloud, self.network, self.ip.id)
        ports = {rule.virtualmachinename: rule.publicport for rule in rules.forwards}
        for rule in (*rules.forwards, *rules.firewalls):
            assert rule.tags[marks.OWNER].endswith(f"/{self.name}")
            assert ports[rule.tags[marks.NODE]] == rule.ports.start
        if self.network.vpcid:
            assert [item.cidrlist for item in await self.acl_items()] == [OFFICE]
        else:
            opened = sorted((rule.startport, rule.cidrlist) for rule in rules.firewalls)
            assert opened == [(port, OFFICE) for port in sorted(ports.values())]
        return ports

    async def remove_what_is_left(self):
        for vm in (await self.vms()).values():
            await vms.destroy(self.cloud, vm.id)
        for item in await self.acl_items():
            await Delete(item).apply(self.cloud)


async def store_credentials(target, cluster):
    account = target.account
    await launch.prepare(cluster.plane, cluster.client, account.url, account.key, account.secret)
    secret = await cluster.client.get(SECRETS, launch.SECRET_NAME, "kube-system")
    await cluster.client.patch(SECRETS, secret, {"stringData": {"ca.crt": account.authority}})
    cluster.wipe_afterwards(
        ALL_NODE_GROUPS, ALL_NODES, ALL_DISK_POOLS, Query(SECRETS, "kube-system")
    )


@pytest.mark.e2e
@pytest.mark.parametrize("where", ["network", "tier"])
async def test_a_group_grows_rolls_shrinks_and_goes(target, whole_plane, cluster, where):
    external, network = await target.vm(where), await target.network(where)
    offering = await target.find(DiskOffering, "disk_offering")
    story = Story(target, cluster, network, await target.address(network))
    groups, name = story.groups, story.name
    target.afterwards(story.remove_what_is_left)
    await store_credentials(target, cluster)
    await groups.give_addresses()
    operator = cluster.start_operator("--parts=addresses,nodes")
    guests = Guests(target, cluster, f"{name}-")

    async def deploys():
        return await operator.metric(
            "elbowroom_cloudstack_calls_total", command="deployVirtualMachine"
        )

    async with tasks.background(guests.run()):
        size = f"{offering.disksize or 1}Gi"
        disks = [{"pool": "ssd", "size": size, "diskOffering": offering.name}]
        await groups.add(
            name,
            replicas=0,
            spec={"deletionPolicy": "Delete", "nodeTemplate": {"disks": disks}},
            zone=target.setting("zone"),
            network=target.setting(where),
            project=target.cloud.project_id,
            template=target.setting("template"),
            serviceOffering=target.setting("service_offering"),
            ssh={"publicIP": story.ip.ipaddress, "sourceCIDRs": [OFFICE]},
            joinTimeoutSeconds=3600,
        )
        assert await groups.ready(name) == []

        first = await groups.scale(3, name)
        found = await story.vms()
        assert (sorted(found), await deploys()) == (sorted(first), 3)
        for vm in found.values():
            assert (vm.tags[marks.OWNER].endswith(f"/{name}"), vm.tags[marks.JOINED]) == (
                True,
                "true",
            )
            node = await cluster.client.get(NODES, vm.name)
            assert node.spec.provider_id == f"external-cloudstack://{vm.id}"
        ports = await story.ports()
        assert (sorted(ports), sorted(ports.values())) == (sorted(first), [2222, 2223, 2224])
        first_disks = await asyncio.gather(
            *(
                story.cloud.all(CloudVolume, virtualmachineid=x.id, type="DATADISK")
                for x in found.values()
            )
        )

        await groups.change(name, cloudstack={"externalNodes": [external.name]})
        await groups.ready(name)
        assert await story.ports() == ports | {external.name: 2225}
        guests.type(external, (await cluster.elbowroom("nodes", "join-command", external.name)).out)
        await cluster.until(NODES, external.name, lambda node: node.ready)

        await groups.change(name, nodeTemplate={"labels": {"generation": "2"}})
        second = await groups.ready(name)
        assert (len(second), set(first) & set(second), await deploys()) == (3, set(), 6)
        assert sorted(await story.vms()) == sorted(second)
        ports = await story.ports()
        assert (ports.keys(), ports[external.name]) == ({*second, external.name}, 2225)
        for [disk] in first_disks:
            left = await story.cloud.by_id(CloudVolume, disk.id)
            assert left is None or left.destroyed

        [last] = await groups.scale(1, name)
        assert await story.ports() == {each: ports[each] for each in (last, external.name)}
        assert await groups.node_names() == {last, external.name}

        await cluster.client.delete(NODE_GROUPS, await cluster.client.get(NODE_GROUPS, name))
        await cluster.until_gone(NODE_GROUPS, name, seconds=target.patience_seconds)
    rules = await read_rules(story.cloud, network, story.ip.id)
    assert (await story.vms(), await story.acl_items()) == ({}, [])
    assert (rules.forwards, rules.firewalls, await deploys()) == ([], [], 6)
    assert (await story.cloud.by_id(Vm, external.id)).state == "Running"
    assert operator.logged("step failed") == []
