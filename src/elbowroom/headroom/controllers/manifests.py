"""Builds the PriorityClass, Deployments and probe pods of a Headroom."""

import re

import msgspec

from elbowroom.api.common import GROUP
from elbowroom.api.diskpool import PROBE_ANNOTATION
from elbowroom.api.headroom import (
    DOMAIN_LABEL,
    HEADROOMS,
    OWNER_LABEL,
    PRIORITY,
    PROBE_LABEL,
    Headroom,
    SpareDisk,
)
from elbowroom.api.proportional import MAX_REPLICAS
from elbowroom.headroom.model.spare_disk import DiskPlan
from elbowroom.kube.meta import Json
from elbowroom.kube.objects.pod import REQUIRED_AFFINITY
from elbowroom.kube.selectors import NodeSelectorTerm, Requirement
from elbowroom.scheduling.pods import digest, owner_label

# An annotation with the hash of a probe's spec, which cannot be edited, only replaced.
FINGERPRINT = f"{GROUP}/fingerprint"
# Kubernetes requires a limit on every other resource. A limit on these could only hurt.
_UNLIMITED = ("cpu", "memory", "ephemeral-storage")
_NOBODY = 65535
_EVICTABLE = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}


def class_name(headroom: Headroom) -> str:
    return f"elbowroom-headroom-{owner_label(headroom.name)}"


def priority_class(headroom: Headroom) -> Json:
    labels = {OWNER_LABEL: owner_label(headroom.name)}
    return {
        "metadata": _metadata(headroom, labels, name=class_name(headroom)),
        "value": PRIORITY,
        "preemptionPolicy": "Never",
        "description": "Placeholders of a Headroom, which give way to any other pod.",
    }


def deployment(headroom: Headroom, namespace: str, domain: str, replicas: int) -> Json:
    labels = {OWNER_LABEL: owner_label(headroom.name), DOMAIN_LABEL: domain}
    requests = {name: str(x) for name, x in headroom.spec.placeholder.requests.items()}
    limits = {name: amount for name, amount in requests.items() if name not in _UNLIMITED}
    template = {
        "metadata": {"labels": labels, "annotations": _EVICTABLE},
        "spec": _pod(headroom, domain, {"requests": requests, "limits": limits}, []),
    }
    name = _name("headroom", headroom, domain)
    return {
        "metadata": _metadata(headroom, labels, name=name, namespace=namespace),
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": labels},
            # A surge would add nodes, and pending placeholders must not stall a rollout.
            "strategy": {
                "type": "RollingUpdate",
                "rollingUpdate": {"maxSurge": 0, "maxUnavailable": "100%"},
            },
            # This value means no deadline.
            "progressDeadlineSeconds": MAX_REPLICAS,
            "revisionHistoryLimit": 0,
            "template": template,
        },
    }


def probe(headroom: Headroom, disk: SpareDisk, namespace: str, domain: str, plan: DiskPlan) -> Json:
    """Build a pod that only a new node with that much disk can run. Its PVC is ephemeral."""
    labels = {PROBE_LABEL: owner_label(headroom.name), DOMAIN_LABEL: domain}
    claim = {
        "metadata": {"labels": labels, "annotations": {PROBE_ANNOTATION: "true"}},
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "storageClassName": plan.storage_class,
            "resources": {"requests": {"storage": str(disk.size)}},
        },
    }
    spec = _pod(headroom, domain, {"requests": {"cpu": "1m", "memory": "8Mi"}}, plan.probes[domain])
    spec["volumes"] = [{"name": "disk", "ephemeral": {"volumeClaimTemplate": claim}}]
    spec["containers"][0]["volumeMounts"] = [{"name": "disk", "mountPath": "/disk"}]
    fingerprint = digest(headroom.uid + msgspec.json.encode(spec, order="sorted").decode())
    metadata = _metadata(
        headroom,
        labels,
        generateName=f"{_name('probe', headroom, domain)}-",
        namespace=namespace,
        annotations=_EVICTABLE | {FINGERPRINT: fingerprint},
    )
    return {"metadata": metadata, "spec": spec}


def _pod(headroom: Headroom, domain: str, resources: Json, avoid: list[str]) -> Json:
    spec = headroom.spec
    requirements = spec.node_selector.requirements if spec.node_selector else []
    if spec.spread_by:
        requirements = [*requirements, Requirement(spec.spread_by, "In", [domain])]
    fields = [Requirement("metadata.name", "NotIn", [name]) for name in avoid]
    container = {
        "name": "pause",
        "image": spec.placeholder.image,
        "resources": resources,
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": True,
        },
    }
    pod: Json = {
        "priorityClassName": class_name(headroom),
        # A pod that preempts the placeholder waits until the placeholder is gone.
        "terminationGracePeriodSeconds": 0,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "imagePullSecrets": [{"name": name} for name in spec.placeholder.image_pull_secrets],
        "tolerations": msgspec.to_builtins(spec.tolerations),
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": _NOBODY,
            "runAsGroup": _NOBODY,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [container],
    }
    if requirements or fields:
        terms = {"nodeSelectorTerms": [msgspec.to_builtins(NodeSelectorTerm(requirements, fields))]}
        required = {REQUIRED_AFFINITY: terms}
        pod["affinity"] = {"nodeAffinity": required}
    return pod


def _metadata(headroom: Headroom, labels: dict[str, str], **fields: object) -> Json:
    return fields | {
        "labels": labels | {"app.kubernetes.io/managed-by": "elbowroom"},
        "ownerReferences": [msgspec.to_builtins(HEADROOMS.owner(headroom))],
    }


def _name(prefix: str, headroom: Headroom, domain: str) -> str:
    readable = re.sub("[^a-z0-9]+", "-", f"{prefix}-{headroom.name}-{domain}".lower())
    return f"{readable[:36].rstrip('-')}-{digest(f'{headroom.name}/{domain}')}"
