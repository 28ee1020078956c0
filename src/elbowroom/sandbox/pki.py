"""Writes the sandbox's throw-away keys and certificates to files."""

from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from elbowroom.kube import authority
from elbowroom.kube.meta import utc_now
from elbowroom.sandbox.files import write_private

# Nothing renews a sandbox's certificates.
_LIFETIME = timedelta(days=365)


@dataclass(frozen=True)
class KeyPairFiles:
    certificate: Path
    key: Path


def write_signing_key(path: Path) -> Path:
    """Write a key for service account tokens, in the SEC 1 form that the API server reads."""
    key, form = authority.new_key(), PrivateFormat.TraditionalOpenSSL
    return write_private(path, key.private_bytes(Encoding.PEM, form, NoEncryption()))


class Authority:
    def __init__(self, folder: Path, name: str) -> None:
        self._folder = folder
        self._issuer = authority.new_authority(utc_now(), name=name)
        self.pair = self._write(name, self._issuer)

    def issue(self, name: str, group: str | None = None) -> KeyPairFiles:
        """Issue a certificate for a client of that name, or for a server on loopback."""
        subject = authority.subject_of(name, group)
        issued = authority.issue(self._issuer, subject, "localhost", utc_now(), _LIFETIME)
        return self._write(name, issued)

    def _write(self, name: str, pair: authority.KeyPair) -> KeyPairFiles:
        certificate = write_private(self._folder / f"{name}.crt", pair.certificate_pem)
        return KeyPairFiles(certificate, write_private(self._folder / f"{name}.key", pair.key_pem))
