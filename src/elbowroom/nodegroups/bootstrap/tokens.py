"""One short-lived bootstrap token for each node."""

import hashlib
import secrets
import string
from datetime import datetime

from elbowroom.api.common import GROUP
from elbowroom.kube import errors, meta
from elbowroom.kube.client import Client
from elbowroom.kube.errors import ConditionError
from elbowroom.kube.objects.secret import SECRETS, Secret

JOINING_GROUP = "system:bootstrappers:kubeadm:default-node-token"
_NAMESPACE = "kube-system"
_FOR_NODE = f"{GROUP}/node"
_ALPHABET = string.ascii_lowercase + string.digits


async def issue(client: Client, node: str, expires: datetime) -> str:
    """Return the node's token. An existing one is kept, since a VM may carry it already."""
    id = _token_id(node)
    body = {
        "metadata": {
            "name": f"bootstrap-token-{id}",
            "namespace": _NAMESPACE,
            "labels": {_FOR_NODE: node},
        },
        "type": "bootstrap.kubernetes.io/token",
        "stringData": {
            "description": f"Lets {node} join. Made by Elbowroom.",
            "token-id": id,
            "token-secret": "".join(secrets.choice(_ALPHABET) for _ in range(16)),
            "expiration": meta.timestamp(expires),
            "usage-bootstrap-authentication": "true",
            "usage-bootstrap-signing": "true",
            "auth-extra-groups": JOINING_GROUP,
        },
    }
    try:
        secret: Secret | None = await client.create(SECRETS, body)
    except errors.Conflict:
        secret = await _find(client, node)
    if secret is None:
        raise ConditionError(f"bootstrap token {id} exists and is not {node}'s", "TokenTaken")
    return f"{id}.{secret.text('token-secret')}"


async def revoke(client: Client, node: str) -> None:
    if secret := await _find(client, node):
        await client.delete(SECRETS, secret)


async def _find(client: Client, node: str) -> Secret | None:
    secret = await client.find(SECRETS, f"bootstrap-token-{_token_id(node)}", _NAMESPACE)
    return secret if secret and secret.metadata.labels.get(_FOR_NODE) == node else None


def _token_id(node: str) -> str:
    """Derive the token's public id from the node's name, so that nothing need be stored."""
    digest = hashlib.sha256(node.encode()).digest()
    return "".join(_ALPHABET[byte % len(_ALPHABET)] for byte in digest[:6])
