"""Lays out the table of bars in `status` for a terminal's width."""

from collections.abc import Iterator, Sequence

from rich.cells import cell_len
from rich.text import Text

from elbowroom.cluster import wording
from elbowroom.reports.status.display import Level, Row

COLOURS: dict[Level, str] = {"fine": "green", "warning": "yellow", "error": "red"}
USED, HELD, FREE = "█▒░"

_GAP = "  "
_PERCENT = len(" 100%")
_BAR = range(5, 21)
_LEAST_TITLE = 9
# Narrower than this, remarks go on a line of their own.
_LEAST_REMARK = 16


def table(rows: Sequence[Row | str], width: int | None) -> Iterator[Text]:
    """Yield the lines. Without a width, nothing is truncated.

    A string is a heading or, if it is indented, stands for omitted rows.
    """
    shown = [row for row in rows if isinstance(row, Row)]
    title = max(cell_len(wording.printable(row.title)) for row in shown)
    used = max(len("USED"), *(len(row.used) for row in shown))
    free = max(len("FREE"), *(len(row.free) for row in shown))
    figures = used + free + 3 * len(_GAP) + _PERCENT
    bar, columns = _BAR[-1], None
    if width is not None:
        title = min(title, max(_LEAST_TITLE, width - figures - _BAR[0]), max(18, width * 3 // 10))
        spare = width - title - figures
        longest = max(cell_len(_remarks(row, None).plain) for row in shown)
        bar = min(_BAR[-1], max(spare - len(_GAP) - longest, min(10, spare)))
        columns = spare - bar - len(_GAP)
    yield Text(_GAP.join([" " * title, "USED".rjust(used), "FREE".rjust(free)]), "dim")
    for row in rows:
        if isinstance(row, str):
            yield Text(wording.printable(row), "dim" if row.startswith(" ") else "bold")
            continue
        line = Text(wording.printable(row.title))
        line.truncate(title, overflow="ellipsis", pad=True)
        line.append(f"{_GAP}{row.used:>{used}}{_GAP}{row.free:>{free}}{_GAP}")
        line.append(_bar(row, bar if bar >= _BAR[0] else 0))
        if (
            columns is None
            or columns >= _LEAST_REMARK
            or cell_len(_remarks(row, None).plain) <= columns
        ):
            line.append(_GAP).append(_remarks(row, columns)).rstrip()
            yield line
            continue
        line.rstrip()
        yield line
        if width and (row.outlook or row.troubled):
            yield Text("    ").append(_remarks(row, width - 4))


def _bar(row: Row, cells: int) -> Text:
    share = row.gauge.share
    if share is None:
        return Text(" " * (cells + _PERCENT))
    # As with the percentage, a bar is full or empty only if the wall is.
    used = round(share * cells)
    used = min(max(used, 1), cells - 1) if cells and 0 < share < 1 else used
    held = min(max(round(row.held * cells), row.held > 0), cells - used)
    colour = COLOURS[row.level]
    return Text.assemble(
        (USED * used, colour),
        (HELD * held, "cyan"),
        (FREE * (cells - used - held), "dim"),
        (wording.percent(share).rjust(_PERCENT), "" if row.level == "fine" else colour),
    )


def _remarks(row: Row, columns: int | None) -> Text:
    """Join as many whole remarks as fit in the width."""
    parts = [Text(row.outlook, "bold")] if row.outlook else []
    parts += [Text(wording.printable(each), "dim") for each in row.remarks]
    while True:
        text = Text(", ", "dim").join(parts) if len(parts) > 1 else Text().join(parts)
        if columns is None or text.cell_len <= columns:
            return text
        if len(parts) == 1:
            text.truncate(columns, overflow="ellipsis")
            return text
        parts.pop()
