"""The old names that some tests still import. Use elbowroom.rpc.csi_pb2."""

from elbowroom.rpc import csi_pb2

CSI, SINGLE_NODE_WRITER = csi_pb2, csi_pb2.SINGLE_NODE_WRITER
