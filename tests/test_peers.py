import sys

import pytest

from tests.support import commands, peers
from tests.support.chart import ROOT

VARIABLE = "ELBOWROOM_PEER_SOME_TOOL"
NEEDS_A_PEER = """
import pytest
@pytest.mark.peer("some-tool")
def test_it(): assert True
"""


@pytest.mark.parametrize(("value", "outcome"), [("", f"set {VARIABLE}"), ("sh", "1 passed")])
async def test_a_test_runs_only_with_its_peer(tmp_path, value, outcome):
    (tmp_path / "test_it.py").write_text(NEEDS_A_PEER)
    command = (sys.executable, "-m", "pytest", "-p", "tests.support.peers", "-rs", tmp_path)
    env = {VARIABLE: value, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    assert outcome in (await commands.run(*command, env=env, cwd=ROOT)).out


def test_a_variable_that_names_no_program_is_an_error(monkeypatch, tmp_path):
    monkeypatch.setenv(VARIABLE, str(tmp_path / "absent"))
    with pytest.raises(ValueError, match="not an executable file"):
        peers.program("some-tool")
