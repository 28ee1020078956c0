import os
import subprocess

import pytest

from elbowroom.sandbox.processes import python_module
from tools.reference import overview

pytestmark = pytest.mark.api


def printed(*words, **environment):
    command = python_module("elbowroom", *words)
    return subprocess.check_output(command, env=os.environ | environment, encoding="utf-8")


def test_the_stored_overview_is_what_the_parser_prints():
    assert printed("--help", PYTHONIOENCODING="utf-8") == overview.text(), "run `make docs`"


@pytest.mark.parametrize(("words", "shows"), [(["status", "-h"], "--watch"), (["-h"], "doctor")])
def test_any_other_help_comes_from_the_parser(words, shows):
    assert shows in printed(*words, PYTHONIOENCODING="ascii")
