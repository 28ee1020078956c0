import os
import subprocess

import pytest

from elbowroom.sandbox.processes import python_module

pytestmark = pytest.mark.api


def printed(*words, **environment):
    command = python_module("elbowroom", *words)
    return subprocess.check_output(command, env=os.environ | environment, encoding="utf-8")


@pytest.mark.parametrize(("words", "shows"), [(["status", "-h"], "--watch"), (["-h"], "doctor")])
def test_help_is_printed_in_an_ascii_locale(words, shows):
    assert shows in printed(*words, PYTHONIOENCODING="ascii")
