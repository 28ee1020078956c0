"""Gives a simulated LV real bytes, in a sparse file, while an agent copies it.

The bytes are the LV's `filesystem` and `content` as JSON, followed by zeros.
"""

import contextlib
import functools
import os
import tempfile
from pathlib import Path
from urllib.parse import quote

import msgspec

from elbowroom.sandbox.disks.state import Filesystem, SimulatedVolume


class Images:
    def __init__(self, folder: Path | None) -> None:
        self._given = folder
        # The LVs whose file is newer than their fields.
        self._written: set[str] = set()

    def file_of(self, volume: SimulatedVolume, writable: bool) -> Path:
        path = self._path(volume.path)
        if volume.path not in self._written:
            path.unlink(missing_ok=True)
            path.write_bytes(self.bytes_of(volume))
        os.truncate(path, volume.size)
        if writable:
            self._written.add(volume.path)
        return path

    def bytes_of(self, volume: SimulatedVolume) -> bytes:
        """Return the LV's bytes, without the zeros at their end."""
        if volume.path not in self._written:
            fields = volume.filesystem, volume.content
            return msgspec.json.encode(fields) if any(fields) else b""
        with self._path(volume.path).open("rb", buffering=0) as file:
            end = 0
            with contextlib.suppress(OSError):
                while True:
                    end = file.seek(file.seek(end, os.SEEK_DATA), os.SEEK_HOLE)
            return os.pread(file.fileno(), end, 0).rstrip(b"\0")

    def read_back(self, volume: SimulatedVolume) -> None:
        """Set the LV's fields from what has been written to its file."""
        if volume.path in self._written:
            data = self.bytes_of(volume) or b'[null, ""]'
            try:
                fields = msgspec.json.decode(data, type=tuple[Filesystem | None, str])
            except msgspec.DecodeError:
                fields = None, data.decode(errors="replace")
            volume.filesystem, volume.content = fields

    def drop(self, volume: SimulatedVolume) -> None:
        self._written.discard(volume.path)
        if "_folder" in vars(self):
            self._path(volume.path).unlink(missing_ok=True)

    @functools.cached_property
    def _folder(self) -> Path:
        if self._given is None:
            self._temporary = tempfile.TemporaryDirectory(prefix="elbowroom-disks")
            return Path(self._temporary.name)
        self._given.mkdir(exist_ok=True)
        return self._given.resolve()

    def _path(self, device: str) -> Path:
        return self._folder / quote(device, safe="")
