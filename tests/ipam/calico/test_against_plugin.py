"""Calico's own IPAM plug-in allocates until it fails. The count must be the one predicted."""

import asyncio
import itertools
import json
import random

import msgspec
import pytest

from elbowroom.ipam.model.calico import kinds
from elbowroom.kube import documents
from elbowroom.kube.cidr import Block
from elbowroom.kube.meta import Object
from elbowroom.kube.objects.cluster import CONFIG_MAPS, NAMESPACES
from elbowroom.kube.objects.node import NODES
from elbowroom.kube.resource import Query, Resource
from elbowroom.reports import queries, sources
from elbowroom.reports.status import status_report
from tests.reports.plan.planning import plan
from tests.support import cni_pools as c
from tests.support import commands, peers
from tests.support.snapshots import calico

pytestmark = [pytest.mark.e2e, pytest.mark.peer("calico-ipam", "calico-source")]

SELECTORS = (
    *("all()", "all()", "", 'zone == "a"', "zone in {'a', 'b'}", "!has(gpu)", 'zone != "b"'),
    'has(gpu) || (zone starts with "b" && rack not in {"r1"})',
)
NODES_BY_NAME = {"a": {"zone": "a"}, "b": {"zone": "b", "rack": "r2"}, "c": {"gpu": "yes"}}
REFUSALS = ("Assigned 0 out of 1", "block limit", "no configured Calico pools", "qualified ippool")


@pytest.fixture(scope="module")
def calico_crds(api_server):
    source = peers.folder("calico-source")
    files = [
        path
        for folder in ("libcalico-go/config/crd", "api/config/crd")
        for pattern in ("*_ip*.yaml", "*_blockaffinities.yaml")
        for path in (source / folder).glob(pattern)
    ]

    async def install():
        async with api_server.connect() as client:
            await api_server.install(client, [documents.parse(x.read_bytes())[0] for x in files])
            for name, labels in (("blue", {"team": "blue"}), ("red", {})):
                await client.create(NAMESPACES, {"metadata": {"name": name, "labels": labels}})

    asyncio.run(install())


class Calico:
    def __init__(self, cluster, group, ipam):
        self.cluster, self.group, self.ipam = cluster, group, {"type": "calico-ipam"} | ipam
        self.api = group.pools.resource.api_version
        self.allocated = []
        self._numbers = itertools.count()
        handles = Query(Resource(self.api, "IPAMHandle", "ipamhandles", Object))
        cluster.wipe_afterwards(*group.for_counting, group.affinities, handles)

    async def start(self, nodes):
        await self.cluster.create(CONFIG_MAPS, calico(self.ipam))
        for name, labels in nodes.items():
            await self.cluster.create(NODES, c.node(name, pods=500, **labels))
        # Admission taints a new Node, and no controller runs here to undo that.
        for node in await self.cluster.all(NODES):
            await self.cluster.client.patch(NODES, node, {"spec": {"taints": None}})

    async def create(self, query, manifest):
        await self.cluster.client.create(query.resource, manifest)

    async def call(self, command, node, namespace, pod):
        config = {
            "cniVersion": "0.3.1",
            "name": "pods",
            "type": "calico",
            "nodename": node,
            "datastore_type": "kubernetes",
            "calico_api_group": self.api,
            "ipam_lock_file": str(self.cluster.folder / "lock"),
            "kubernetes": {"kubeconfig": str(self.cluster.plane.kubeconfig)},
            "ipam": self.ipam,
        }
        env = {"CNI_COMMAND": command, "CNI_CONTAINERID": pod, "CNI_IFNAME": "eth0"}
        env |= {"CNI_NETNS": "/dev/null", "CNI_PATH": str(self.cluster.folder)}
        env["CNI_ARGS"] = f"IgnoreUnknown=1;K8S_POD_NAMESPACE={namespace};K8S_POD_NAME={pod}"
        return await commands.run(peers.program("calico-ipam"), env=env, stdin=json.dumps(config))

    async def fill(self, node, namespace="red", most=500):
        """Allocate until the plug-in refuses, and return how often it did not."""
        for count in range(most):
            pod = f"p{next(self._numbers)}"
            result = await self.call("ADD", node, namespace, pod)
            if result.code:
                assert any(each in result.out for each in REFUSALS), result.out + result.err
                return count
            self.allocated.append((node, namespace, pod))
        return most

    async def read(self):
        """Date each claim back first: Calico takes over an empty block only after a minute."""
        blocks = self.group.blocks.resource
        for each in await self.cluster.all(blocks):
            dated = {"spec": {"affinityClaimTime": c.LONG_AGO}}
            await self.cluster.client.patch(blocks, each, dated)
        return await sources.from_cluster(self.cluster.client, queries.QUERIES)

    async def plan(self, node, namespace, replicas=200):
        pinned = {"kubernetes.io/hostname": node}
        return plan(await self.read(), c.deployment(replicas, namespace, nodeSelector=pinned))


async def set_up(calico, dice):
    strict = dice.random() < 0.5
    most = dice.choice((0, 2, 3)) if strict else 0
    await calico.create(calico.group.config, c.ipam_config(strict, most, calico.api))
    reserved = []
    for number in range(dice.randint(1, 3)):
        cidr, mask = Block.parse(f"10.8.{number}.0/28"), dice.choice((29, 30, 30, 31))
        spec = {"nodeSelector": dice.choice(SELECTORS) if number else "all()"}
        if number:
            spec |= dice.choice(
                (
                    *({}, {}, {"disabled": True}, {"assignmentMode": "Manual"}),
                    *({"allowedUses": ["Tunnel"]}, {"namespaceSelector": 'team == "blue"'}),
                )
            )
        await calico.create(
            calico.group.pools, c.ip_pool(f"p{number}", str(cidr), mask, calico.api, **spec)
        )
        # Under a limit, the count depends on which blocks a node gets, unless they are alike.
        for prefix in dice.sample((mask,) * 2 if most else (29, 31, 32, 32), dice.randint(0, 2)):
            inner = Block(cidr.width, cidr.start + dice.randrange(cidr.size), 32)
            reserved.append(str(inner.widened(prefix)))
    if reserved := sorted(set(reserved)):
        await calico.create(calico.group.reservations, c.reservation(*reserved, api=calico.api))
    for node in NODES_BY_NAME:
        await calico.fill(node, dice.choice(("red", "blue")), dice.randint(0, 4))
    for each in dice.sample(calico.allocated, len(calico.allocated) // 2):
        assert (await calico.call("DEL", *each)).code == 0


@pytest.mark.parametrize("seed", range(16))
async def test_the_plug_in_allocates_as_predicted_and_goes_on_after_the_fix(
    cluster, calico_crds, seed
):
    dice = random.Random(seed)
    calico = Calico(cluster, kinds.V3 if seed % 4 == 3 else kinds.V1, {})
    await calico.start(NODES_BY_NAME)
    await set_up(calico, dice)
    for node in dice.sample(list(NODES_BY_NAME), 3):
        namespace = dice.choice(("red", "blue"))
        predicted = await calico.plan(node, namespace)
        assert (predicted.count, predicted.wall) == (
            await calico.fill(node, namespace),
            "addresses",
        )
    # A node at its limit may also lack free blocks, which takes a second fix.
    for _ in range(2):
        for change in (await calico.plan(node, namespace, 5)).changes:
            if change.action == "create":
                await calico.create(calico.group.pools, change.body)
            else:
                await apply_patch(calico, change)
    assert (await calico.plan(node, namespace, 5)).fits
    assert await calico.fill(node, namespace, 5) == 5


async def apply_patch(calico, change):
    resource, client = calico.group.config.resource, calico.cluster.client
    assert change.kind == resource.kind
    await client.patch(resource, await client.get(resource, change.name), change.body)


async def test_a_node_stops_at_twenty_blocks_without_borrowing(cluster, calico_crds):
    calico = Calico(cluster, kinds.V1, {})
    await calico.start({"a": {}})
    await calico.create(kinds.V1.pools, c.ip_pool("single", "10.8.0.0/27", 32))
    predicted = await calico.plan("a", "red")
    assert predicted.count == await calico.fill("a") == 20
    await apply_patch(calico, *predicted.changes)
    assert await calico.fill("a") == 12


async def test_of_the_named_pools_those_that_are_not_for_pods_are_skipped(cluster, calico_crds):
    calico = Calico(cluster, kinds.V1, {"ipv4_pools": ["tunnels", "pods"]})
    await calico.start({"a": {}})
    tunnels = c.ip_pool("tunnels", "10.9.0.0/29", 30, allowedUses=["Tunnel"])
    for pool in (tunnels, c.ip_pool("pods", "10.8.0.0/30", 30, assignmentMode="Manual")):
        await calico.create(kinds.V1.pools, pool)
    assert (await calico.plan("a", "red")).count == await calico.fill("a") == 4


async def test_both_families_and_the_free_addresses_of_status(cluster, calico_crds):
    calico = Calico(cluster, kinds.V1, {"assign_ipv4": "true", "assign_ipv6": "true"})
    await calico.start({"a": {}, "b": {}})
    await calico.create(kinds.V1.pools, c.ip_pool("four", "10.8.0.0/27", 29))
    await calico.create(kinds.V1.pools, c.ip_pool("six", "fd00:8::/124", 125))
    await calico.create(kinds.V1.reservations, c.reservation("fd00:8::3", "fd00:8::2/127"))
    await calico.fill("a", most=2)
    addresses = msgspec.to_builtins(status_report.status(await calico.read()).addresses)
    assert [each["freeAddresses"] for each in addresses["ranges"]] == [30, 12]
    assert addresses["freeAddresses"] == await calico.fill("b") == 12
    [change] = (await calico.plan("b", "red", 3)).changes
    assert ":" in change.body["spec"]["cidr"]
    await calico.create(kinds.V1.pools, change.body)
    assert await calico.fill("b", most=3) == 3
