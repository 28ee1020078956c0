"""The extender and the webhook, given malformed or unusual request bodies."""

import base64
import gzip
import json
from types import SimpleNamespace

import aiohttp
import msgspec
import pytest

from elbowroom.kube import endpoints
from elbowroom.kube.cache import Caches
from elbowroom.operator import client_auth, server
from elbowroom.operator.scheduler_calls import ExtenderHandler
from elbowroom.operator.server import webhook_application
from elbowroom.sandbox.processes import free_port
from elbowroom.storage.controllers.listers import Listers
from elbowroom.storage.scheduler.webhook import MARK
from tests.support import disks
from tests.support.odd_objects import ODD_JSON, with_fields

FILTER, MARKING = PATHS = ("/scheduler/filter", "/webhook/pods")
# From Python 3.14 on, the size of the stack decides how deep a decoder goes.
TOO_DEEP = b"[" * 1_000_000 + b"]" * 1_000_000


@pytest.fixture
async def post(caplog):
    async def send(path, body, **headers):
        if path == FILTER:
            calls = ExtenderHandler(None, lambda: None, None, None, "")
            app = server.extender(calls, client_auth.allow_all)
        else:
            app = webhook_application(SimpleNamespace(listers=Listers(Caches(None), "")))
        port = free_port()
        url = f"http://127.0.0.1:{port}{path}"
        async with (
            endpoints.serving(app, "127.0.0.1", port),
            aiohttp.request("POST", url, data=body, headers=headers) as response,
        ):
            answer = response.status, await response.read()
        assert not [each for each in caplog.records if each.exc_info]
        return answer

    return send


def about(pod):
    """Return a body that both endpoints accept."""
    request = {"uid": "1", "operation": "CREATE", "object": pod}
    return msgspec.json.encode({"Pod": pod, "NodeNames": ["a"], "request": request})


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(
    ("body", "encoding"),
    [
        (b"[" * 100_000, "identity"),
        (about({"x": msgspec.Raw(TOO_DEEP)}), "identity"),
        (about({"spec": {"containers": [1]}}), "identity"),
        (about({"spec": [1]}), "identity"),
        (b"\xff", "identity"),
        (b"not gzip", "gzip"),
        (gzip.compress(about({}), mtime=0)[:-20], "gzip"),
        (b"not deflate", "deflate"),
        (b"not brotli", "br"),
    ],
    ids=range(9),
)
async def test_a_bad_body_gets_400_and_no_traceback(post, path, body, encoding):
    status, _ = await post(path, body, **{"Content-Encoding": encoding})
    assert status == 400


async def test_a_bad_whole_node_gets_400(post):
    body = msgspec.json.encode({"Pod": {}, "Nodes": {"items": [{"metadata": 1}]}})
    status, _ = await post(FILTER, body)
    assert status == 400


@pytest.mark.parametrize("odd", ODD_JSON)
async def test_a_pod_that_kubernetes_accepts_is_answered(post, odd):
    pod = disks.pod("db", "data", cpu="1e1002")
    pod["metadata"] |= with_fields(ODD_JSON[odd])
    status, reply = await post(FILTER, about(pod))
    assert (status, json.loads(reply)["NodeNames"]) == (200, ["a"])
    _, reply = await post(MARKING, about(pod))
    [change] = json.loads(base64.b64decode(json.loads(reply)["response"]["patch"]))
    assert change["value"] == {"requests": {"cpu": "1e1002", MARK: "0"}, "limits": {MARK: "0"}}
