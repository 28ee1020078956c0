"""Builds CA and leaf certificates. No I/O, and no clock."""

import ipaddress
from dataclasses import dataclass
from datetime import datetime, timedelta

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

_AUTHORITY_LIFETIME = timedelta(days=3650)
_LEAF_LIFETIME = timedelta(days=30)
_CLOCK_SKEW = timedelta(hours=1)
_SUBJECT = "elbowroom-authority"


@dataclass(frozen=True)
class KeyPair:
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey

    @classmethod
    def parse(cls, certificate: bytes, key: bytes) -> "KeyPair | None":
        try:
            parsed = x509.load_pem_x509_certificate(certificate)
            private = serialization.load_pem_private_key(key, None)
        except (ValueError, TypeError, UnsupportedAlgorithm):
            return None
        if not isinstance(private, ec.EllipticCurvePrivateKey):
            return None
        return cls(parsed, private) if private.public_key() == parsed.public_key() else None

    @property
    def certificate_pem(self) -> bytes:
        return self.certificate.public_bytes(Encoding.PEM)

    @property
    def key_pem(self) -> bytes:
        return self.key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())

    def needs_renewal(self, now: datetime) -> bool:
        """Whether half the lifetime has passed. The rest is time for copies to be replaced."""
        start, end = self.certificate.not_valid_before_utc, self.certificate.not_valid_after_utc
        return now >= start + (end - start) / 2


def new_authority(now: datetime, old: KeyPair | None = None, name: str = _SUBJECT) -> KeyPair:
    """Create a CA, or renew `old` with the same key so that its holders trust the new one."""
    key = old.key if old else new_key()
    subject = old.certificate.subject if old else subject_of(name)
    signs = x509.KeyUsage(False, False, False, False, False, True, False, False, False)
    builder = (
        _builder(subject, key, now, _AUTHORITY_LIFETIME)
        .issuer_name(subject)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(signs, critical=True)
    )
    return KeyPair(builder.sign(key, hashes.SHA256()), key)


def issue(
    issuer: KeyPair, subject: x509.Name, host: str, now: datetime, life: timedelta = _LEAF_LIFETIME
) -> KeyPair:
    """Issue a certificate for a client, or for a server at `host` or 127.0.0.1."""
    key = new_key()
    names = [x509.DNSName(host), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]
    uses = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
    # From Python 3.13, ssl's default context refuses a chain without key identifiers.
    signer = x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer.key.public_key())
    builder = (
        _builder(subject, key, now, life)
        .issuer_name(issuer.certificate.subject)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(x509.ExtendedKeyUsage(uses), critical=False)
        .add_extension(signer, critical=False)
    )
    return KeyPair(builder.sign(issuer.key, hashes.SHA256()), key)


def new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def _builder(
    subject: x509.Name, key: ec.EllipticCurvePrivateKey, now: datetime, life: timedelta
) -> x509.CertificateBuilder:
    return x509.CertificateBuilder(
        subject_name=subject,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - _CLOCK_SKEW,
        not_valid_after=now + life,
    ).add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)


def subject_of(name: str, group: str | None = None) -> x509.Name:
    """Return the subject that Kubernetes reads as this user and group."""
    parts = [x509.NameAttribute(NameOID.ORGANIZATION_NAME, group)] if group else []
    return x509.Name([*parts, x509.NameAttribute(NameOID.COMMON_NAME, name)])
