"""Reads a cluster's nodes from its Kubernetes API, with the kubeconfig that CKS keeps for it."""

import asyncio
import os
import tempfile
from pathlib import Path

import msgspec

from elbowroom.cloudstack.client import CloudStackClient
from elbowroom.cloudstack.objects import KubernetesCluster
from elbowroom.kube import client, documents
from elbowroom.kube.credentials import Credentials
from elbowroom.kube.errors import BadInput, Failure
from elbowroom.kube.meta import Json
from elbowroom.kube.objects.node import ALL_NODES

_TIMEOUT_SECONDS = 10
# Keeps the key off the disk, and is writable in a pod with a read-only root.
_IN_MEMORY = "/dev/shm"
_AUTHORITY = "certificate-authority-data"
_IDENTITY = ("client-certificate-data", "client-key-data", "token")


async def read_nodes(cloud: CloudStackClient, cluster: KubernetesCluster) -> dict[str, bool]:
    """Return whether each node is Ready, by name."""
    reply = await cloud.read("getKubernetesClusterConfig", id=cluster.id)
    config = _inline_only(reply, cluster.endpoint)
    folder = _IN_MEMORY if os.access(_IN_MEMORY, os.W_OK) else None
    with tempfile.NamedTemporaryFile(dir=folder) as file:
        file.write(msgspec.json.encode(config))
        file.flush()
        try:
            async with (
                asyncio.timeout(_TIMEOUT_SECONDS),
                client.connect(Credentials(Path(file.name)), "elbowroom") as api,
            ):
                listing = await api.list(ALL_NODES)
        except TimeoutError:
            raise Failure(f"{cluster.endpoint} gave no answer in {_TIMEOUT_SECONDS} s") from None
    if listing.unreadable:
        raise Failure(f"{cluster.endpoint} lists a node that cannot be read")
    return {node.name: node.ready for node in listing.items}


def _inline_only(reply: Json, endpoint: str) -> Json:
    """Keep only the kubeconfig's inline credentials. It comes from a node, and is untrusted."""
    try:
        [config] = documents.parse(reply["clusterconfig"]["configdata"].encode())
        trust = {_AUTHORITY: config["clusters"][0]["cluster"][_AUTHORITY]}
        user = {key: value for key, value in config["users"][0]["user"].items() if key in _IDENTITY}
    except (BadInput, LookupError, TypeError, ValueError, AttributeError):
        user = {}
    if not user:
        raise Failure("the kubeconfig that CKS keeps holds no authority or no credentials")
    return {
        "current-context": "cks",
        "contexts": [{"name": "cks", "context": {"cluster": "cks", "user": "cks"}}],
        "clusters": [{"name": "cks", "cluster": trust | {"server": endpoint}}],
        "users": [{"name": "cks", "user": user}],
    }
