"""The protocol of one pass: Hello, Welcome, frames in ascending order, End and Welcome again.

The source ends each batch of frames with a check. The target flushes that batch, reads it back
and compares its digests while it receives the next. So its answer to a check covers the batch
before the one that has just ended.
"""

import itertools
import struct
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import msgspec

from elbowroom.storage.agent.transfer.connection import Connection
from elbowroom.storage.agent.transfer.device import (
    BLOCK,
    Device,
    TransferFailed,
    blocks,
    is_zero,
    new_buffer,
)

VERSION = 1
DIGEST_BYTES = 16
BATCH_BYTES = 64 * BLOCK
# A thin pool's smallest chunk. Zeros of this length are not sent, so a thin target stays sparse.
_GRAIN = 2**16
# A slow pass has smaller batches, so that it loses little with its connection.
_BATCH_SECONDS = 2
_MOST_FRAMES = 4 * BATCH_BYTES // _GRAIN
# Kind, offset, length and digest.
_FRAME = struct.Struct(f"!BQQ{DIGEST_BYTES}s")
_DATA, _ZERO, _CHECK, _END = range(4)


class Hello(msgspec.Struct):
    version: int
    size: int
    key: Annotated[bytes, msgspec.Meta(min_length=16, max_length=16)]
    # The copy that the source means to continue.
    copy: str


class Welcome(msgspec.Struct):
    # Another value than Hello's means that the target holds nothing of the earlier passes.
    copy: str = ""
    size: int = 0
    # A new copy on a thin volume begins as all zeros.
    thin: bool = False
    # Set once the target is verified.
    seal: str = ""
    error: str = ""
    sector_bytes: int = 512


class End(msgspec.Struct):
    """After the final pass it has the source's seal, and the tags that describe its contents."""

    seal: str = ""
    tags: list[str] = []


class Digests:
    """GMAC under a random key. It is several times as fast as SHA-256, and a pod, which sees
    neither the key nor a digest, cannot make two blocks collide."""

    def __init__(self, key: bytes) -> None:
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        self.key = key
        self._cipher = AESGCM(key)

    def of(self, offset: int, data: memoryview | None) -> bytes:
        if data is None:
            return bytes(DIGEST_BYTES)
        return self._cipher.encrypt(offset.to_bytes(12), b"", data)


class Piece(NamedTuple):
    offset: int
    length: int
    digest: bytes
    # None for zeros.
    data: memoryview | None = None


@dataclass
class Meter:
    """What the event loop and the sending thread tell each other."""

    max_bytes_per_second: int = 0
    copied: int = 0
    read_seconds: float = 0
    # Something has succeeded since the last error.
    progressed: bool = False


class Outgoing:
    def __init__(self, connection: Connection, digests: Digests, meter: Meter) -> None:
        self._connection = connection
        self._digests = digests
        self._meter = meter
        self._buffer = new_buffer()
        self._batch_bytes = 0
        self._batch_ends = time.monotonic() + _BATCH_SECONDS
        # Adjacent zeros go in one frame.
        self._zeros = range(0)
        self._this_batch: list[Callable[[], None]] = []
        self._last_batch: list[Callable[[], None]] = []
        self._next_send = 0.0

    def read(self, device: Device, start: int, end: int) -> Iterator[Piece]:
        """Yield the range as pieces of data and of zeros. Each is valid until the next."""
        for offset, length in blocks(start, end):
            self._count(length)
            began = time.monotonic()
            pieces = self._split(offset, length, device.read(offset, length, self._buffer))
            self._meter.read_seconds += time.monotonic() - began
            yield from pieces

    def send(self, piece: Piece) -> None:
        if piece.data is None:
            self._add_zeros(piece.offset, piece.length)
        else:
            self._send_zeros()
            self._connection.send(_FRAME.pack(_DATA, piece.offset, piece.length, piece.digest))
            self._send_throttled(piece.data)
        self._meter.copied += piece.length

    def skip(self, length: int) -> None:
        """Count as copied what the target has already."""
        self._meter.copied += length

    def clear(self, start: int, end: int) -> None:
        for offset, length in blocks(start, end):
            self._count(length)
            self._add_zeros(offset, length)

    def when_verified(self, callback: Callable[[], None]) -> None:
        """Call back once the target's disk is known to hold all that has been sent so far."""
        self._this_batch.append(callback)

    def end(self, message: End) -> Welcome:
        self._check()
        self._check()
        self._connection.send(_FRAME.pack(_END, 0, 0, b""))
        self._connection.send_message(message)
        return self._connection.receive_message(Welcome)

    def _split(self, offset: int, length: int, block: memoryview | None) -> list[Piece]:
        if block is None:
            return [Piece(offset, length, self._digests.of(offset, None))]
        pieces, grains = [], range(0, length, _GRAIN)
        for zero, run in itertools.groupby(grains, lambda at: is_zero(block[at : at + _GRAIN])):
            starts = list(run)
            part, at = block[starts[0] : starts[-1] + _GRAIN], offset + starts[0]
            data = None if zero else part
            pieces.append(Piece(at, len(part), self._digests.of(at, data), data))
        return pieces

    def _count(self, length: int) -> None:
        """Count bytes that are only read too, so that the target never meets a long silence."""
        if self._batch_bytes >= BATCH_BYTES or time.monotonic() > self._batch_ends:
            self._check()
        self._batch_bytes += length

    def _add_zeros(self, offset: int, length: int) -> None:
        if offset != self._zeros.stop:
            self._send_zeros()
        self._zeros = range(self._zeros.start if self._zeros else offset, offset + length)

    def _send_zeros(self) -> None:
        if self._zeros:
            self._connection.send(_FRAME.pack(_ZERO, self._zeros.start, len(self._zeros), b""))
            self._zeros = range(0)

    def _send_throttled(self, data: memoryview) -> None:
        while data and (rate := self._meter.max_bytes_per_second):
            now = time.monotonic()
            self._connection.pause(self._next_send - now)
            # A tenth of a second's worth, so that a new limit soon applies.
            part = data[: max(1, rate // 10)]
            self._connection.send(part)
            self._next_send = max(self._next_send, now - 0.1) + len(part) / rate
            data = data[len(part) :]
        if data:
            self._connection.send(data)

    def _check(self) -> None:
        self._send_zeros()
        self._connection.send(_FRAME.pack(_CHECK, 0, 0, b""))
        self._connection.receive(1)
        self._meter.progressed = True
        for callback in self._last_batch:
            callback()
        self._last_batch, self._this_batch, self._batch_bytes = self._this_batch, [], 0
        self._batch_ends = time.monotonic() + _BATCH_SECONDS


class Incoming:
    def __init__(
        self, connection: Connection, digests: Digests, device: Device, size: int, thin: bool
    ) -> None:
        self._connection = connection
        self._digests = digests
        self._device = device
        self._size = size
        self._thin = thin
        self._buffer, self._read_back, self._zeros = new_buffer(), new_buffer(), new_buffer()
        self._batch: list[Piece] = []
        self._verifier = ThreadPoolExecutor(1, "verify")
        self._verifying: Future[None] | None = None

    def receive(self, most_bytes: int) -> End | None:
        """Apply frames until the pass is verified, or return None after writing `most_bytes`."""
        while most_bytes > 0:
            kind, offset, length, digest = _FRAME.unpack(self._connection.receive(_FRAME.size))
            if offset + length > self._size or len(self._batch) > _MOST_FRAMES:
                raise TransferFailed("the source sent more than the volume or a batch holds")
            if kind == _DATA and length <= BLOCK:
                self._connection.receive_into(self._buffer[:length])
                self._device.write(offset, self._buffer[:length])
                self._batch.append(Piece(offset, length, digest))
                most_bytes -= length
            elif kind == _ZERO and length <= BATCH_BYTES + BLOCK:
                self._clear(offset, offset + length)
            elif kind == _CHECK:
                self._next_batch()
                self._connection.send(b"\0")
            elif kind == _END:
                self._next_batch()
                self._next_batch()
                return self._connection.receive_message(End)
            else:
                raise TransferFailed(f"the source sent an unknown frame: {kind}, of {length} bytes")
        return None

    def close(self) -> None:
        self._verifier.shutdown()
        self._device.close()

    def _clear(self, start: int, end: int) -> None:
        """Make the range read as zeros. What is zero already is left, and so stays unmapped."""
        for offset, length in blocks(start, end):
            if self._device.read(offset, length, self._buffer) is None:
                continue
            if self._thin:
                self._device.discard(offset, length)
            if not self._thin or self._device.read(offset, length, self._buffer) is not None:
                self._device.write(offset, self._zeros[:length])
            self._batch.append(Piece(offset, length, self._digests.of(offset, None)))

    def _next_batch(self) -> None:
        if self._verifying:
            self._verifying.result()
        self._verifying, self._batch = self._verifier.submit(self._verify, self._batch), []

    def _verify(self, batch: list[Piece]) -> None:
        self._device.flush()
        for offset, length, digest, _ in batch:
            found = self._device.read(offset, length, self._read_back)
            if self._digests.of(offset, found) != digest:
                raise TransferFailed(
                    f"verification failed: the target's disk returns other bytes at {offset} than"
                    " were written"
                )
