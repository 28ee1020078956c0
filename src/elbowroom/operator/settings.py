from dataclasses import dataclass
from pathlib import Path

from elbowroom.kube.cidr import Block
from elbowroom.storage.settings import DiskSettings

# Exists in every cluster, so that an operator run by hand finds the same Lease each time.
DEFAULT_NAMESPACE = "kube-system"


@dataclass(frozen=True)
class TlsListener:
    host: str
    port: int
    certificates: Path


@dataclass(frozen=True)
class Listeners:
    """The webhook's and the extender's TLS listeners, and who may call the extender."""

    webhook: TlsListener | None
    extender: TlsListener | None
    client_ca: Path | None
    clients: tuple[str, ...]
    insecure_extender: bool
    # Set if the operator makes the certificates itself.
    authority_secret: str | None


@dataclass(frozen=True)
class OperatorSettings:
    parts: tuple[str, ...]
    namespace: str
    host: str
    port: int
    leader_elect: bool
    lease_seconds: int
    service_ranges: tuple[Block, ...]
    # Where a standby reaches this operator.
    url: str
    disks: DiskSettings
    listeners: Listeners
    autoscaler: TlsListener | None = None
    # Besides `namespace` and the default ones.
    trusted_namespaces: tuple[str, ...] = ()
