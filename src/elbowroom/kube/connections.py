"""HTTP connections to a server: direct, through an HTTP proxy, or through a SOCKS proxy."""

import asyncio
import base64
import contextlib
import errno
import socket
import ssl
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass, field
from typing import Any

import aiohttp
from aiohttp.client_proto import ResponseHandler
from yarl import URL

from elbowroom.kube import errors, proxies

_CONNECT_SECONDS = 10
_SOCKS_PORT = 1080
_KEEPALIVE = {"TCP_KEEPIDLE": 15, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}


@dataclass(frozen=True)
class Route:
    """A server's URL, with the TLS context and the proxy to reach it by."""

    server: str
    tls: ssl.SSLContext
    tls_server_name: str | None = None
    proxy: URL | None = field(default=None, repr=False)

    def __str__(self) -> str:
        through = f" through the proxy {self.proxy.origin()}" if self.proxy else ""
        return self.server + through


class Connections:
    def __init__(self, user_agent: str) -> None:
        self._user_agent = user_agent
        # One session for each SOCKS proxy. The session under None serves all other routes.
        self._sessions: dict[URL | None, aiohttp.ClientSession] = {}
        self._closed = False

    async def aclose(self) -> None:
        self._closed = True
        for session in self._sessions.values():
            await session.close()

    @contextlib.asynccontextmanager
    async def request(
        self,
        route: Route,
        method: str,
        url: URL,
        headers: Iterable[tuple[str, str]],
        body: bytes | None,
        timeout: float,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Send a request. Raise OutcomeUnknown if connecting or reading the response fails."""
        socks = route.proxy if route.proxy and route.proxy.scheme in proxies.SOCKS_SCHEMES else None
        proxy = None if socks else route.proxy
        login = []
        if proxy and (proxy.user or proxy.password):
            login = [("Proxy-Authorization", basic_auth(proxy.user or "", proxy.password or ""))]
        tunnelled = url.scheme == "https"
        try:
            async with self._session(socks).request(
                method,
                url,
                data=body,
                headers=[*headers, *(() if tunnelled else login)],
                ssl=route.tls,
                server_hostname=route.tls_server_name,
                proxy=proxy and proxy.origin(),
                proxy_headers=login if tunnelled else None,
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(total=timeout, sock_connect=_CONNECT_SECONDS),
            ) as response:
                yield response
        except TimeoutError as error:
            raise errors.OutcomeUnknown(f"{route} did not answer in time") from error
        except (aiohttp.ClientError, OSError) as error:
            raise errors.OutcomeUnknown(f"cannot reach {route}: {_describe(error)}") from error

    def _session(self, socks: URL | None) -> aiohttp.ClientSession:
        if self._closed:
            raise RuntimeError("the client is closed")
        if socks not in self._sessions:
            # No limit on the pool: a Lease renewal must never queue behind other work.
            connector = (
                _SocksConnector(socks)
                if socks
                else aiohttp.TCPConnector(limit=0, socket_factory=_new_socket)
            )
            self._sessions[socks] = aiohttp.ClientSession(
                connector=connector,
                headers={"User-Agent": self._user_agent},
                cookie_jar=aiohttp.DummyCookieJar(),
            )
        return self._sessions[socks]


class _SocksConnector(aiohttp.BaseConnector):
    """Connects through SOCKS 5. aiohttp-socks ignores the TLS server name and sets no keepalive."""

    def __init__(self, proxy: URL) -> None:
        super().__init__(limit=0)
        self._proxy = proxy

    async def _create_connection(
        self, req: aiohttp.ClientRequest, traces: Any, timeout: aiohttp.ClientTimeout
    ) -> ResponseHandler:
        import python_socks
        from python_socks.async_.asyncio import Proxy

        url, host, loop = self._proxy, req.url.raw_host or "", asyncio.get_running_loop()
        address = url.raw_host or "", url.port or _SOCKS_PORT
        # The proxy resolves the name, as it does for Go: it may exist only on the proxy's side.
        proxy = Proxy(python_socks.ProxyType.SOCKS5, *address, url.user, url.password, rdns=True)
        async with asyncio.timeout(timeout.sock_connect):
            try:
                tunnel = await proxy.connect(host, req.url.port or 0)
            except python_socks.ProxyError as error:
                raise aiohttp.ClientConnectionError(str(error)) from error
            _keep_alive(tunnel)
            tls = req.ssl if req.is_ssl() and isinstance(req.ssl, ssl.SSLContext) else None
            name = (req.server_hostname or host).rstrip(".") if tls else None
            _, handler = await loop.create_connection(
                lambda: ResponseHandler(loop), sock=tunnel, ssl=tls, server_hostname=name
            )
        return handler


def http_url(text: str) -> URL | None:
    with contextlib.suppress(ValueError):
        if (url := URL(text)).scheme in ("http", "https") and url.host:
            return url
    return None


def basic_auth(user: str, password: str) -> str:
    """Return the value of an Authorization header for basic authentication."""
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def _describe(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return str(error.certificate_error)
    if isinstance(error, aiohttp.ClientResponseError):
        return f"HTTP {error.status} {error.message}"
    if isinstance(error, aiohttp.ClientConnectorError):
        error = error.os_error
    if isinstance(error, OSError) and error.errno == errno.ECONNREFUSED:
        return "connection refused"
    return str(error) or "connection closed"


def _new_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    family, kind, protocol, *_ = address
    return _keep_alive(socket.socket(family, kind, protocol))


def _keep_alive(sock: socket.socket) -> socket.socket:
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in _KEEPALIVE.items():
        if hasattr(socket, option):
            sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
    return sock
