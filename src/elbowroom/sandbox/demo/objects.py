"""Manifests and lookups that several chapters share."""

from collections.abc import Iterable
from typing import Any

from elbowroom.kube.meta import Json
from elbowroom.kube.objects.pod import Pod
from elbowroom.kube.resource import Resource


def manifest(resource: Resource[Any], name: str, spec: Json, **metadata: str) -> Json:
    return {
        "apiVersion": resource.api_version,
        "kind": resource.kind,
        "metadata": {"name": name, **metadata},
        "spec": spec,
    }


def claim_spec(size: str) -> Json:
    return {
        "storageClassName": "ssd",
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": size}},
    }


def nodes_of(pods: Iterable[Pod]) -> set[str]:
    return {pod.spec.node_name for pod in pods}
