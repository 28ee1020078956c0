"""Registers the driver with the kubelet, as the node-driver-registrar sidecar would."""

import asyncio
import itertools
from pathlib import Path

import structlog

from elbowroom.api.diskpool import DRIVER
from elbowroom.kube.backoff import Backoff
from elbowroom.rpc import registration_pb2 as pb
from elbowroom.rpc import services

_RETRY = Backoff(1, 30)
_CHECK_SECONDS = 5

log = structlog.get_logger()


def registration_socket(kubelet_dir: Path) -> Path:
    return kubelet_dir / "plugins_registry" / f"{DRIVER}-reg.sock"


async def keep_registered(kubelet_dir: Path, csi_socket: Path) -> None:
    """Serve the registration socket. If it is refused or deleted, a new one starts over."""
    socket, refused = registration_socket(kubelet_dir), asyncio.Event()

    async def notified(status: pb.NotifyRegistrationStatusRequest) -> None:
        if status.plugin_registered:
            log.info("registered with the kubelet")
        else:
            log.warning("the kubelet refused the registration", error=status.error)
            refused.set()

    info = pb.GetInfoResponse(
        type="CSIPlugin", name=DRIVER, endpoint=str(csi_socket), supported_versions=["1.0.0"]
    )
    methods = {"GetInfo": services.constant(info), "NotifyRegistrationStatus": notified}
    for attempt in itertools.count(1):
        refused.clear()
        async with services.serving(socket, services.GrpcService(pb, "Registration", methods)):
            while socket.exists() and not refused.is_set():
                await asyncio.sleep(_CHECK_SECONDS)
        await asyncio.sleep(_RETRY.delay(attempt))
