"""Prints `status` for a terminal: the headline, a bar for each wall, and the notices."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from rich.console import Console
from rich.text import Text

from elbowroom.cli import screen, status_rows
from elbowroom.cluster import wording
from elbowroom.reports.status import display
from elbowroom.reports.status.display import Row, StatusRows
from elbowroom.reports.status.headrooms import HeadroomReport
from elbowroom.reports.status.notices import Notice
from elbowroom.reports.status.status_report import StatusReport

T = TypeVar("T")

# The height of one screen when the output is not a terminal.
_PIPE_HEIGHT = 40
# The most and the fewest lines that one list is shortened to.
_MOST, _FEWEST = 12, 2
_MARKS = {"error": ("✗", "red"), "warning": ("!", "yellow"), "unknown": ("?", "dim")}


def lines(
    report: StatusReport, notices: Sequence[Notice], console: Console, *, everything: bool = False
) -> list[Text]:
    """Return the lines. Drop the least urgent rows of long lists until all fit on one screen."""
    rows = display.of(report)
    # Leave two lines for the prompt, or for the footer of `--watch`.
    height = console.height - 2 if console.is_terminal else _PIPE_HEIGHT
    asked = list(_by_label(report, console))
    if everything:
        return [*_screen(report, rows, notices, console, None), *asked]
    for most in range(_MOST, _FEWEST - 1, -1):
        found = list(_screen(report, rows, notices, console, most))
        if len(found) <= height:
            break
    return [*found, *asked]


def _by_label(report: StatusReport, console: Console) -> Iterator[Text]:
    table: list[Row | str] = []
    for title, rows in display.by_label(report):
        table += [title, *(dataclasses.replace(row, title=f"  {row.title}") for row in rows)]
    if table:
        yield Text()
        yield from status_rows.table(table, console.width if console.is_terminal else None)


def _screen(
    report: StatusReport,
    rows: StatusRows,
    notices: Sequence[Notice],
    console: Console,
    most: int | None,
) -> Iterator[Text]:
    level = display.level_of(report)
    colour = "" if level == "fine" else status_rows.COLOURS[level]
    yield from _wrapped(report.summary, f"bold {colour}".strip(), console)
    yield from _wrapped(display.basis(report), "dim", console)
    yield Text()
    ranges = [dataclasses.replace(row, title=f"  {row.title}") for row in rows.ranges]
    table = [
        rows.addresses,
        *_shortened(ranges, most, "range"),
        *rows.services,
        *_shortened(rows.pools, most, "disk pool"),
        *rows.compute,
        *_shortened(rows.groups, most, "node group"),
    ]
    yield from status_rows.table(table, console.width if console.is_terminal else None)
    if report.waste and report.waste.summary:
        yield Text()
        yield from _wrapped(report.waste.summary, "", console)
    if report.headrooms:
        yield Text()
        yield from _headrooms(report.headrooms, console, most)
    if notices:
        yield Text()
    shown, rest = _most_urgent(notices, most, lambda _: 0)
    for notice in shown:
        mark, style = _MARKS[notice.level]
        yield from _wrapped(notice.text, style, console, f"{mark} ")
    if rest:
        yield Text(_left_out(rest, "notice"), "dim")


def _most_urgent(
    items: Sequence[T], most: int | None, urgency: Callable[[T], Any]
) -> tuple[Sequence[T], int]:
    """Return the most urgent items in their order, and the number omitted, which is never 1."""
    if most is None or len(items) <= most:
        return items, 0
    ranks = sorted((urgency(item), index) for index, item in enumerate(items))
    kept = sorted(index for _, index in ranks[: most - 1])
    return [items[index] for index in kept], len(items) - len(kept)


def _shortened(rows: list[Row], most: int | None, noun: str) -> list[Row | str]:
    shown, rest = _most_urgent(rows, most, lambda row: row.urgency)
    return [*shown, _left_out(rest, noun)] if rest else [*shown]


def _left_out(count: int, noun: str) -> str:
    return f"  and {wording.counted(count, f'more {noun}')}: see --all"


def _wrapped(text: str, style: str, console: Console, mark: str = "") -> Iterator[Text]:
    """Wrap a message for a terminal. In a pipe it stays on one line, for grep."""
    whole = Text(wording.printable(text))
    width = max(console.width - len(mark), 1)
    pieces = whole.wrap(console, width) if console.is_terminal else [whole]
    for index, piece in enumerate(pieces):
        yield Text((" " * len(mark) if index else mark) + piece.plain.rstrip(), style)


def _headrooms(
    headrooms: list[HeadroomReport], console: Console, most: int | None
) -> Iterator[Text]:
    shown, rest = _most_urgent(headrooms, most, lambda each: (bool(each.ready), not each.warnings))
    headers = ["HEADROOM", ">WANTED", ">HELD", ">PENDING", ">HIT RATE", ">IDLE CORES", "STATE"]
    rows = []
    for each in shown:
        hit_rate = "unknown" if each.hit_rate is None else f"{each.hit_rate:g}%"
        idle = None if each.idle_cores is None else round(each.idle_cores * 1000)
        counts = map(screen.figure, (each.wanted, each.held, each.pending))
        rows.append([each.name, *counts, hit_rate, display.amount("cpu", idle), each.state])
        for domain in each.domains if most is None or len(each.domains) < most // 2 else ():
            counts = map(screen.figure, (domain.wanted, domain.held, domain.pending))
            rows.append([f"  {domain.name}", *counts, "", "", ""])
    table = screen.aligned(headers, rows)
    if console.is_terminal and max(map(len, table)) > console.width:
        table = screen.aligned([*headers[:4], headers[-1]], [[*x[:4], x[-1]] for x in rows], gap=2)
    for index, text in enumerate(table):
        line = Text(wording.printable(text), "" if index else "dim")
        if console.is_terminal:
            line.truncate(console.width, overflow="ellipsis")
        yield line
    if rest:
        yield Text(_left_out(rest, "headroom"), "dim")
