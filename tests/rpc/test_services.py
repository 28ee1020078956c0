"""What a caller gets from a gRPC handler that returns, fails or crashes."""

import asyncio
import tempfile
from pathlib import Path

import pytest
from grpc import StatusCode

from elbowroom.kube import errors
from elbowroom.rpc import csi_pb2, services
from elbowroom.storage.csi.identity import IDENTITY


async def call_identity(service, method):
    # pytest's own folders are too long for a socket.
    with tempfile.TemporaryDirectory() as folder:
        socket = Path(folder, "csi.sock")
        async with (
            services.serving(socket, service),
            services.calling(socket, csi_pb2, "Identity") as call,
        ):
            return await call(method)


def probe(handler):
    return call_identity(services.GrpcService(csi_pb2, "Identity", {"Probe": handler}), "Probe")


async def test_the_plugins_capabilities_have_csis_numbers_on_the_wire():
    response = await call_identity(IDENTITY, "GetPluginCapabilities")
    assert response.SerializeToString() == bytes.fromhex("0a040a020801 0a040a020802 0a0412020801")


async def test_none_is_an_empty_response_and_a_false_wrapper_is_present():
    assert not (await probe(services.constant(None))).HasField("ready")
    unready = csi_pb2.ProbeResponse(ready=csi_pb2.Bool(value=False))
    assert (await probe(services.constant(unready))).HasField("ready")


async def test_a_response_of_another_type_is_not_sent():
    with pytest.raises(services.RpcError, match="unexpected TypeError") as raised:
        await probe(services.constant(csi_pb2.Bool(value=True)))
    assert raised.value.code == StatusCode.INTERNAL


@pytest.mark.parametrize(
    ("error", "code", "message"),
    [
        (services.RpcError(StatusCode.ABORTED, "busy"), StatusCode.ABORTED, "busy"),
        (errors.BadInput("no name"), StatusCode.INVALID_ARGUMENT, "no name"),
        (errors.NotLeader("standby"), StatusCode.UNAVAILABLE, "standby"),
        (OSError("no disk"), StatusCode.INTERNAL, "no disk"),
        (KeyError("secret"), StatusCode.INTERNAL, "unexpected KeyError"),
    ],
)
async def test_an_error_becomes_a_status(error, code, message):
    async def fail(request):
        raise error

    with pytest.raises(services.RpcError) as raised:
        await probe(fail)
    assert (raised.value.code, str(raised.value)) == (code, message)


async def test_a_call_fails_if_another_task_closes_its_channel():
    began, over = asyncio.Event(), asyncio.Event()

    async def hang(request):
        began.set()
        await over.wait()

    with tempfile.TemporaryDirectory() as folder:
        socket = Path(folder, "csi.sock")
        service = services.GrpcService(csi_pb2, "Identity", {"Probe": hang})
        async with services.serving(socket, service):
            async with services.calling(socket, csi_pb2, "Identity") as call:
                waiting = asyncio.create_task(call("Probe"))
                await began.wait()
            [outcome] = await asyncio.gather(waiting, return_exceptions=True)
            over.set()
    assert isinstance(outcome, services.RpcError) and outcome.code == StatusCode.CANCELLED
