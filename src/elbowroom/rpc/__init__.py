"""gRPC servers and clients, and the messages of the protocols that Elbowroom speaks."""

import os

# We fork only to exec, and gRPC's fork handlers can stall a process that has calls under way.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
