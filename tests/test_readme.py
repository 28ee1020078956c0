"""The sample output in the README and the manual is what the commands print."""

import re
import shlex
from pathlib import Path

import pytest

from tests.support import commands

ROOT = Path(__file__).parents[1]
# A command that reads the sample cluster, and its output up to the next prompt or fence.
SAMPLE = re.compile(r"^\$ elbowroom (.*--from examples/sample/.*)\n((?s:.*?))(?=^\$ |^```)", re.M)
SAMPLES = [
    pytest.param(command, output, id=f"{page.name}-{number}")
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))
    for number, (command, output) in enumerate(SAMPLE.findall(page.read_text()), start=1)
]


@pytest.mark.parametrize(("command", "output"), SAMPLES)
async def test_a_sample_is_the_real_output(command, output):
    result = await commands.elbowroom(*shlex.split(command), cwd=ROOT)
    assert (result.out, result.err) == (output, "")


def test_every_command_with_output_in_the_readme_is_checked():
    text = (ROOT / "README.md").read_text()
    assert len(SAMPLE.findall(text)) == len(re.findall(r"^\$ ", text, re.M)) > 0
