import base64

import aiohttp
import pytest

from elbowroom.kube.meta import Object
from elbowroom.kube.objects.pod import PODS
from elbowroom.kube.objects.storage import CLAIMS
from elbowroom.kube.resource import Resource
from elbowroom.sandbox import control_plane
from elbowroom.sandbox.processes import free_port
from elbowroom.storage.scheduler.webhook import MARK
from tests.support import disks
from tests.support.disks import add_machine, node_running, submit
from tests.support.waiting import eventually

WEBHOOKS = Resource(
    "admissionregistration.k8s.io/v1",
    "MutatingWebhookConfiguration",
    "mutatingwebhookconfigurations",
    Object,
)
pytestmark = pytest.mark.usefixtures("ssd")


async def call(operator, verb, pod, nodes):
    body = {"Pod": pod, "Nodes": None, "NodeNames": nodes}
    async with aiohttp.request("POST", f"{operator.url}/scheduler/{verb}", json=body) as response:
        assert response.status == 200
        return await response.json()


async def scores(operator, pod, nodes):
    return [each["Score"] for each in await call(operator, "prioritize", pod, nodes)]


async def pod_with_claims(cluster, operator, name, nodes, *sizes):
    """A pod that is never created, once the operator knows its claims."""
    claims = [f"{name}-{index}" for index in range(len(sizes))]
    for each, size in zip(claims, sizes, strict=True):
        await cluster.create(CLAIMS, disks.claim(each, size))

    async def known():
        return any(await scores(operator, disks.pod(name, claims[-1]), nodes))

    await eventually(known)
    return disks.pod(name, *claims)


@pytest.fixture
def scheduler(whole_plane):
    yield whole_plane.start_scheduler
    whole_plane.start_scheduler()


@pytest.mark.parametrize(
    ("scoring", "expected"), [("spread", [0, 2, 6, 10]), ("pack", [0, 10, 3, 1])]
)
async def test_filter_on_the_sum_and_score_by_free_space(cluster, scoring, expected):
    leader = await cluster.start_operator(
        "--parts=disks", f"--disk-scoring={scoring}"
    ).until_leading()
    standby = await cluster.start_operator("--parts=disks").until_ready()
    nodes = [await add_machine(cluster, ssd=size) for size in (3, 4, 100, 5000)]
    pod = await pod_with_claims(cluster, standby, "p", nodes, "2Gi", "2Gi")
    for operator in (leader, standby):
        reply = await call(operator, "filter", pod, [*nodes, "diskless"])
        assert reply["NodeNames"] == nodes[1:]
        assert reply["FailedAndUnresolvableNodes"] == dict.fromkeys(
            [nodes[0], "diskless"], "no room for 4Gi in pool ssd"
        )
        assert await scores(operator, pod, nodes) == expected
    await cluster.create(CLAIMS, disks.claim("tuned", "1Gi", volumeAttributesClassName="gold"))
    await cluster.event("tuned", "ProvisioningFailed")
    reply = await call(leader, "filter", disks.pod("q", "p-0", "tuned"), nodes)
    [why] = set(reply["FailedAndUnresolvableNodes"].values())
    assert (reply["NodeNames"], "VolumeAttributesClass gold" in why) == ([], True)
    assert (await call(leader, "filter", disks.pod("plain"), ["diskless"]))["NodeNames"] == [
        "diskless"
    ]
    assert await scores(leader, disks.pod("plain"), nodes) == []
    leader.kill()
    assert await scores(standby, pod, nodes) == []
    assert (await call(standby, "filter", pod, nodes))["NodeNames"] == nodes


async def test_pods_that_have_passed_count_until_their_node_is_known(cluster, operator):
    nodes = [await add_machine(cluster, ssd=size) for size in (5, 4)]
    pods = [await pod_with_claims(cluster, operator, name, nodes, "3Gi") for name in "abcd"]
    offered = [(await call(operator, "filter", pod, nodes))["NodeNames"] for pod in pods]
    assert offered == [nodes, nodes[:1], nodes[1:], []]

    async def expired():
        return (await call(operator, "filter", pods[-1], nodes))["NodeNames"]

    await eventually(expired)


async def test_whole_nodes_come_back_as_nodes_and_nonsense_is_a_bad_request(cluster, operator):
    node = await add_machine(cluster, ssd=4)
    pod = await pod_with_claims(cluster, operator, "p", [node], "1Gi")
    items = [{"metadata": {"name": name}, "spec": {"unknown": 1}} for name in (node, "other")]
    url = f"{operator.url}/scheduler/filter"
    async with aiohttp.request(
        "POST", url, json={"Pod": pod, "Nodes": {"items": items}}
    ) as response:
        assert (await response.json())["Nodes"]["items"] == items[:1]
    for body in (b"", b"[]", b'{"Pod": 1}'):
        async with aiohttp.request("POST", url, data=body) as response:
            assert response.status == 400


async def test_only_marked_pods_reach_it_and_all_are_scheduled_while_it_is_down(cluster, scheduler):
    plane, port = cluster.plane, free_port()
    (cluster.folder / "tls.crt").write_bytes(plane.serving.certificate.read_bytes())
    (cluster.folder / "tls.key").write_bytes(plane.serving.key.read_bytes())
    flags = (
        "--parts=disks",
        f"--webhook-listen=127.0.0.1:{port}",
        f"--webhook-cert-dir={cluster.folder}",
    )
    operator = await cluster.start_operator(*flags).until_leading()
    scheduler([control_plane.extender(operator.url) | {"managedResources": [{"name": MARK}]}])
    authority = base64.b64encode(plane.authority.pair.certificate.read_bytes()).decode()
    hook = {
        "name": "pods.elbowroom.dev",
        "clientConfig": {"url": f"https://127.0.0.1:{port}/webhook/pods", "caBundle": authority},
        "rules": [
            {
                "apiGroups": [""],
                "apiVersions": ["v1"],
                "operations": ["CREATE"],
                "resources": ["pods"],
            }
        ],
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "failurePolicy": "Ignore",
    }
    await cluster.create(WEBHOOKS, {"metadata": {"name": "elbowroom"}, "webhooks": [hook]})
    await add_machine(cluster, cpu="64", ssd=3)
    fitting = await add_machine(cluster, ssd=8)

    plain = await cluster.create(PODS, disks.pod("plain"))
    await node_running(cluster, "plain")
    assert MARK not in plain.spec.containers[0].resources.requests
    assert await operator.metric("elbowroom_disk_extender_pods_total") == 0
    marked = await submit(cluster, "marked", "2Gi", "2Gi", cpu="1")
    assert marked.spec.containers[0].resources.requests == {"cpu": "1", MARK: "0"}
    assert await node_running(cluster, "marked") == fitting
    assert await operator.metric("elbowroom_disk_extender_pods_total") >= 1

    # Another operator provisions, and nothing answers at the extender's or the webhook's address.
    await operator.stop()
    scheduler([control_plane.extender(operator.url)])
    cluster.start_operator("--parts=disks")
    await submit(cluster, "unmarked", "2Gi", "2Gi")
    assert await node_running(cluster, "unmarked") == fitting
