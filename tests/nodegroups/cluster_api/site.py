"""Operators with the example rights, a group on Cluster API, and a database that keeps writing."""

from elbowroom.api.nodegroup import NODE_GROUPS
from elbowroom.kube import yamltext
from elbowroom.sandbox.disks import pools
from tests.nodegroups.volumes.conftest import APART, RIGHTS, Database
from tests.support.cluster_api import kinds
from tests.support.groups import Groups
from tests.support.waiting import eventually

DISKS = {"disks": [{"pool": "ssd", "size": "1Gi"}]}


class Site(Database):
    def __init__(self, cluster, machines):
        super().__init__(cluster, Groups(cluster), machines)
        self.groups.seconds = 90

    async def start_operators(self, proxy=None, rights_here=True):
        """With `proxy`, the nodes part reaches this cluster through it."""
        cluster = self.cluster
        await pools.ensure_pool(cluster.client, "ssd")
        here = RIGHTS.with_name("cluster-api-rbac.yaml")
        assert (await cluster.kubectl("apply", "-f", RIGHTS, "-f", here)).code == 0
        if not rights_here:
            assert (await cluster.kubectl("delete", "-f", here)).code == 0
        self._kubeconfig = await cluster.kubeconfig_of("elbowroom")
        if proxy:
            [config] = yamltext.load_all(self._kubeconfig.read_text())
            cluster.plane.write_kubeconfig(self._kubeconfig, config["users"][0]["user"], proxy.port)
        self.restart_operators()

    def restart_nodes_part(self):
        self.cluster.operators[-1].kill()
        self.cluster.start_operator(
            "--no-leader-elect", "--parts=nodes", kubeconfig=self._kubeconfig, waits=self.waits
        )

    async def with_database(self, capi, nodes, replicas, policy="Move", **spec):
        """Return the names of the nodes, once each Machine has its hook."""
        await self.groups.give_addresses()
        await capi.add(replicas=nodes, disks={"ssd": "1Gi"})
        await capi.group(replicas=nodes, localVolumes=policy, nodeTemplate=DISKS, **spec)
        names = await self.rests_at(capi, nodes)
        await self.machines.database(replicas=replicas, affinity=APART)
        await eventually(lambda: len(self.homes()) == replicas)
        return names

    async def rests_at(self, capi, count, name="w", deployment="md-0", without=()):
        """Wait until all agree on so many nodes, each with a hook and no mark. Return them."""

        async def holds():
            machines = await capi.running(count, deployment, without)
            group = await self.cluster.client.get(NODE_GROUPS, name)
            notes = [each.metadata.annotations for each in machines.values()]
            return (
                {each.name for each in group.status.members} == machines.keys()
                and group.status.replicas == group.status.ready_replicas == count
                and (await capi.deployment(deployment)).spec["replicas"] == count
                and all(f"{kinds.PRE_DRAIN}/elbowroom" in each for each in notes)
                and not any(kinds.DELETE_MACHINE in each for each in notes)
                and [sorted(machines)]
            )

        [names] = await eventually(holds, f"{name} to rest at {count} nodes", capi.seconds)
        return names
