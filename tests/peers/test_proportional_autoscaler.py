"""cluster-proportional-autoscaler beside what `elbowroom import` makes of it, on the same nodes.

It listens on port 8080 of every interface, and reads its credentials from a fixed path. So this
module runs in a network namespace of its own, and the peer in a mount namespace too.
"""

import contextlib
import itertools
import json
import math
import random
import re
import shutil
from dataclasses import dataclass, field

import pytest

from elbowroom.api.headroom import HEADROOMS, OWNER_LABEL
from elbowroom.api.scaler import SCALERS
from elbowroom.kube import yamltext
from elbowroom.kube.objects.cluster import CONFIG_MAPS
from elbowroom.kube.objects.node import NODES
from elbowroom.kube.objects.workloads import DEPLOYMENTS
from elbowroom.kube.resource import Query
from elbowroom.sandbox.processes import Process
from tests.importers.test_cpa import ODD_RULES, RULE
from tests.support import network, peers
from tests.support import traps as t
from tests.support.headroom import shows, workload
from tests.support.operator import Operator
from tests.support.ranges import config_map
from tests.support.waiting import eventually

PEER = "cluster-proportional-autoscaler"
pytestmark = [pytest.mark.root, pytest.mark.peer(PEER)]

SYSTEM = "kube-system"
TARGETS = "Deployment/spare, deployment/dns"
ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
WITH_ACCOUNT = (
    f'mount -t tmpfs none /var/run && mkdir -p {ACCOUNT} && cp "$0"/* {ACCOUNT} && exec "$@"'
)
POLL = re.compile(
    r"Total nodes +(\d+), schedulable nodes: +(\d+)\n"
    r".*Total cores +(\d+), schedulable cores: +(\d+)"
    r"(?s:.*?)Expected replica count: +(\d+)\n"
)
SELECTORS = {
    "": lambda labels: True,
    "pool=a": lambda labels: labels.get("pool") == "a",
    "pool!=b": lambda labels: labels.get("pool") != "b",
    "pool in (a, b),!spot": lambda labels: "pool" in labels and "spot" not in labels,
    "pool,spot notin (yes)": lambda labels: "pool" in labels and labels.get("spot") != "yes",
}


@pytest.fixture(scope="module", autouse=True)
def own_network():
    with network.private():
        yield


@dataclass
class Machine:
    # None for a Node that has reported nothing yet.
    millicores: int | None
    ready: str = "True"
    cordoned: bool = False
    tainted: bool = False
    labels: dict = field(default_factory=dict)

    @property
    def schedulable(self):
        return self.millicores is not None and self.ready == "True" and not self.cordoned

    def manifest(self):
        labels = dict.fromkeys(("pool", "spot")) | self.labels
        taints = [{"key": "mine", "effect": "NoSchedule"}] * self.tainted
        body = {
            "metadata": {"labels": labels},
            "spec": {"unschedulable": self.cordoned, "taints": taints},
        }
        if self.millicores is not None:
            body["status"] = {
                "capacity": {"cpu": "64", "pods": "110"},
                "allocatable": {"cpu": f"{self.millicores}m", "pods": "110"},
                "conditions": [{"type": "Ready", "status": self.ready}],
            }
        return body


class Churn:
    """Random changes to the cluster's Nodes."""

    def __init__(self, cluster, seed):
        self.machines = {}
        self._cluster, self._random = cluster, random.Random(seed)
        self._nodes, self._numbers = {}, itertools.count()

    async def change(self):
        choose = self._random.choice
        new = Machine(
            choose([100, 940, 1000, 1930, 2500, 3920, 4000, 7910, 16000, None]),
            choose(["True"] * 5 + ["False", "Unknown"]),
            choose([False] * 5 + [True]),
            choose([False] * 3 + [True]),
            choose([{"pool": "a"}] * 3 + [{"pool": "b"}, {"pool": "a", "spot": "yes"}, {}]),
        )
        action = choose(["add"] * 3 + ["edit"] * 2 + ["remove"]) if self.machines else "add"
        if action == "remove":
            await self.remove(choose(sorted(self.machines)))
            return
        if action == "add":
            name = f"n{next(self._numbers)}"
            self._nodes[name] = await self._cluster.create(NODES, {"metadata": {"name": name}})
        else:
            name = choose(sorted(self.machines))
            new.millicores = new.millicores or self.machines[name].millicores
        self.machines[name] = new
        for part in ("", "status"):
            await self._cluster.client.patch(
                NODES, self._nodes[name], new.manifest(), subresource=part
            )

    async def remove(self, name):
        del self.machines[name]
        await self._cluster.client.delete(NODES, self._nodes[name])

    def totals(self, selector):
        """As the peer logs them. They only tell when it has caught up."""
        every = [x for x in self.machines.values() if SELECTORS[selector](x.labels)]
        both = every, [x for x in every if x.schedulable]
        cores = (math.ceil(sum(x.millicores or 0 for x in each) / 1000) for each in both)
        return *map(len, both), *cores


@contextlib.contextmanager
def running_peer(cluster, flags, variables):
    assert network.is_private()
    plane, account = cluster.plane, cluster.folder / "account"
    account.mkdir()
    [config] = yamltext.load_all(plane.kubeconfig.read_text())
    (account / "token").write_text(config["users"][0]["user"]["token"])
    shutil.copy(plane.authority.pair.certificate, account / "ca.crt")
    server = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(plane.port)}
    command = ["unshare", "--mount", "sh", "-c", WITH_ACCOUNT, account, peers.program(PEER)]
    peer = Process("peer", [*command, *flags], cluster.folder, server | variables)
    peer.start()
    try:
        yield peer
    finally:
        peer.kill()
        print(peer.log.read_text()[-3000:])


async def install(cluster, flags, variables):
    """The peer's Deployment and its targets, and then the import of them."""
    cluster.wipe_afterwards(Query(DEPLOYMENTS), Query(CONFIG_MAPS, SYSTEM, "rule"))
    spare = workload("spare", SYSTEM)
    pause = {"name": "c", "image": "example.test/pause:3", "resources": {"requests": {"cpu": "1m"}}}
    tolerations = [{"operator": "Exists"}]
    spare["spec"]["template"]["spec"] = {"containers": [pause], "tolerations": tolerations}
    theirs = t.workload("Deployment", PEER, *flags, env=variables)
    for each in (theirs, spare, workload("dns", SYSTEM), workload("our-dns", SYSTEM)):
        await cluster.create(DEPLOYMENTS, each)
    result = await cluster.elbowroom("import", "cpa")
    assert result.code == 0, result
    headroom, scaler = yamltext.load_all(result.out)
    # As its note advises. And both cannot scale one target.
    headroom["spec"]["settlingTime"] = "0"
    scaler["spec"]["target"]["name"] = "our-dns"
    await cluster.create(HEADROOMS, headroom)
    await cluster.create(SCALERS, scaler)
    [rule] = scaler["spec"]["size"].values()
    return rule.get("includeUnschedulableNodes", False)


async def agreed(cluster, peer, totals, counts_all):
    """The peer's count for these nodes, once all four Deployments have it."""

    def decided():
        peer.check()
        polls = [tuple(map(int, each)) for each in POLL.findall(peer.log.read_text())]
        return polls and polls[-1][:4] == totals and polls[-1]

    async def scaled():
        every = await cluster.all(DEPLOYMENTS)
        counts = {x.name: x.spec["replicas"] for x in every}
        placeholders = sum(x.spec["replicas"] for x in every if OWNER_LABEL in x.metadata.labels)
        return {counts["spare"], placeholders, counts["dns"], counts["our-dns"]} == {wanted}

    wanted = (await eventually(decided, f"the peer to count {totals}"))[-1]
    nodes, cores = totals[0::2] if counts_all else totals[1::2]
    await shows(cluster, "dns", SCALERS, SYSTEM, nodes=nodes, cores=cores, wanted=wanted)
    await shows(cluster, wanted=wanted)
    await eventually(scaled, f"{wanted} replicas")
    return wanted


async def compare(cluster, data, seed, steps, selector="", flags=(), variables=None):
    """From no node to no node. Returns the counts on the way."""
    flags = ["--configmap=rule", f"--target={TARGETS}", f"--nodelabels={selector}", *flags]
    flags += ["--poll-period-seconds=1", "--logtostderr", "--v=4"]
    variables = {"MY_POD_NAMESPACE": SYSTEM} | (variables or {})
    if data:
        await cluster.create(CONFIG_MAPS, config_map(SYSTEM, "rule", data))
    counts_all = await install(cluster, flags, variables)
    # Not a fork: the process that forks may be outside the namespace, or would stay inside.
    operator = Operator(
        cluster.plane.kubeconfig, cluster.folder, "--parts=headroom", "--no-leader-elect"
    )
    cluster.operators.append(operator)
    operator.start()
    churn, counts = Churn(cluster, seed), []
    with running_peer(cluster, flags, variables) as peer:
        for step in range(steps):
            for _ in range(min(step, 1 + step % 3)):
                await churn.change()
            counts.append(await agreed(cluster, peer, churn.totals(selector), counts_all))
        while churn.machines:
            for name in sorted(churn.machines)[: 1 + len(churn.machines) // 2]:
                await churn.remove(name)
            counts.append(await agreed(cluster, peer, churn.totals(selector), counts_all))
    print(f"{len(counts)} states: {counts}")
    return counts


ALL = {"includeUnschedulableNodes": True}
TWO = {"preventSinglePointFailure": True}
CORES = [[3, 2], [1, 1], [8, 5], [13, 0], [20, 7], [20, 6], [32, 9]]
RULES = [
    ("linear", {"coresPerReplica": 1}),
    ("linear", {"coresPerReplica": 0.7, "min": 3, "max": 30} | ALL),
    ("linear", {"coresPerReplica": 4, "nodesPerReplica": 1.5}),
    ("linear", {"nodesPerReplica": 3, "max": 1} | TWO),
    ("linear", {"coresPerReplica": 12} | TWO | ALL),
    ("linear", {"nodesPerReplica": 0.3, "min": 2}),
    ("ladder", {"coresToReplicas": CORES}),
    ("ladder", {"nodesToReplicas": [[0, 0], [2, 1], [3, 4], [5, 2], [7, 8]]} | ALL),
    ("ladder", {"coresToReplicas": CORES, "nodesToReplicas": [[2, 3], [4, 8]]}),
    ("ladder", {"coresToReplicas": [[x * 7 % 40, x] for x in range(40)]} | ALL),
]


@pytest.mark.parametrize("seed", range(len(RULES)))
async def test_the_same_replicas_as_nodes_come_and_go(cluster, seed):
    (kind, rule), selector = RULES[seed], [*SELECTORS][seed % len(SELECTORS)]
    counts = await compare(cluster, {kind: json.dumps(rule)}, seed, 20, selector)
    assert len(set(counts)) > 1


@pytest.mark.parametrize(("kind", "text"), [each[:2] for each in ODD_RULES])
async def test_the_same_reading_of_an_odd_rule(cluster, kind, text):
    await compare(cluster, {kind: text}, 100, 7)


async def test_the_same_reading_of_default_params(cluster):
    counts = await compare(cluster, None, 101, 7, flags=[f"--default_params={RULE}"])
    assert min(counts) == 2
