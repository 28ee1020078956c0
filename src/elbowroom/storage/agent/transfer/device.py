"""Reads and writes an LV's bytes. Every call can block, so the caller uses a thread."""

import contextlib
import errno
import fcntl
import mmap
import os
import struct
from collections.abc import Iterator
from pathlib import Path

from elbowroom.kube.errors import Failure

# The most that is read or written at once.
BLOCK = 2**20
_ZEROS = bytes(BLOCK)
_BLKSSZGET, _BLKDISCARD = 0x1268, 0x1277


class TransferFailed(Failure):
    """Trying again would not help, so the move must be cancelled."""


def new_buffer() -> memoryview:
    """Return a block of zeros that is aligned for O_DIRECT."""
    return memoryview(mmap.mmap(-1, BLOCK, flags=mmap.MAP_PRIVATE))


def is_zero(data: memoryview) -> bool:
    return _ZEROS.startswith(data)


def blocks(start: int, end: int) -> Iterator[tuple[int, int]]:
    """Yield the offset and length of each block of the range."""
    return ((offset, min(BLOCK, end - offset)) for offset in range(start, end, BLOCK))


class Device:
    """A block device, or the sparse file that stands for one in the sandbox.

    O_DIRECT bypasses the device's page cache, which is stale under a mounted file system and
    would hide what the disk holds from verification.
    """

    def __init__(self, path: str, *, writable: bool = False, exclusive: bool = False) -> None:
        """With `exclusive`, the kernel refuses a mounted device, and any mount while it is open."""
        self._path = path
        self._is_file = not Path(path).is_block_device()
        flags = os.O_RDWR if writable else os.O_RDONLY
        if not self._is_file:
            flags |= os.O_DIRECT | (os.O_EXCL if exclusive else 0)
        self._fd = os.open(path, flags)

    def close(self) -> None:
        os.close(self._fd)

    def sector_bytes(self) -> int:
        """Return the logical sector size."""
        if self._is_file:
            return 512
        size: int = struct.unpack("i", fcntl.ioctl(self._fd, _BLKSSZGET, bytes(4)))[0]
        return size

    def read(self, offset: int, length: int, buffer: memoryview) -> memoryview | None:
        """Return the bytes, in `buffer`, or None if they are all zero."""
        with self._failing("read"):
            if self._is_file and self._is_hole(offset, length):
                return None
            data = buffer[:length]
            if os.preadv(self._fd, [data], offset) != length:
                raise OSError(errno.EIO, f"fewer than {length} bytes at {offset}")
        return None if is_zero(data) else data

    def write(self, offset: int, data: memoryview) -> None:
        with self._failing("write to"):
            if os.pwrite(self._fd, data, offset) != len(data):
                raise OSError(errno.EIO, f"fewer than {len(data)} bytes at {offset}")

    def discard(self, offset: int, length: int) -> None:
        """Give a thin pool its chunks back, if it takes them. This does not promise zeros."""
        with contextlib.suppress(OSError):
            fcntl.ioctl(self._fd, _BLKDISCARD, struct.pack("QQ", offset, length))

    def flush(self) -> None:
        with self._failing("flush"):
            os.fdatasync(self._fd)

    def _is_hole(self, offset: int, length: int) -> bool:
        try:
            return os.lseek(self._fd, offset, os.SEEK_DATA) >= offset + length
        except OSError as error:
            if error.errno != errno.ENXIO:
                raise
            return True

    @contextlib.contextmanager
    def _failing(self, verb: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise TransferFailed(f"cannot {verb} {self._path}: {error.strerror}") from None
