import random

import pytest

from elbowroom.api.diskpool import TOPOLOGY_LABEL
from elbowroom.autoscaling.model.cluster_scheduler import ClusterScheduler
from elbowroom.kube import meta
from elbowroom.kube.objects.node import Node
from elbowroom.kube.objects.pod import Pod
from elbowroom.kube.objects.storage import PersistentVolumeClaim
from elbowroom.scheduling import framework, placement
from elbowroom.scheduling.failures import Code
from elbowroom.scheduling.pod_topology import PodTopology, implied_namespace_labels
from tests.reports.plan.planning import OUR_DISKS, cluster
from tests.support import disks
from tests.support import workloads as made
from tests.support.workloads import HOST, ZONE

GIB = 2**30
PORT = [{"containerPort": 80, "hostPort": 8080}]
WEB = {"app": "web"}


def node_with_agent(name, labels=None, **fields):
    return made.node(name, labels={TOPOLOGY_LABEL: name} | (labels or {}), **fields)


def pending(scheduler, name="new", size=None, **spec):
    planned = {}
    if size:
        manifest = disks.claim(name, size, "ssd")
        manifest["metadata"] |= {"uid": name, "namespace": "default"}
        claim = meta.convert(manifest, PersistentVolumeClaim)
        planned[claim.key] = claim
        spec["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]
    pod = meta.convert(made.pod(f"default/{name}", **spec), Pod)
    return scheduler.pending_pod(pod, planned)


def scheduler_with_disks(*objects):
    scheduler = ClusterScheduler(cluster(*OUR_DISKS, *objects, live=True))
    for each in scheduler.node_infos.values():
        scheduler.volumes.add_empty_disks(each.node, {"ssd": 20 * GIB})
    return scheduler


@pytest.mark.parametrize(
    ("spec", "code", "details", "reason"),
    [
        (
            {"cpu": "3500m"},
            Code.InsufficientCPU,
            {"resource": "cpu", "needed": 3500, "free": 3000},
            "has too little CPU",
        ),
        (
            {"nodeSelector": {"role": "{wbe}"}},
            Code.NodeSelectorMismatch,
            {"key": "role", "value": "{wbe}"},
            "lacks the label role={wbe}",
        ),
        ({"ports": PORT}, Code.HostPortInUse, {"port": 8080}, "has host port 8080 in use"),
        (
            {"affinity": made.pod_rule("podAntiAffinity", "web", HOST)},
            Code.PodAntiAffinity,
            {"key": HOST},
            f"is ruled out by pod anti-affinity over {HOST}",
        ),
    ],
)
def test_a_filter_returns_a_code_and_figures(spec, code, details, reason):
    scheduler = scheduler_with_disks(
        node_with_agent("a"), made.pod("default/x", "a", WEB, ports=PORT)
    )
    failure = scheduler.filter(pending(scheduler, **spec), scheduler.node_infos["a"])
    assert (failure.code, failure.details, failure.reason) == (code, details, reason)


def test_all_failures_names_each_one_and_starts_with_the_first():
    taints = [{"key": key, "effect": "NoSchedule"} for key in ("x", placement.CORDON.key)]
    node = node_with_agent(
        "a", taints=taints, unschedulable=True, ready=False, podCIDR="10.1.0.0/24"
    )
    scheduler = scheduler_with_disks(node, made.pod("default/x", "a", ports=PORT))
    rules = {"nodeSelector": {"p": "1", "q": "2"}, "topologySpreadConstraints": made.spread(ZONE)}
    pod = pending(scheduler, size="30Gi", cpu="6", memory="20Gi", ports=PORT, **rules)
    node_info = scheduler.node_infos["a"]
    topology = PodTopology(pod.pod, implied_namespace_labels)
    found = list(framework.all_failures(pod, node_info, topology, [scheduler.volumes]))
    assert [each.code for each in found] == [
        *(Code.NodeSelectorMismatch, Code.NodeSelectorMismatch),
        *(Code.UntoleratedTaint, Code.Unschedulable, Code.InsufficientCPU, Code.InsufficientMemory),
        *(Code.HostPortInUse, Code.InsufficientPoolSpace, Code.NoTopologyLabel, Code.NotReady),
    ]
    assert found[0] == scheduler.filter(pod, node_info)


SPECS = [
    {},
    {"cpu": "2500m"},
    {"size": "8Gi", "cpu": "10m"},
    {"ports": PORT, "cpu": "10m"},
    {"labels": WEB, "affinity": made.pod_rule("podAntiAffinity", "web", ZONE)},
    {"labels": WEB, "topologySpreadConstraints": made.spread(ZONE)},
]


def change_at_random(scheduler, chance, steps):
    for _ in range(steps):
        name, node_infos = f"x{chance.getrandbits(32)}", list(scheduler.node_infos.values())
        node_info, draw = chance.choice(node_infos), chance.random()
        if draw < 0.6:
            scheduler.schedule(pending(scheduler, name, **chance.choice(SPECS)))
        elif draw < 0.7:
            node = meta.convert(node_with_agent(name, labels={ZONE: chance.choice("abc")}), Node)
            scheduler.volumes.add_empty_disks(scheduler.add_node(node).node, {"ssd": 20 * GIB})
        elif draw < 0.8 and len(node_infos) > 1:
            scheduler.remove_node(node_info)
        elif draw < 0.9 and node_info.pods:
            scheduler.remove_pod(chance.choice(list(node_info.pods)), node_info)
        else:
            with scheduler.trial() as inner:
                change_at_random(scheduler, chance, 2)
                if chance.random() < 0.5:
                    inner.commit()


def state_of(scheduler):
    probes = [pending(scheduler, **each) for each in (*SPECS, {"size": "15Gi", "cpu": "10m"})]
    nodes = scheduler.node_infos.items()
    return (
        scheduler.preempted,
        {name: (set(each.pods), +each.free) for name, each in nodes},
        [{name: scheduler.filter(probe, each) for name, each in nodes} for probe in probes],
    )


@pytest.mark.parametrize("seed", range(30))
def test_a_trial_leaves_the_scheduler_as_it_was(seed):
    nodes = [node_with_agent(name, labels={ZONE: name}) for name in "abc"]
    scheduler = scheduler_with_disks(*nodes, made.placeholder("default/spare", "a", cpu="3"))
    chance = random.Random(seed)
    change_at_random(scheduler, chance, 4)
    before = state_of(scheduler)
    with scheduler.trial():
        change_at_random(scheduler, chance, 20)
        assert state_of(scheduler) != before
    assert state_of(scheduler) == before


def test_a_node_that_filled_up_in_a_trial_takes_pods_again():
    scheduler = scheduler_with_disks(node_with_agent("a"))
    pod = pending(scheduler, cpu="3")
    with scheduler.trial():
        assert scheduler.schedule(pod)
        assert not scheduler.schedule(pod)
    with scheduler.trial() as trial:
        assert scheduler.schedule(pod)
        trial.commit()
    assert not scheduler.schedule(pod)
