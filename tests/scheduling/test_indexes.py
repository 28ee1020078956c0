"""The scheduler's indexes and running totals, against counting every node and pod afresh."""

import random

import pytest
from msgspec import structs

from elbowroom.kube import meta
from elbowroom.kube.objects.node import Node
from elbowroom.kube.objects.pod import Pod
from elbowroom.scheduling import filters, framework, pod_topology, scheduler
from elbowroom.scheduling.node_info import PodInfo
from elbowroom.scheduling.pod_topology import PodTopology
from tests.support import workloads as made
from tests.support.snapshots import snapshot_of
from tests.support.workloads import HOST, ZONE

APPS, REQUIRED = ("web", "db", "cache"), "requiredDuringSchedulingIgnoredDuringExecution"
TAINT = {"key": "team", "value": "a", "effect": "NoSchedule"}


def some(chance, share, **fields):
    return fields if chance.random() < share else {}


def random_node(chance, name):
    labels = {"size": chance.choice("123")} | some(chance, 0.9, **{ZONE: chance.choice("abc")})
    return made.node(
        name,
        cpu=f"{chance.randrange(1000, 6000)}m",
        memory=f"{chance.randrange(1, 9)}Gi",
        labels=labels | some(chance, 0.03, **{HOST: "twin"}),
        ready=chance.random() < 0.9,
        **some(chance, 0.15, taints=[TAINT]),
        **some(chance, 0.1, unschedulable=True),
        **some(chance, 0.2, podCIDR="10.0.0.0/29"),
    )


def random_selector(chance):
    listed = {"key": "app", "operator": chance.choice(["In", "NotIn"]), "values": ["web", "db"]}
    exists = {"key": "rev", "operator": chance.choice(["Exists", "DoesNotExist"])}
    by_app = [{"matchLabels": {"app": each}} for each in APPS]
    return chance.choice(
        [*by_app, *by_app, {}, *({"matchExpressions": [x]} for x in (listed, exists))]
    )


def random_rule(chance):
    rule = {"topologyKey": chance.choice([HOST, ZONE]), "labelSelector": random_selector(chance)}
    return rule | some(chance, 0.2, matchLabelKeys=["rev"])


def random_term(chance):
    namespaces = some(chance, 0.2, namespaces=["x", "y"]) | some(chance, 0.2, namespaceSelector={})
    return random_rule(chance) | namespaces | some(chance, 0.1, mismatchLabelKeys=["app"])


def random_spread(chance):
    policies = some(chance, 0.3, nodeTaintsPolicy="Honor")
    policies |= some(chance, 0.3, nodeAffinityPolicy="Ignore") | some(chance, 0.2, minDomains=3)
    return random_rule(chance) | policies | {"maxSkew": chance.choice([1, 1, 2])}


def random_node_term(chance):
    operator = chance.choice(["In", "NotIn", "Gt", "Lt"])
    by_size = {"key": "size", "operator": operator, "values": ["2"]}
    by_zone = {"key": ZONE, "operator": chance.choice(["Exists", "DoesNotExist"])}
    by_name = {"key": "metadata.name", "operator": chance.choice(["In", "NotIn"]), "values": ["n1"]}
    terms = [{"matchExpressions": [x]} for x in (by_size, by_size, by_zone)]
    return chance.choice([*terms, {"matchFields": [by_name]}, {}])


def random_pod(chance):
    nodes = {"nodeSelectorTerms": [random_node_term(chance), random_node_term(chance)]}
    affinity = some(chance, 0.25, podAntiAffinity={REQUIRED: [random_term(chance)]})
    affinity |= some(chance, 0.15, podAffinity={REQUIRED: [random_term(chance)]})
    affinity |= some(chance, 0.2, nodeAffinity={REQUIRED: nodes})
    spreads = [random_spread(chance) for _ in range(chance.choice([0, 0, 1, 1, 2]))]
    manifest = made.pod(
        f"{chance.choice('xxy')}/p{chance.getrandbits(32)}",
        labels={"app": chance.choice(APPS)} | some(chance, 0.5, rev=chance.choice("12")),
        cpu=f"{chance.randrange(0, 1500)}m",
        memory=f"{chance.randrange(0, 2000)}Mi",
        affinity=affinity,
        topologySpreadConstraints=spreads,
        **some(chance, 0.15, nodeSelector={"size": "2"}),
        **some(chance, 0.3, tolerations=[{"operator": "Exists"}]),
        **some(chance, 0.1, hostNetwork=True),
        **some(chance, 0.15, image="pause", priority=-1),
    )
    manifest["metadata"] |= some(chance, 0.1, deletionTimestamp="2026-01-01T00:00:00Z")
    return meta.convert(manifest, Pod)


def random_scheduler(chance, nodes):
    manifests = [random_node(chance, f"n{number}") for number in range(nodes)]
    return scheduler.Scheduler(snapshot_of(scheduler.QUERIES, *manifests))


def recomputed(subject, pending):
    """Each node's first failure, from a pass over all nodes and pods."""
    topology = PodTopology(pending.pod, pod_topology.implied_namespace_labels)
    for node_info in subject.node_infos.values():
        topology.count_node(node_info.node, 1)
        for each in node_info.pods:
            topology.count_pod(each.pod, node_info.node, 1)
    return {x: framework.first_failure(pending, x, topology) for x in subject.node_infos.values()}


def schedule_and_compare(subject, pending):
    expected = recomputed(subject, pending)
    assert {each: subject.filter(pending, each) for each in expected} == expected
    feasible = [each for each, failure in expected.items() if not failure]
    with_room = [each for each in feasible if not filters.filter_capacity(pending.pod_info, each)]
    assert subject.sure_nodes(pending) <= len(with_room)
    assert subject.schedule(pending) in (with_room or feasible or [None])
    if expected and not feasible:
        node_info, failure = subject.nearest_failure(pending)
        assert failure == expected[node_info]


def change(subject, chance, pods, steps):
    for _ in range(steps):
        node_info, draw = chance.choice(list(subject.node_infos.values())), chance.random()
        if draw < 0.5:
            pending = subject.pending_pod(chance.choice(pods))
            for _ in range(chance.choice([1, 1, 4])):
                schedule_and_compare(subject, pending)
        elif draw < 0.6:
            subject.add_pod(PodInfo.of(chance.choice(pods)), node_info)
        elif draw < 0.7 and node_info.pods:
            subject.remove_pod(chance.choice(list(node_info.pods)), node_info)
        elif draw < 0.76:
            subject.add_node(meta.convert(random_node(chance, f"m{chance.getrandbits(32)}"), Node))
        elif draw < 0.8 and len(subject.node_infos) > 1:
            subject.remove_node(node_info)
        elif draw < 0.87:
            node = meta.convert(random_node(chance, node_info.name), Node)
            subject.replace_node(node_info, node, lost=chance.random() < 0.5)
        else:
            with subject.trial() as trial:
                change(subject, chance, pods, 4)
                if chance.random() < 0.3:
                    trial.commit()


@pytest.mark.parametrize("seed", range(40))
def test_the_indexes_agree_with_a_pass_over_the_cluster(seed):
    chance = random.Random(seed)
    subject = random_scheduler(chance, 7)
    change(subject, chance, [random_pod(chance) for _ in range(8)], 40)


def test_each_pod_that_moves_takes_one_sure_node_at_most():
    tried = 0
    for seed in range(40):
        chance = random.Random(seed)
        subject = random_scheduler(chance, 30)
        pending_pods = [subject.pending_pod(random_pod(chance)) for _ in range(6)]
        placed = [each for each in pending_pods * 3 if subject.schedule(each)]
        sure = {each: subject.sure_nodes(each) for each in placed}
        for moves, moved in enumerate(chance.sample(placed, len(placed) // 2), start=1):
            subject.schedule(moved)
            for pending in (each for each in sure if sure[each] > moves):
                feasible = [
                    x for x in subject.node_infos.values() if not subject.filter(pending, x)
                ]
                assert len(feasible) >= sure[pending] - moves
                tried += 1
    assert tried > 100


def test_replicas_go_to_the_nodes_in_turn():
    nodes = [made.node(name) for name in "abc"]
    subject = scheduler.Scheduler(snapshot_of(scheduler.QUERIES, *nodes))
    pending = subject.pending_pod(meta.convert(made.pod("web"), Pod))
    assert "".join(subject.schedule(pending).name for _ in range(7)) == "abcabca"


@pytest.mark.parametrize("seed", range(10))
def test_pods_that_share_only_their_labels_are_counted_apart(seed):
    chance = random.Random(seed)
    subject, pods = random_scheduler(chance, 7), [random_pod(chance) for _ in range(12)]
    for pod in pods:
        pod.metadata.labels = pods[0].metadata.labels
        pod.spec.affinity = chance.choice([pod, pods[0]]).spec.affinity
        node_info = chance.choice(list(subject.node_infos.values()))
        bound = Pod(pod.metadata, structs.replace(pod.spec, node_name=node_info.name))
        subject.add_pod(PodInfo.of(bound), node_info)
    change(subject, chance, pods, 20)
