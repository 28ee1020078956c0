import pytest

from elbowroom.api.podrange import POD_RANGES
from elbowroom.kube import meta
from elbowroom.kube.objects.cluster import CONFIG_MAPS, LEASES
from elbowroom.kube.objects.node import NODES
from tests.support.ranges import (
    add_range,
    blocks_of,
    config_map,
    join,
    manifest,
    node,
    range_state,
    waits,
)
from tests.support.waiting import eventually


async def upstream_lease(cluster, seconds, namespace="kube-system"):
    spec = {"holderIdentity": "rival", "leaseDurationSeconds": seconds}
    spec["renewTime"] = meta.micro_timestamp(meta.utc_now())
    await cluster.create(LEASES, manifest(LEASES, "node-ipam-controller", namespace, spec=spec))


async def test_a_range_can_override_another_allocator(cluster):
    await upstream_lease(cluster, 3600)
    operator = cluster.start_operator()
    made = await add_range(cluster, "r", "10.1.0.0/20 by 24")
    await cluster.create(NODES, node("a"))
    await waits(cluster, "a", "node-ipam-controller is running")
    assert "spec.allowDespite" in (await range_state(cluster, "r", "AnotherAllocator")).message
    assert await operator.metric("elbowroom_pod_range_withheld", range="r") == 1
    await cluster.client.patch(POD_RANGES, made, {"spec": {"allowDespite": ["AnotherAllocator"]}})
    assert await blocks_of(cluster, "a") == ["10.1.0.0/24"]
    await range_state(cluster, "r", "AnotherAllocator", type="Warning")


async def test_allocation_resumes_when_the_other_allocators_lease_runs_out(cluster):
    await cluster.start_operator().until_leading()
    await add_range(cluster, "r", "10.1.0.0/20 by 24")
    await upstream_lease(cluster, 1)
    await range_state(cluster, "r", "AnotherAllocator")
    assert await join(cluster, "a") == ["10.1.0.0/24"]


async def test_a_lease_in_another_namespace_counts_only_with_the_flag(cluster):
    await upstream_lease(cluster, 3600, "default")
    operator = cluster.start_operator()
    await add_range(cluster, "r", "10.1.0.0/20 by 24")
    assert await join(cluster, "a") == ["10.1.0.0/24"]
    await operator.stop()
    cluster.start_operator("--trusted-namespace=cni,default")
    await cluster.create(NODES, node("b"))
    await waits(cluster, "b", "it holds Lease default/node-ipam-controller")


@pytest.mark.parametrize("manager", ["node-ipam-controller", "manager", "elbowroom"])
async def test_another_allocator_is_detected_by_its_block_after_an_api_error(
    cluster, proxy, manager
):
    await cluster.start_operator(kubeconfig=proxy.kubeconfig).until_leading()
    await add_range(cluster, "r", "10.1.0.0/20 by 24", labels={"pool": "ours"})
    await cluster.create(NODES, node("theirs", labels={"pool": "theirs"}))
    await cluster.event("theirs", "CIDRNotAvailable")
    failed = proxy.answer("GET", "/nodes/theirs", 403)
    patch = '-p={"spec":{"podCIDR":"10.9.0.0/24"}}'
    await cluster.kubectl("patch", "node", "theirs", patch, f"--field-manager={manager}")
    state = await range_state(cluster, "r", "AnotherAllocator")
    assert state.message.startswith(f"{manager} gave a node its block")
    assert failed.hits


async def test_flannel_withholds_a_range_until_its_network_covers_it(cluster):
    flannel = config_map(
        "kube-system", "kube-flannel-cfg", {"net-conf.json": '{"Network": "10.244.0.0/16"}'}
    )
    made = await cluster.create(CONFIG_MAPS, flannel)
    cluster.start_operator()
    await add_range(cluster, "inside", "10.244.0.0/24 by 24")
    await add_range(cluster, "outside", "10.1.0.0/24 by 24")
    assert await join(cluster, "a") == ["10.244.0.0/24"]
    await cluster.create(NODES, node("b"))
    await waits(cluster, "b", "10.1.0.0/24 lies outside flannel's network 10.244.0.0/16")
    wider = {"data": {"net-conf.json": '{"Network": "10.0.0.0/8"}'}}
    await cluster.client.patch(CONFIG_MAPS, made, wider)
    assert await blocks_of(cluster, "b") == ["10.1.0.0/24"]


async def test_kube_proxy_gets_a_warning_and_stops_nothing(cluster):
    config = {"config.conf": 'clusterCIDR: 10.244.0.0/16\ndetectLocalMode: ""\n'}
    made = await cluster.create(CONFIG_MAPS, config_map("kube-system", "kube-proxy", config))
    cluster.start_operator()
    await add_range(cluster, "r", "10.1.0.0/20 by 24")
    warning = await range_state(cluster, "r", "KubeProxyNotNodeCIDR", type="Warning")
    assert "detectLocalMode: NodeCIDR" in warning.message
    await cluster.event("r", "KubeProxyNotNodeCIDR")
    assert await join(cluster, "a") == ["10.1.0.0/24"]
    await cluster.client.patch(
        CONFIG_MAPS, made, {"data": {"config.conf": "detectLocalMode: NodeCIDR"}}
    )
    await cluster.until(POD_RANGES, "r", lambda found: len(found.status.conditions) == 1)


@pytest.mark.parametrize("told", [False, True])
async def test_a_server_without_service_cidrs_needs_the_flag(cluster, proxy, told):
    proxy.answer("GET", "/servicecidrs", 404, times=10**6)
    flags = ["--service-cidr=10.96.0.0/24"] if told else []
    cluster.start_operator(*flags, kubeconfig=proxy.kubeconfig)
    await add_range(cluster, "r", "10.96.0.0/23 by 24")
    await cluster.create(NODES, node("a"))
    if told:
        assert await blocks_of(cluster, "a") == ["10.96.1.0/24"]
    else:
        await waits(cluster, "a", "give the operator --service-cidr")


async def test_what_may_not_be_read_is_reported_as_unchecked(cluster, proxy):
    proxy.answer("GET", "/configmaps", 403, times=10**6)
    cluster.start_operator(kubeconfig=proxy.kubeconfig)
    await add_range(cluster, "r", "10.1.0.0/20 by 24")
    warning = await range_state(cluster, "r", "HazardsUnchecked", type="Warning")
    assert "configmaps/kube-proxy" in warning.message
    assert await join(cluster, "a") == ["10.1.0.0/24"]


async def test_a_stray_operator_in_another_namespace_gives_nothing(cluster):
    await cluster.start_operator().until_leading()
    stray = await cluster.start_operator("--namespace=default").until_leading()
    await add_range(cluster, "r", "10.1.0.0/20 by 24")
    for name in "abcdef":
        await join(cluster, name)
    assert await stray.metric("elbowroom_pod_blocks_given_total") == 0


async def test_an_operator_finds_the_older_one_through_a_ranges_status(cluster):
    await cluster.start_operator("--namespace=default").until_leading()
    await add_range(cluster, "r", "10.1.0.0/20 by 24")
    await cluster.until(POD_RANGES, "r", lambda it: it.status.operator_namespace == "default")
    stray = await cluster.start_operator().until_leading()
    await eventually(lambda: stray.logged("hazards changed"))
    assert "Lease default/elbowroom" in stray.logged("hazards changed")[0]["hazards"][0]
    for name in "abc":
        await join(cluster, name)
    assert await stray.metric("elbowroom_pod_blocks_given_total") == 0
