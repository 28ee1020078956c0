"""docs/how-to/migrate-pod-ipam.md with the real node-ipam-controller, from its own chart."""

import asyncio
import contextlib
import ipaddress
import itertools
import json
import signal

import pytest

from elbowroom.api.clustercidr import CLUSTER_CIDRS, FINALIZER
from elbowroom.api.podrange import POD_RANGES, RANGE_ANNOTATION
from elbowroom.kube.objects.node import NODES
from tests.support import chart, commands, node_ipam
from tests.support.ranges import (
    add_range,
    assert_no_overlap,
    blocks_of,
    cluster_cidr,
    join,
    node,
    waits,
)
from tests.support.waiting import eventually

pytestmark = [
    pytest.mark.e2e,
    pytest.mark.peer(node_ipam.PROGRAM, node_ipam.SOURCE),
    pytest.mark.timeout(1200),
]

RELEASE, NAMESPACE = "cluster-cidr-controller", "clustercidr"
# For each pool of nodes, its host bits and addresses. `small` lies inside `general`.
POOLS = {
    "general": (8, {"ipv4": "10.0.0.0/13"}),
    "small": (6, {"ipv4": "10.0.0.0/16"}),
    "dual": (8, {"ipv4": "10.16.0.0/14", "ipv6": "fd00:16::/110"}),
}
SECONDS_BETWEEN_NODES = 0.4
BOTH = {"a": "1", "b": "2"}
OUTSIDE = "uninstall-node-outside-cluster-cidrs"
LACKS_FAMILY = "uninstall-cluster-cidr-lacks-family"
SHARED = "uninstall-shared-block"


class Upstream:
    """No kubelet runs here, so the process starts and stops as the Deployment is scaled."""

    def __init__(self, cluster):
        self.cluster, self.process = cluster, None

    async def helm(self, *arguments):
        flags = (f"--kubeconfig={self.cluster.plane.kubeconfig}", f"--namespace={NAMESPACE}")
        done = await commands.run(await chart.helm_program(), *arguments, *flags)
        assert done.code == 0, done

    async def scale(self, replicas):
        here = f"-n={NAMESPACE}"
        await kubectl(self.cluster, "scale", "deployment", RELEASE, here, f"--replicas={replicas}")
        if replicas:
            token = (await kubectl(self.cluster, "create", "token", RELEASE, here)).strip()
            plane = self.cluster.plane
            kubeconfig = plane.write_kubeconfig(self.cluster.folder / RELEASE, {"token": token})
            self.process = node_ipam.start(plane, kubeconfig)
        else:
            self.process.signal(signal.SIGTERM)
            await eventually(lambda: self.process.exit_code is not None)


@pytest.fixture
async def upstream(cluster):
    upstream = Upstream(cluster)
    await upstream.helm("install", RELEASE, node_ipam.chart(), "--create-namespace")
    await kubectl(cluster, "wait", "--for=condition=Established", "crd", "--all")
    await upstream.scale(1)
    yield upstream
    cluster.plane.processes.pop(node_ipam.PROGRAM).kill()
    print(upstream.process.log.read_text()[-3000:])
    kept = await cluster.all(CLUSTER_CIDRS)
    await upstream.helm("uninstall", RELEASE)
    assert await cluster.all(CLUSTER_CIDRS) == kept


async def kubectl(cluster, *arguments):
    done = await cluster.kubectl(*arguments)
    assert done.code == 0, done
    return done.out


async def report(cluster, *arguments):
    done = await cluster.elbowroom(*arguments, f"--trusted-namespace={NAMESPACE}", "-o=json")
    return json.loads(done.out)


async def add_cluster_cidr(cluster, pool, host_bits, cidrs):
    terms = [] if pool == "general" else [{"pool": pool}]
    await cluster.create(CLUSTER_CIDRS, cluster_cidr(pool, host_bits, *terms, **cidrs))
    await cluster.until(CLUSTER_CIDRS, pool, lambda found: found.metadata.finalizers)


class Arrivals:
    """Nodes of each pool in turn, whether or not anything gives them blocks."""

    def __init__(self, cluster):
        self.cluster, self.names, self._stopping = cluster, [], False

    @contextlib.asynccontextmanager
    async def going_on(self):
        task = asyncio.create_task(self._run())
        try:
            yield self
        finally:
            self._stopping = True
            await task

    async def _run(self):
        for number, pool in enumerate(itertools.cycle(POOLS)):
            if self._stopping:
                return
            made = await self.cluster.create(NODES, node(f"n{number}", labels={"pool": pool}))
            self.names.append(made.name)
            await asyncio.sleep(SECONDS_BETWEEN_NODES)

    async def next(self, count=6):
        start = len(self.names)
        await eventually(lambda: len(self.names) >= start + count)
        return self.names[start : start + count]

    async def served(self):
        """Every node's blocks, once those so far and a few more have theirs."""
        await self.next()
        wanted = set(self.names)

        async def all_served():
            held = {x.name: x.pod_cidrs for x in await self.cluster.all(NODES) if x.pod_cidrs}
            return wanted <= held.keys() and held

        held = await eventually(all_served, seconds=300, every=0.5)
        await assert_no_overlap(self.cluster)
        return held


async def test_taking_over_and_the_way_back_while_nodes_join(cluster, upstream):
    for pool, spec in POOLS.items():
        await add_cluster_cidr(cluster, pool, *spec)
    await add_cluster_cidr(cluster, "retired", 8, {"ipv4": "10.32.0.0/20"})
    assert await join(cluster, "last", labels={"pool": "retired"}) == ["10.32.0.0/24"]
    await kubectl(cluster, "delete", "clustercidr", "retired", "--wait=false")

    async with Arrivals(cluster).going_on() as arrivals:
        theirs = await arrivals.served()
        findings = (await report(cluster, "doctor"))["findings"]
        assert [(x["id"], x["object"]) for x in findings if x["id"] != "block-too-small"] == [
            ("range-terminating", "ClusterCIDR/retired")
        ]
        await upstream.scale(0)
        in_the_gap = await arrivals.next()
        operator = cluster.start_operator("--parts=addresses")
        ours = await arrivals.served()
        assert theirs.items() <= ours.items()
        status = (await report(cluster, "status"))["addresses"]
        assert {each["name"] for each in status["ranges"]} == {*POOLS, "retired"}
        assert status["blockedNodes"] == 0

        # The operator finishes a deletion that upstream began, and upstream one of the operator's.
        await kubectl(cluster, "delete", "node", "last")
        await cluster.until_gone(CLUSTER_CIDRS, "retired")
        await add_cluster_cidr(cluster, "later", 8, {"ipv4": "10.48.0.0/20"})
        assert await join(cluster, "later", labels={"pool": "later"}) == ["10.48.0.0/24"]
        await add_range(cluster, "extra", "172.20.0.0/20 by 24", labels={"pool": "extra"})
        assert await join(cluster, "outside", labels={"pool": "extra"}) == ["172.20.0.0/24"]

        await kubectl(cluster, "delete", "podranges", "--all", "--wait=false")
        findings = (await report(cluster, "doctor", "--before-uninstall"))["findings"]
        [blamed] = [x for x in findings if x["id"] == OUTSIDE]
        await kubectl(cluster, "delete", blamed["object"])
        await cluster.until_gone(POD_RANGES, "extra")
        assert await operator.stop() == 0
        in_the_second_gap = await arrivals.next()
        await upstream.scale(1)
        again = await arrivals.served()

    del ours["last"]
    assert ours.items() <= again.items()
    for name in arrivals.names:
        await blocks_of(cluster, name)
    await assert_no_overlap(cluster)
    nodes = {each.name: each for each in await cluster.all(NODES)}
    by_us = {name for name, each in nodes.items() if RANGE_ANNOTATION in each.metadata.annotations}
    assert by_us >= set(in_the_gap)
    assert not by_us & {*theirs, *in_the_second_gap}
    print(f"{len(arrivals.names)} nodes joined, and Elbowroom served {len(by_us) - 1}")
    for name in arrivals.names:
        host_bits, cidrs = POOLS[nodes[name].metadata.labels["pool"]]
        blocks = map(ipaddress.ip_network, nodes[name].pod_cidrs)
        for block, cidr in zip(blocks, cidrs.values(), strict=True):
            assert block.subnet_of(ipaddress.ip_network(cidr))
            assert block.num_addresses == 2**host_bits

    assert await join(cluster, "latest", labels={"pool": "later"}) == ["10.48.1.0/24"]
    await kubectl(cluster, "delete", "node", "later", "latest")
    await kubectl(cluster, "delete", "clustercidr", "later", "--timeout=120s")
    assert {tuple(x.metadata.finalizers) for x in await cluster.all(CLUSTER_CIDRS)} == {
        (FINALIZER,)
    }


async def in_the_way(cluster):
    findings = (await report(cluster, "doctor", "--before-uninstall"))["findings"]
    return {each["id"] for each in findings} & {OUTSIDE, LACKS_FAMILY, SHARED}


@pytest.mark.parametrize(
    ("blocks", "labels", "edited", "finding"),
    [
        (["10.1.0.0/25"], BOTH, False, None),
        (["10.1.0.0/24"], {"a": "1"}, False, OUTSIDE),
        (["172.20.0.0/24"], BOTH, False, OUTSIDE),
        (["10.1.0.0/24"], BOTH, True, OUTSIDE),
        (["10.2.0.0/24", "fd00::/120"], BOTH, False, None),
        (["fd00::/120", "10.2.0.0/24"], BOTH, False, LACKS_FAMILY),
    ],
)
async def test_doctor_names_the_nodes_that_it_exits_over(
    cluster, upstream, blocks, labels, edited, finding
):
    await upstream.scale(0)
    two_terms = cluster_cidr("c", 8, {"a": "1"}, {"b": "2"}, ipv4="10.1.0.0/16")
    await cluster.create(CLUSTER_CIDRS, two_terms)
    await cluster.create(CLUSTER_CIDRS, cluster_cidr("d", 8, ipv4="10.2.0.0/16", ipv6="fd00::/112"))
    if edited:
        wider = json.dumps({"spec": {"ipv4": "10.0.0.0/15"}})
        await kubectl(cluster, "patch", "clustercidr", "c", "--type=merge", "-p", wider)
    await cluster.create(NODES, node("a", *blocks, labels=labels))
    assert await in_the_way(cluster) == {finding} - {None}
    await upstream.scale(1)
    if finding:
        await eventually(lambda: upstream.process.exit_code)
        said = {OUTSIDE: "could not occupy cidrs", LACKS_FAMILY: "nil pointer dereference"}
        assert said[finding] in upstream.process.log.read_text()
    else:
        await join(cluster, "b", labels=labels)
        await assert_no_overlap(cluster)


@pytest.mark.parametrize("remedied", [False, True])
async def test_doctor_names_a_block_that_it_would_give_again(cluster, upstream, remedied):
    await upstream.scale(0)
    await cluster.create(CLUSTER_CIDRS, cluster_cidr("c", 8, ipv4="10.1.0.0/23"))
    for name, block in {"a": "10.1.0.0/25", "b": "10.1.0.128/25"}.items():
        await cluster.create(NODES, node(name, block, labels=BOTH))
    if remedied:
        await cluster.create(CLUSTER_CIDRS, cluster_cidr("halves", 7, BOTH, ipv4="10.1.0.0/24"))
    assert await in_the_way(cluster) == (set() if remedied else {SHARED})
    await upstream.scale(1)
    assert await join(cluster, "first") == ["10.1.1.0/24"]
    await kubectl(cluster, "delete", "node", "a")
    await cluster.create(NODES, node("second"))
    if remedied:
        await waits(cluster, "second", "CIDRNotAvailable")
    else:
        assert await blocks_of(cluster, "second") == ["10.1.0.0/24"]


async def test_an_operator_that_starts_too_early_gives_way(cluster, upstream, proxy):
    await add_cluster_cidr(cluster, "first", 8, {"ipv4": "10.1.0.0/16"})
    # So that upstream wins the race for the first node.
    proxy.answer("PATCH", "/nodes/a", 403, times=10**6)
    operator = cluster.start_operator("--parts=addresses", kubeconfig=proxy.kubeconfig)
    await operator.until_leading()
    findings = (await report(cluster, "doctor"))["findings"]
    blamed = [each["object"] for each in findings if each["id"] == "two-allocators"]
    assert blamed == [f"Deployment/{NAMESPACE}/{RELEASE}"]
    await join(cluster, "a", labels={"pool": "first"})
    await cluster.event("first", "AnotherAllocator", "manager gave a node its block")

    await add_cluster_cidr(cluster, "second", 8, {"ipv4": "10.2.0.0/16"})
    assert await join(cluster, "b", labels={"pool": "second"}) == ["10.2.0.0/24"]
    assert await operator.metric("elbowroom_pod_blocks_given_total") == 0
