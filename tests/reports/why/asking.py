"""Manifests of things that wait, and `why` on a snapshot of them."""

from dataclasses import replace

from elbowroom.reports import queries
from elbowroom.reports.why import events, kinds, why
from tests.reports.plan import planning
from tests.support import workloads
from tests.support.snapshots import snapshot_of, thing

NODE_LABEL = "topology.lvm.elbowroom.dev/node"


def cluster(*objects, live=True, **options):
    stored = (x | {"metadata": x["metadata"] | {"resourceVersion": "1"}} for x in objects)
    return snapshot_of((*queries.QUERIES, events.query("default")), *stored, live=live, **options)


def ask(name, *objects, **options):
    return ask_of(cluster(*objects, **options), name)


def ask_of(snapshot, name):
    target = kinds.parse((name,))
    return why.why(snapshot, replace(target, namespace=target.namespace or "default"))


def refused(name="p", said="", claims=(), **spec):
    """Return a pod that kube-scheduler has marked unschedulable."""
    condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    status = {"phase": "Pending", "conditions": [condition | {"message": said}]}
    return workloads.pod(name, volumes=mounts(*claims), **spec) | {"status": status}


def bound(name, on, phase="Running", claims=(), **spec):
    return workloads.pod(name, on, volumes=mounts(*claims), **spec) | {"status": {"phase": phase}}


def mounts(*claims):
    return [{"name": each, "persistentVolumeClaim": {"claimName": each}} for each in claims]


def claim(name, size="1Gi", storage_class="ssd", **fields):
    spec = workloads.claim_template(name, size, storage_class)["spec"]
    return thing("v1", "PersistentVolumeClaim", f"default/{name}", spec=spec, **fields)


def local_volume(name, on, key=workloads.HOST, driver="example.test"):
    """Return a bound claim, and its PV on a node."""
    used = claim(name, status={"phase": "Bound", "capacity": {"storage": "1Gi"}})
    used["spec"]["volumeName"] = f"pv-{name}"
    term = {"matchExpressions": [{"key": key, "operator": "In", "values": [on]}]}
    spec = {
        "capacity": {"storage": "1Gi"},
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": "ssd",
        "claimRef": {"namespace": "default", "name": name},
        "csi": {"driver": driver, "volumeHandle": f"pv-{name}"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    }
    return [
        used,
        thing("v1", "PersistentVolume", f"pv-{name}", spec=spec, status={"phase": "Bound"}),
    ]


def warning(kind, name, reason, message, at="2030-01-01T00:00:00Z"):
    fields = {"type": "Warning", "reason": reason, "message": message, "lastTimestamp": at}
    subject = {"kind": kind, "name": name}
    return thing("v1", "Event", f"default/{name}.{reason}{at}", involvedObject=subject, **fields)


def group(name="w", *conditions, members=(), **options):
    """Return a NodeGroup with a status. A condition is (type, status, reason, text)."""
    made = planning.group(name, replicas=len(members), members=members, **options)
    keys = ("type", "status", "reason", "message")
    found = [dict(zip(keys, each, strict=True)) for each in conditions]
    made["status"] |= {"replicas": len(members), "conditions": found}
    return made
