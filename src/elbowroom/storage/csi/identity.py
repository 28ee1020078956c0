"""The CSI Identity service, which the operator and the agent both serve."""

import elbowroom
from elbowroom.api.diskpool import DRIVER
from elbowroom.rpc import csi_pb2 as pb
from elbowroom.rpc.services import GrpcService, constant

_INFO = pb.GetPluginInfoResponse(name=DRIVER, vendor_version=elbowroom.__version__)
_CAPABILITIES = [
    pb.PluginCapability(service=pb.Typed(type=pb.CONTROLLER_SERVICE)),
    pb.PluginCapability(service=pb.Typed(type=pb.ACCESSIBILITY_CONSTRAINTS)),
    pb.PluginCapability(volume_expansion=pb.Typed(type=pb.ONLINE_EXPANSION)),
]
_METHODS = {
    "GetPluginInfo": constant(_INFO),
    "GetPluginCapabilities": constant(pb.GetPluginCapabilitiesResponse(capabilities=_CAPABILITIES)),
    # The socket is served only once the process is ready.
    "Probe": constant(pb.ProbeResponse(ready=pb.Bool(value=True))),
}
IDENTITY = GrpcService(pb, "Identity", _METHODS)


def rpc_capabilities(*types: int) -> list[pb.Rpc]:
    return [pb.Rpc(rpc=pb.Typed(type=each)) for each in types]
