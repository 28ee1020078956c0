"""The code that the operators and agents run: this checkout's, or an earlier commit's."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from elbowroom.sandbox.processes import python_module
from tests.support import commands

# Version 0.1.0.
OLD_COMMIT = "a894d8d"
_ROOT = Path(__file__).parents[2]
_PRINT_CRDS = "import json, elbowroom.api.crds as x; print(json.dumps(x.all_crds()))"


@dataclass(frozen=True)
class Release:
    root: Path
    agent: tuple[str, ...]

    @property
    def environment(self):
        return {"PYTHONPATH": f"{self.root}:{self.root / 'src'}"}

    async def crds(self):
        command = sys.executable, "-P", "-c", _PRINT_CRDS
        return json.loads(await commands.output(*command, env=self.environment))


CURRENT = Release(_ROOT, tuple(python_module("tests.chaos.agent")))


def unpack(commit, folder):
    """Return None if this is no checkout with that commit."""
    command = ["git", "-C", _ROOT, "archive", commit, "src", "tests/chaos"]
    archive = subprocess.run(command, capture_output=True, check=False)
    if archive.returncode:
        return None
    folder.mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return Release(folder, (sys.executable, "-P", str(Path(__file__).with_name("old_agent.py"))))
