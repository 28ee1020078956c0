"""A loopback proxy to the real API server that can fail, lose or hold back chosen requests."""

import asyncio
import contextlib
import re
import ssl
from dataclasses import dataclass, field

import aiohttp
from aiohttp import web

from elbowroom.kube.meta import utc_now
from elbowroom.sandbox.processes import free_port

_FORWARDED = ("Authorization", "Content-Type", "Accept", "User-Agent", "Impersonate-User")


@dataclass
class ProxiedRequest:
    method: str
    url: str
    body: bytes


@dataclass
class ProxyFault:
    method: str
    url: str
    body: bytes
    times: float
    act: object
    hits: list[ProxiedRequest] = field(default_factory=list)
    release: asyncio.Event = field(default_factory=asyncio.Event)
    # What the API server answered to each request that was sent on.
    statuses: list[int] = field(default_factory=list)

    def lift(self):
        self.times = 0
        self.release.set()


class FaultProxy:
    def __init__(self, plane, folder):
        self.requests = []
        self._plane = plane
        self.port = free_port()
        self._faults = []
        self._first_day = utc_now().date()
        self.streams = []
        self.kubeconfig = plane.write_kubeconfig(folder / "proxy.kubeconfig", port=self.port)

    async def __aenter__(self):
        serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        serving.load_cert_chain(self._plane.serving.certificate, self._plane.serving.key)
        trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        trust.load_verify_locations(self._plane.authority.pair.certificate)
        self._session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=trust, limit=0))
        app = web.Application(client_max_size=2**24)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port, ssl_context=serving).start()
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()
        await self._session.close()

    def sent(self, method, url=""):
        return [
            x for x in self.requests if re.fullmatch(method, x.method) and re.search(url, x.url)
        ]

    def unscheduled_writes(self):
        """All writes but those that an idle operator makes too: its Lease and the daily history."""
        days = len({self._first_day, utc_now().date()})
        history = self.sent("PATCH", "/configmaps/elbowroom-history")[:days]
        scheduled = [*self.sent("PATCH", "/leases/"), *history]
        writes = self.sent("POST|PUT|PATCH|DELETE")
        return [x for x in writes if not any(x is each for each in scheduled)]

    def answer(self, method, url, status, *, body=b"", times=1, headers=None):
        async def act(request, seen, fault):
            reply = {"kind": "Status", "code": status, "message": "injected"}
            return web.json_response(reply, status=status, headers=headers)

        return self._add(method, url, body, times, act)

    def lose_request(self, method, url, *, body=b"", times=1):
        async def act(request, seen, fault):
            return close_connection(request)

        return self._add(method, url, body, times, act)

    def lose_reply(self, method, url, *, body=b"", times=1):
        async def act(request, seen, fault):
            async with self._send(request, seen) as reply:
                fault.statuses.append(reply.status)
            return close_connection(request)

        return self._add(method, url, body, times, act)

    def swallow_reply(self, method, url):
        """Forward the request, and leave its sender waiting for the reply."""

        async def act(request, seen, fault):
            async with self._send(request, seen) as reply:
                fault.statuses.append(reply.status)
            await fault.release.wait()
            return close_connection(request)

        return self._add(method, url, b"", 1, act)

    def hold(self, method, url, *, body=b"", times=1, hang_up=False):
        """Forward the request only once the fault is lifted, even if its sender has gone."""

        async def act(request, seen, fault):
            if hang_up:
                close_connection(request)
            await fault.release.wait()
            return await self._forward(request, seen, fault.statuses)

        return self._add(method, url, body, times, act)

    def mute_watches(self):
        """Keep the open watches open, but forward nothing more on them."""
        self.streams.clear()

    def cut_watches(self):
        while self.streams:
            close_connection(self.streams.pop())

    def _add(self, *fields):
        self._faults.append(ProxyFault(*fields))
        return self._faults[-1]

    async def _handle(self, request):
        seen = ProxiedRequest(request.method, request.raw_path, await request.read())
        self.requests.append(seen)
        for fault in self._faults:
            matches = re.fullmatch(fault.method, seen.method) and re.search(fault.url, seen.url)
            if matches and fault.body in seen.body and len(fault.hits) < fault.times:
                fault.hits.append(seen)
                with contextlib.suppress(aiohttp.ClientError):
                    return await fault.act(request, seen, fault)
                return close_connection(request)
        return await self._forward(request, seen, [])

    def _send(self, request, seen):
        headers = {name: request.headers[name] for name in _FORWARDED if name in request.headers}
        url = f"https://127.0.0.1:{self._plane.port}{seen.url}"
        return self._session.request(seen.method, url, data=seen.body or None, headers=headers)

    async def _forward(self, request, seen, statuses):
        with contextlib.suppress(aiohttp.ClientError, ConnectionError):
            async with self._send(request, seen) as reply:
                statuses.append(reply.status)
                if "watch=true" not in seen.url or reply.status != 200:
                    return web.Response(status=reply.status, body=await reply.read())
                return await self._stream(request, reply)
        return close_connection(request)

    async def _stream(self, request, reply):
        response = web.StreamResponse()
        await response.prepare(request)
        self.streams.append(request)
        async for chunk in reply.content.iter_any():
            if any(each is request for each in self.streams):
                await response.write(chunk)
        if not any(each is request for each in self.streams):
            await asyncio.Event().wait()
        return response


def close_connection(request):
    # asyncio cannot abort a TLS transport that has been closed twice.
    if request.transport and not request.transport.is_closing():
        request.transport.abort()
    return web.Response()
