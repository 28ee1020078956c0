"""An operator on the stand-in. The management cluster is this one, reached through the proxy."""

import pytest

from elbowroom.api.nodegroup import NODE_GROUPS
from elbowroom.kube import yamltext
from elbowroom.kube.objects.secret import SECRETS
from elbowroom.kube.objects.storage import PERSISTENT_VOLUMES
from elbowroom.nodegroups.providers.clusterapi.objects import HELD, HOOK
from tests.support.cluster_api import kinds
from tests.support.cluster_api.fixtures import capi, core, core_api
from tests.support.cluster_api.kinds import MACHINES
from tests.support.groups import Groups

__all__ = ["capi", "core", "core_api"]

FOREVER = float("inf")


@pytest.fixture
async def groups(cluster, capi):
    capi.infrastructure.assigns_pod_cidrs = True
    await capi.add(replicas=1)
    await cluster.start_operator("--parts=nodes", "--no-leader-elect").until_ready()
    return Groups(cluster)


async def wake(cluster, name="w"):
    """End the reconciler's back-off."""
    group = await cluster.client.get(NODE_GROUPS, name)
    patch = {"metadata": {"annotations": {"woken": group.metadata.resource_version}}}
    await cluster.client.patch(NODE_GROUPS, group, patch)


async def test_each_fault_of_the_management_cluster_is_named(cluster, capi, groups, proxy):
    async def says(reason, *texts):
        await wake(cluster)
        seen.append(await groups.says(reason, *texts))

    async def give(value):
        body = {"metadata": {"name": "far", "namespace": "kube-system"}}
        await cluster.client.apply(SECRETS, body | {"stringData": {"value": value}})

    seen, good = [], proxy.kubeconfig.read_text()
    token = yamltext.load_all(good)[0]["users"][0]["user"]["token"]
    await capi.group(clusterAPI=capi.reference() | {"kubeconfigSecret": "far"}, replicas=1)
    await says("NoCredentials", "there is no Secret kube-system/far")
    await give(good.replace(token, f"'{token}"))
    await says("NoCredentials", "is not one YAML or JSON document")
    await give(good.replace(token, "expired"))
    await says("BadCredentials", "Secret far")
    await give(good)
    for fault, texts in (
        (lambda: proxy.answer("GET", "/apis/", 404, times=FOREVER), ["ClusterAPINotInstalled"]),
        (lambda: proxy.answer("GET", "/machines\\b", 403, times=FOREVER), ["Forbidden", "grant"]),
        (lambda: proxy.answer("GET", "", 503, times=FOREVER), ["ManagementClusterUnreachable"]),
    ):
        injected = fault()
        await says(*texts)
        injected.lift()
    assert [group.status.replicas for group in seen] == [None] * 6
    await says("Ready", "1 node")

    refusal = proxy.answer("PATCH", "/scale", 403, times=FOREVER)
    await groups.change(replicas=2)
    await says("Forbidden", "grant that to the user of the kubeconfig in Secret far")
    assert seen[-1].status.setback.reason == "Forbidden"
    refusal.lift()

    outage = proxy.answer("GET", "", 503, times=FOREVER)
    await cluster.client.delete(NODE_GROUPS, seen[-1])
    await says("ManagementClusterUnreachable", "the deletion waits to remove the hooks")
    outage.lift()
    await wake(cluster)
    await cluster.until_gone(NODE_GROUPS, "w")
    assert not [each for each in await capi.machines() if HOOK in each.metadata.annotations]
    assert token not in f"{seen} {cluster.operators[0].logged()}"


async def test_a_second_group_waits_and_takes_over_a_held_machine(cluster, capi, groups):
    await capi.group()
    [node] = await capi.running(1)
    machine = await capi.machine_of(node)
    await capi.until(MACHINES, machine.name, lambda x: x.metadata.annotations.get(HOOK) == "w")
    await capi.group("a", scaling={"max": 3})
    second = await groups.says("AlreadyManaged", "NodeGroup w", name="a")
    assert (second.spec.replicas, second.status.replicas) == (None, None)

    term = {"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}
    spec = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"]}
    spec["local"] = {"path": "/data"}
    spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [{"matchExpressions": [term]}]}}
    await cluster.create(PERSISTENT_VOLUMES, {"metadata": {"name": "data"}, "spec": spec})
    await cluster.client.delete(MACHINES, machine)
    await wake(cluster)
    await groups.says("LocalVolumes", f"{node} holds local volumes (data)")

    await cluster.client.delete(NODE_GROUPS, await cluster.client.get(NODE_GROUPS, "w"))
    await groups.says("Changing", "NodeGroup a has yet to take them over")
    await wake(cluster, "a")
    await cluster.until_gone(NODE_GROUPS, "w")
    notes = (await capi.machine_of(node)).metadata.annotations
    assert notes[HOOK] == "a" and notes[HELD].startswith("NodeGroup a holds the deletion")
    assert not capi.infrastructure.destroyed

    await cluster.client.delete(NODE_GROUPS, await cluster.client.get(NODE_GROUPS, "a"))
    await cluster.until_gone(MACHINES, machine.name, kinds.NAMESPACE)
    assert capi.infrastructure.destroyed == [node]
