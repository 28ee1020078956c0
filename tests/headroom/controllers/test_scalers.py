from elbowroom.api.scaler import SCALERS
from elbowroom.kube.meta import Json, Object
from elbowroom.kube.objects.node import NODES
from elbowroom.kube.objects.workloads import DEPLOYMENTS
from elbowroom.kube.resource import Resource
from tests.support.headroom import add_machines, ready, shows, workload
from tests.support.ranges import manifest

EACH_NODE = {"linear": {"nodesPerReplica": 1}}


class Widget(Object):
    spec: Json = {}


WIDGETS = Resource("example.test/v1", "Widget", "widgetry", Widget, namespaced=True)
WIDGET_CRD = {
    "metadata": {"name": "widgetry.example.test"},
    "spec": {
        "group": "example.test",
        "scope": "Namespaced",
        "names": {"kind": "Widget", "plural": "widgetry"},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "subresources": {
                    "scale": {
                        "specReplicasPath": ".spec.size",
                        "statusReplicasPath": ".status.size",
                    }
                },
                "schema": {
                    "openAPIV3Schema": {
                        "type": "object",
                        "x-kubernetes-preserve-unknown-fields": True,
                    }
                },
            }
        ],
    },
}


async def add_scaler(cluster, name, size=EACH_NODE, kind="Deployment", target="dns", **spec):
    spec |= {"target": {"kind": kind, "name": target}, "size": size}
    return await cluster.create(SCALERS, manifest(SCALERS, name, "default", spec=spec))


async def says(cluster, name, reason, **figures):
    return ready(await shows(cluster, name, SCALERS, "default", reason, **figures)).message


async def scaled(cluster, replicas):
    return await cluster.until(
        DEPLOYMENTS, "dns", lambda x: x.spec["replicas"] == replicas, "default"
    )


async def test_a_scaler_follows_the_schedulable_nodes_and_puts_an_edit_back(cluster, start):
    operator = await start()
    await add_scaler(cluster, "s", nodeSelector={"matchLabels": {"pool": "a"}})
    assert "no Deployment dns" in await says(cluster, "s", "TargetNotFound")
    await cluster.create(DEPLOYMENTS, workload("dns", replicas=9))
    await scaled(cluster, 1)
    nodes = await add_machines(cluster, [1, 2, 3], labels={"pool": "a"}, cpu="1500m")
    await add_machines(cluster, [4], labels={"pool": "a"}, ready=False)
    await add_machines(cluster, [5])
    await says(cluster, "s", "Scaled", wanted=3, nodes=3, cores=5)
    await cluster.client.patch(NODES, nodes[0], {"spec": {"unschedulable": True}})
    await cluster.client.patch(DEPLOYMENTS, await scaled(cluster, 2), {"spec": {"replicas": 7}})
    await scaled(cluster, 2)
    await cluster.event("s", "Scaled", "from 7 to 2")
    assert await operator.metric("elbowroom_scaler_wanted", scaler="s") == 2
    assert "forbidden" not in operator.log.read_text()


async def test_of_two_scalers_the_older_wins_and_a_ladder_can_reach_zero(cluster, start):
    await start()
    await cluster.create(DEPLOYMENTS, workload("dns"))
    first = await add_scaler(cluster, "a", {"ladder": {"nodesToReplicas": [[0, 4]]}})
    await add_scaler(cluster, "b", {"ladder": {"nodesToReplicas": [[0, 0], [9, 1]]}})
    assert "ProportionalScaler a has the same target" in await says(cluster, "b", "TargetTaken")
    await scaled(cluster, 4)
    await cluster.client.delete(SCALERS, first)
    await scaled(cluster, 0)


async def test_a_settling_time_delays_only_the_fall(cluster, start):
    await start()
    await cluster.create(DEPLOYMENTS, workload("dns"))
    await add_scaler(cluster, "s", settlingTime="1h")
    nodes = await add_machines(cluster, [1, 2, 3])
    await scaled(cluster, 3)
    await cluster.client.delete(NODES, nodes[0])
    await says(cluster, "s", "Scaled", wanted=3, nodes=2)


async def test_any_kind_with_a_scale_subresource_is_found(cluster, start):
    await cluster.plane.install(cluster.client, [WIDGET_CRD])
    await cluster.create(WIDGETS, manifest(WIDGETS, "w", "default", spec={"size": 1}))
    await add_machines(cluster, [1, 2])
    await add_scaler(cluster, "widget", kind="Widget", target="w")
    await add_scaler(cluster, "daemons", kind="DaemonSet")
    await add_scaler(cluster, "bad", nodeSelector={"matchLabels": {"not a key": "x"}})
    limited = await start()
    assert "widgetry/scale" in await says(cluster, "widget", "Refused")
    assert "spec.target.kind" in await says(cluster, "daemons", "NotScalable")
    assert "spec.nodeSelector" in await says(cluster, "bad", "InvalidSpec")
    limited.kill()
    cluster.start_operator("--parts=headroom")
    await cluster.until(WIDGETS, "w", lambda it: it.spec["size"] == 2, "default")
