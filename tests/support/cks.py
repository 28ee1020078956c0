"""A simulated CloudStack with one CKS cluster."""

from elbowroom.cloudstack.cks import requests
from elbowroom.cloudstack.cks.service import Service
from elbowroom.sandbox.cloud import cks, seed
from tests.support.cloud import ADDRESS, ANYWHERE, Bench


class CksBench(Bench):
    """With one cluster, `prod`."""

    def __init__(self, kind="isolated", workers=1, external=1, control=1, etcd=0, **settings):
        super().__init__(**settings)
        add = seed.add_tier if kind == "vpc" else seed.add_network
        self.network = add(self.state, "net", "10.1.1.0/24", "" if kind == "shared" else ADDRESS)
        self.cluster = cks.new_cluster(self.state, "prod", self.network, workers, control, etcd)
        for index in range(external):
            cks.add_external(self.state, self.cluster, [self.spare(f"ext-{index + 1}")])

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

    def service(self, **options):
        return Service(self.cloud, self.cluster["id"], "test", **options)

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
        view = await service.settled_view()
        if request := ask(view):
            await service.run(service.plan(view, request))
