from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from elbowroom.cli import options
from elbowroom.cli.options import CURRENT_CLUSTER, DEFAULT_LOGGING, ClusterFlags, LoggingFlags
from elbowroom.kube.errors import BadInput


def _own_ip(text: str) -> str:
    import ipaddress

    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        raise BadInput(f"--move-address: {text!r} is not an IP address") from None
    if address.is_unspecified or address.is_multicast:
        raise BadInput(f"--move-address: other agents cannot reach this one at {text}")
    return str(address)


def agent(
    *,
    node: str,
    csi_socket: Path | None = None,
    kubelet_dir: Path = Path("/var/lib/kubelet"),
    register: Annotated[bool, Parameter(negative="--no-register")] = True,
    rescan_seconds: Annotated[float, Parameter(validator=validators.Number(gte=1))] = 30,
    lvm_read_seconds: Annotated[
        float, Parameter(validator=validators.Number(gte=1, lte=3600))
    ] = 60,
    host_lvm_dir: Path | None = None,
    lvm_filter: Annotated[list[str] | None, Parameter(negative=())] = None,
    cgroup_dir: Path = Path("/sys/fs/cgroup"),
    listen: str | None = None,
    move_address: str | None = None,
    move_port: Annotated[int, Parameter(validator=validators.Number(gte=1, lte=65535))] = 9256,
    move_concurrency: Annotated[int, Parameter(validator=validators.Number(gte=1, lte=8))] = 2,
    logging: LoggingFlags = DEFAULT_LOGGING,
    cluster: ClusterFlags = CURRENT_CLUSTER,
) -> None:
    """Run the node agent, as root on a node with LVM, until SIGTERM.

    Example: `elbowroom agent --node worker-1`

    Parameters
    ----------
    node
        The name of this machine's Node.
    csi_socket
        Where to serve CSI. Default: plugins/lvm.elbowroom.dev/csi.sock in the kubelet's folder.
    kubelet_dir
        The kubelet's root folder, at the same path as on the host.
    register
        Turn this off to leave registration to the node-driver-registrar sidecar.
    rescan_seconds
        How often to look for changes that others have made in LVM.
    lvm_read_seconds
        An LVM command's timeout. A late read is killed. A late write goes on, but fails /readyz.
    host_lvm_dir
        In a container: where the host's /etc/lvm is mounted. Its filters and devices file apply.
    lvm_filter
        A pattern of an LVM filter, tried before the host's. Repeatable.
    cgroup_dir
        Where the host's cgroup v2 tree is mounted, in which IO limits are set.
    listen
        HOST:PORT for /healthz, /readyz and /metrics. Without HOST, every address. Default: none.
    move_address
        This agent's IP address, at which other agents reach it. Without it, no volume is moved.
    move_port
        The TCP port on which it receives volumes. It is open only during a move to this node.
    move_concurrency
        How many volumes it sends at once while their pods run.
    """
    import asyncio
    import contextlib
    import re
    import shutil

    from elbowroom.kube import tasks
    from elbowroom.kube.client import connect
    from elbowroom.storage.agent import endpoint, main
    from elbowroom.storage.agent.commands import Commands
    from elbowroom.storage.agent.host import LinuxHost
    from elbowroom.storage.agent.host_config import HostConfig
    from elbowroom.storage.agent.lvm import Lvm

    if not re.fullmatch(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?", node):
        raise BadInput(f"--node: {node!r} is not a valid name")
    address = options.host_and_port("--listen", listen) if listen else None
    if not shutil.which("lvm"):
        raise BadInput("the program lvm is not on the PATH: install lvm2")
    socket = csi_socket and Path(str(csi_socket).removeprefix("unix:")).absolute()
    moves = "" if move_address is None else _own_ip(move_address), move_port, move_concurrency
    settings = main.AgentSettings(
        node, kubelet_dir.absolute(), socket, register, rescan_seconds, *moves
    )
    if host_lvm_dir and not host_lvm_dir.is_dir():
        raise BadInput(f"--host-lvm-dir: {host_lvm_dir} is not a folder")
    commands = Commands(lvm_read_seconds)
    host = LinuxHost(commands, cgroup_dir)
    patterns = lvm_filter or []
    config = HostConfig(host, host_lvm_dir, patterns) if host_lvm_dir or patterns else None
    credentials = cluster.credentials()
    logging.configure()

    async def run() -> None:
        lvm = Lvm(host, lvm_read_seconds, config=config)
        http = (
            endpoint.serving(*address, settings.socket, lambda: lvm.hang or host.overdue())
            if address
            else contextlib.nullcontext()
        )
        with tasks.stop_signal() as stop:
            async with connect(credentials, "elbowroom-agent") as client, http:
                try:
                    await tasks.first(main.run(client, host, settings, lvm), stop.wait())
                finally:
                    await commands.finish()

    asyncio.run(run())
