"""Builds TLS contexts. A client accepts the same certificates as Go, and so as kubectl."""

import base64
import binascii
import contextlib
import os
import re
import ssl
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

from elbowroom.kube.errors import BadInput

# Keeps keys off the disk, and is writable even in a pod with a read-only root.
_SHARED_MEMORY = "/dev/shm"
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----([^-]+)-----END CERTIFICATE-----")
# Go skips blank lines, and OpenSSL takes the lines before one for headers. A header holds a colon.
_BLANK_LINES = re.compile(rb"^([^:\n]+)\n\s*\n", re.MULTILINE)
# Go takes RSA keys from 1024 bits, which OpenSSL does only at level 1. SHA-1 signatures and
# protocols before TLS 1.2 stay refused.
_CIPHERS = "@SECLEVEL=1:ECDHE+AESGCM:ECDHE+CHACHA20:ECDHE+AES:DHE+AES:!aNULL:!aDSS:!AESCCM"


@dataclass(frozen=True)
class TlsSettings:
    """Certificates and the key are PEM. With no authorities, the system's are trusted."""

    authorities: bytes | None = None
    insecure: bool = False
    certificate: bytes | None = None
    key: bytes | None = field(default=None, repr=False)


def inline_or_file(name: str, data: str, file: str) -> bytes | None:
    """Return the kubeconfig's field `name`-data decoded, or else the file in the field `name`."""
    try:
        if data:
            return base64.b64decode("".join(data.split()), validate=True)
        return Path(file).read_bytes() if file else None
    except ValueError:
        raise BadInput(f"{name}-data is not base64") from None
    except OSError as error:
        raise BadInput(f"{name} {file}: {error.strerror}") from None


def client_context(settings: TlsSettings) -> ssl.SSLContext:
    # Not create_default_context: from Python 3.13 it refuses a certificate that lacks a key
    # identifier or a key usage, as those of many clusters do.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.set_ciphers(_CIPHERS)
    # Any trusted certificate ends a chain, whether or not it is a self-signed root.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if settings.insecure:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    elif settings.authorities is None:
        context.load_default_certs()
    else:
        _load_authorities(context, settings.authorities)
    if settings.certificate is not None:
        _load_client_certificate(context, settings.certificate, settings.key)
    return context


def pinned_context(settings: TlsSettings, *, server: bool) -> ssl.SSLContext:
    """Return a context for mutual TLS 1.3, in which `authorities` is the peer's own certificate."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname = False
    context.verify_mode = ssl.CERT_REQUIRED
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    _load_authorities(context, settings.authorities or b"")
    _load_client_certificate(context, settings.certificate or b"", settings.key)
    return context


def _load_authorities(context: ssl.SSLContext, authorities: bytes) -> None:
    """Load the CAs one by one: Go skips a damaged one, where OpenSSL refuses the whole file."""
    for block in _CERTIFICATE.findall(authorities):
        with contextlib.suppress(ssl.SSLError, binascii.Error, ValueError):
            context.load_verify_locations(cadata=base64.b64decode(block))
    if not context.cert_store_stats()["x509"]:
        raise BadInput("the certificate authority holds no PEM certificate")


def _load_client_certificate(
    context: ssl.SSLContext, certificate: bytes, key: bytes | None
) -> None:
    if not key:
        raise BadInput("the client certificate has no key")
    # OpenSSL reads a certificate and its key from files only.
    in_memory = _SHARED_MEMORY if os.access(_SHARED_MEMORY, os.W_OK) else None
    with tempfile.TemporaryDirectory(dir=in_memory) as folder:
        files = Path(folder, "certificate"), Path(folder, "key")
        files[0].write_bytes(_BLANK_LINES.sub(rb"\1\n", certificate))
        files[1].write_bytes(_BLANK_LINES.sub(rb"\1\n", key))
        try:
            context.load_cert_chain(*files, password=_refuse_encrypted_key)
        except ssl.SSLError as error:
            cause = (error.reason or "not PEM").replace("_", " ")
            raise BadInput(f"the client certificate or its key is unusable: {cause}") from None


def _refuse_encrypted_key() -> NoReturn:
    raise BadInput("the client key is encrypted")
