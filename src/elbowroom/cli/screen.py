"""Prints text from a cluster literally: no markup, no escape codes, and no truncation."""

from collections.abc import Container, Mapping, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from elbowroom.cluster import wording


def figure(number: int | None) -> str:
    return "unknown" if number is None else f"{number:,}"


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Raise, because rich would exit 1, which here means that the answer is no."""
        raise BrokenPipeError


def console() -> Console:
    return _Console(highlight=False, soft_wrap=True)


def aligned(headers: Sequence[str], rows: Sequence[Sequence[str]], gap: int = 3) -> list[str]:
    """Return the lines of a table. A header that starts with `>` right-aligns its column."""
    titles = [header.removeprefix(">") for header in headers]
    widths = [max(map(cell_len, column)) for column in zip(titles, *rows, strict=True)]
    lines = []
    for row in (titles, *rows):
        cells = []
        for header, width, cell in zip(headers, widths, row, strict=True):
            padding = " " * (width - cell_len(cell))
            cells.append(padding + cell if header.startswith(">") else cell + padding)
        lines.append((" " * gap).join(cells).rstrip())
    return lines


class Screen:
    def __init__(self) -> None:
        self._console = console()

    def line(self, text: str, style: str = "") -> None:
        self._console.print(Text(wording.printable(text), style=style))

    def heading(self, text: str) -> None:
        self.line("")
        self.line(text, "bold")

    def table(self, headers: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        for index, line in enumerate(aligned(headers, rows) if rows else ()):
            self.line(f"  {line}", "" if index else "dim")

    def short_table(
        self, headers: Sequence[str], rows: Sequence[Sequence[str]], most: int = 50, noun: str = ""
    ) -> None:
        """Print a blank line and the first rows, and count the others. No rows print nothing."""
        if rows:
            self.line("")
        self.table(headers, rows[:most])
        if rest := len(rows[most:]):
            more = wording.counted(rest, f"more {noun}") if noun else f"{rest:,} more"
            self.line(f"  and {more}: see -o json", "dim")

    def sections(self, sections: Mapping[str, Sequence[str]], fixes: Container[str]) -> None:
        """Print each title that has lines. `fixes` are not indented, so that they can be pasted."""
        for title, lines in sections.items():
            if lines:
                self.heading(title)
            for line in lines:
                self.line(line if title in fixes else f"  {line}")
