"""What a user gets without a checkout."""

import re
import shlex
import sys
import zipfile

import pytest

import elbowroom
from elbowroom.cli.commands import app
from tests.support import commands
from tests.support.chart import ROOT


def leaves(group, path=()):
    for name in group:
        command = group[name]
        if not name.startswith("-") and name == command.name[0]:
            yield from leaves(command, (*path, name))
            if command.default_command:
                yield (*path, name)


@pytest.mark.parametrize("path", list(leaves(app)), ids=" ".join)
def test_every_commands_help_has_an_example_of_it(path, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "300")
    assert len(list(leaves(app))) > 20
    app.help_print(list(path))
    assert re.search(rf"Examples?:.*elbowroom {' '.join(path)}", capsys.readouterr().out, re.DOTALL)


@pytest.mark.api
async def test_version():
    assert (await commands.elbowroom("--version")).out.strip() == elbowroom.__version__


@pytest.mark.api
async def test_bash_completes_commands_and_flags():
    script = (await commands.elbowroom("completion", "bash")).out
    function = re.search(r"complete .*-F (\S+)", script)[1]
    for line, expected in (
        ("elbowroom hea", "headroom"),
        ("elbowroom plan --add-n", "--add-nodes"),
    ):
        typed = f"COMP_LINE={shlex.quote(line)} COMP_WORDS=({line}) COMP_CWORD={line.count(' ')}"
        done = await commands.run("bash", stdin=f"{script}\n{typed}; {function}; echo $COMPREPLY")
        assert done.out.split() == [expected]


def test_the_zsh_script_registers_the_function_that_it_defines(capsys):
    app(["completion", "zsh"])
    script = capsys.readouterr().out
    assert re.search(r"compdef (_\w+) elbowroom", script)[1] + "() {" in script


@pytest.mark.e2e
async def test_the_wheel_holds_every_file_of_the_package(tmp_path):
    built = await commands.run(
        sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", tmp_path, ROOT
    )
    assert built.code == 0, built.err
    [wheel] = tmp_path.glob("*.whl")
    source = ROOT / "src"
    files = {x for x in source.glob("elbowroom/**/*") if x.is_file() and x.suffix != ".pyc"}
    assert source / "elbowroom/nodegroups/bootstrap/join.sh" in files
    with zipfile.ZipFile(wheel) as archive:
        assert files <= {source / name for name in archive.namelist()}
