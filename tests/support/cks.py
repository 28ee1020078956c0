"""A simulated CloudStack with one CKS cluster."""

import math

import pytest

from elbowroom.cloudstack.cks import requests, strays
from elbowroom.cloudstack.cks.service import CksService
from elbowroom.cloudstack.errors import CloudError
from elbowroom.sandbox.cloud import cks, cks_scaling, seed
from tests.support.cloud import ADDRESS, ANYWHERE, CloudBench

# The simulated management server's address.
SERVER = "203.0.113.1/32"
# What CloudStack 4.23 leaves after a failed scale.
ROLLS_BACK = {"cks_keeps_failed_vms": False, "cks_failed_state": "Running"}


class CksBench(CloudBench):
    """With one cluster, `prod`. CKS's status scanner runs only when a test calls `scan`."""

    def __init__(
        self, kind="isolated", workers=1, external=1, control=1, etcd=0, conserve=True, **settings
    ):
        super().__init__(**{"cks_scan_seconds": math.inf} | settings)
        add = seed.add_tier if kind == "vpc" else seed.add_network
        self.network = add(self.state, "net", "10.1.1.0/24", "" if kind == "shared" else ADDRESS)
        self.network["networkofferingconservemode"] = conserve
        self.cluster = cks.new_cluster(self.state, "prod", self.network, workers, control, etcd)
        for index in range(external):
            cks_scaling.add_external(self.state, self.cluster, [self.spare(f"ext-{index + 1}")])

    def spare(self, name):
        return seed.add_vm(self.state, name, self.network, "cks-ready")

    def names(self, *roles):
        vms = self.state.tables["virtualmachine"]
        return [vms[id]["name"] for id, role in self.cluster["_map"].items() if role in roles]

    def right_forwards(self):
        nodes = self.names("control", "worker") + self.names("external")
        return [*enumerate(nodes, 2222), *enumerate(self.names("etcd"), 50000)]

    def right_firewalls(self, cidr=ANYWHERE):
        if "vpcid" in self.network:
            return []
        end = 2222 + len(self.names("control", "worker"))
        external = range(end, end + len(self.names("external")))
        others = [6443, *range(50000, 50000 + len(self.names("etcd")))]
        singles = [(x, x, cidr) for x in external] + [(x, x, ANYWHERE) for x in others]
        return [(2222, end - 1, cidr), *singles]

    def assert_right(self, cidr=ANYWHERE, forwards=(), firewalls=()):
        assert self.forwards() == sorted([*self.right_forwards(), *forwards])
        assert self.firewalls() == sorted([*self.right_firewalls(cidr), *firewalls])
        assert not self.ip()["tags"]

    def narrow(self, cidr):
        for rule in self.state.where("firewallrule"):
            if 2222 <= rule["startport"] < 2300:
                rule["cidrlist"] = cidr

    def scan(self):
        cks.scan(self.state, self.cluster)
        return self.cluster["state"]

    def assert_sound(self, workers):
        """Running, with a size that matches both its VMs and its Ready nodes."""
        members = self.names("control", "worker", "external")
        assert cks.node_readiness(self.state, self.cluster) == dict.fromkeys(members, True)
        assert len(self.names("worker")) == workers
        assert self.cluster["size"] == len(self.names("worker", "external"))
        assert (self.cluster["state"], self.scan()) == ("Running", "Running")
        alive = {vm["name"] for vm in self.state.where("virtualmachine", state="Running")}
        assert {x for x in alive if x.startswith("prod-node-")} == set(self.names("worker"))

    def service(self, **options):
        async def read_nodes(cloud, cluster):
            return cks.node_readiness(self.state, self.cluster)

        usual = {"read_nodes": read_nodes, "management_cidrs": [SERVER]}
        return CksService(self.cloud, self.cluster["id"], "test", **usual | options)

    async def repair(self, remove_strays=False, **options):
        service = self.service(**options)
        await service.repair()
        await service.recover()
        if remove_strays:
            view = await service.with_nodes(await service.idle_view())
            await strays.remove(service, await strays.plan(service, view))

    async def fail_scale_up(self, more=1):
        """By CKS alone, on an external node's rule or else on the router. Gives the stray VMs."""
        if "vpcid" in self.network or not self.names("external"):
            self.fault("scaleKubernetesCluster", "fail-midway")
        with pytest.raises(CloudError, match="unable to update network rules"):
            await self.stock_scale(self.cluster["size"] + more)
        return self.names("worker")[-more:]

    async def stock_scale(self, size=None, remove=()):
        ids = [self.vm(name)["id"] for name in remove]
        await self.raw("scaleKubernetesCluster", id=self.cluster["id"], size=size, nodeids=ids)

    async def scale(self, workers=None, remove=(), **options):
        await self._run(
            lambda view: (
                requests.scale_without(view, remove) if remove else requests.scale_to(view, workers)
            ),
            options,
        )

    async def add_node(self, name, **options):
        vms = await self.service().find_vms([name])
        await self._run(lambda view: requests.add_nodes(view, vms), options)

    async def remove_node(self, name, **options):
        await self._run(lambda view: requests.remove_nodes(view, [name]), options)

    async def _run(self, ask, options):
        service = self.service(**options)
        view = await service.with_nodes(await service.idle_view())
        if request := ask(view):
            await service.run(await service.plan(view, request))
