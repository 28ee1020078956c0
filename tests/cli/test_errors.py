import asyncio
import os
import subprocess

import pytest

from elbowroom.cli import main, reading
from elbowroom.sandbox.processes import python_module
from tests.support import ranges


@pytest.mark.parametrize(
    ("error", "named"),
    [
        (RecursionError("too\ndeep"), "RecursionError"),
        (ExceptionGroup("tasks", [KeyError("a" * 10_000)]), "KeyError"),
        (asyncio.CancelledError(), "CancelledError"),
        (ModuleNotFoundError(name="other"), "ModuleNotFoundError"),
    ],
)
def test_an_unexpected_error_gives_one_line_and_exit_2(monkeypatch, capsys, error, named):
    def fail(*_):
        raise error

    monkeypatch.setattr(reading, "read_snapshot", fail)
    monkeypatch.setattr("sys.argv", ["elbowroom", "doctor"])
    with pytest.raises(SystemExit) as ended:
        main.main()
    [line] = capsys.readouterr().err.splitlines()
    assert ended.value.code == 2
    assert line.startswith(f"elbowroom: unexpected {named}")
    assert len(line) < 300


def test_a_closed_pipe_does_not_exit_1(tmp_path):
    (file := tmp_path / "node.yaml").write_text(str(ranges.node("a")))
    reader, writer = os.pipe()
    os.close(reader)
    command = python_module("elbowroom", "status", "--from", file)
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")
