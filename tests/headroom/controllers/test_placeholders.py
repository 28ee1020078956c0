"""With the real controller manager and scheduler."""

import json

import pytest

from elbowroom.api.diskpool import DRIVER, POOL_PARAMETER, PROBE_ANNOTATION
from elbowroom.api.headroom import ALL_HEADROOMS, HEADROOMS, OWNER_LABEL, PROBE_LABEL
from elbowroom.kube import meta
from elbowroom.kube.meta import Object
from elbowroom.kube.objects import storage
from elbowroom.kube.objects.cluster import NAMESPACES, SERVICE_ACCOUNTS
from elbowroom.kube.objects.node import NODES
from elbowroom.kube.objects.pod import ALL_PODS, PODS
from elbowroom.kube.objects.workloads import DEPLOYMENTS, PRIORITY_CLASSES
from elbowroom.kube.resource import Query, Resource
from tests.support.headroom import (
    EXAMPLES,
    ZONE,
    add_machines,
    headroom,
    labelled,
    machine,
    pod,
    ready,
    shows,
)
from tests.support.waiting import eventually

REPLICA_SETS = Resource("apps/v1", "ReplicaSet", "replicasets", Object, namespaced=True)
QUOTAS = Resource("v1", "ResourceQuota", "resourcequotas", Object, namespaced=True)
FREE = "capacity.elbowroom.dev/ssd"


@pytest.fixture(autouse=True)
async def tidy(whole_plane, cluster, start):
    yield
    for operator in cluster.operators:
        operator.kill()
    for query in (ALL_HEADROOMS, Query(DEPLOYMENTS), Query(REPLICA_SETS), ALL_PODS):
        for item in (await cluster.client.list(query)).items:
            await cluster.client.delete(query.resource, item, grace_seconds=0)
    await labelled(cluster, PODS, 0)


async def test_fifteen_nodes_give_fifteen_placeholders_that_go_with_their_headroom(cluster, start):
    operator = await start("--lease-seconds=60")
    await add_machines(cluster, range(1, 16))
    await cluster.kubectl("apply", "-f", EXAMPLES / "headroom-per-node.yaml")
    found = await shows(cluster, "per-node", wanted=15, held=15, pending=0, idle_cores=30)
    for each in await labelled(cluster, PODS, 15):
        assert each.spec.containers[0].resources.requests == {"cpu": "2", "memory": "2Gi"}
        assert each.spec.priority == -1
    status = json.loads((await cluster.elbowroom("status", "-o", "json")).out)
    cpu = {"allocatable": 60000, "requested": 0, "placeholders": 30000}
    assert cpu.items() <= status["compute"]["cpu"].items()
    assert {"wanted": 15, "held": 15, "pending": 0}.items() <= status["headrooms"][0].items()
    assert await operator.metric("elbowroom_headroom_held", headroom="per-node") == 15
    await cluster.client.delete(HEADROOMS, found)
    for resource in (DEPLOYMENTS, PRIORITY_CLASSES, PODS):
        await labelled(cluster, resource, 0)
    assert "forbidden" not in operator.log.read_text()


async def test_a_burst_preempts_and_the_placeholders_come_back_on_a_new_node(cluster, start):
    await start()
    await add_machines(cluster, [1])
    await cluster.create(HEADROOMS, headroom({"replicas": 2}))
    await shows(cluster, held=2)
    for name in "ab":
        await cluster.create(PODS, pod(name))
    for name in "ab":
        await cluster.until(PODS, name, lambda it: it.spec.node_name == "n1", "default")
    found = await shows(cluster, wanted=2, held=0, pending=2)
    assert ready(found).status == "True"
    await cluster.until(HEADROOMS, "spare", lambda it: it.status.hit_rate is not None)

    async def refused_a_second_ago():
        pods = await labelled(cluster, PODS, 2)
        times = [each.last_transition_time for it in pods for each in it.status.conditions]
        return len(times) == 2 and (meta.utc_now() - max(times)).total_seconds() > 1

    await eventually(refused_a_second_ago)
    await add_machines(cluster, [2])
    await shows(cluster, held=2, pending=0)
    assert {each.spec.node_name for each in await labelled(cluster, PODS, 2)} == {"n2"}
    # A placeholder is held once it is bound, and gives its sample only once it runs.
    found = await cluster.until(HEADROOMS, "spare", lambda it: it.status.lead_time_samples)
    assert found.status.lead_time in [f"{each}s" for each in found.status.lead_time_samples]


async def test_placeholders_are_harmless_and_follow_zones_selectors_and_taints(cluster, start):
    restricted = {"pod-security.kubernetes.io/enforce": "restricted"}
    await cluster.client.create(NAMESPACES, {"metadata": {"name": "strict", "labels": restricted}})
    await cluster.until(SERVICE_ACCOUNTS, "default", bool, "strict")
    await cluster.start_operator("--parts=headroom", "--namespace=strict").until_leading()
    taints = [{"key": "gpu", "effect": "NoSchedule"}]
    for number, zone in enumerate(["a", "a", "B_1"], start=1):
        body = machine(number, labels={ZONE: zone, "gpu": "yes"}, taints=taints)
        body["status"]["allocatable"]["example.test/gpu"] = "1"
        await cluster.create(NODES, body)
    await add_machines(cluster, [4], labels={ZONE: "c"})
    body = headroom(
        {"replicas": 2},
        name="a-name-too-long-for-a-label." * 4 + "x",
        requests={"cpu": "500m", "example.test/gpu": 1},
        spreadBy=ZONE,
        nodeSelector={"matchLabels": {"gpu": "yes"}},
        tolerations=[{"key": "gpu", "operator": "Exists"}],
    )
    body["spec"]["placeholder"]["image"] = "example.test/sleep:1"
    made = await cluster.create(HEADROOMS, body)
    found = await shows(cluster, made.name, reason="Holding", wanted=4, held=3, pending=1)
    assert [(x.name, x.held) for x in found.status.domains] == [("B_1", 1), ("a", 2)]
    pods = json.loads((await cluster.kubectl("get", "pods", "-n", "strict", "-o", "json")).out)
    assert {each["spec"].get("nodeName") for each in pods["items"]} == {"n1", "n2", "n3", None}
    for each in pods["items"]:
        spec = each["spec"]
        assert (spec["preemptionPolicy"], spec["terminationGracePeriodSeconds"]) == ("Never", 0)
        assert (spec["containers"][0]["image"], spec.get("volumes")) == (
            "example.test/sleep:1",
            None,
        )
        assert each["metadata"]["annotations"]["cluster-autoscaler.kubernetes.io/safe-to-evict"]


async def test_a_quota_that_refuses_the_pods_is_named(cluster, start):
    await start()
    names = {"name": "none", "namespace": "kube-system"}
    await cluster.create(QUOTAS, {"metadata": names, "spec": {"hard": {"pods": "0"}}})
    await cluster.create(HEADROOMS, headroom({"replicas": 1}))
    assert "quota" in ready(await shows(cluster, reason="PodsRefused", held=0, pending=0)).message


async def publish(cluster, number, gib, annotated=None):
    """A node's disk, as the disks part publishes it."""
    name = f"n{number}"
    capacity = {
        "metadata": {"name": name, "namespace": "default"},
        "storageClassName": "ssd",
        "nodeTopology": {"matchLabels": {"kubernetes.io/hostname": name}},
        "capacity": f"{gib}Gi",
    }
    await cluster.create(storage.STORAGE_CAPACITIES, capacity)
    await add_machines(cluster, [number], annotations={FREE: str((annotated or gib) * 2**30)})


async def add_class(cluster):
    spec = {"storageCapacity": True, "attachRequired": False}
    await cluster.create(storage.CSI_DRIVERS, {"metadata": {"name": DRIVER}, "spec": spec})
    fields = {"provisioner": DRIVER, "parameters": {POOL_PARAMETER: "ssd"}}
    fields |= {"metadata": {"name": "ssd"}, "volumeBindingMode": "WaitForFirstConsumer"}
    await cluster.create(storage.STORAGE_CLASSES, fields)


async def test_a_probe_stays_pending_until_enough_nodes_have_disk(cluster, start):
    await publish(cluster, 1, 200)
    await publish(cluster, 2, 50)
    await start()
    disk = {"pool": "ssd", "size": "100Gi", "nodes": 2}
    await cluster.create(HEADROOMS, headroom({"replicas": 0}, disk=disk))
    await shows(cluster, reason="NoStorageClass")
    await add_class(cluster)
    found = await shows(cluster, reason="Holding", pending=0)
    condition = meta.find_condition(found.status.conditions, "DiskAvailable")
    assert (condition.status, "1 of 2 nodes have 100Gi" in condition.message) == ("False", True)
    [probe] = await labelled(cluster, PODS, 1, PROBE_LABEL)
    [claim] = await labelled(cluster, storage.CLAIMS, 1, PROBE_LABEL)
    assert PROBE_ANNOTATION in claim.metadata.annotations
    assert (claim.requested, claim.selected_node) == (100 * 2**30, "")
    # The scheduler may have looked before the claim was made. A new node makes it look again.
    await publish(cluster, 4, 10)

    async def refused_for_lack_of_disk():
        found = await cluster.kubectl("get", "pod", probe.name, "-n", "kube-system", "-o", "json")
        return "enough free storage" in found.out

    await eventually(refused_for_lack_of_disk)
    await publish(cluster, 3, 100)
    await labelled(cluster, PODS, 0, PROBE_LABEL)
    await labelled(cluster, storage.CLAIMS, 0, PROBE_LABEL)
    await cluster.until(HEADROOMS, "spare", lambda it: it.status.conditions[1].reason == "Enough")


async def test_a_probe_for_which_a_node_was_chosen_is_made_again(cluster, start):
    await start()
    await add_class(cluster)
    await publish(cluster, 1, 200, annotated=50)
    await cluster.create(
        HEADROOMS, headroom({"replicas": 0}, disk={"pool": "ssd", "size": "100Gi"})
    )
    [first] = await labelled(cluster, PODS, 1, PROBE_LABEL)
    await cluster.until(
        storage.CLAIMS, f"{first.name}-disk", lambda x: x.selected_node, "kube-system"
    )
    await cluster.until_gone(PODS, first.name, "kube-system")
    await labelled(cluster, PODS, 1, PROBE_LABEL)


async def test_a_tenants_pod_with_our_label_is_not_held(cluster, start):
    await start()
    [node] = await add_machines(cluster, [1], cpu="8")
    made = await cluster.create(HEADROOMS, headroom({"replicas": 1}))
    await shows(cluster, wanted=1, held=1, operator_namespace="kube-system")
    fake = pod("fake", "1", node.name, image="pause", priorityClassName="elbowroom-headroom-spare")
    fake["metadata"]["labels"] = {OWNER_LABEL: "spare"}
    await cluster.create(PODS, fake)
    # The operator sees the second placeholder after the tenant's pod, in the same watch.
    await cluster.client.patch(HEADROOMS, made, {"spec": {"size": {"replicas": 2}}})
    await shows(cluster, wanted=2, held=2, pending=0)
    await cluster.client.patch(HEADROOMS, made, {"spec": {"size": {"replicas": 0}}})
    await shows(cluster, wanted=0, held=0, pending=0)
    status = json.loads((await cluster.elbowroom("status", "-o", "json")).out)
    assert status["headrooms"][0]["held"] == 0
