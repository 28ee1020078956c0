"""Where a new node finds the API server, and how it knows that it is the right one."""

import base64
import hashlib
import re
from dataclasses import dataclass

from yarl import URL

from elbowroom.kube import yamltext
from elbowroom.kube.client import Client
from elbowroom.kube.errors import BadInput, ConditionError
from elbowroom.kube.objects.cluster import CONFIG_MAPS

_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----(.*?)-----END CERTIFICATE-----", re.DOTALL)
_VERSION_FIELD = 0xA0


@dataclass(frozen=True)
class Discovery:
    endpoint: str
    ca_hashes: tuple[str, ...]


async def discover(client: Client) -> Discovery:
    where = "ConfigMap kube-public/cluster-info"
    info = await client.find(CONFIG_MAPS, "cluster-info", "kube-public")
    if info is None:
        raise ConditionError(
            f"there is no {where}: nodes join only a kubeadm cluster", "NoClusterInfo"
        )
    try:
        cluster = yamltext.load_all(info.data["kubeconfig"])[0]["clusters"][0]["cluster"]
        url = URL(cluster["server"])
        hashes = ca_hashes(base64.b64decode(cluster["certificate-authority-data"]))
    except (BadInput, LookupError, TypeError, ValueError):
        url, hashes = URL(), ()
    if not url.host or not hashes:
        raise ConditionError(f"{where} gives no server and certificate authority", "NoClusterInfo")
    return Discovery(f"{url.host_subcomponent}:{url.port}", hashes)


def ca_hashes(pem: bytes) -> tuple[str, ...]:
    """kubeadm pins each certificate's public key, not the certificate."""
    keys = (_public_key(base64.b64decode(body)) for body in _CERTIFICATE.findall(pem))
    return tuple(f"sha256:{hashlib.sha256(key).hexdigest()}" for key in keys)


def _public_key(certificate: bytes) -> bytes:
    """The SubjectPublicKeyInfo, which follows serial, algorithm, issuer, validity and subject."""
    signed = _children(certificate)[0]
    fields = _children(signed)
    return fields[6 if fields[0][0] == _VERSION_FIELD else 5]


def _children(sequence: bytes) -> list[bytes]:
    position, end = _content(sequence, 0)
    children = []
    while position < end:
        following = _content(sequence, position)[1]
        children.append(sequence[position:following])
        position = following
    return children


def _content(der: bytes, position: int) -> tuple[int, int]:
    """Where the content of the DER element at this position starts and ends."""
    length, start = der[position + 1], position + 2
    if length > 0x7F:
        digits = der[start : start + (length & 0x7F)]
        length, start = int.from_bytes(digits), start + len(digits)
    return start, start + length
