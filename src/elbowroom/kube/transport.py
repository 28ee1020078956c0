"""HTTP to the API server: authentication, retries, and statuses turned into typed errors."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

import aiohttp
import msgspec
from yarl import URL

from elbowroom.kube import errors, jsontext, tasks
from elbowroom.kube.backoff import Backoff
from elbowroom.kube.batching import WatchBatching
from elbowroom.kube.connections import Connections
from elbowroom.kube.credentials import Credentials, RestConfig

# Entered just before each attempt at a write is sent; it raises to stop the attempt.
WriteGate = Callable[[], AbstractContextManager[object]]

JSON = "application/json"
_MAX_THROTTLED_RETRIES = 10
_MAX_RETRY_AFTER_SECONDS = 60
_READ_RETRIES = 2
_READ_BACKOFF = Backoff(0.1, 1)
_ERROR_BY_CODE: dict[int, type[errors.Refused]] = {
    401: errors.Unauthorized,
    403: errors.Forbidden,
    404: errors.NotFound,
    409: errors.Conflict,
    410: errors.Expired,
    422: errors.Invalid,
    429: errors.TooManyRequests,
}


class _StatusCause(msgspec.Struct):
    reason: str = ""
    field: str = ""


class _StatusDetails(msgspec.Struct):
    causes: list[_StatusCause] = []


class _ApiStatus(msgspec.Struct):
    code: int = 0
    message: str = ""
    details: _StatusDetails = msgspec.field(default_factory=_StatusDetails)


@dataclass(slots=True)
class ApiRequest:
    method: str
    path: str
    parameters: Mapping[str, str] = field(default_factory=dict)
    body: bytes | None = None
    content_type: str = JSON
    accept: str = JSON
    timeout: float = 30
    # Whether to wait and retry if the response has a Retry-After header.
    retry: bool = True


class Transport:
    def __init__(self, credentials: Credentials, user_agent: str) -> None:
        self._credentials = credentials
        self._connections = Connections(user_agent)

    async def close(self) -> None:
        await self._connections.aclose()

    async def call(self, request: ApiRequest, gate: WriteGate = contextlib.nullcontext) -> bytes:
        """Return the response's body. After a broken connection only a GET is retried."""
        throttled = broken = 0
        renewed = False
        while True:
            config = await self._credentials.current()
            try:
                with gate():
                    async with self._send(request, config) as response:
                        return await response.read()
            except errors.Unauthorized:
                if renewed:
                    raise
                renewed = True
                await self._credentials.renew(config)
            except errors.ApiError as error:
                throttled += 1
                exhausted = not request.retry or throttled > _MAX_THROTTLED_RETRIES
                if error.retry_after is None or exhausted:
                    raise
                await asyncio.sleep(min(error.retry_after, _MAX_RETRY_AFTER_SECONDS))
            except errors.OutcomeUnknown as error:
                broken += 1
                timed_out = isinstance(error.__cause__, TimeoutError)
                if request.method != "GET" or timed_out or broken > _READ_RETRIES:
                    raise
                await asyncio.sleep(_READ_BACKOFF.delay(broken))

    async def lines(self, request: ApiRequest) -> AsyncGenerator[bytes, None]:
        """Yield a streamed response line by line, however long a line is."""
        config = await self._credentials.current()
        try:
            async with self._send(request, config) as response:
                unfinished, batching = b"", WatchBatching()
                async for chunk in response.content.iter_any():
                    *complete, unfinished = (unfinished + chunk).split(b"\n")
                    async for line in tasks.paced(filter(None, complete)):
                        yield line
                    if pause := batching.pause_after(len(complete), len(chunk), time.monotonic()):
                        await _pause_reading(response, pause)
        except errors.Unauthorized:
            await self._credentials.renew(config)
            raise

    @contextlib.asynccontextmanager
    async def _send(
        self, request: ApiRequest, config: RestConfig
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        headers = [*config.headers, ("Accept", request.accept)]
        if request.body is not None:
            headers.append(("Content-Type", request.content_type))
        url = URL(config.server + request.path, encoded=True).with_query(request.parameters)
        async with self._connections.request(
            config.route, request.method, url, headers, request.body, request.timeout
        ) as response:
            if response.status >= 300:
                raise await _response_error(response)
            yield response


async def _response_error(response: aiohttp.ClientResponse) -> errors.ApiError:
    error = status_error(await response.read(), response.status)
    wait = response.headers.get("Retry-After", "")
    if wait.isdecimal() and isinstance(error, errors.TooManyRequests | errors.ServerError):
        error.retry_after = int(wait)
    return error


async def _pause_reading(response: aiohttp.ClientResponse, seconds: float) -> None:
    stream = response.connection and response.connection.transport
    if not stream or stream.is_closing():
        return
    stream.pause_reading()
    try:
        await asyncio.sleep(seconds)
    finally:
        if not stream.is_closing():
            stream.resume_reading()


def status_error(body: bytes | msgspec.Raw, http_code: int = 500) -> errors.ApiError:
    try:
        status = msgspec.json.decode(body, type=_ApiStatus)
    except jsontext.DECODE_ERRORS:
        status = _ApiStatus()
    code = status.code or http_code
    message = status.message or f"the server answered HTTP {code}"
    causes = status.details.causes
    if any(cause.reason == "ResourceVersionTooLarge" for cause in causes):
        return errors.Expired(code, message)
    if any(cause.field == "metadata.uid" for cause in causes):
        # This is how a patch learns that the name now belongs to a new object.
        return errors.Conflict(code, message)
    if code == 400 and message.startswith("admission webhook "):
        # The API server gives this code to a denial for which the webhook set none.
        return errors.Invalid(code, message)
    if code == 401:
        message = f"the API server did not accept the credentials: {message}"
    fallback = errors.ServerError if code >= 500 else errors.Refused
    return _ERROR_BY_CODE.get(code, fallback)(code, message)
