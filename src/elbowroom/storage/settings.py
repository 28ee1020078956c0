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
