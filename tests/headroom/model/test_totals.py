"""The count of placeholders that a node can hold, against the scheduler's filters."""

import random

import pytest

from elbowroom.api.headroom import PRIORITY
from elbowroom.headroom.controllers import manifests
from elbowroom.headroom.model import status_conditions
from elbowroom.kube import meta
from elbowroom.kube.objects.node import Node
from elbowroom.kube.objects.pod import Pod
from elbowroom.scheduling.filters import filter_capacity
from elbowroom.scheduling.node_info import NodeInfo, PodInfo
from tests.support.headroom import SizingModel, headroom, machine, pod

GPU = "example.com/gpu"
ALLOCATABLE = {
    "cpu": ["950m", "4", "15.5", "1e999"],
    "memory": ["1G", "7.5Gi", "64Gi"],
    "ephemeral-storage": ["10Gi", "100G"],
    "hugepages-2Mi": ["0", "1Gi"],
    GPU: ["1", "8"],
    "pods": ["0", "2", "12", "110"],
}
REQUESTS = {
    "cpu": ["1", "100m", "0.3331", "5000"],
    "memory": ["0", "100M", "0.3Gi", "2Gi"],
    "ephemeral-storage": ["0", "3Gi"],
    "hugepages-2Mi": ["0", "128Mi"],
    GPU: ["0", "1", "3"],
}


def some_of(choices, share, rng):
    return {name: rng.choice(amounts) for name, amounts in choices.items() if rng.random() < share}


def count_admitted(model, node, daemons):
    """Add the Headroom's real placeholder pod to the node until the filter fails."""
    template = manifests.deployment(model.headroom, "kube-system", "", 1)["spec"]["template"]
    template["spec"]["priority"] = PRIORITY
    placeholder = meta.convert(template, Pod)
    # kube-scheduler does not count addresses, so they do not decide whether a placeholder is held.
    node_info = NodeInfo.of(
        meta.convert(node, Node), meta.convert(daemons, list[Pod]), uses_pod_cidr=False
    )
    while filter_capacity(pod_info := PodInfo.of(placeholder), node_info) is None:
        node_info.add(pod_info)
    return len(node_info.placeholders)


def test_slots_equal_the_placeholders_that_filter_capacity_admits():
    counts = set()
    for seed in range(300):
        rng = random.Random(seed)
        requests = some_of(REQUESTS, 0.4, rng) | {"cpu": rng.choice(REQUESTS["cpu"][:3])}
        node = machine(1)
        node["status"]["allocatable"] = some_of(ALLOCATABLE, 0.9, rng)
        model, pods = SizingModel(headroom({"replicas": 1}, requests=requests), [node]), {}
        # A name that comes twice changes the pod, as a watch event does.
        for name in rng.choices("abcd", k=rng.randrange(6)):
            owner, phase = rng.choice(["DaemonSet", None]), rng.choice(["Running", "Failed"])
            body = pod(name, node="n1", owner=owner, phase=phase)
            body["spec"]["containers"][0]["resources"]["requests"] = some_of(REQUESTS, 0.4, rng)
            model.pod(body)
            pods[name] = owner and body
        slots = model.tracker.domains[""].totals.slots
        assert slots == count_admitted(model, node, list(filter(None, pods.values()))), seed
        counts.add(slots)
    assert len(counts) > 10


@pytest.mark.parametrize(
    ("key", "slots", "reason"),
    [
        ("node.cilium.io/agent-not-ready", 2, "Holding"),
        ("node.cluster.x-k8s.io/uninitialized", 2, "Holding"),
        ("example.com/dedicated", 0, "FitsNoNode"),
    ],
)
def test_only_a_lasting_taint_makes_a_node_unable_to_hold_a_placeholder(key, slots, reason):
    node = machine(1, taints=[{"key": key, "value": "true", "effect": "NoExecute"}])
    tracker = SizingModel(headroom({"replicas": 1}), [node]).tracker
    assert tracker.domains[""].totals.slots == slots
    assert status_conditions.conditions(tracker, tracker.decide(0), None)[0].reason == reason
