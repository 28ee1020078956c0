"""A server that records who each request claims to be, and proxies that lead only to it."""

import asyncio
import base64
import contextlib
import ipaddress
import ssl
from dataclasses import dataclass
from urllib.parse import urlsplit

from aiohttp import web

from tests.kube.kubeconfigs.certificates import Certificate

# Reserved, so no resolver knows it.
NAME = "api.cluster.invalid"
REVIEW = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
REVIEWS = "/apis/authentication.k8s.io/v1/selfsubjectreviews"


@dataclass
class SeenIdentity:
    prefix: str
    authorization: str | None
    certificate: str | None
    impersonation: list[tuple[str, str]]
    compression: bool


class RecordingServer:
    """Listens with TLS on `port`, and without on `plain_port`."""

    def __init__(self, folder):
        self.authority = Certificate("root")
        self.seen = []
        self.refused_tokens = set()
        self.routes = {}
        self._folder = folder
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.set_ciphers("DEFAULT:@SECLEVEL=0")
        self.tls.verify_mode = ssl.CERT_OPTIONAL
        self.tls.load_verify_locations(cadata=self.authority.pem.decode())
        self.present(Certificate("server", self.authority, ["127.0.0.1", NAME]))

    def present(self, certificate, *chain):
        file = self._folder / "server.pem"
        file.write_bytes(certificate.key_pem() + b"".join(x.pem for x in (certificate, *chain)))
        self.tls.load_cert_chain(file)

    async def start(self):
        self._runner = web.ServerRunner(web.Server(self._answer))
        await self._runner.setup()
        for tls in (self.tls, None):
            await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=tls).start()
        self.port, self.plain_port = (port for _, port in self._runner.addresses)
        self.url = f"https://127.0.0.1:{self.port}"

    async def stop(self):
        await self._runner.cleanup()

    async def _answer(self, request):
        if request.path in self.routes:
            return await self.routes[request.path](request)
        if not request.path.endswith(REVIEWS):
            return web.Response(status=404)
        await request.read()
        authorization = request.headers.get("Authorization")
        if (authorization or "").removeprefix("Bearer ") in self.refused_tokens:
            return web.Response(status=401)
        peer = request.get_extra_info("peercert")
        headers = [(name.lower(), value) for name, value in request.headers.items()]
        self.seen.append(
            SeenIdentity(
                request.path.removesuffix(REVIEWS),
                authorization,
                peer["subject"][0][0][1] if peer else None,
                sorted(each for each in headers if each[0].startswith("impersonate-")),
                "gzip" in request.headers.get("Accept-Encoding", ""),
            )
        )
        return web.json_response(REVIEW | {"status": {"userInfo": {"username": "someone"}}})


class Proxy:
    """Speaks HTTP or SOCKS 5, and connects to the port that is asked for, always on 127.0.0.1."""

    def __init__(self, scheme, tls, login=None):
        self.asked = []
        self._scheme, self._login = scheme, login
        self._tls = tls if scheme == "https" else None
        self._tasks = []

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0, ssl=self._tls)
        self.address = f"127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks)

    async def _serve(self, reader, writer):
        self._tasks.append(asyncio.current_task())
        greet = self._socks if self._scheme.startswith("socks") else self._http
        with (
            contextlib.suppress(OSError, EOFError, asyncio.CancelledError),
            contextlib.closing(writer),
        ):
            if target := await greet(reader, writer):
                host, port, first_bytes = target
                self.asked.append(host)
                far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
                far_writer.write(first_bytes)
                await asyncio.gather(_copy(reader, far_writer), _copy(far_reader, writer))

    async def _http(self, reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        method, target = head.decode().split()[:2]
        login = self._login and base64.b64encode(":".join(self._login).encode())
        if login and b"\r\nProxy-Authorization: Basic " + login + b"\r\n" not in head:
            writer.write(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n")
            return None
        if method == "CONNECT":
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            target, head = f"//{target}", b""
        return urlsplit(target).hostname, urlsplit(target).port, head

    async def _socks(self, reader, writer):
        async def counted():
            return await reader.readexactly((await reader.readexactly(1))[0])

        assert await reader.readexactly(1) == b"\x05"
        await counted()
        writer.write(b"\x05\x02" if self._login else b"\x05\x00")
        if self._login:
            await reader.readexactly(1)
            accepted = ((await counted()).decode(), (await counted()).decode()) == self._login
            writer.write(b"\x01\x00" if accepted else b"\x01\x01")
            if not accepted:
                return None
        if (await reader.readexactly(4))[3] == 3:
            host = (await counted()).decode()
        else:
            host = str(ipaddress.ip_address(await reader.readexactly(4)))
        port = int.from_bytes(await reader.readexactly(2))
        writer.write(b"\x05\x00\x00\x01" + bytes(6))
        return host, port, b""


async def _copy(reader, writer):
    with contextlib.closing(writer):
        while data := await reader.read(65536):
            writer.write(data)
