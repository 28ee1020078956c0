"""Registers and runs the commands, and turns an error into one line and exit code 2."""

import io
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

import cyclopts

import elbowroom
from elbowroom.cli import (
    agent,
    cks,
    completion,
    crds,
    demo,
    disks,
    doctor,
    headroom,
    imports,
    nodes,
    operator,
    plan,
    sandbox,
    snapshot,
    status,
    why,
)
from elbowroom.cli.main import print_error
from elbowroom.kube.errors import Failure

_CLUSTER_FLAGS = ("--kubeconfig", "--context")
_SANDBOX_LIBRARIES = ("psutil", "rattler")

app = cyclopts.App(
    name="elbowroom",
    help=elbowroom.__doc__,
    version=elbowroom.__version__,
    default_parameter=cyclopts.Parameter(negative=()),
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)
app.command(status.status)
app.command(plan.plan)
app.command(why.why)
app.command(doctor.doctor)
app.command(snapshot.snapshot)
app.command(imports.app)
app.command(disks.app)
app.command(crds.crds)
app.command(operator.operator)
app.command(agent.agent)
app.command(headroom.app)
app.command(cks.app)
nodes.register(app)
app.command(sandbox.app)
app.command(demo.demo)
completion.register(app)


def run() -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # JSON and YAML are UTF-8, whatever the locale.
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        code = app(_command_first(sys.argv[1:]), print_error=False, exit_on_error=False)
        sys.stdout.flush()
    except KeyboardInterrupt:
        code = 128 + signal.SIGINT
    except BrokenPipeError:
        # As under `| head`. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = 128 + signal.SIGPIPE
    except (Failure, OSError, cyclopts.CycloptsError) as error:
        if isinstance(error, cyclopts.CycloptsError):
            error.verbose = False
        code = print_error(str(error))
    except ModuleNotFoundError as error:
        if error.name not in _SANDBOX_LIBRARIES:
            raise
        code = print_error(
            f"the sandbox needs {error.name}: install Elbowroom with its [sandbox] extra"
        )
    sys.exit(code or 0)


def _command_first(words: Sequence[str]) -> list[str]:
    """Move --kubeconfig and --context behind the command. kubectl allows them before it."""
    count = 0
    while count < len(words) and words[count].partition("=")[0] in _CLUSTER_FLAGS:
        count += 1 if "=" in words[count] else 2
    return [*words[count:], *words[:count]]
