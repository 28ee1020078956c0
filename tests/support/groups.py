"""NodeGroups on a real control plane, with the simulated cloud in the test's own process."""

import contextlib

from elbowroom.api.diskpool import ALL_DISK_POOLS
from elbowroom.api.nodegroup import ALL_NODE_GROUPS, NODE_GROUPS
from elbowroom.api.podrange import POD_RANGES
from elbowroom.kube import meta, tasks
from elbowroom.kube.objects.node import ALL_NODES, NODES
from elbowroom.kube.objects.pod import ALL_PODS, PODS
from elbowroom.kube.objects.secret import SECRETS
from elbowroom.kube.objects.storage import PERSISTENT_VOLUMES
from elbowroom.kube.resource import Query
from elbowroom.sandbox.cloud import launch, seed
from elbowroom.sandbox.cloud.boot import Booter
from tests.support.cloud import KEY, SECRET, CloudBench
from tests.support.fleet import manifest


@contextlib.asynccontextmanager
async def cloud_for(cluster):
    plane = cluster.plane
    cluster.wipe_afterwards(
        ALL_NODE_GROUPS, ALL_NODES, ALL_PODS, ALL_DISK_POOLS, Query(SECRETS, "kube-system")
    )
    async with CloudBench(seed.populate).served() as bench:
        await launch.prepare(plane, cluster.client, bench.url, KEY, SECRET)
        booter = Booter(bench.state, cluster.client, plane.port, plane.authority.pair.certificate)
        async with tasks.background(booter.run()):
            yield bench


class Groups:
    def __init__(self, cluster, seconds=60):
        self.seconds = seconds
        self.cluster = cluster
        self.client = cluster.client

    async def give_addresses(self):
        spec = {"ipv4": {"cidr": "10.64.0.0/16", "nodeMaskSize": 24}}
        await self.cluster.create(POD_RANGES, {"metadata": {"name": "all"}, "spec": spec})

    async def add(self, *arguments, **options):
        return await self.client.create(NODE_GROUPS, manifest(*arguments, **options))

    async def change(self, name="w", **spec):
        group = await self.client.get(NODE_GROUPS, name)
        return await self.client.patch(NODE_GROUPS, group, {"spec": spec})

    async def says(self, reason, *texts, name="w", type="Ready"):
        def holds(group):
            found = meta.find_condition(group.status.conditions, type)
            current = found and found.observed_generation == group.metadata.generation
            return current and found.reason == reason and all(x in found.message for x in texts)

        return await self.cluster.until(NODE_GROUPS, name, holds, seconds=self.seconds)

    async def ready(self, name="w"):
        """The names of its own nodes, oldest first."""
        group = await self.says("Ready", name=name)
        return [member.name for member in group.status.members if not member.external]

    async def scale(self, replicas, name="w"):
        await self.change(name, replicas=replicas)
        return await self.ready(name)

    async def annotate(self, node, key):
        result = await self.cluster.kubectl("annotate", "node", node, f"elbowroom.dev/{key}=true")
        assert result.code == 0, result

    async def node_names(self):
        return {node.name for node in await self.cluster.all(NODES)}

    async def tokens(self):
        secrets = await self.cluster.all(SECRETS, "kube-system")
        return [each for each in secrets if each.name.startswith("bootstrap-token-")]

    async def run_pod(self, name, node, cpu="100m", **metadata):
        container = {"name": "c", "image": "none", "resources": {"requests": {"cpu": cpu}}}
        spec = {"nodeSelector": {"kubernetes.io/hostname": node}, "containers": [container]}
        names = {"name": name, "namespace": "default", **metadata}
        await self.client.create(PODS, {"metadata": names, "spec": spec})
        await self.cluster.until(PODS, name, lambda x: x.status.phase == "Running", "default")

    async def pin_volume(self, name, node, key="topology.lvm.elbowroom.dev/node", source=None):
        term = {"matchExpressions": [{"key": key, "operator": "In", "values": [node]}]}
        spec = {
            "capacity": {"storage": "1Gi"},
            "accessModes": ["ReadWriteOnce"],
            "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
            **(source or {"csi": {"driver": "some.driver", "volumeHandle": name}}),
        }
        body = {"metadata": {"name": name}, "spec": spec}
        return await self.cluster.create(PERSISTENT_VOLUMES, body)


async def force_reconcile(groups, name="w"):
    """Makes the operator look at the cloud now."""
    group = await groups.client.get(NODE_GROUPS, name)
    patch = {"metadata": {"annotations": {"looked": group.metadata.resource_version}}}
    await groups.client.patch(NODE_GROUPS, group, patch)
