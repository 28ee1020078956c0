import os
import socket
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Group, Parameter, validators

from elbowroom.cli import options
from elbowroom.cli.operator_tls import DEFAULT_TLS_FLAGS, TlsFlags
from elbowroom.cli.options import CURRENT_CLUSTER, DEFAULT_LOGGING, ClusterFlags, LoggingFlags
from elbowroom.kube.errors import BadInput


@Parameter(name="*", group=Group("Disks"))
@dataclass(frozen=True)
class DiskFlags:
    disk_scoring: Annotated[
        Literal["spread", "pack"], Parameter(help="Prefer the emptiest node, or the fullest.")
    ] = "spread"
    agent_timeout_seconds: Annotated[
        float,
        Parameter(
            help="How long a new volume waits for a silent agent. A move waits a multiple of it.",
            validator=validators.Number(gte=1),
        ),
    ] = 60
    csi_socket: Annotated[
        Path | None, Parameter(help="Serve the CSI Controller service here, for stock sidecars.")
    ] = None
    provisioner: Annotated[
        bool, Parameter(negative="--no-provisioner", help="Leave provisioning to the CSI sidecar.")
    ] = True
    resizer: Annotated[
        bool, Parameter(negative="--no-resizer", help="Leave expansion to the CSI sidecar.")
    ] = True
    capacity: Annotated[
        bool, Parameter(negative="--no-capacity", help="Leave CSIStorageCapacity to the sidecar.")
    ] = True
    max_moves: Annotated[
        int,
        Parameter(help="How many VolumeMoves run at once.", validator=validators.Number(gte=1)),
    ] = 2
    move_bytes_per_second: Annotated[
        str, Parameter(help="The bandwidth of a VolumeMove that sets none. 0 is no limit.")
    ] = "200Mi"


_DEFAULT_DISK_FLAGS = DiskFlags()


def operator(
    *,
    parts: str | None = None,
    namespace: Annotated[str | None, Parameter(alias="-n")] = None,
    listen: str = "127.0.0.1:9251",
    leader_elect: Annotated[bool, Parameter(negative="--no-leader-elect")] = True,
    lease_seconds: Annotated[int, Parameter(validator=validators.Number(gte=2, lte=3600))] = 15,
    service_cidr: tuple[str, ...] = (),
    trusted: options.TrustedNamespaces = (),
    advertise_url: str | None = None,
    autoscaler_listen: str | None = None,
    autoscaler_cert_dir: Path | None = None,
    disks: DiskFlags = _DEFAULT_DISK_FLAGS,
    tls: TlsFlags = DEFAULT_TLS_FLAGS,
    logging: LoggingFlags = DEFAULT_LOGGING,
    cluster: ClusterFlags = CURRENT_CLUSTER,
) -> None:
    """Run the operator, in or outside a cluster, until SIGTERM.

    Example: `elbowroom operator --parts addresses --listen :9251`

    Parameters
    ----------
    parts
        The parts to run, separated by commas. Default: all.
    namespace
        The namespace of the Lease. Default: the pod's own namespace, or kube-system.
    listen
        HOST:PORT for health, metrics and extender calls over loopback. Without HOST, every address.
    leader_elect
        Turn this off only where a second operator can never run.
    lease_seconds
        How long a standby waits after the leader last renewed its Lease.
    service_cidr
        A Service CIDR to avoid, if it cannot be read from the cluster. Give the primary first.
    advertise_url
        Where standbys reach this operator. Default: from --extender-listen or --listen, and POD_IP.
    autoscaler_listen
        HOST:PORT for the cluster-autoscaler's externalgrpc calls.
    autoscaler_cert_dir
        The folder with that service's tls.crt and tls.key, and the ca.crt of its clients.
    """
    import uvloop

    from elbowroom.kube.cidr import Block
    from elbowroom.operator import main
    from elbowroom.operator.parts import PARTS
    from elbowroom.operator.settings import DEFAULT_NAMESPACE, OperatorSettings, TlsListener
    from elbowroom.storage.settings import DiskSettings

    chosen = list(PARTS) if parts is None else options.comma_separated(parts)
    if not chosen or set(chosen) - set(PARTS):
        raise BadInput(f"--parts takes some of {', '.join(PARTS)}, not {parts!r}")
    if namespace is not None:
        options.namespace_name("--namespace", namespace)
    trusted = options.trusted_namespaces(trusted)
    try:
        service_ranges = tuple(map(Block.parse, options.comma_separated(*service_cidr)))
    except ValueError as error:
        raise BadInput(f"--service-cidr: {error}") from None
    host, port = options.host_and_port("--listen", listen)
    listeners = tls.listeners("disks" in chosen)
    own_url = _own_url("http", host, port)
    if listeners.extender:
        own_url = _own_url("https", listeners.extender.host, listeners.extender.port)
    autoscaler = None
    if autoscaler_listen or autoscaler_cert_dir:
        if not (autoscaler_listen and autoscaler_cert_dir and "nodes" in chosen):
            raise BadInput(
                "the cluster-autoscaler's service needs --autoscaler-listen, --autoscaler-cert-dir"
                " and the nodes part"
            )
        address = options.host_and_port("--autoscaler-listen", autoscaler_listen)
        autoscaler = TlsListener(*address, autoscaler_cert_dir)
    credentials = cluster.credentials()
    settings = OperatorSettings(
        parts=tuple(chosen),
        namespace=namespace or credentials.pod_namespace or DEFAULT_NAMESPACE,
        host=host,
        port=port,
        leader_elect=leader_elect,
        lease_seconds=lease_seconds,
        service_ranges=service_ranges,
        url=(advertise_url or own_url).rstrip("/"),
        disks=DiskSettings(
            disks.disk_scoring,
            disks.provisioner,
            disks.resizer,
            disks.capacity,
            disks.csi_socket,
            disks.agent_timeout_seconds,
            disks.max_moves,
            _bandwidth(disks.move_bytes_per_second),
        ),
        listeners=listeners,
        autoscaler=autoscaler,
        trusted_namespaces=trusted,
    )
    logging.configure()
    uvloop.run(main.run(credentials, settings))


def _bandwidth(text: str) -> int:
    from elbowroom.kube import quantity

    try:
        if (amount := quantity.value(text)) >= 0:
            return amount
    except BadInput:
        pass
    raise BadInput(f"--move-bytes-per-second takes a size such as 200Mi, not {text!r}")


def _own_url(scheme: str, host: str, port: int) -> str:
    if host in ("", "0.0.0.0", "::"):
        host = os.environ.get("POD_IP") or socket.gethostname()
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"
