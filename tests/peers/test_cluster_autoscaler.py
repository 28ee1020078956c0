"""The real cluster-autoscaler, 1.34.4 or newer, over mutual TLS and on the simulated cloud."""

import contextlib
import re

import pytest

from elbowroom.api.common import GROUP
from elbowroom.api.headroom import HEADROOMS
from elbowroom.api.nodestorage import NODE_STORAGES
from elbowroom.api.podrange import POD_RANGES
from elbowroom.kube import yamltext
from elbowroom.kube.objects.cluster import LEASES
from elbowroom.kube.objects.node import NODES
from elbowroom.kube.objects.pod import PODS
from elbowroom.kube.objects.storage import CLAIMS
from elbowroom.kube.resource import Query
from elbowroom.sandbox.pki import Authority
from elbowroom.sandbox.processes import Process, free_port
from tests.autoscaling.test_autoscaling import has, install, scaled
from tests.nodegroups.conftest import cloud
from tests.storage.conftest import ssd
from tests.support import disks, peers
from tests.support.groups import Groups
from tests.support.headroom import headroom, pod
from tests.support.ranges import pod_range
from tests.support.snapshots import thing
from tests.support.waiting import eventually

__all__ = ["cloud", "ssd"]

PEER = "cluster-autoscaler"
pytestmark = [pytest.mark.e2e, pytest.mark.peer(PEER), pytest.mark.timeout(600)]

EVICTABLE = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}
# It copies a node only once that has been Ready for a minute.
LONG_READY = {"type": "Ready", "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z"}
QUICK_TO_SHRINK = (
    "--scale-down-unneeded-time=5s",
    "--scale-down-delay-after-add=0s",
    "--unremovable-node-recheck-timeout=1s",
    "--node-delete-delay-after-taint=1s",
)


class Autoscaler(Process):
    def logged(self, pattern):
        self.check()
        return re.findall(pattern, self.log.read_text())

    async def loops(self, how_many):
        """Waits for so many whole passes."""
        last = len(self.logged("Starting main loop")) + how_many
        await eventually(lambda: len(self.logged("Starting main loop")) > last, "its passes", 120)

    @property
    def backed_off(self):
        return set(self.logged(r"Disabling scale-up for node group (\S+)"))

    @property
    def sizes(self):
        """Those that it has asked for."""
        return [int(x) for x in self.logged(r"\] Scale-up: setting group w size to (\d+)")]


@pytest.fixture
async def start(cluster, cloud, ssd, tmp_path):
    """Starts the operator, and gives a function that starts the autoscaler."""
    port, authority = free_port(), Authority(tmp_path, "autoscaler-ca")
    install(authority, tmp_path)
    flags = (f"--autoscaler-listen=127.0.0.1:{port}", f"--autoscaler-cert-dir={tmp_path}")
    await cluster.start_operator(*flags).until_leading()
    pair = authority.issue("autoscaler")
    files = {"cert": pair.certificate, "key": pair.key, "cacert": authority.pair.certificate}
    config = {"address": f"localhost:{port}"} | {key: str(x) for key, x in files.items()}
    (tmp_path / "cloud.yaml").write_text(yamltext.dump_all([config]))
    cluster.wipe_afterwards(Query(LEASES, name=PEER))
    started = []

    async def start(*flags):
        command = (
            peers.program(PEER),
            *("--cloud-provider", "externalgrpc", "--cloud-config", tmp_path / "cloud.yaml"),
            f"--kubeconfig={cluster.plane.kubeconfig}",
            f"--address=127.0.0.1:{free_port()}",
            "--scan-interval=1s",
            "--v=4",
            *flags,
        )
        started.append(peer := Autoscaler(PEER, command, tmp_path))
        peer.start()
        await peer.loops(1)
        return peer

    yield start
    for peer in started:
        peer.kill()
        log = peer.log.read_text()
        print(f"--- {PEER}\n{log[-8000:]}")
        assert not re.findall(
            r".*(?:Error on gRPC call|Disabling scale-up for node group w ).*", log
        )


async def add_group(cluster, replicas, blocks="10.64.0.0/16"):
    await cluster.create(POD_RANGES, pod_range("first", f"{blocks} by 24"))
    await Groups(cluster).add("w", replicas, scaled("10Gi", by="ClusterAutoscaler"))
    return await has(cluster, replicas)


async def let_it_be_copied(cluster, name):
    node = await cluster.client.get(NODES, name)
    patch = {"status": {"conditions": [LONG_READY]}}
    await cluster.client.patch(NODES, node, patch, subresource="status", strategic=True)


async def test_growth_for_a_claim_from_zero_and_from_full_disks(cluster, cloud, start):
    await add_group(cluster, 0)
    peer = await start()
    await disks.submit(cluster, "huge", "11Gi")
    await cluster.event("huge", "NotTriggerScaleUp", "did not have enough free storage")
    await disks.submit(cluster, "first", "8Gi")
    first = await disks.node_running(cluster, "first")
    assert await has(cluster, 1) == [first]

    await let_it_be_copied(cluster, first)
    await peer.loops(2)
    await disks.submit(cluster, "second", "8Gi")
    second = await disks.node_running(cluster, "second")
    await peer.loops(3)
    assert await has(cluster, 2) == [first, second]
    assert (peer.sizes, cloud.simulator.writes["deployVirtualMachine"]) == ([1, 2], 2)


@contextlib.asynccontextmanager
async def agents_cannot_report(cluster):
    """To the scheduler, a new node is then like one whose agent's image is still being pulled."""
    rule = {
        "apiGroups": [GROUP],
        "apiVersions": ["*"],
        "operations": ["CREATE"],
        "resources": [NODE_STORAGES.plural],
    }
    specs = {
        "ValidatingAdmissionPolicy": {
            "matchConstraints": {"resourceRules": [rule]},
            "validations": [{"expression": "false", "message": "not yet"}],
        },
        "ValidatingAdmissionPolicyBinding": {"policyName": "late", "validationActions": ["Deny"]},
    }
    items = [thing("admissionregistration.k8s.io/v1", x, "late", spec=specs[x]) for x in specs]
    policy = {"apiVersion": "v1", "kind": "List", "items": items}
    trial = thing(NODE_STORAGES.api_version, NODE_STORAGES.kind, "trial")

    async def in_force():
        return (
            "not yet"
            in (await cluster.kubectl("create", "--dry-run=server", "-f-", stdin=trial)).err
        )

    await cluster.kubectl("create", "-f-", stdin=policy)
    try:
        await eventually(in_force)
        yield
    finally:
        await cluster.kubectl("delete", "-f-", stdin=policy)


async def test_no_second_node_is_bought_while_the_firsts_agent_starts(cluster, cloud, start):
    await add_group(cluster, 0)
    peer = await start()
    async with agents_cannot_report(cluster):
        await disks.submit(cluster, "db", "8Gi")
        await eventually(lambda: peer.logged("Scale up in group w finished successfully"))
        await peer.loops(5)
        assert peer.logged("Pod default/db is unschedulable")[1:]
        assert peer.sizes == [1]
    node = await disks.node_running(cluster, "db")
    await peer.loops(3)
    assert (peer.sizes, await has(cluster, 1)) == ([1], [node])


async def test_placeholders_get_nodes_past_a_group_that_fails(cluster, cloud, start):
    await add_group(cluster, 0)
    # It wastes least, and its VMs never join.
    bad = {"serviceOffering": "small", "template": "no-kubeadm", "joinTimeoutSeconds": 1}
    await Groups(cluster).add("bad", 0, scaled(by="ClusterAutoscaler"), **bad)
    await has(cluster, 0, "bad")
    peer = await start("--expander=least-waste")
    await cluster.create(HEADROOMS, headroom({"replicas": 1}, requests={"cpu": "1500m"}))
    await cluster.until(HEADROOMS, "spare", lambda spare: spare.status.held == 1, seconds=120)
    await has(cluster, 0, "bad")
    assert (peer.backed_off, peer.sizes) == ({"bad"}, [1])
    await eventually(lambda: not cloud.vm_names("bad-"))


async def test_it_stops_at_the_address_wall_and_goes_on_when_that_moves(cluster, cloud, start):
    await add_group(cluster, 0, "10.64.0.0/23")
    names = [(await cluster.create(PODS, pod(f"big-{x}", "3"))).name for x in range(3)]
    peer = await start()
    await has(cluster, 2)
    await Groups(cluster).says("OutOfAddresses", "add a PodRange", type="CanGrow")
    await eventually(lambda: peer.logged("Skipping node group w - max size reached"))
    await peer.loops(3)
    assert cloud.simulator.writes["deployVirtualMachine"] == 2

    await cluster.create(POD_RANGES, pod_range("second", "10.65.0.0/16 by 24"))
    placed = {await disks.node_running(cluster, name) for name in names}
    await peer.loops(3)
    assert placed == set(await has(cluster, 3))


async def test_it_removes_nodes_and_leaves_those_with_volumes_alone(cluster, cloud, start):
    held, busy, empty = await add_group(cluster, 3)
    db = await disks.submit(cluster, "db", "1Gi", nodeSelector={"kubernetes.io/hostname": held})
    await disks.node_running(cluster, "db")
    await cluster.client.delete(PODS, db)
    await cluster.until_gone(PODS, "db", "default")
    # Each would fit on the other's node.
    for name, node in (("stays", held), ("moves", busy)):
        body = pod(name, "100m", node)
        body["metadata"]["annotations"] = EVICTABLE
        await cluster.create(PODS, body)
    peer = await start(*QUICK_TO_SHRINK)
    assert await has(cluster, 1) == [held]
    for name in (busy, empty):
        await cluster.until_gone(NODES, name)
    # With room for its pod elsewhere, only the volume keeps the node.
    await disks.add_machine(cluster, other=1)
    await peer.loops(10)
    assert [each.name for each in await cluster.all(PODS)] == ["stays"]
    assert cloud.vm_names("w-") == {held}
    assert len(disks.volumes_on(cluster, held)) == 1

    await cluster.client.delete(CLAIMS, await cluster.client.get(CLAIMS, "db-0", "default"))
    await cluster.until_gone(NODES, held, seconds=120)
    assert await has(cluster, 0) == []


async def test_no_node_is_bought_for_a_pod_that_waits_for_its_volumes_node(cluster, cloud, start):
    [first] = await add_group(cluster, 1)
    db = await disks.submit(cluster, "db", "1Gi")
    await disks.node_running(cluster, "db")
    await cluster.client.delete(PODS, db)
    await cluster.until_gone(PODS, "db", "default")
    hog = await cluster.create(PODS, pod("hog", "3", first))
    await let_it_be_copied(cluster, first)
    peer = await start()
    await cluster.create(PODS, disks.pod("db", "db-0", cpu="3"))
    await eventually(lambda: peer.logged("Pod default/db is unschedulable"))
    await peer.loops(5)
    assert peer.sizes == []
    await cluster.event("db", "GrowthBlocked", "cannot reach the volume of claim db-0")

    # No back-off stands in the way of a pod that does need a node, and it gets only one.
    await cluster.create(PODS, pod("web", "3"))
    second = await disks.node_running(cluster, "web")
    await peer.loops(5)
    assert (peer.sizes, await has(cluster, 2)) == ([2], [first, second])
    await cluster.client.delete(PODS, hog)
    assert await disks.node_running(cluster, "db") == first
    assert cloud.simulator.writes["deployVirtualMachine"] == 2
