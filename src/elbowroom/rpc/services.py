"""Serves and calls gRPC services on Unix sockets."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc
import structlog
from grpc import StatusCode

from elbowroom.kube import errors
from elbowroom.kube.meta import Json
from elbowroom.rpc.protos import Package

# Takes the request message, and gives the fields of the response.
Method = Callable[[Any], Awaitable[Json | None]]

_STOP_SECONDS = 5

log = structlog.get_logger()


class RpcError(errors.Failure):
    def __init__(self, code: StatusCode, message: str) -> None:
        super().__init__(message)
        self.code = code


@dataclass(frozen=True)
class GrpcService:
    package: Package
    name: str
    methods: Mapping[str, Method]


def require(request: Any, *fields: str) -> None:
    present = {field.name for field, _ in request.ListFields()}
    for name in fields:
        if name not in present:
            raise errors.BadInput(f"{name} is missing")


@contextlib.asynccontextmanager
async def serving(socket: Path, *services: GrpcService) -> AsyncIterator[None]:
    socket.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if socket.is_socket():
        socket.unlink()
    server = grpc.aio.server(handlers=[handler_of(service) for service in services])
    try:
        server.add_insecure_port(f"unix:{socket}")
    except RuntimeError:
        raise errors.Failure(
            f"cannot listen on {socket}: is the path taken, or too long?"
        ) from None
    socket.chmod(0o600)
    await server.start()
    try:
        yield
    finally:
        await server.stop(_STOP_SECONDS)


def handler_of(service: GrpcService) -> grpc.GenericRpcHandler:
    handlers: dict[str, grpc.RpcMethodHandler[Any, Any]] = {
        name: grpc.unary_unary_rpc_method_handler(
            _answering(name, method, service.package[f"{name}Response"]),
            request_deserializer=service.package[f"{name}Request"].FromString,
            response_serializer=lambda response: response.SerializeToString(),
        )
        for name, method in service.methods.items()
    }
    return grpc.method_handlers_generic_handler(f"{service.package.name}.{service.name}", handlers)


def _answering(name: str, method: Method, response: Any) -> Callable[[Any, Any], Awaitable[Any]]:
    async def answer(request: Any, context: Any) -> Any:
        try:
            return response(**(await method(request) or {}))
        except (errors.Failure, OSError) as error:
            code, message = _code_of(error), str(error)
            log.warning("call failed", method=name, code=code.name, error=message)
        except Exception as error:
            code, message = StatusCode.INTERNAL, f"unexpected {type(error).__name__}"
            log.exception("call crashed", method=name)
        return await context.abort(code, message)

    return answer


def _code_of(error: Exception) -> StatusCode:
    if isinstance(error, RpcError):
        return error.code
    if isinstance(error, errors.BadInput):
        return StatusCode.INVALID_ARGUMENT
    # These tell the caller that the work may be under way, so that it tries again.
    if isinstance(error, errors.OutcomeUnknown | errors.NotLeader | errors.ApiError):
        return StatusCode.UNAVAILABLE
    return StatusCode.INTERNAL


class Caller:
    def __init__(self, channel: grpc.aio.Channel, package: Package, service: str) -> None:
        self._channel = channel
        self._package = package
        self._service = service

    async def __call__(self, method: str, **fields: object) -> Any:
        call: Any = self._channel.unary_unary(
            f"/{self._package.name}.{self._service}/{method}",
            request_serializer=lambda request: request.SerializeToString(),
            response_deserializer=self._package[f"{method}Response"].FromString,
        )
        try:
            return await call(self._package[f"{method}Request"](**fields), timeout=120)
        except grpc.aio.AioRpcError as error:
            raise RpcError(error.code(), error.details() or error.code().name) from None


@contextlib.asynccontextmanager
async def calling(socket: Path | str, package: Package, service: str) -> AsyncIterator[Caller]:
    # A pool of its own, or a new channel would inherit an old one's backoff.
    options = [("grpc.use_local_subchannel_pool", 1)]
    async with grpc.aio.insecure_channel(f"unix:{socket}", options) as channel:
        yield Caller(channel, package, service)
