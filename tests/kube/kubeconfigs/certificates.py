"""Certificates with no more extensions than a case asks for."""

import base64
import ipaddress
from datetime import timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID

from elbowroom.kube.meta import utc_now


def encoded(pem):
    return base64.b64encode(pem).decode()


class Certificate:
    """An authority if it names no hosts, and self-signed if it has no issuer."""

    def __init__(self, name, issuer=None, hosts=None, key=None, days=1):
        self.key = key or ec.generate_private_key(ec.SECP256R1())
        self.subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
        issuer = issuer or self
        builder = x509.CertificateBuilder(
            issuer_name=issuer.subject,
            subject_name=self.subject,
            public_key=self.key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=utc_now() - timedelta(days=2),
            not_valid_after=utc_now() + timedelta(days=days),
        ).add_extension(x509.BasicConstraints(hosts is None, None), critical=False)
        if hosts:
            names = x509.SubjectAlternativeName(map(_general_name, hosts))
            builder = builder.add_extension(names, critical=False)
        self.pem = builder.sign(issuer.key, hashes.SHA256()).public_bytes(
            serialization.Encoding.PEM
        )

    def key_pem(self, password=None):
        encryption = serialization.NoEncryption()
        if password:
            encryption = serialization.BestAvailableEncryption(password)
        return self.key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, encryption
        )

    def as_user(self):
        return {
            "client-certificate-data": encoded(self.pem),
            "client-key-data": encoded(self.key_pem()),
        }


def _general_name(host):
    return x509.IPAddress(ipaddress.ip_address(host)) if host[0].isdigit() else x509.DNSName(host)
