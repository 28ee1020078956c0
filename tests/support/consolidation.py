"""Manifests for the tests of consolidation."""

from elbowroom.api.nodegroup import NODE_GROUPS
from elbowroom.autoscaling.model.consolidation import planner
from tests.support import fleet
from tests.support.ranges import pod_range
from tests.support.snapshots import snapshot_of
from tests.support.workloads import node, pod

UNSCHEDULABLE = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}


def nodes(count):
    return [node(f"n{number}") for number in range(count)]


def app(name, on, cpu="100m", app=None, owner=..., **spec):
    """A pod of a ReplicaSet. Each name is a workload of its own, unless `app` is given."""
    owner = f"ReplicaSet/{app or name}" if owner is ... else owner
    made = pod(name, on, {"app": app or name}, owner, cpu=cpu, **spec)
    made["metadata"]["uid"] = name
    for each in made["metadata"].get("ownerReferences", ()):
        each["uid"] = f"owner-{each['name']}"
    return made


def pending(name, cpu, **fields):
    return app(name, "", cpu, **fields) | {"status": {"conditions": [UNSCHEDULABLE]}}


def group(name, numbers=(), cpu="4", cost="", status=None, **scaling):
    scaling = {"max": 10, "consolidation": {}} | scaling
    body = fleet.manifest(name, len(numbers), {"scaling": scaling, "hourlyCost": cost})
    body["status"] = {
        "replicas": len(numbers),
        "newNode": {"allocatable": {"cpu": cpu, "memory": "16Gi"}},
        "members": [{"name": f"n{x}", "phase": "Joined", "address": "a"} for x in numbers],
    } | (status or {})
    return {"apiVersion": NODE_GROUPS.api_version, "kind": "NodeGroup"} | body


def cluster_of(*manifests, blocks=64, queries=planner.QUERIES, **options):
    """Each Node gets a podCIDR, of a range that has `blocks` of them."""
    machines = (each for each in manifests if each["kind"] == "Node")
    for number, each in enumerate(machines):
        each["spec"]["podCIDR"] = f"10.64.{number}.0/24"
    addresses = pod_range("r", f"10.64.0.0/{24 - (blocks - 1).bit_length()} by 24")
    return snapshot_of(queries, addresses, *manifests, live=True, **options)
