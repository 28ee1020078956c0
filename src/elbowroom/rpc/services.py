"""Serves and calls gRPC services on Unix sockets."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import grpc
import structlog
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass
from grpc import StatusCode

from elbowroom.kube import errors

# Takes the method's request message. Returns its response message, or None for an empty one.
Method = Callable[[Any], Awaitable[Message | None]]

_STOP_SECONDS = 5

log = structlog.get_logger()


class RpcError(errors.Failure):
    def __init__(self, code: StatusCode, message: str) -> None:
        super().__init__(message)
        self.code = code


@dataclass(frozen=True)
class GrpcService:
    """The handlers of a service, by method name. `protocol` is the module that declares it."""

    protocol: ModuleType
    name: str
    methods: Mapping[str, Method]


def constant(response: Message | None) -> Method:
    async def handle(_: Message) -> Message | None:
        return response

    return handle


def require(request: Message, *fields: str) -> None:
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
        message = f"cannot listen on {socket}: is the path taken, or too long?"
        raise errors.Failure(message) from None
    socket.chmod(0o600)
    await server.start()
    try:
        yield
    finally:
        await server.stop(_STOP_SECONDS)


def handler_of(service: GrpcService) -> grpc.GenericRpcHandler:
    declared = service.protocol.DESCRIPTOR.services_by_name[service.name]
    handlers = {x: _handler(declared.methods_by_name[x], y) for x, y in service.methods.items()}
    return grpc.method_handlers_generic_handler(declared.full_name, handlers)


def _handler(declared: MethodDescriptor, method: Method) -> "grpc.RpcMethodHandler[Any, Any]":
    name, response_class = declared.name, GetMessageClass(declared.output_type)

    async def handle(request: Message, context: Any) -> Any:
        try:
            response = await method(request) or response_class()
            if not isinstance(response, response_class):
                raise TypeError(f"the handler of {name} returned {type(response).__name__}")
            return response.SerializeToString()
        except (errors.Failure, OSError) as error:
            code, message = _code_of(error), str(error)
            log.warning("call failed", method=name, code=code.name, error=message)
        except Exception as error:
            code, message = StatusCode.INTERNAL, f"unexpected {type(error).__name__}"
            log.exception("call crashed", method=name)
        return await context.abort(code, message)

    parse = GetMessageClass(declared.input_type).FromString
    return grpc.unary_unary_rpc_method_handler(handle, parse)


def _code_of(error: Exception) -> StatusCode:
    if isinstance(error, RpcError):
        return error.code
    if isinstance(error, errors.BadInput):
        return StatusCode.INVALID_ARGUMENT
    # UNAVAILABLE tells the caller that the work may be under way, and to try again.
    if isinstance(error, errors.OutcomeUnknown | errors.NotLeader | errors.ApiError):
        return StatusCode.UNAVAILABLE
    return StatusCode.INTERNAL


class Caller:
    """A client that calls a method by name, with the fields of its request."""

    def __init__(self, channel: grpc.aio.Channel, protocol: ModuleType, service: str) -> None:
        self._channel = channel
        self._service = protocol.DESCRIPTOR.services_by_name[service]

    async def __call__(self, method: str, **fields: object) -> Any:
        declared = self._service.methods_by_name[method]
        request = GetMessageClass(declared.input_type)(**fields).SerializeToString()
        call: Any = self._channel.unary_unary(f"/{self._service.full_name}/{method}")
        try:
            response = await call(request, timeout=120)
        except grpc.aio.AioRpcError as error:
            raise RpcError(error.code(), error.details() or error.code().name) from None
        except asyncio.CancelledError:
            # gRPC also raises this in a task that nobody has cancelled, when the channel closes.
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            raise RpcError(StatusCode.CANCELLED, "the channel was closed") from None
        return GetMessageClass(declared.output_type).FromString(response)


@contextlib.asynccontextmanager
async def calling(socket: Path | str, protocol: ModuleType, service: str) -> AsyncIterator[Caller]:
    # With the shared subchannel pool, a new channel would inherit an old one's backoff.
    options = [("grpc.use_local_subchannel_pool", 1)]
    async with grpc.aio.insecure_channel(f"unix:{socket}", options) as channel:
        yield Caller(channel, protocol, service)
