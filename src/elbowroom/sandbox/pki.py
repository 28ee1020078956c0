"""Throw-away keys and certificates."""

import ipaddress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from elbowroom.kube.meta import utc_now
from elbowroom.sandbox.files import write_private


@dataclass(frozen=True)
class Pair:
    certificate: Path
    key: Path


def new_key(path: Path) -> ec.EllipticCurvePrivateKey:
    key = ec.generate_private_key(ec.SECP256R1())
    text = key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )
    write_private(path, text)
    return key


class Authority:
    def __init__(self, folder: Path, name: str) -> None:
        self.pair = Pair(folder / f"{name}.crt", folder / f"{name}.key")
        self._key = new_key(self.pair.key)
        self._name = _subject(name)
        constraints = x509.BasicConstraints(ca=True, path_length=0)
        signs = x509.KeyUsage(True, False, False, False, False, True, False, False, False)
        self._sign(self.pair, self._name, self._key, constraints, signs)

    def issue(self, name: str, group: str | None = None) -> Pair:
        """A certificate for a client of that name, or for a server on loopback."""
        folder = self.pair.key.parent
        pair = Pair(folder / f"{name}.crt", folder / f"{name}.key")
        loopback = [x509.DNSName("localhost"), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]
        uses = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
        self._sign(
            pair,
            _subject(name, group),
            new_key(pair.key),
            x509.SubjectAlternativeName(loopback),
            x509.ExtendedKeyUsage(uses),
        )
        return pair

    def _sign(
        self,
        pair: Pair,
        subject: x509.Name,
        key: ec.EllipticCurvePrivateKey,
        *extensions: x509.ExtensionType,
    ) -> None:
        now = utc_now()
        builder = x509.CertificateBuilder(
            issuer_name=self._name,
            subject_name=subject,
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - timedelta(hours=1),
            not_valid_after=now + timedelta(days=365),
        )
        # From Python 3.13, ssl's default context refuses a chain without these.
        identifiers = (
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        )
        for extension in (*extensions, *identifiers):
            builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
        signed = builder.sign(self._key, hashes.SHA256())
        write_private(pair.certificate, signed.public_bytes(serialization.Encoding.PEM))


def _subject(name: str, group: str | None = None) -> x509.Name:
    parts = [x509.NameAttribute(NameOID.ORGANIZATION_NAME, group)] if group else []
    return x509.Name([*parts, x509.NameAttribute(NameOID.COMMON_NAME, name)])
