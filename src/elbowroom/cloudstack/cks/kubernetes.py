"""Reads a cluster's nodes from its Kubernetes API, with the kubeconfig that CKS keeps for it."""

import asyncio
import contextlib

from elbowroom.cloudstack.client import CloudStackClient
from elbowroom.cloudstack.objects import KubernetesCluster
from elbowroom.kube import client, documents
from elbowroom.kube.credentials import Credentials
from elbowroom.kube.errors import BadInput, Failure
from elbowroom.kube.kubeconfig import Context, KubeconfigCluster, User
from elbowroom.kube.meta import Json, convert
from elbowroom.kube.objects.node import ALL_NODES

_TIMEOUT_SECONDS = 10
_AUTHORITY = "certificate-authority-data"
_IDENTITY = ("client-certificate-data", "client-key-data", "token")


async def read_nodes(cloud: CloudStackClient, cluster: KubernetesCluster) -> dict[str, bool]:
    """Return whether each node is Ready, by name."""
    reply = await cloud.read("getKubernetesClusterConfig", id=cluster.id)
    credentials = Credentials(context=_inline_only(reply, cluster.endpoint))
    try:
        async with (
            asyncio.timeout(_TIMEOUT_SECONDS),
            client.connect(credentials, "elbowroom") as api,
        ):
            listing = await api.list(ALL_NODES)
    except TimeoutError:
        raise Failure(f"{cluster.endpoint} gave no answer in {_TIMEOUT_SECONDS} s") from None
    if listing.unreadable:
        raise Failure(f"{cluster.endpoint} lists a node that cannot be read")
    return {node.name: node.ready for node in listing.items}


def _inline_only(reply: Json, endpoint: str) -> Context:
    """Keep only the kubeconfig's inline credentials. It comes from a node, and is untrusted."""
    with contextlib.suppress(BadInput, LookupError, TypeError, ValueError, AttributeError):
        [config] = documents.parse(reply["clusterconfig"]["configdata"].encode())
        trust = {_AUTHORITY: config["clusters"][0]["cluster"][_AUTHORITY], "server": endpoint}
        user = {key: value for key, value in config["users"][0]["user"].items() if key in _IDENTITY}
        if user:
            return Context("cks", convert(trust, KubeconfigCluster), convert(user, User))
    raise Failure("the kubeconfig that CKS keeps holds no authority or no credentials")
