"""The files of one sandbox folder."""

import contextlib
import fcntl
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from elbowroom.sandbox.errors import SandboxError


def default_folder() -> Path:
    state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
    return Path(state) / "elbowroom" / "sandbox"


@dataclass(frozen=True)
class SandboxLayout:
    folder: Path

    @classmethod
    def at(cls, folder: Path | None) -> "SandboxLayout":
        return cls((folder or default_folder()).expanduser().absolute())

    @property
    def kubeconfig(self) -> Path:
        return self.folder / "kubeconfig"

    @property
    def env(self) -> Path:
        return self.folder / "env"

    @property
    def logs(self) -> Path:
        return self.folder / "logs"

    @property
    def state(self) -> Path:
        return self.folder / "state"

    @property
    def process_list(self) -> Path:
        return self.state / "processes.json"

    @property
    def marker(self) -> Path:
        """The file that marks the folder as a sandbox's. It is locked while the sandbox runs."""
        return self.folder / ".elbowroom-sandbox"

    @property
    def _owned_paths(self) -> tuple[Path, ...]:
        return self.kubeconfig, self.env, self.logs, self.state

    @property
    def running(self) -> bool:
        try:
            with self.marker.open() as marker:
                fcntl.flock(marker, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except (FileNotFoundError, NotADirectoryError):
            pass
        return False

    def require_running(self) -> None:
        if not (self.running and self.kubeconfig.exists()):
            raise SandboxError(f"no sandbox runs in {self.folder}: run `elbowroom sandbox up`")

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Lock the folder for one sandbox, and clear what an earlier one left."""
        if not self.marker.exists():
            for path in filter(os.path.lexists, self._owned_paths):
                raise SandboxError(f"{path} exists and is not a sandbox's: choose another --dir")
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with os.fdopen(os.open(self.marker, os.O_RDWR | os.O_CREAT, 0o600)) as marker:
            try:
                fcntl.flock(marker, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise SandboxError(
                    f"a sandbox runs in {self.folder} already: take it down, or use another --dir"
                ) from None
            self._clear()
            self.state.mkdir(mode=0o700)
            self.logs.mkdir(mode=0o700)
            yield

    def remove(self) -> None:
        """Remove the sandbox's files, and the folder if nothing else is in it."""
        self._clear()
        self.marker.unlink(missing_ok=True)
        if self.folder != Path.cwd():
            with contextlib.suppress(OSError):
                self.folder.rmdir()

    def _clear(self) -> None:
        for path in self._owned_paths:
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
