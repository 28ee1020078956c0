"""The annotation that keeps the cluster-autoscaler from draining a node with local volumes."""

from elbowroom.api.nodegroup import DESTROY_LOCAL_VOLUMES, NODE_GROUPS
from elbowroom.autoscaling.externalgrpc.protection import KEPT_FOR_VOLUMES, VolumeProtection
from elbowroom.autoscaling.model.annotations import SCALE_DOWN_DISABLED
from elbowroom.kube import tasks
from elbowroom.kube.cache import Caches
from elbowroom.kube.objects.node import NODES
from elbowroom.kube.objects.storage import PERSISTENT_VOLUMES
from tests.autoscaling.controllers.test_autoscaler import set_status
from tests.support import fleet
from tests.support.groups import Groups

OURS, THEIRS = (
    {SCALE_DOWN_DISABLED: "true", KEPT_FOR_VOLUMES: "true"},
    {SCALE_DOWN_DISABLED: "true"},
)


async def test_nodes_with_volumes_are_annotated_and_a_users_annotation_stays(cluster):
    async def shows(name, annotations):
        await cluster.until(NODES, name, lambda node: node.metadata.annotations == annotations)

    groups, caches = Groups(cluster), Caches(cluster.client)
    before = {"theirs": THEIRS, "a": {}, "b": {}, "c": {}, "outside": {}, "stale": OURS}
    for name, annotations in before.items():
        await cluster.create(NODES, {"metadata": {"name": name, "annotations": annotations}})
    spec = {"scaling": {"max": 5, "by": "ClusterAutoscaler"}}
    group = await cluster.create(NODE_GROUPS, fleet.manifest("w", 4, spec))
    members = [{"name": name, "phase": "Joined"} for name in ("theirs", "a", "b", "c")]
    await set_status(cluster, NODE_GROUPS, group, members=members)
    protection = VolumeProtection(caches)
    async with tasks.background(caches.run()):
        await caches.until_loaded()
        async with tasks.background(protection.run(cluster.client)):
            await shows("stale", {})
            volumes = {x: await groups.pin_volume(x, x) for x in ("outside", "theirs", *"abc")}
            for name in "abc":
                await shows(name, OURS)
            await shows("outside", {})

            for name in ("theirs", "a"):
                patch = {"metadata": {"finalizers": None}}
                await cluster.client.patch(PERSISTENT_VOLUMES, volumes[name], patch)
                await cluster.client.delete(PERSISTENT_VOLUMES, volumes[name])
            await shows("a", {})
            await groups.annotate("b", "destroy-local-volumes")
            await shows("b", {DESTROY_LOCAL_VOLUMES: "true"})
            await groups.change(scaling={"by": "Elbowroom"})
            await shows("c", {})
            await shows("theirs", THEIRS)
