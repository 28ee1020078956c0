from pathlib import Path

import pytest

from elbowroom.api.podrange import POD_RANGES
from elbowroom.kube.objects.cluster import LEASES
from elbowroom.kube.objects.node import NODES
from tests.support.commands import assert_could_not_run
from tests.support.ranges import add_range, blocks_of, join, node, range_shows, waits
from tests.support.waiting import eventually

RBAC = Path(__file__).parents[2] / "examples" / "operator-rbac.yaml"


async def test_it_is_ready_only_once_its_caches_are_loaded(cluster, proxy):
    slow = proxy.hold("GET", "/nodes")
    operator = cluster.start_operator(kubeconfig=proxy.kubeconfig)
    await eventually(lambda: slow.hits)
    assert await operator.get("/healthz") == (200, "ok\n")
    status, text = await operator.get("/readyz")
    assert (status, "nodes" in text) == (503, True)
    slow.lift()
    await operator.until_ready()


async def test_sigterm_stops_it_cleanly_and_a_standby_takes_over(cluster):
    leader = await cluster.start_operator("--lease-seconds=3600").until_leading()
    standby = await cluster.start_operator().until_ready()
    assert await standby.metric("elbowroom_leader") == 0
    assert await leader.stop() == 0
    await standby.until_leading()
    assert all({"time", "level", "message"} <= line.keys() for line in leader.logged())
    assert leader.logged()[-1]["message"] == "stopped"


@pytest.mark.e2e
async def test_it_outlives_an_outage_longer_than_its_lease(cluster):
    operator = await cluster.start_operator("--lease-seconds=3").until_leading()
    await add_range(cluster, "r", "10.1.0.0/20 by 24")
    await join(cluster, "a")
    server = cluster.plane.processes["kube-apiserver"]
    server.kill()
    await eventually(lambda: operator.logged("no longer leading"))
    server.start()
    await cluster.plane.until_serving(cluster.client)
    assert await join(cluster, "b") == ["10.1.1.0/24"]
    assert operator.exit_code is None
    token = cluster.plane.kubeconfig.read_text().split("token: ")[1].split()[0]
    assert token not in operator.log.read_text()


async def test_it_stops_while_the_api_server_is_away(cluster, proxy):
    operator = await cluster.start_operator(kubeconfig=proxy.kubeconfig).until_leading()
    silence = proxy.hold(".*", "", times=10**6)
    await eventually(lambda: silence.hits)
    assert await operator.stop() == 0


async def test_the_example_role_is_enough(cluster):
    assert (await cluster.kubectl("apply", "-f", RBAC)).code == 0
    kubeconfig = await cluster.kubeconfig_of("elbowroom")
    operator = cluster.start_operator("--parts=addresses", kubeconfig=kubeconfig)
    await cluster.create(NODES, node("a"))
    await waits(cluster, "a", "add a PodRange")
    await add_range(cluster, "r", "10.1.0.0/20 by 24")
    await blocks_of(cluster, "a")
    await range_shows(cluster, "r", nodes=1, free=15)
    assert len((await cluster.client.get(POD_RANGES, "r")).status.conditions) == 1
    assert await operator.stop() == 0
    assert not (await cluster.client.get(LEASES, "elbowroom", "kube-system")).spec.holder_identity
    assert "forbidden" not in operator.log.read_text()


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--parts=adresses", "'adresses'"),
        ("--listen=9251", "HOST:PORT"),
        ("--namespace=a/b", "not a valid name"),
        ("--service-cidr=10.96.0.0", "not a CIDR"),
        ("--context=other", "no context 'other'"),
    ],
)
async def test_a_bad_flag_is_named(cluster, flag, cause):
    assert_could_not_run(await cluster.elbowroom("operator", flag), cause)


async def test_a_port_in_use_is_named(cluster):
    result = await cluster.elbowroom("operator", f"--listen=127.0.0.1:{cluster.plane.port}")
    assert_could_not_run(result, "cannot listen", "in use")
