"""Runs `elbowroom operator` in a fork of a process that has already imported it.

The imports cost more than most tests do. The sandbox and the chaos test start the operator
the usual way.
"""

import contextlib
import multiprocessing
import os
import signal
import sys
import threading

from elbowroom.cli.main import main
from tests.support.operator import Operator

_CONTEXT = multiprocessing.get_context("forkserver")
# pytest too, because each fork imports the main script of its parent.
_CONTEXT.set_forkserver_preload(
    ["pytest", "elbowroom.cli.commands", "elbowroom.operator.main", __name__]
)


class ForkedOperator(Operator):
    def start(self):
        arguments = self.command[self.command.index("operator") :]
        self._child = _Fork(arguments, self._environment, self.log)


class _Fork:
    """With as much of subprocess.Popen's interface as `Process` uses."""

    def __init__(self, arguments, environment, log):
        log.touch(0o600)
        self._child = _CONTEXT.Process(target=_run, args=(arguments, environment, log), daemon=True)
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


def _run(arguments, environment, log):
    os.setsid()
    with log.open("ab") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    os.environ.clear()
    os.environ.update(environment)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    sys.argv = ["elbowroom", *arguments]
    main()


def _end_with_parent():
    multiprocessing.parent_process().join()
    os.kill(os.getpid(), signal.SIGKILL)
