"""Serves /healthz, /readyz and /metrics."""

import contextlib
import logging
import os
import ssl
from collections.abc import AsyncIterator, Callable

import structlog
from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.log import server_logger

from elbowroom.kube.errors import Failure
from elbowroom.kube.metrics import exposition

log = structlog.get_logger()


def _is_server_error(record: logging.LogRecord) -> bool:
    """Whether to log the record. aiohttp logs a traceback even for a request that got a 400."""
    error = record.exc_info[1] if record.exc_info else None
    return not isinstance(error, HttpProcessingError | web.RequestPayloadError)


server_logger.addFilter(_is_server_error)


def routes(unready: Callable[[], str | None]) -> list[web.RouteDef]:
    """Return the three routes. `unready` returns why the process is not ready, or None."""

    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        if cause := unready():
            return web.Response(status=503, text=f"{cause}\n")
        return web.Response(text="ok\n")

    async def metrics(request: web.Request) -> web.Response:
        headers = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
        text = await exposition(request.query.getall("name[]", ()))
        return web.Response(body=text, headers=headers)

    return [web.get("/healthz", healthz), web.get("/readyz", readyz), web.get("/metrics", metrics)]


@contextlib.asynccontextmanager
async def serving(
    app: web.Application, host: str, port: int, tls: ssl.SSLContext | None = None
) -> AsyncIterator[None]:
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host or None, port, ssl_context=tls).start()
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise Failure(f"cannot listen on {host}:{port}: {cause}") from error
        log.info("listening", host=host, port=runner.addresses[0][1])
        yield
    finally:
        await runner.cleanup()
