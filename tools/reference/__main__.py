"""Writes the generated pages of docs/reference/: `python -m tools.reference [FOLDER]`."""

import sys
from pathlib import Path

from tools.reference import commands, kinds, metrics

_NOTE = "<!-- `make docs` writes this page from the source. -->"

folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[2] / "docs/reference"
for name, module in {"kinds": kinds, "commands": commands, "metrics": metrics}.items():
    text = "\n\n".join([_NOTE, *filter(None, module.blocks())])
    (folder / f"{name}.md").write_text(f"{text}\n", encoding="utf-8")
