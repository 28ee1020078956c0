from typing import Any

import elbowroom
from elbowroom.api.diskpool import DRIVER
from elbowroom.kube.meta import Json
from elbowroom.rpc.services import GrpcService, Method
from elbowroom.storage.csi import wire


def constant(**fields: object) -> Method:
    async def answer(_: Any) -> Json:
        return fields

    return answer


def rpc_capabilities(*types: int) -> Method:
    return constant(capabilities=[{"rpc": {"type": each}} for each in types])


IDENTITY = GrpcService(
    wire.CSI,
    "Identity",
    {
        "GetPluginInfo": constant(name=DRIVER, vendor_version=elbowroom.__version__),
        "GetPluginCapabilities": constant(
            capabilities=[
                {"service": {"type": wire.CONTROLLER_SERVICE}},
                {"service": {"type": wire.ACCESSIBILITY_CONSTRAINTS}},
                {"volume_expansion": {"type": wire.ONLINE_EXPANSION}},
            ]
        ),
        # The socket is served only once the process is ready.
        "Probe": constant(ready={"value": True}),
    },
)
