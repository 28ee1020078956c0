"""Serves the CloudProvider service over mutual TLS, to the clients of one CA only."""

import contextlib
import ssl
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any, cast

import grpc
import structlog

from elbowroom.kube.errors import BadInput, Failure
from elbowroom.rpc import services

_FILES = ("tls.key", "tls.crt", "ca.crt")
_STOP_SECONDS = 1

log = structlog.get_logger()


@contextlib.asynccontextmanager
async def serving(
    service: services.GrpcService, host: str, port: int, folder: Path
) -> AsyncIterator[None]:
    credentials = _renewing_tls(folder)
    # By default gRPC would share a port that is taken, and get half of its calls.
    options = [("grpc.so_reuseport", 0)]
    server = grpc.aio.server(handlers=[services.handler_of(service)], options=options)
    address = f"[{host or '::'}]:{port}" if ":" in host or not host else f"{host}:{port}"
    try:
        server.add_secure_port(address, credentials)
    except RuntimeError:
        raise Failure(f"cannot listen on {address} for the cluster-autoscaler") from None
    await server.start()
    try:
        yield
    finally:
        await server.stop(_STOP_SECONDS)


def _renewing_tls(folder: Path) -> grpc.ServerCredentials:
    """Return credentials that pick up renewed files at the next connection."""
    loaded: list[bytes] = []

    def load() -> grpc.ServerCertificateConfiguration | None:
        texts = key, certificate, authority = [(folder / name).read_bytes() for name in _FILES]
        if texts == loaded:
            return None
        # gRPC itself would not say what is wrong with the files.
        check = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        fault = "ca.crt holds no certificate in PEM"
        try:
            check.load_verify_locations(folder / "ca.crt")
            fault = "tls.crt and tls.key are not a certificate and its unencrypted key in PEM"
            check.load_cert_chain(folder / "tls.crt", folder / "tls.key", password="")
        except ssl.SSLError as error:
            raise OSError(fault) from error
        loaded[:] = texts
        return grpc.ssl_server_certificate_configuration([(key, certificate)], authority)

    def renew() -> grpc.ServerCertificateConfiguration | None:
        try:
            return load()
        except OSError as error:
            log.warning("cannot load the renewed certificate", error=str(error))
            return None

    try:
        first = load()
    except OSError as error:
        raise BadInput(f"cannot load tls.crt, tls.key and ca.crt from {folder}: {error}") from None
    assert first
    # gRPC's type stubs do not allow None, which keeps the current certificate.
    fetch = cast(Any, renew)
    return grpc.dynamic_ssl_server_credentials(first, fetch, require_client_authentication=True)
