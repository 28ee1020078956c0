"""Reads the JSON that the scheduler and the API server send."""

import contextlib
from collections.abc import Iterator

import msgspec
from aiohttp import web


@contextlib.contextmanager
def bad_request_unless(expected: str) -> Iterator[None]:
    """Answers 400 if the block cannot read or decode the request's body."""
    try:
        yield
    except (msgspec.DecodeError, web.RequestPayloadError) as error:
        cause = " ".join(str(error).split())
        raise web.HTTPBadRequest(text=f"not {expected}: {cause:.200}\n") from None
