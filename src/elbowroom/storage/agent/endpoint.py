"""The agent's HTTP server, for health probes and metrics."""

import contextlib
import socket
from collections.abc import Callable
from pathlib import Path

from aiohttp import web

from elbowroom.kube import endpoints


def serving(
    host: str, port: int, csi_socket: Path, hang: Callable[[], str | None]
) -> contextlib.AbstractAsyncContextManager[None]:
    """Serve HTTP. A hung command fails only /readyz: a restart could kill an LVM change."""

    def unready() -> str | None:
        # Connect, because the socket file may be left from an earlier agent.
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            return "CSI is not served yet" if probe.connect_ex(str(csi_socket)) else hang()

    app = web.Application()
    app.add_routes(endpoints.routes(unready))
    return endpoints.serving(app, host, port)
