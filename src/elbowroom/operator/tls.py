"""Loads TLS contexts from a folder whose files may be renewed at any time."""

import ssl
from collections.abc import Sequence
from pathlib import Path

import structlog

from elbowroom.kube.errors import BadInput

log = structlog.get_logger()


def server_name(namespace: str) -> str:
    """Return the DNS name of the chart's Service, which is in every replica's certificate."""
    return f"elbowroom.{namespace}.svc"


class ReloadingTlsContext:
    """Presents `tls.crt` and `tls.key`. With `trusted`, requires a peer signed by those CAs."""

    def __init__(self, folder: Path, trusted: Sequence[Path] = (), *, client: bool = False) -> None:
        self._files = (folder / "tls.crt", folder / "tls.key", *trusted)
        self._protocol = ssl.PROTOCOL_TLS_CLIENT if client else ssl.PROTOCOL_TLS_SERVER
        self._texts: list[bytes] = []
        try:
            self._load()
        except OSError as error:
            raise BadInput(f"cannot load {', '.join(map(str, self._files))}: {error}") from None

    def current(self) -> ssl.SSLContext:
        """Reload the files, and return the last context that was valid."""
        try:
            self._load()
        except OSError as error:
            log.warning("cannot load the renewed certificate", error=str(error))
        return self._context

    def listening(self) -> ssl.SSLContext:
        """Return a context for a listener. It switches each connection to `current`."""

        def choose(connection: ssl.SSLObject | ssl.SSLSocket, *_: object) -> None:
            connection.context = self.current()

        self._context.sni_callback = choose
        return self._context

    def _load(self) -> None:
        texts = [file.read_bytes() for file in self._files]
        if texts == self._texts:
            return
        certificate, key, *trusted = self._files
        context = ssl.SSLContext(self._protocol)
        # Without a password, OpenSSL would ask the terminal for an encrypted key's.
        context.load_cert_chain(certificate, key, password="")
        for file in trusted:
            context.load_verify_locations(file)
            context.verify_mode = ssl.CERT_REQUIRED
        self._texts, self._context = texts, context
