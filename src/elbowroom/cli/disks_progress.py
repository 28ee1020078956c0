"""Follows VolumeMoves: with a bar for each on a terminal, and otherwise a line for each change."""

import asyncio
import time
from collections.abc import Sequence

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Column

from elbowroom.api.volumemove import VOLUME_MOVES, VolumeMove
from elbowroom.cli.consent import tell
from elbowroom.cluster import wording
from elbowroom.kube import errors
from elbowroom.kube.client import Client
from elbowroom.storage.admin.shared_steps import AGENT_SECONDS

_POLL_SECONDS = 0.5


async def follow(client: Client, moves: Sequence[VolumeMove]) -> bool:
    """Wait until each move has ended, and print its outcome. Return whether all have succeeded."""
    console = Console(stderr=True)
    name = TextColumn("{task.description}", markup=False)
    # Unlike the default, this column wraps a long message.
    state = TextColumn("{task.fields[state]}", markup=False, table_column=Column())
    bars = Progress(name, BarColumn(20), state, console=console, disable=not console.is_terminal)
    tasks = {move.uid: bars.add_task(move.name, state="") for move in moves}
    outcomes: dict[str, tuple[bool, str]] = {}
    said: dict[str, object] = {}
    answered = time.monotonic()
    with bars:
        while waiting := [move for move in moves if move.uid not in outcomes]:
            for known in waiting:
                try:
                    move = await client.find(VOLUME_MOVES, known.name)
                except errors.OutcomeUnknown:
                    continue
                if move is None or move.uid != known.uid:
                    outcomes[known.uid] = False, "it was deleted, which cancels it until the switch"
                    continue
                answered = time.monotonic() if move.reason else answered
                status = move.status
                done, total = status.copied_bytes, max(1, status.total_bytes)
                bars.update(tasks[move.uid], completed=done, total=total, state=_state(move))
                if move.finished:
                    outcomes[move.uid] = status.phase == "Succeeded", move.message
                elif said.get(move.uid) != (now := (move.message, 10 * done // total)):
                    said[move.uid] = now
                    if move.message and not console.is_terminal:
                        tell(f"{move.name}: {_state(move)}")
            if time.monotonic() - answered > AGENT_SECONDS:
                raise errors.Failure(
                    "the operator or the API server does not answer. The VolumeMoves stay, and go"
                    " on once it does: run this again to follow them, or delete them"
                )
            await asyncio.sleep(_POLL_SECONDS if len(outcomes) < len(moves) else 0)
    for move in moves:
        succeeded, message = outcomes[move.uid]
        outcome = "succeeded" if succeeded else "did not succeed"
        print(wording.printable(f"VolumeMove {move.name} {outcome}: {message}"))
    return all(succeeded for succeeded, _ in outcomes.values())


def _state(move: VolumeMove) -> str:
    status = move.status
    sizes = f"{wording.size(status.copied_bytes)} of {wording.size(status.total_bytes)}, "
    return wording.printable(f"{sizes if status.total_bytes else ''}{move.message}")
