"""The agent's health and metrics."""

import contextlib
import socket
from collections.abc import Callable
from pathlib import Path

from aiohttp import web

from elbowroom.kube import endpoints


def serving(
    host: str, port: int, csi_socket: Path, hang: Callable[[], str | None]
) -> contextlib.AbstractAsyncContextManager[None]:
    """A hung command fails /readyz only. A restart would not help, and could kill a change."""

    def unready() -> str | None:
        # The file alone may be left from the last agent.
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            return "CSI is not served yet" if probe.connect_ex(str(csi_socket)) else hang()

    app = web.Application()
    app.add_routes(endpoints.routes(unready))
    return endpoints.serving(app, host, port)
