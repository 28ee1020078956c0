"""Manifests for the tests of drains and outages."""

from tests.support import disks
from tests.support.snapshots import thing
from tests.support.workloads import pod


def replica(name, on, app="web", owner="ReplicaSet/web", **spec):
    return pod(name, on, {"app": app}, owner, **spec)


def budget(name="web", app="web", status=None, **spec):
    spec["selector"] = {"matchLabels": {"app": app}}
    return thing("policy/v1", "PodDisruptionBudget", f"default/{name}", spec=spec, status=status)


def with_volume(name, on, key, value, owner="StatefulSet/db", **spec):
    """A pod, its claim, and a volume that only the nodes with one label can use."""
    claim = f"data-{name}"
    term = {"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}
    volume = {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}
    mounts = [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]
    return (
        replica(name, on, "db", owner, volumes=mounts, **spec),
        disks.claim(claim, "1Gi", volumeName=claim),
        thing("v1", "PersistentVolume", claim, spec=volume),
    )


def stranded(answer):
    return [(each.pod, each.cause, each.claim) for each in answer.stranded]
