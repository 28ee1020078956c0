"""The Container Storage Interface, over gRPC."""

import os

# We fork only to exec, and gRPC's fork handlers can stall a process that has calls under way.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
