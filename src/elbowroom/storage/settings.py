from dataclasses import dataclass
from pathlib import Path

from elbowroom.storage.model.node_scoring import Scoring


@dataclass(frozen=True)
class DiskSettings:
    scoring: Scoring = "spread"
    # Each of these three controllers can be left to the stock CSI sidecar.
    provisioner: bool = True
    resizer: bool = True
    capacity: bool = True
    csi_socket: Path | None = None
    # How long an agent may take to answer before a new volume goes to another node.
    agent_seconds: float = 60
    max_moves: int = 2
    # For a VolumeMove without maxBytesPerSecond. 0 is no limit.
    move_bytes_per_second: int = 200 * 2**20
