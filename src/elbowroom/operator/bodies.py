"""Handles the JSON bodies of the extender's and the webhook's requests."""

import contextlib
from collections.abc import Iterator

import msgspec
from aiohttp import web


@contextlib.contextmanager
def bad_request_unless(expected: str) -> Iterator[None]:
    """Answer 400 if the block cannot read or decode the request's body."""
    try:
        yield
    except (msgspec.DecodeError, web.RequestPayloadError) as error:
        cause = " ".join(str(error).split())
        raise web.HTTPBadRequest(text=f"not {expected}: {cause:.200}\n") from None


def json_response(body: object) -> web.Response:
    return web.Response(body=msgspec.json.encode(body), content_type="application/json")
