"""`status --watch`: lists once, follows the watches, and shows each change."""

import asyncio
import contextlib
import sys
import time
from collections.abc import Callable
from typing import Literal

import msgspec
import structlog
from rich.console import Console
from rich.live import Live
from rich.text import Text

from elbowroom.cli import screen, status_view
from elbowroom.cluster import wording
from elbowroom.cluster.trust import Trust
from elbowroom.kube import meta, tasks, yamltext
from elbowroom.kube.client import connect
from elbowroom.kube.credentials import Credentials
from elbowroom.reports import live
from elbowroom.reports.live import LiveStatus


def run(
    credentials: Credentials,
    trust: Trust,
    output: Literal["text", "json", "yaml"],
    *,
    everything: bool,
) -> None:
    """Returns after Ctrl-C or SIGTERM."""
    # The caches would log across the screen. What matters of it comes with each reading.
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    console = screen.console()
    with contextlib.ExitStack() as stack:
        if output == "text" and console.is_terminal and not console.is_dumb_terminal:
            show = _Redrawn(console, stack, everything).show
        else:
            show = _Appended(console, output, everything).show
        asyncio.run(_follow(credentials, trust, show))


async def _follow(
    credentials: Credentials, trust: Trust, show: Callable[[LiveStatus], None]
) -> None:
    with tasks.stop_signal() as stop:
        async with connect(credentials, "elbowroom") as client:
            await tasks.first(live.follow(client, trust, show), stop.wait())


def _lines(reading: LiveStatus, console: Console, everything: bool) -> list[Text]:
    return status_view.lines(reading.status, reading.notices, console, everything=everything)


class _Redrawn:
    """In place, so that the last screen stays after Ctrl-C."""

    def __init__(self, console: Console, stack: contextlib.ExitStack, everything: bool) -> None:
        self._console = console
        self._everything = everything
        self._live = stack.enter_context(Live(console=console, auto_refresh=False))

    def show(self, reading: LiveStatus) -> None:
        foot = Text(f"Live at {time.strftime('%H:%M:%S')}. Ctrl-C ends.", "dim")
        if reading.outage:
            foot = Text(f"Out of date: {wording.printable(reading.outage)}", "bold red")
        foot.truncate(self._console.width, overflow="ellipsis")
        lines = [*_lines(reading, self._console, self._everything), foot]
        self._live.update(Text("\n").join(lines), refresh=True)


class _Appended:
    """One record for each change: a screen under its time, a line of JSON, or a YAML document."""

    def __init__(self, console: Console, output: str, everything: bool) -> None:
        self._console = console
        self._output = output
        self._everything = everything
        self._last: object = None
        self._out_of_date = False

    def show(self, reading: LiveStatus) -> None:
        if bool(reading.outage) != self._out_of_date:
            news = f"out of date: {reading.outage}" if reading.outage else "up to date again"
            print(f"elbowroom: {wording.printable(news)}", file=sys.stderr)
            self._out_of_date = bool(reading.outage)
        text = self._text(reading)
        if text != self._last:
            self._last = text
            heading = f"--- {meta.timestamp(meta.utc_now())}\n" if self._output == "text" else ""
            print(heading + text, flush=True)

    def _text(self, reading: LiveStatus) -> str:
        if self._output == "json":
            return msgspec.json.encode(reading.status).decode()
        if self._output == "yaml":
            return f"---\n{yamltext.dump_all([msgspec.to_builtins(reading.status)])}".rstrip("\n")
        return "\n".join(line.plain for line in _lines(reading, self._console, self._everything))
