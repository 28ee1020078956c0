"""Stands before the API server: replays the list and watch of all pods, and passes the rest on.

`python -m benchmarks.world.front CONFIG`. `/replay` steers it, and tells what it has seen.
"""

import asyncio
import collections
import contextlib
import gc
import itertools
import ssl
import sys
from pathlib import Path

import aiohttp
import msgspec
import uvloop
from aiohttp import web

from benchmarks.world import population
from benchmarks.world.replay import Replay

_PASSED_HEADERS = ("Authorization", "Accept", "Content-Type", "User-Agent")
_EXPIRED = b'{"type":"ERROR","object":{"kind":"Status","code":410,"message":"too old"}}\n'


class Config(msgspec.Struct):
    nodes: int
    port: int
    server: str
    authority: str
    certificate: str
    key: str
    shapes: dict[str, list[list[str]]]


class Front:
    def __init__(self, config, session):
        self._server, self._session = config.server, session
        self._trust = ssl.create_default_context(cafile=config.authority)
        self._replay = Replay(config.nodes, population.encoded(config.shapes))
        self._lists = collections.OrderedDict()
        self._writes = collections.Counter()
        self._churn = None
        self._expiries = 0

    async def steer(self, request):
        replay, orders = self._replay, request.query
        if "churn" in orders:
            if self._churn:
                self._churn.cancel()
            rate = int(orders["churn"])
            self._churn = asyncio.create_task(replay.churn(rate)) if rate else None
        if "strand" in orders:
            replay.strand(int(orders["strand"]))
        for pod in await request.json() if request.can_read_body else ():
            replay.add_waiting(pod)
        if "expire" in orders:
            self._expiries += 1
            replay.changed.set()
            replay.changed.clear()
        stranded = [key for key in replay.unscheduled if key.startswith("default/")]
        counts = {"events": replay.version, "writes": self._writes}
        return web.json_response(counts | {"stranded": [x.partition("/")[2] for x in stranded]})

    async def pods(self, request):
        if request.query.get("watch"):
            return await self._watch(request)
        replay, limit = self._replay, int(request.query.get("limit", 10**9))
        if token := request.query.get("continue"):
            version, start = map(int, token.split("-"))
            items = self._lists[version]
        elif limit == 1:
            version, start, items = replay.version, 0, []
        elif "fieldSelector" in request.query:
            version, start, limit = replay.version, 0, 10**9
            items = [replay.pods[key] for key in sorted(replay.unscheduled)]
        else:
            version, start = replay.version, 0
            if version not in self._lists:
                self._lists[version] = [replay.pods[key] for key in sorted(replay.pods)]
                if len(self._lists) > 2:
                    self._lists.popitem(last=False)
            items = self._lists[version]
        token = f"{version}-{start + limit}" if start + limit < len(items) else ""
        meta = msgspec.json.encode({"resourceVersion": str(version), "continue": token})
        page = b",".join(items[start : start + limit])
        body = b'{"kind":"PodList","apiVersion":"v1","metadata":%b,"items":[%b]}' % (meta, page)
        return web.Response(body=body, content_type="application/json")

    async def _watch(self, request):
        replay, expiries = self._replay, self._expiries
        sent, response = int(request.query["resourceVersion"]), web.StreamResponse()
        await response.prepare(request)
        with contextlib.suppress(TimeoutError, ConnectionError):
            async with asyncio.timeout(int(request.query["timeoutSeconds"])):
                while expiries == self._expiries and replay.version - sent <= len(replay.events):
                    due = list(itertools.islice(reversed(replay.events), replay.version - sent))
                    sent = replay.version
                    for event in reversed(due):
                        await response.write(b'{"type":"%b","object":%b}\n' % event)
                    if not due:
                        await replay.changed.wait()
                await response.write(_EXPIRED)
        return response

    async def pass_on(self, request):
        if request.method != "GET":
            self._writes[request.path] += 1
        headers = {x: request.headers[x] for x in _PASSED_HEADERS if x in request.headers}
        async with self._session.request(
            request.method,
            self._server + request.raw_path,
            data=await request.read() or None,
            headers=headers | {"Accept-Encoding": "identity"},
            ssl=self._trust,
        ) as reply:
            kind = {"Content-Type": reply.headers.get("Content-Type", "text/plain")}
            if not request.query.get("watch"):
                return web.Response(status=reply.status, headers=kind, body=await reply.read())
            response = web.StreamResponse(status=reply.status, headers=kind)
            await response.prepare(request)
            with contextlib.suppress(ConnectionError):
                async for chunk in reply.content.iter_any():
                    await response.write(chunk)
            return response


async def _main(config):
    connector, patient = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout()
    async with aiohttp.ClientSession(connector=connector, timeout=patient) as session:
        front, app = Front(config, session), web.Application()
        # Or its own collections would show as pauses in what it passes on.
        gc.freeze()
        app.router.add_post("/replay", front.steer)
        app.router.add_get("/api/v1/pods", front.pods)
        app.router.add_route("*", "/{path:.*}", front.pass_on)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(config.certificate, config.key)
        runner = web.AppRunner(app, access_log=None, handler_cancellation=True)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", config.port, ssl_context=tls).start()
        await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(_main(msgspec.json.decode(Path(sys.argv[1]).read_bytes(), type=Config)))
