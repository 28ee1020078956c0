"""The one table of figures, in docs/performance.md."""

import os
from dataclasses import dataclass, field
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
HEADER = "| Work | Figure | Baseline | Ratio | Target | Result | Data | Load |"

REAL, REPLAYED, SIMULATED = "real", "replayed", "real, simulated nodes"
GENERATED = "generated"


@dataclass(frozen=True)
class Row:
    work: str
    data: str
    figure: str
    baseline: str = ""
    ratio: float | None = None
    target: str = ""
    # None for a figure that has no target.
    met: bool | None = None
    load: float = field(default_factory=lambda: os.getloadavg()[0])

    def __str__(self):
        digits = 0 if (self.ratio or 0) >= 20 else 2
        ratio = "" if self.ratio is None else f"{self.ratio:.{digits}f}"
        result = "" if self.met is None else "met" if self.met else "**MISSED**"
        cells = (self.work, self.figure, self.baseline, ratio, self.target, result, self.data)
        return f"| {' | '.join(cells)} | {self.load:.1f} |"


def write(row):
    """In place of the row for the same work, or else at the table's end."""
    lines = PAGE.read_text().split("\n")
    start = lines.index(HEADER)
    end = lines.index("", start)
    same = (at for at in range(start, end) if lines[at].startswith(f"| {row.work} |"))
    at = next(same, end)
    lines[at : min(at + 1, end)] = [str(row)]
    PAGE.write_text("\n".join(lines))
