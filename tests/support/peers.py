"""Other projects' programs, which run beside ours when an environment variable names them."""

import os
import shutil
from pathlib import Path

import pytest


class PeerMissing(Exception):
    """The variable of a peer is not set."""


def variable(name):
    return f"ELBOWROOM_PEER_{name.upper().replace('-', '_')}"


def program(name):
    """The path of the peer's program. A variable that names no program is an error, not a skip."""
    given = os.environ.get(variable(name))
    if not given:
        raise PeerMissing(f"set {variable(name)} to the path of {name}")
    if not (found := shutil.which(given)):
        raise ValueError(f"{variable(name)} is {given!r}, which is not an executable file")
    return Path(found).absolute()


def folder(name):
    """A folder of the peer's own files, such as its source."""
    given = os.environ.get(variable(name))
    if not given:
        raise PeerMissing(f"set {variable(name)} to the folder of {name}")
    if not Path(given).is_dir():
        raise ValueError(f"{variable(name)} is {given!r}, which is not a folder")
    return Path(given).absolute()


def pytest_collection_modifyitems(items):
    """Skips a test that is marked `peer(NAME, ...)` before its fixtures start anything."""
    for item in items:
        names = [name for mark in item.iter_markers("peer") for name in mark.args]
        if unset := [variable(name) for name in names if not os.environ.get(variable(name))]:
            item.add_marker(pytest.mark.skip(reason=f"needs a peer: set {', '.join(unset)}"))
