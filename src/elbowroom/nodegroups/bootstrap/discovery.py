"""Reads the API server's address and CA hashes, which `kubeadm join` needs, from cluster-info."""

import base64
import hashlib
from dataclasses import dataclass

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from yarl import URL

from elbowroom.kube import yamltext
from elbowroom.kube.client import Client
from elbowroom.kube.errors import BadInput, ConditionError
from elbowroom.kube.objects.cluster import CONFIG_MAPS

_BAD_CERTIFICATE = (ValueError, x509.InvalidVersion, UnsupportedAlgorithm)


@dataclass(frozen=True)
class JoinDiscovery:
    endpoint: str
    ca_hashes: tuple[str, ...]


async def discover(client: Client) -> JoinDiscovery:
    where = "ConfigMap kube-public/cluster-info"
    info = await client.find(CONFIG_MAPS, "cluster-info", "kube-public")
    if info is None:
        message = f"there is no {where}: nodes join only a kubeadm cluster"
        raise ConditionError(message, "NoClusterInfo")
    try:
        cluster = yamltext.load_all(info.data["kubeconfig"])[0]["clusters"][0]["cluster"]
        url = URL(cluster["server"])
        hashes = ca_hashes(base64.b64decode(cluster["certificate-authority-data"]))
    except (BadInput, LookupError, TypeError, *_BAD_CERTIFICATE):
        url, hashes = URL(), ()
    if not url.host or not hashes:
        raise ConditionError(f"{where} gives no server and certificate authority", "NoClusterInfo")
    return JoinDiscovery(f"{url.host_subcomponent}:{url.port}", hashes)


def ca_hashes(pem: bytes) -> tuple[str, ...]:
    """Hash the public key of each certificate, which is what kubeadm pins."""
    keys = (certificate.public_key() for certificate in x509.load_pem_x509_certificates(pem))
    encoded = (key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo) for key in keys)
    return tuple(f"sha256:{hashlib.sha256(key).hexdigest()}" for key in encoded)
