"""A CKS cluster that a contract test makes for itself, and deletes afterwards."""

import asyncio

import pytest

from elbowroom.cloudstack import errors
from elbowroom.cloudstack.changes import Delete
from elbowroom.cloudstack.cks import kubernetes, requests, strays
from elbowroom.cloudstack.cks.calls import ADD, SCALE, START, CksCall
from elbowroom.cloudstack.cks.service import CksService
from elbowroom.cloudstack.cks.view import is_busy, read_cluster
from elbowroom.cloudstack.objects import (
    ANYWHERE,
    SSH_PORT,
    Firewall,
    Forward,
    KubernetesCluster,
    ServiceOffering,
)
from elbowroom.sandbox.cloud import cks

WHERE = ["cks_network", "cks_tier"]


async def new_cluster(target, where="cks_network", workers=1):
    cloud, wanted = target.cloud, target.setting("kubernetes_version")
    network = await target.network(where)
    reply = await cloud.read("listKubernetesSupportedVersions", zoneid=target.zone.id)
    known = reply.get("kubernetessupportedversion", [])
    versions = [x["id"] for x in known if wanted in (x["id"], x["name"], x["semanticversion"])]
    assert versions, f"there is no Kubernetes version {wanted}"
    # CKS deletes rules across its network, so one that has any is not ours to use.
    for kind in (Forward, Firewall):
        taken = await cloud.all(kind, networkid=network.id, listall=True)
        assert not taken, f"{where} must have no rules, and {network.name} has {taken[0]}"
    offering = await target.find(ServiceOffering, "cks_service_offering")
    name = target.new_name()
    target.afterwards(_delete, target, name, network)
    id = await target.write(
        "createKubernetesCluster",
        name=name,
        description="A contract test of Elbowroom",
        zoneid=target.zone.id,
        kubernetesversionid=versions[0],
        serviceofferingid=offering.id,
        networkid=network.id,
        size=workers,
        projectid=cloud.project_id,
    )
    return CksCluster(target, id, where)


async def _delete(target, name, network):
    cloud = target.cloud
    for cluster in await cloud.all(KubernetesCluster, name=name, listall=True):
        if is_busy(cluster):
            await CksService(cloud, cluster.id, "test", assume_idle=True, **_open(network)).repair()
            await CksCall(START, cluster).apply(cloud)
        # The network had no rules before. CKS crashes on some, and leaves those of external nodes.
        await _delete_rules(cloud, Firewall, network)
        await target.write("deleteKubernetesCluster", id=cluster.id)
    await _delete_rules(cloud, Forward, network)


async def _delete_rules(cloud, kind, network):
    for rule in await cloud.all(kind, networkid=network.id, listall=True):
        await Delete(rule).apply(cloud)


def _open(network):
    return {"source_cidrs": [] if network.vpcid else [ANYWHERE]}


class CksCluster:
    def __init__(self, target, id, where):
        self.target, self.cloud, self.id, self._where = target, target.cloud, id, where

    def service(self, **options):
        return CksService(self.cloud, self.id, "test", read_nodes=self._read_nodes, **options)

    async def _read_nodes(self, cloud, cluster):
        if self.target.is_real:
            return await kubernetes.read_nodes(cloud, cluster)
        state = self.target.simulator("").state
        return cks.node_readiness(state, state.tables["kubernetescluster"][self.id])

    async def view(self):
        return await self.service().view()

    async def view_with_nodes(self):
        view = await self.service().with_nodes(await self.view())
        if view.nodes is None:
            pytest.skip(f"the rest needs the cluster's Kubernetes API: {view.nodes_error}")
        return view

    async def until_state(self, state):
        while (await read_cluster(self.cloud, self.id)).state != state:
            await asyncio.sleep(0.2 if self.target.is_real else 0)

    async def call(self, command, *vms, size=None):
        """CKS's own command, with no check or repair around it."""
        cluster = await read_cluster(self.cloud, self.id)
        await CksCall(command, cluster, size, [vm.id for vm in vms]).apply(self.cloud)
        return await self.view()

    async def failure(self, command, *vms, size=None):
        with pytest.raises(errors.CloudError) as caught:
            await self.call(command, *vms, size=size)
        assert caught.value.code == 530
        return caught.value

    async def vm(self, template="cks_template", **more):
        offering = await self.target.find(ServiceOffering, "cks_service_offering")
        return await self.target.vm(self._where, template, serviceofferingid=offering.id, **more)

    async def add_external(self, vm=None):
        vm = vm or await self.vm()
        self.target.afterwards(self._drop_external, vm)
        await self.call(ADD, vm)
        return vm

    async def _drop_external(self, vm):
        """So that the VM is destroyed while it is no member."""
        service = self.service(assume_idle=True, **_open((await self.service().view()).network))
        await service.repair()
        if (await service.view()).find(vm.id):
            await self.target.write("removeNodesFromKubernetesCluster", id=self.id, nodeids=vm.id)

    async def conflict(self):
        """A scale-up that fails on an external node's rule. Gives the view that it leaves."""
        size = (await read_cluster(self.cloud, self.id)).size + 1
        assert "unable to update network rules" in (await self.failure(SCALE, size=size)).text
        return await self.view()

    async def run(self, request, *arguments, **options):
        """One of `requests`, as the commands run it."""
        service = self.service(**options)
        view = await service.with_nodes(await service.view())
        await service.run(await service.plan(view, request(view, *arguments)))
        return await self.view()

    async def scale(self, workers, **options):
        return await self.run(requests.scale_to, workers, **options)

    async def remove_strays(self):
        service = self.service()
        await strays.remove(service, await strays.plan(service, await self.view_with_nodes()))
        return await self.view()


def forwards(view, to_port=SSH_PORT):
    rules = [rule for rule in view.rules.forwards if rule.privateport == to_port]
    return sorted((rule.publicport, rule.virtualmachineid) for rule in rules)


def firewalls(view):
    return sorted((rule.startport, rule.endport) for rule in view.rules.firewalls if rule.ports)
