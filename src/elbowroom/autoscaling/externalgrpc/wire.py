"""The old names that a test still imports. Use elbowroom.rpc.externalgrpc_pb2."""

from elbowroom.rpc import externalgrpc_pb2

EXTERNAL_GRPC, SERVICE = externalgrpc_pb2, "CloudProvider"
