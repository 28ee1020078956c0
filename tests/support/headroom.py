"""Manifests of Headrooms, machines and pods, and waits for what the operator makes of them."""

from pathlib import Path

from elbowroom.api.headroom import HEADROOMS, OWNER_LABEL, Headroom
from elbowroom.headroom.model import simulation
from elbowroom.headroom.model.durations import MINUTE
from elbowroom.headroom.model.node_usage import NodeUsageIndex
from elbowroom.headroom.model.recommender import Recommender
from elbowroom.headroom.model.tracker import HeadroomTracker
from elbowroom.kube import meta
from elbowroom.kube.objects.node import NODES, Node
from elbowroom.kube.objects.pod import PODS, Pod
from elbowroom.kube.objects.workloads import DEPLOYMENTS
from elbowroom.sandbox.machines.registration import Machine, node_manifest, ready_condition
from tests.support.ranges import manifest
from tests.support.waiting import eventually

EXAMPLES = Path(__file__).parents[2] / "examples"
ZONE = "topology.kubernetes.io/zone"


def headroom(size, name="spare", requests=None, **spec):
    placeholder = {"requests": requests or {"cpu": "2", "memory": "2Gi"}}
    return manifest(HEADROOMS, name, spec={"placeholder": placeholder, "size": size} | spec)


def machine(number, cpu="4", labels=None, annotations=None, ready=True, **spec):
    """Return a Node that has a podCIDR, so that it needs no PodRange."""
    body = node_manifest(number, Machine(cpu=cpu, labels=labels or {}))
    body["metadata"]["annotations"] |= annotations or {}
    body["status"]["conditions"] = [ready_condition(ready)]
    block = {"podCIDR": f"10.{number // 256}.{number % 256}.0/24"} if ready else {}
    return {"apiVersion": "v1", "kind": "Node", "spec": block | spec} | body


def pod(name, cpu="2", node="", owner=None, phase=None, image="example.test/app", **spec):
    container = {"name": "app", "image": image, "resources": {"requests": {"cpu": cpu}}}
    spec |= {"containers": [container], "nodeName": node, "terminationGracePeriodSeconds": 0}
    body = manifest(PODS, name, "default", spec=spec, status={"phase": phase})
    if owner:
        body["metadata"]["ownerReferences"] = [{"kind": owner, "name": "x", "controller": True}]
    return body


def workload(name, namespace="default", replicas=1):
    labels = {"app": name}
    containers = [{"name": "app", "image": "example.test/app"}]
    template = {"metadata": {"labels": labels}, "spec": {"containers": containers}}
    spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
    return manifest(DEPLOYMENTS, name, namespace, spec=spec)


def ready(item):
    return meta.find_condition(item.status.conditions, "Ready")


async def add_machines(cluster, numbers, **fields):
    return [await cluster.create(NODES, machine(number, **fields)) for number in numbers]


async def shows(cluster, name="spare", resource=HEADROOMS, namespace="", reason=None, **figures):
    """Return the object, once its status is for its present spec and has these figures."""

    def holds(item):
        return (
            item.status.observed_generation == item.metadata.generation
            and reason in (None, ready(item).reason)
            and all(getattr(item.status, key) == value for key, value in figures.items())
        )

    return await cluster.until(resource, name, holds, namespace)


async def labelled(cluster, resource, count, label=OWNER_LABEL):
    """Return the objects with one of our labels, once there are that many."""
    found = []

    async def counted():
        found[:] = [x for x in await cluster.all(resource) if label in x.metadata.labels]
        return len(found) == count

    await eventually(counted, f"{count} {resource.plural} with {label}")
    return found


def fluid_auto(replay, hit_rate):
    """Return the buffer of `auto` at each whole minute, with no rounding, minimum or settling."""
    recommender, buffer = Recommender({"cpu": 1}), []
    now = (replay.events[0].time // MINUTE + 1) * MINUTE
    for event in replay.events:
        while now <= event.time:
            buffer.append((now, recommender.recommend(hit_rate, now)))
            now += MINUTE
        simulation.learn(recommender, [event], replay)
    return buffer


class SizingModel:
    """One Headroom's model, which a test gives Nodes and Pods with no API server."""

    def __init__(self, body, nodes=(), past=None):
        self.headroom = meta.convert(body, Headroom)
        self.usage, self._pods = NodeUsageIndex(), {}
        self.tracker = HeadroomTracker(self.headroom, past or self.headroom.status)
        self.usage.attach(self.tracker)
        for node in nodes:
            self.node(node)

    def node(self, body):
        self.usage.set_node(body["metadata"]["name"], meta.convert(body, Node))

    def pod(self, body, now=0):
        name, new = body["metadata"]["name"], meta.convert(body, Pod)
        self.usage.change_pod(self._pods.get(name), new, now)
        self._pods[name] = new

    def remove_pod(self, name):
        self.usage.change_pod(self._pods.pop(name, None), None)

    def wanted(self, now=0):
        return sum(self.tracker.decide(now).wanted.values())
