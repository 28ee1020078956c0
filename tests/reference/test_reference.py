import re
import sys
from pathlib import Path

import pytest

from tests.support import commands

pytestmark = pytest.mark.api

ROOT = Path(__file__).parents[2]


async def test_the_reference_is_current(tmp_path):
    # In a process of its own, whose registry holds no other test's metrics.
    result = await commands.run(sys.executable, "-m", "tools.reference", tmp_path, cwd=ROOT)
    assert result.code == 0, result.err
    pages = sorted(tmp_path.iterdir())
    assert len(pages) == 3
    for page in pages:
        current = (ROOT / "docs/reference" / page.name).read_bytes() == page.read_bytes()
        assert current, f"docs/reference/{page.name} is stale: run `make docs`"


def test_the_reference_knows_each_module_that_computes_metrics():
    generator = (ROOT / "tools" / "reference" / "metrics.py").read_text()
    known = set(re.findall(r"^from (\S+) import metrics as", generator, re.MULTILINE))
    computing = {
        ".".join(file.parent.relative_to(ROOT / "src").parts)
        for file in (ROOT / "src").rglob("*.py")
        if "return collected(" in file.read_text()
    }
    assert computing == known
