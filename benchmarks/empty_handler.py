"""The extender's baselines: `python -m benchmarks.empty_handler PORT`.

Under /empty it is an extender that does the least that kube-scheduler accepts, and changes none of
its choices. On any other path it only reads the call.
"""

import sys

import msgspec
import uvloop
from aiohttp import web


class _Names(msgspec.Struct, rename="pascal"):
    node_names: msgspec.Raw


_decode_names = msgspec.json.Decoder(_Names).decode


def _reply(body):
    return web.Response(body=body, content_type="application/json")


async def pass_all(request):
    """kube-scheduler drops each node that the reply leaves out, so the names go back, unparsed."""
    return _reply(msgspec.json.encode(_decode_names(await request.read())))


async def score_none(request):
    await request.read()
    return _reply(b"[]")


async def answer(request):
    await request.read()
    return _reply(b"{}")


if __name__ == "__main__":
    app = web.Application()
    app.router.add_post("/empty/scheduler/filter", pass_all)
    app.router.add_post("/empty/scheduler/prioritize", score_none)
    app.router.add_route("*", "/{path:.*}", answer)
    port, loop = int(sys.argv[1]), uvloop.new_event_loop()
    web.run_app(app, host="127.0.0.1", port=port, access_log=None, loop=loop)
