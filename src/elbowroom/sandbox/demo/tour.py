"""Runs the chapters of the demo."""

import tempfile
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from rich.console import Console
from rich.text import Text

from elbowroom.sandbox import binaries, cluster
from elbowroom.sandbox.demo import addresses, disks, headroom, nodes, runway
from elbowroom.sandbox.demo.stage import CheckFailed, Stage
from elbowroom.sandbox.layout import SandboxLayout

CHAPTERS: dict[str, Callable[[Stage], Awaitable[None]]] = {
    "addresses": addresses.play,
    "disks": disks.play,
    "headroom": headroom.play,
    "nodes": nodes.play,
    "runway": runway.play,
}


async def play(names: Sequence[str], kubernetes: str | None = None) -> bool:
    """Run the chapters, and return whether every check passed."""
    console, progress = Console(highlight=False), Console(stderr=True, highlight=False)
    programs = await binaries.locate(kubernetes)
    for name in names:
        progress.print("Starting etcd, the API server, the controller manager and the scheduler...")
        with tempfile.TemporaryDirectory(prefix="elbowroom-demo-") as folder:
            async with (
                cluster.running(SandboxLayout(Path(folder)), programs) as sandbox,
                sandbox.plane.connect() as client,
            ):
                console.rule(name, align="left")
                try:
                    await CHAPTERS[name](Stage(sandbox, client, console))
                except CheckFailed as error:
                    console.print(Text(f"   FAILED  {error}", style="bold red"))
                    return False
    console.print("\nEvery check passed.")
    return True
