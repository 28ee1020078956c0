import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
COMMAND = r"(?:list|query|create|delete|deploy|destroy|scale|add|remove|start|stop|update)[A-Z]\w+"


def test_the_documented_role_has_exactly_the_calls_that_the_source_makes():
    page = (ROOT / "docs" / "reference" / "cloudstack.md").read_text()
    table = page[page.index("## The account") : page.index("### Destroyed VMs")]
    source = ROOT / "src" / "elbowroom"
    files = [
        *source.glob("cloudstack/**/*.py"),
        *source.glob("nodegroups/**/*.py"),
        *source.glob("cli/cks*.py"),
    ]
    called = {name for file in files for name in re.findall(f'"({COMMAND})"', file.read_text())}
    assert set(re.findall(f"`({COMMAND})`", table)) == called
