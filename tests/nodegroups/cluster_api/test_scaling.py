"""Groups on Cluster API grow and shrink, under an operator that has only the example's rights."""

import pytest

from elbowroom.api.nodegroup import NODE_GROUPS
from elbowroom.api.podrange import POD_RANGES
from elbowroom.kube.objects.node import NODES
from elbowroom.kube.objects.pod import PODS
from elbowroom.kube.objects.templates import DEPLOYMENTS
from tests.nodegroups.cluster_api.site import DISKS
from tests.support import disks, workloads
from tests.support.cluster_api import cluster_class, kinds, rig
from tests.support.cluster_api.infrastructure import NO_CAPACITY
from tests.support.cluster_api.real import ONLY_WITH_PEERS
from tests.support.headroom import pod
from tests.support.moves import at_each_new_write
from tests.support.ranges import pod_range
from tests.support.waiting import eventually

pytestmark = pytest.mark.e2e

SLOW_TO_SHRINK = {"max": 5, "settleSeconds": 3600}


async def test_growth_from_zero_for_a_claim_up_to_the_address_wall(cluster, site, capi):
    await site.start_operators()
    await cluster.create(POD_RANGES, pod_range("two", "10.64.0.0/23 by 24"))
    await capi.add(disks={"ssd": "1Gi"})
    await capi.group(scaling=SLOW_TO_SHRINK, nodeTemplate=DISKS)
    await disks.submit(cluster, "large", "2Gi")
    await cluster.event("large", "GrowthBlocked", "the wall is local disk")
    assert not await capi.machines()
    await cluster.client.delete(PODS, await cluster.client.get(PODS, "large", "default"))

    await disks.submit(cluster, "db", "600Mi")
    assert [await disks.node_running(cluster, "db")] == await site.rests_at(capi, 1)
    # Each needs a node of its own for its claim, and the range has a podCIDR for one.
    await disks.submit(cluster, "second", "600Mi")
    await disks.submit(cluster, "third", "600Mi")
    await site.groups.says("OutOfAddresses", "add a PodRange", type="CanGrow")
    await site.rests_at(capi, 2)
    await cluster.create(POD_RANGES, pod_range("more", "10.65.0.0/16 by 24"))
    homes = {await disks.node_running(cluster, name) for name in ("db", "second", "third")}
    assert sorted(homes) == await site.rests_at(capi, 3) == sorted(capi.infrastructure.created)


@ONLY_WITH_PEERS
async def test_a_group_of_unknown_size_names_the_annotation_and_then_grows(cluster, site, capi):
    await site.start_operators()
    await site.groups.give_addresses()
    await capi.add(capacity=False)
    await capi.group(scaling=SLOW_TO_SHRINK)
    await cluster.create(PODS, pod("web"))
    prefix = "capacity.cluster-autoscaler.kubernetes.io"
    await site.groups.says("UnknownNodeSize", f"{prefix}/cpu", type="Warning")
    assert not await capi.machines()
    size = {f"{prefix}/cpu": "4", f"{prefix}/memory": "16Gi"}
    await capi.change(rig.MD, {"metadata": {"annotations": size}})
    assert [await disks.node_running(cluster, "web")] == await site.rests_at(capi, 1)


@pytest.mark.parametrize("fault", ["fail", pytest.param("no-node", marks=ONLY_WITH_PEERS)])
async def test_pods_get_a_node_from_another_group_when_machines_never_come(
    cluster, site, capi, fault
):
    await site.start_operators()
    await site.groups.give_addresses()
    capi.infrastructure.faults["small"] = fault
    # It wastes least, so it is tried first.
    await capi.add("small", cpu="2", memory="8Gi")
    await capi.add()
    impatient = capi.reference("small") | {"joinTimeoutSeconds": 5}
    await capi.group("bad", clusterAPI=impatient, scaling=SLOW_TO_SHRINK)
    await capi.group(scaling=SLOW_TO_SHRINK)
    for name in ("bad", "w"):
        await site.groups.says("NoWall", name=name, type="CanGrow")
    await cluster.create(PODS, pod("web", "1"))
    await cluster.event("bad", "NeverJoined", NO_CAPACITY if fault == "fail" else "")
    assert [await disks.node_running(cluster, "web")] == await site.rests_at(capi, 1)
    await site.groups.change("bad", scaling={"settleSeconds": 1})
    await site.rests_at(capi, 0, "bad", "small")


@ONLY_WITH_PEERS
async def test_consolidation_removes_the_node_that_it_emptied(cluster, site, capi):
    await site.start_operators()
    await site.groups.give_addresses()
    await capi.add(replicas=2)
    await capi.group(replicas=2, scaling=SLOW_TO_SHRINK)
    await site.rests_at(capi, 2)
    # Unless it is told otherwise, a MachineSet removes the first by name.
    kept, emptied = (x.node_name for x in sorted(await capi.machines(), key=lambda x: x.name))
    await site.groups.run_pod("anchor", kept)
    await cluster.kubectl("cordon", kept)
    web = workloads.deployment(1, "web", cpu="1", terminationGracePeriodSeconds=0)
    web["metadata"]["namespace"] = "default"
    await cluster.create(DEPLOYMENTS, web)
    await eventually(lambda: emptied in site.homes().values())
    await cluster.kubectl("uncordon", kept)
    await site.groups.change(scaling={"settleSeconds": 1, "consolidation": {}})
    assert await site.rests_at(capi, 1) == [kept]
    await eventually(lambda: [*site.homes().values()] == [kept, kept])
    assert capi.infrastructure.destroyed == [emptied]


async def grows_and_removes_the_marked_node(cluster, site, capi, before_shrinking=lambda: None):
    await site.groups.give_addresses()
    await capi.add()
    await capi.group(scaling=SLOW_TO_SHRINK)
    pods = [await cluster.create(PODS, pod(f"big-{number}", "3")) for number in range(2)]
    homes = {await disks.node_running(cluster, each.name): each for each in pods}
    assert await site.rests_at(capi, 2) == sorted(homes)
    kept, emptied = (x.node_name for x in sorted(await capi.machines(), key=lambda x: x.name))
    before_shrinking()
    await cluster.client.delete(PODS, homes[emptied])
    await site.groups.change(scaling={"settleSeconds": 1})
    assert await site.rests_at(capi, 1) == [kept]
    assert (len(capi.infrastructure.created), capi.infrastructure.destroyed) == (2, [emptied])
    assert not (await cluster.client.get(NODES, kept)).spec.unschedulable
    assert site.homes() == {homes[kept].name: kept}

    await cluster.client.delete(NODE_GROUPS, await cluster.client.get(NODE_GROUPS, "w"))
    await cluster.until_gone(NODE_GROUPS, "w")
    [machine] = await capi.machines()
    assert not machine.terminating
    assert not [key for key in machine.metadata.annotations if "elbowroom" in key]


@ONLY_WITH_PEERS
async def test_a_kill_after_each_write_adds_and_removes_the_same_nodes(cluster, site, capi, proxy):
    await site.start_operators(proxy)
    killed_at = at_each_new_write(proxy, site.restart_nodes_part, f"^/apis/{kinds.GROUP}/|/nodes/")
    await grows_and_removes_the_marked_node(cluster, site, capi, killed_at.clear)
    assert kinds.DELETE_MACHINE in str(killed_at) and "/scale" in str(killed_at)


@ONLY_WITH_PEERS
async def test_a_kill_between_the_mark_and_the_scale_leaves_no_mark(cluster, site, capi, proxy):
    await site.start_operators(proxy)
    await site.groups.give_addresses()
    await capi.add(replicas=2)
    await capi.group(replicas=2)
    names = await site.rests_at(capi, 2)
    lost = proxy.lose_request("PATCH|PUT", "/scale", times=float("inf"))
    await site.groups.change(replicas=1)
    await eventually(lambda: lost.hits)
    site.kill_operators()
    assert [x for x in await capi.machines() if kinds.DELETE_MACHINE in x.metadata.annotations]
    lost.lift()
    await site.groups.change(replicas=2)
    site.restart_operators()
    assert await site.rests_at(capi, 2) == names
    for name in names:
        await cluster.until(NODES, name, lambda node: not node.spec.unschedulable)


@ONLY_WITH_PEERS
async def test_a_cluster_that_serves_only_v1beta1(cluster, site, capi, proxy):
    rig.serve_only_v1beta1(proxy)
    await site.start_operators(proxy)
    await grows_and_removes_the_marked_node(cluster, site, capi)
    assert len(proxy.sent("PATCH|PUT", "/v1beta1/.*/scale")) >= 2


@ONLY_WITH_PEERS
async def test_a_cluster_class_that_sets_replicas_gets_no_fight(site, capi, proxy):
    await site.start_operators(proxy)
    await site.groups.give_addresses()
    async with cluster_class.generating(capi, replicas=1):
        await capi.group(replicas=2)
        await site.groups.says("ReplicasSetByTopology", "spec.topology")
        assert not proxy.sent("PATCH|PUT", "/scale")
        await cluster_class.set_replicas(capi, None)
        await site.rests_at(capi, 2)
