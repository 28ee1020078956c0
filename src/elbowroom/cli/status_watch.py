"""`status --watch`: lists once, follows the watches, and shows each change."""

import asyncio
import contextlib
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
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
    by: str | None,
    *,
    everything: bool,
) -> None:
    """Show the status until Ctrl-C or SIGTERM."""
    # The caches' logs would garble the screen. An outage is shown with the status instead.
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    console = screen.console()
    with contextlib.ExitStack() as stack:
        if output == "text" and console.is_terminal and not console.is_dumb_terminal:
            show = _TerminalPrinter(console, stack, everything).show
        else:
            show = _StreamPrinter(console, output, everything).show
        asyncio.run(_follow(credentials, trust, show, by))


async def _follow(
    credentials: Credentials, trust: Trust, show: Callable[[LiveStatus], None], by: str | None
) -> None:
    with tasks.stop_signal() as stop:
        async with connect(credentials, "elbowroom") as client:
            await tasks.first(live.follow(client, trust, show, by), stop.wait())


def _lines(latest: LiveStatus, console: Console, everything: bool) -> list[Text]:
    return status_view.lines(latest.status, latest.notices, console, everything=everything)


class _TerminalPrinter:
    """Redraws the status in place, so that the last screen stays after Ctrl-C."""

    def __init__(self, console: Console, stack: contextlib.ExitStack, everything: bool) -> None:
        self._console = console
        self._everything = everything
        self._live = stack.enter_context(Live(console=console, auto_refresh=False))

    def show(self, latest: LiveStatus) -> None:
        footer = Text(f"Live at {time.strftime('%H:%M:%S')}. Ctrl-C ends.", "dim")
        if latest.outage:
            footer = Text(f"Out of date: {wording.printable(latest.outage)}", "bold red")
        footer.truncate(self._console.width, overflow="ellipsis")
        lines = [*_lines(latest, self._console, self._everything), footer]
        self._live.update(Text("\n").join(lines), refresh=True)


@dataclass
class _StreamPrinter:
    """Prints a record for each change: timestamped text, a line of JSON, or a YAML document."""

    console: Console
    output: str
    everything: bool
    _last: str | None = None
    _out_of_date: bool = False

    def show(self, latest: LiveStatus) -> None:
        if bool(latest.outage) != self._out_of_date:
            news = f"out of date: {latest.outage}" if latest.outage else "up to date again"
            print(f"elbowroom: {wording.printable(news)}", file=sys.stderr)
            self._out_of_date = bool(latest.outage)
        text = self._text(latest)
        if text != self._last:
            self._last = text
            heading = f"--- {meta.timestamp(meta.utc_now())}\n" if self.output == "text" else ""
            print(heading + text, flush=True)

    def _text(self, latest: LiveStatus) -> str:
        if self.output == "json":
            return msgspec.json.encode(latest.status).decode()
        if self.output == "yaml":
            return f"---\n{yamltext.dump_all([msgspec.to_builtins(latest.status)])}".rstrip("\n")
        return "\n".join(line.plain for line in _lines(latest, self.console, self.everything))
