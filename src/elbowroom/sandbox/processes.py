"""Child processes that cannot outlive their parent."""

import ctypes
import os
import random
import signal
import socket
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from elbowroom.sandbox.errors import SandboxError

_PR_SET_PDEATHSIG = 1
# Below the range that the kernel hands to outgoing connections, which could take a chosen port.
_PORTS = range(15_000, 32_000)
# The newest reservations. An older port has long been bound, and each holds a file descriptor.
_KEPT_RESERVATIONS = 128
_reservations: deque[socket.socket] = deque()


def free_port() -> int:
    """Return a TCP port on 127.0.0.1 that no other caller, in any process, is about to bind.

    A UDP socket with the same number reserves it, and leaves the TCP port free.
    """
    for _ in range(1000):
        port = random.SystemRandom().choice(_PORTS)
        reservation = socket.socket(type=socket.SOCK_DGRAM)
        try:
            reservation.bind(("127.0.0.1", port))
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
        except OSError:
            reservation.close()
            continue
        _reservations.append(reservation)
        if len(_reservations) > _KEPT_RESERVATIONS:
            _reservations.popleft().close()
        return port
    raise SandboxError("no free port on 127.0.0.1")


def python_module(module: str, *arguments: object) -> list[str]:
    """Return the command that runs a module. -P keeps the working directory off `sys.path`."""
    return [sys.executable, "-P", "-m", module, *map(str, arguments)]


class Process:
    def __init__(
        self,
        name: str,
        command: Sequence[str | Path],
        logs: Path,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self.name = name
        self.command = [str(word) for word in command]
        self.log = logs / f"{name}.log"
        self._environment = {**_inherited_environment(), **(environment or {})}
        self._child: subprocess.Popen[bytes] | None = None

    @property
    def pid(self) -> int:
        assert self._child, "not started"
        return self._child.pid

    @property
    def exit_code(self) -> int | None:
        return self._child.poll() if self._child else None

    def start(self) -> None:
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
        with os.fdopen(os.open(self.log, flags, 0o600), "wb") as log:
            self._child = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=self._environment,
                umask=0o077,
                # Ctrl-C then reaches only the parent, which stops its children in order.
                start_new_session=True,
                preexec_fn=_die_with(os.getpid()),
            )

    def signal(self, number: int) -> None:
        if self._child:
            self._child.send_signal(number)

    def kill(self) -> None:
        if self._child:
            self._child.kill()
            self._child.wait()

    def check(self) -> None:
        if self.exit_code is not None:
            lines = self.log.read_text(errors="replace").strip().splitlines()
            last = lines[-1][:300] if lines else "no output"
            raise SandboxError(f"{self.name} exited with {self.exit_code}: {last}")


def _inherited_environment() -> dict[str, str]:
    # etcd takes its flags from ETCD_*, and a proxy cannot reach our loopback.
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("ETCD_") and not name.lower().endswith("_proxy")
    }


def _die_with(parent: int) -> Callable[[], None] | None:
    """Return a hook that has the kernel kill the child if the parent dies, even by SIGKILL."""
    if sys.platform != "linux":
        return None
    prctl = ctypes.CDLL(None).prctl

    def arm() -> None:
        prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != parent:
            os._exit(1)

    return arm
