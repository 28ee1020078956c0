"""Runs `elbowroom operator` in a fork of a process that has already imported it.

The imports cost more than most tests do. The sandbox and the chaos test start the operator
the usual way.
"""

import contextlib
import multiprocessing
import os
import pkgutil
import signal
import sys
import threading

from elbowroom.cli.main import main
from tests.support import network
from tests.support.operator import Operator

_CONTEXT = multiprocessing.get_context("forkserver")
# pytest too, because each fork imports the main script of its parent.
_CONTEXT.set_forkserver_preload(
    ["pytest", "elbowroom.cli.commands", "elbowroom.operator.main", __name__]
)


class ForkedOperator(Operator):
    def __init__(self, *arguments, waits=None):
        """`waits` replaces constants, by "module:NAME", so that a test need not sit them out."""
        super().__init__(*arguments)
        self._waits = waits or {}

    def start(self):
        arguments = self.command[self.command.index("operator") :]
        self._child = _Fork(arguments, self._environment, self.log, self._waits)


class _Fork:
    """With as much of subprocess.Popen's interface as `Process` uses."""

    def __init__(self, arguments, environment, log, waits):
        log.touch(0o600)
        self._child = _CONTEXT.Process(
            target=_run, args=(arguments, environment, log, waits, network.current()), daemon=True
        )
        self._child.start()
        self.pid = self._child.pid

    def poll(self):
        return self._child.exitcode

    def wait(self):
        self._child.join()

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _run(arguments, environment, log, waits, namespace):
    network.join(namespace)
    os.setsid()
    with log.open("ab") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    os.environ.clear()
    os.environ.update(environment)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    for path, value in waits.items():
        module, _, name = path.partition(":")
        assert isinstance(value, type(pkgutil.resolve_name(path))), path
        setattr(sys.modules[module], name, value)
    sys.argv = ["elbowroom", *arguments]
    main()


def _end_with_parent():
    multiprocessing.parent_process().join()
    os.kill(os.getpid(), signal.SIGKILL)
