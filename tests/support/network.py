"""A network namespace for a peer that listens on every interface. It needs root."""

import contextlib
import ctypes
import os
import subprocess
import threading
from pathlib import Path

_CLONE_NEWNET = 0x40000000
_made = set()


@contextlib.contextmanager
def private():
    """For this thread, and so for the control plane and all else that it starts."""
    with current().open() as outside:
        _call("unshare", _CLONE_NEWNET)
        _made.add(inside := current().readlink())
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            yield
        finally:
            _made.remove(inside)
            _call("setns", outside.fileno(), _CLONE_NEWNET)


def is_private():
    return current().readlink() in _made


def current():
    return Path(f"/proc/{os.getpid()}/task/{threading.get_native_id()}/ns/net")


def join(namespace):
    """Enter the namespace that `current` gave in another process."""
    if namespace.exists() and namespace.readlink() != current().readlink():
        with namespace.open() as file:
            _call("setns", file.fileno(), _CLONE_NEWNET)


def _call(name, *arguments):
    failed = getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments)
    assert not failed, os.strerror(ctypes.get_errno())
