"""Two ways to find what a pass must send. Each remembers what the target has verified.

So a pass that loses its connection goes on from there.
"""

import functools
import hashlib
from collections.abc import Iterator
from typing import Protocol

from elbowroom.storage.agent.report import LogicalVolume
from elbowroom.storage.agent.transfer import thin_metadata
from elbowroom.storage.agent.transfer.device import BLOCK, Device, blocks
from elbowroom.storage.agent.transfer.stream import DIGEST_BYTES, Outgoing
from elbowroom.storage.agent.transfer.thin_metadata import Ranges, ThinMetadata
from elbowroom.storage.agent.volumes import LogicalVolumeManager

_MOST_REGIONS = 2**19
_UNKNOWN = bytes(DIGEST_BYTES)


class Passes(Protocol):
    async def begin(self, lv: LogicalVolume, closed: bool) -> LogicalVolume:
        """Return the active LV that this pass reads: `lv`, or a snapshot of it."""

    def remaining(self) -> int:
        """Return the bytes that this pass has yet to send or compare."""

    def send(self, device: Device, stream: Outgoing) -> None: ...

    async def end(self) -> None:
        """Note that the target has verified all of this pass."""


class DigestPasses:
    """Reads the whole volume in each pass, and sends the regions whose digest has changed."""

    def __init__(self, size: int, most_regions: int = _MOST_REGIONS) -> None:
        self._size = size
        self._region = -(-size // (most_regions * BLOCK)) * BLOCK
        self._count = -(-size // self._region)
        # The digest of each region as the target has it.
        self._digests = bytearray(self._count * DIGEST_BYTES)
        self._verified = 0
        self._closed = False

    async def begin(self, lv: LogicalVolume, closed: bool) -> LogicalVolume:
        if closed and not self._closed:
            # What was verified while the volume was open may have changed since.
            self._closed, self._verified = True, 0
        return lv

    def remaining(self) -> int:
        return max(0, self._size - self._verified * self._region)

    def send(self, device: Device, stream: Outgoing) -> None:
        def digest(start: int, sending: bool) -> bytes:
            combined = hashlib.sha256()
            for piece in stream.read(device, start, min(start + self._region, self._size)):
                combined.update(piece.length.to_bytes(4) + piece.digest)
                if sending:
                    stream.send(piece)
            return combined.digest()[:DIGEST_BYTES]

        for index in range(self._verified, self._count):
            start, known = index * self._region, self._get(index)
            if known == _UNKNOWN or digest(start, sending=False) != known:
                # If the connection is lost, the target may have any part of the new bytes.
                self._set(index, _UNKNOWN)
                known = digest(start, sending=True)
            else:
                stream.skip(min(self._region, self._size - start))
            stream.when_verified(functools.partial(self._on_verified, index, known))

    async def end(self) -> None:
        self._verified = 0

    def _on_verified(self, index: int, digest: bytes) -> None:
        self._set(index, digest)
        self._verified = index + 1

    def _get(self, index: int) -> bytes:
        return bytes(self._digests[index * DIGEST_BYTES : (index + 1) * DIGEST_BYTES])

    def _set(self, index: int, digest: bytes) -> None:
        self._digests[index * DIGEST_BYTES : (index + 1) * DIGEST_BYTES] = digest


class SnapshotPasses:
    """Sends a snapshot of a thin volume, and then only what differs from the last snapshot."""

    def __init__(
        self, lvs: LogicalVolumeManager, metadata: ThinMetadata, target_is_zero: bool
    ) -> None:
        self._lvs = lvs
        self._metadata = metadata
        self._target_is_zero = target_is_zero
        # The snapshot that the target equals, apart from what an unfinished pass has sent.
        self._base: LogicalVolume | None = None
        self._reading: LogicalVolume | None = None
        self._ranges = Ranges()
        self._verified = 0

    async def begin(self, lv: LogicalVolume, closed: bool) -> LogicalVolume:
        if self._reading:
            return self._reading
        if not closed:
            await self._lvs.drop_move_snapshots(lv.handle, keep=self._base)
        # A closed volume that is sealed cannot change, so it needs no snapshot.
        reading = lv if closed else await self._lvs.take_move_snapshot(lv)
        if self._base:
            self._ranges = await self._metadata.changed(self._base, reading)
        elif self._target_is_zero:
            self._ranges = await self._metadata.mapped(reading)
        else:
            self._ranges = thin_metadata.whole(reading)
        self._reading, self._verified = reading, 0
        return reading

    def remaining(self) -> int:
        return sum(end - start for start, end in self._unverified())

    def send(self, device: Device, stream: Outgoing) -> None:
        for start, end in self._unverified():
            for offset, length in blocks(start, end):
                for piece in stream.read(device, offset, offset + length):
                    stream.send(piece)
                stream.when_verified(functools.partial(self._on_verified, offset + length))

    async def end(self) -> None:
        assert self._reading
        self._base, self._reading, self._ranges = self._reading, None, Ranges()
        await self._lvs.drop_move_snapshots(self._base.move_snapshot_of, keep=self._base)

    def _on_verified(self, offset: int) -> None:
        self._verified = offset

    def _unverified(self) -> Iterator[tuple[int, int]]:
        assert self._reading
        # A volume can end within its last chunk.
        first, last = self._verified, self._reading.size
        clipped = ((max(start, first), min(end, last)) for start, end in self._ranges)
        return ((start, end) for start, end in clipped if start < end)
