import pytest

from elbowroom.api.clustercidr import ALLOW_DESPITE, CLUSTER_CIDRS, FINALIZER
from elbowroom.kube.objects.cluster import CONFIG_MAPS, CRDS, SERVICE_ACCOUNTS
from elbowroom.kube.objects.node import NODES
from elbowroom.kube.objects.pod import PODS
from tests.support.ranges import (
    CLUSTER_CIDR_CRD,
    add_range,
    blocks_of,
    cluster_cidr,
    config_map,
    control_plane_pod,
    join,
    manifest,
    node,
    waits,
)


@pytest.fixture
async def installed(cluster):
    await cluster.plane.install(cluster.client, [CLUSTER_CIDR_CRD])
    await cluster.start_operator().until_leading()


async def test_finalizers_are_left_to_node_ipam_controller_while_it_runs(cluster, installed):
    await cluster.create(CLUSTER_CIDRS, cluster_cidr("old", 8, ipv4="10.1.0.0/16"))
    await cluster.until(CLUSTER_CIDRS, "old", lambda found: found.metadata.finalizers)
    await cluster.create(SERVICE_ACCOUNTS, manifest(SERVICE_ACCOUNTS, "default", "kube-system"))
    its_pod = await cluster.create(PODS, control_plane_pod("cluster-cidr-controller"))
    await cluster.event("old", "AnotherAllocator")
    await cluster.kubectl("delete", "clustercidr", "old", "--wait=false")
    await cluster.create(CLUSTER_CIDRS, cluster_cidr("new", 8, ipv4="10.2.0.0/16"))
    await cluster.event("old", "Terminating")
    await cluster.event("new", "AnotherAllocator")
    found = {each.name: each.metadata.finalizers for each in await cluster.all(CLUSTER_CIDRS)}
    assert {name: list(each) for name, each in found.items()} == {"old": [FINALIZER], "new": []}
    await cluster.client.delete(PODS, its_pod)
    await cluster.until_gone(CLUSTER_CIDRS, "old")
    assert await join(cluster, "a") == ["10.2.0.0/24"]


async def test_the_kind_may_be_installed_after_the_operator_starts(cluster):
    if crd := await cluster.client.find(CRDS, CLUSTER_CIDR_CRD["metadata"]["name"]):
        await cluster.client.delete(CRDS, crd)
        await cluster.until_gone(CRDS, crd.name)
    await cluster.start_operator().until_leading()
    await cluster.create(NODES, node("a"))
    await waits(cluster, "a", "no range selects this node")
    await cluster.plane.install(cluster.client, [CLUSTER_CIDR_CRD])
    dual = cluster_cidr("dual", 8, ipv4="10.1.0.0/20", ipv6="fd00::/112")
    await cluster.create(CLUSTER_CIDRS, dual)
    assert await blocks_of(cluster, "a") == ["10.1.0.0/24", "fd00::/120"]
    assert (await cluster.client.get(CLUSTER_CIDRS, "dual")).spec == dual["spec"]


async def test_a_cluster_cidr_shares_addresses_with_pod_ranges_and_stays_while_in_use(
    cluster, installed
):
    made = await cluster.create(CLUSTER_CIDRS, cluster_cidr("c", 6, {"a": "b"}, ipv4="10.1.0.0/20"))
    await cluster.until(CLUSTER_CIDRS, "c", lambda found: FINALIZER in found.metadata.finalizers)
    await add_range(cluster, "r", "10.1.0.0/20 by 24")
    assert await join(cluster, "small", labels={"a": "b"}) == ["10.1.0.0/26"]
    assert await join(cluster, "large") == ["10.1.1.0/24"]
    await cluster.client.delete(CLUSTER_CIDRS, made)
    await cluster.event("c", "Terminating", "delete its 1 node")
    await cluster.kubectl("delete", "node", "small")
    await cluster.until_gone(CLUSTER_CIDRS, "c")


async def test_malformed_cluster_cidrs_get_an_event_harm_no_other_and_can_be_deleted(
    cluster, installed
):
    def term(**requirement):
        return {"nodeSelectorTerms": [{"matchExpressions": [{"key": "a", **requirement}]}]}

    fine = {"perNodeHostBits": 8, "ipv4": "10.0.0.0/24"}
    faults = [
        (None, "perNodeHostBits"),
        ("text", "spec: Expected object"),
        ({"perNodeHostBits": 8}, "needs ipv4, ipv6 or both"),
        (fine | {"perNodeHostBits": "8"}, "spec.perNodeHostBits: Expected int"),
        (fine | {"perNodeHostBits": 3}, "spec.perNodeHostBits: 3"),
        (fine | {"perNodeHostBits": 9}, "spec.perNodeHostBits: 9"),
        (fine | {"ipv4": "10.0.0.0/40"}, "spec.ipv4"),
        (fine | {"ipv6": "10.0.0.0/8"}, "wrong family"),
        (fine | {"nodeSelector": term(operator="In")}, "needs values"),
        (fine | {"nodeSelector": term(operator="Gt", values=["x"])}, "one whole number"),
    ]
    for number, (spec, cause) in enumerate(faults):
        names = {"name": f"bad-{number}", "finalizers": [FINALIZER]}
        await cluster.create(CLUSTER_CIDRS, {"metadata": names, "spec": spec})
        await cluster.event(names["name"], "InvalidSpec", cause)
    await cluster.create(CLUSTER_CIDRS, cluster_cidr("good", 8, ipv4="10.1.0.0/20"))
    assert await join(cluster, "a") == ["10.1.0.0/24"]
    for each in await cluster.all(CLUSTER_CIDRS):
        if each.name != "good":
            await cluster.client.delete(CLUSTER_CIDRS, each)
            await cluster.until_gone(CLUSTER_CIDRS, each.name)


async def test_several_terms_get_a_warning(cluster, installed):
    await cluster.create(
        CLUSTER_CIDRS, cluster_cidr("c", 8, {"a": "1"}, {"b": "2"}, ipv4="10.1.0.0/20")
    )
    assert (await cluster.event("c", "SeveralSelectorTerms")).type == "Warning"


async def test_an_annotation_overrides_a_hazard(cluster, installed):
    flannel = {"net-conf.json": '{"Network": "10.244.0.0/16"}'}
    await cluster.create(CONFIG_MAPS, config_map("kube-system", "canal-config", flannel))
    made = await cluster.create(CLUSTER_CIDRS, cluster_cidr("c", 8, ipv4="10.1.0.0/20"))
    await cluster.event("c", "OutsideFlannelNetwork", ALLOW_DESPITE)
    await cluster.create(NODES, node("a"))
    await waits(cluster, "a", "outside flannel's network")
    patch = {"metadata": {"annotations": {ALLOW_DESPITE: "OutsideFlannelNetwork"}}}
    await cluster.client.patch(CLUSTER_CIDRS, made, patch)
    assert await blocks_of(cluster, "a") == ["10.1.0.0/24"]
