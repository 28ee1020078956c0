"""Generates the page of commands from the cyclopts app."""

import inspect
import re

from elbowroom.cli.commands import app
from tools.reference.markdown import code, codes, table

_HEADS = ("Argument", "Default", "Meaning")
# The flags that many commands share are described once.
_SHARED = ("--kubeconfig", "--context", "--log-level", "--log-format")


def blocks():
    commands = list(_commands(app, "elbowroom"))
    yield "# Commands"
    yield (
        "`elbowroom` is also installed as `kubectl-elbowroom`. Results go to stdout, and progress"
        " to stderr. Exit code 0 means fine, 1 that the answer is no, and 2 that the command could"
        " not run, with one line that says why. `elbowroom --version` prints the version, and each"
        " command takes `--help`."
    )
    yield table(
        ("Command", "Does"),
        [
            (f"[`{name}`](#{name.replace(' ', '-')})", _description(command).partition("\n\n")[0])
            for name, command in commands
        ],
    )
    shared = {x.name: x for _, each in commands for x in _arguments(each) if x.name in _SHARED}
    yield "## Shared flags"
    yield table(_HEADS, map(_row, shared.values()))
    for name, command in commands:
        arguments = _arguments(command)
        yield f"## {name}"
        yield _description(command)
        yield table(_HEADS, [_row(each) for each in arguments if each.name not in _SHARED])
        if also := [each.name for each in arguments if each.name in _SHARED]:
            yield f"It takes {codes(also)}."


def _commands(parent, prefix):
    for word in parent:
        if not word.startswith("-") and (command := parent[word]).show:
            if command.default_command:
                yield f"{prefix} {word}", command
            yield from _commands(command, f"{prefix} {word}")


def _description(command):
    return re.split(r"\n+Parameters\n-+", inspect.cleandoc(command.help))[0]


def _arguments(command):
    return [x for x in command.assemble_argument_collection(parse_docstring=True) if x.show]


def _row(argument):
    default, names = argument.field_info.default, list(argument.parameter.name)
    if default is True:
        names, default = list(argument.negatives), None
    elif argument.index is not None:
        names = [argument.name.lstrip("-").upper()]
    meaning = argument.parameter.help or ""
    if choices := argument.get_choices():
        meaning += f" One of {codes(choices)}."
    unset = default is False or default in (None, (), "", argument.field_info.empty)
    return (
        codes(names),
        "required" if argument.required else "" if unset else code(default),
        meaning,
    )
