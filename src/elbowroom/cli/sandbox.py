import shlex
import sys
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter, validators

from elbowroom.cli.options import pairs

app = App(name="sandbox", help="Run a real control plane with simulated machines, on this host.")

_FOLDER_HELP = "The sandbox's folder. Default: ~/.local/state/elbowroom/sandbox."
Folder = Annotated[Path | None, Parameter(name="--dir", help=_FOLDER_HELP)]
_VERSION_HELP = "The version of Kubernetes, such as 1.31. Default: $ELBOWROOM_KUBERNETES, or 1.34."
Kubernetes = Annotated[str | None, Parameter(help=_VERSION_HELP)]


@app.command
def up(
    *,
    folder: Folder = None,
    extender: Annotated[bool, Parameter(negative="--no-extender")] = True,
    kubernetes: Kubernetes = None,
) -> None:
    """Start a sandbox in the background, with no node and no range.

    Example: `elbowroom sandbox up --dir /tmp/box && . /tmp/box/env`

    Parameters
    ----------
    extender
        Turn this off to run the scheduler without Elbowroom's extender.
    """
    from elbowroom.sandbox import lifecycle
    from elbowroom.sandbox.layout import SandboxLayout

    layout = SandboxLayout.at(folder)
    if sys.stderr.isatty():
        print("Starting the sandbox...", file=sys.stderr)
    lifecycle.up(layout, extender, kubernetes)
    print("The sandbox is up. To use it from this shell, run:", file=sys.stderr)
    print(f". {shlex.quote(str(layout.env))}")


@app.command
def down(*, folder: Folder = None) -> None:
    """Stop a sandbox, and remove its data.

    Example: `elbowroom sandbox down --dir /tmp/box`
    """
    from elbowroom.sandbox import lifecycle
    from elbowroom.sandbox.layout import SandboxLayout

    layout = SandboxLayout.at(folder)
    found = lifecycle.down(layout)
    print("The sandbox is gone." if found else f"No sandbox in {layout.folder}.", file=sys.stderr)


@app.command
def add_nodes(
    count: Annotated[int, Parameter(validator=validators.Number(gte=1, lte=100_000))],
    /,
    *,
    folder: Folder = None,
    cpu: str = "4",
    memory: str = "16Gi",
    pods: int = 110,
    disk: tuple[str, ...] = (),
    label: tuple[str, ...] = (),
) -> None:
    """Add simulated machines, and print their names once they are registered.

    Example: `elbowroom sandbox add-nodes 3 --label node.kubernetes.io/instance-type=small`

    Parameters
    ----------
    count
        How many nodes to add.
    cpu
        Each node's allocatable CPU.
    memory
        Each node's allocatable memory.
    pods
        Each node's pod capacity.
    disk
        POOL=SIZE for each node. Creates a missing DiskPool and StorageClass. May be repeated.
    label
        KEY=VALUE for each node. May be repeated.
    """
    import asyncio

    from elbowroom.kube import quantity
    from elbowroom.kube.client import connect
    from elbowroom.kube.credentials import Credentials
    from elbowroom.sandbox.disks import pools
    from elbowroom.sandbox.layout import SandboxLayout
    from elbowroom.sandbox.machines import registration

    disks = {name: quantity.value(x) for name, x in pairs("--disk", "POOL=SIZE", disk).items()}
    machine = registration.Machine(cpu, memory, pods, pairs("--label", "KEY=VALUE", label), disks)
    layout = SandboxLayout.at(folder)
    layout.require_running()

    async def add() -> None:
        async with connect(Credentials(layout.kubeconfig), "kubelet") as client:
            for name in disks:
                await pools.ensure_pool(client, name)
            nodes = await registration.add_nodes(client, count, machine)
            if disks:
                await pools.until_counted(client, nodes)
            for node in nodes:
                print(f"node/{node.name}")

    asyncio.run(add())
