"""Sends a volume: in passes while its pod runs, and in a final one once it is sealed and closed."""

import asyncio
import contextlib
import math
import secrets
import time
from datetime import datetime

import structlog

from elbowroom.api.diskvolume import DiskVolume, Transfer, TransferPhase, TransferStatus
from elbowroom.kube import tasks
from elbowroom.kube.backoff import Backoff
from elbowroom.kube.errors import Failure
from elbowroom.kube.meta import utc_now
from elbowroom.storage.agent.report import LogicalVolume
from elbowroom.storage.agent.transfer import stream
from elbowroom.storage.agent.transfer.connection import Connection, ticket
from elbowroom.storage.agent.transfer.device import Device, TransferFailed
from elbowroom.storage.agent.transfer.passes import DigestPasses, Passes, SnapshotPasses
from elbowroom.storage.agent.transfer.stream import Digests, End, Hello, Meter, Outgoing, Welcome
from elbowroom.storage.agent.transfer.transfer_end import Shared, TransferEnd
from elbowroom.storage.model import tags, thin

_RETRY = Backoff(0.25, 10)
_POLL_SECONDS = 0.2
_WATCH_SECONDS = 5
# Between the passes of a thin volume that is Synced. Each freezes its file system for a moment.
_ROUND_SECONDS = 30
# A thin volume is Synced after a pass this short, or one that is not this much shorter than the
# pass before it.
_SHORT_SECONDS = 2
_SHRINKING = 0.75

log = structlog.get_logger()


class Source(TransferEnd):
    def __init__(self, shared: Shared, volume: DiskVolume, spec: Transfer) -> None:
        super().__init__(shared, volume, spec)
        self._digests = Digests(secrets.token_bytes(16))
        self._meter = Meter(spec.max_bytes_per_second)
        self._size = 0
        # The seal under which the volume was found closed.
        self._closed = ""
        self._done = False
        self._waiting = ""
        # Why a thin volume is copied without snapshots.
        self._no_snapshots = ""
        self._error = ""
        self._stalled_since: datetime | None = None
        self._interrupted: Connection | None = None
        self._begin_copy("")

    def _begin_copy(self, copy: str) -> None:
        """Forget what the target was sent."""
        self._copy = copy
        self._passes: Passes | None = None
        self._tail_is_zero = False
        self._synced = False
        self._next_round = 0.0
        self._last_pass_seconds = math.inf
        self._stop_seconds = 0.0
        self._meter.copied = self._total = self._speed = 0

    def update(self, spec: Transfer) -> None:
        self._meter.max_bytes_per_second = spec.max_bytes_per_second
        if spec.peer_certificate != self.spec.peer_certificate:
            # The target's agent has restarted, and will ask for everything again.
            self._synced = False
        super().update(spec)

    def _status(self) -> TransferStatus:
        if self._meter.progressed:
            self._error, self._stalled_since = "", None
        phase: TransferPhase = "Synced" if self._synced else "Copying" if self._copy else "Waiting"
        if self._closed:
            phase = "Done" if self._done else "Finishing"
        return TransferStatus(
            self.spec.move,
            phase,
            self._error or self._waiting or self._no_snapshots,
            self._stalled_since,
            copied_bytes=self._meter.copied,
            total_bytes=max(self._total, self._meter.copied),
            bytes_per_second=self._speed,
            stop_seconds=math.ceil(self._stop_seconds) if self._synced else None,
        )

    async def _run(self) -> None:
        failures = 0
        async with tasks.background(self._watch()):
            while not (self._stopping or self._done):
                try:
                    pause = await self._step()
                    self._meter.progressed = True
                except TransferFailed:
                    raise
                except (Failure, OSError) as error:
                    if self._interrupted and self._interrupted is self._connection:
                        self._interrupted = None
                        continue
                    failures = 1 if self._meter.progressed else failures + 1
                    pause = _RETRY.delay(failures)
                    self._note(error)
                if pause and not self._stopping:
                    await self._sleep(pause)

    def _note(self, error: Exception) -> None:
        if self._meter.progressed or self._stalled_since is None:
            self._stalled_since = utc_now().replace(microsecond=0)
        self._meter.progressed, self._error = False, str(error) or "no answer in time"
        if isinstance(error, OSError) and not error.filename:
            self._error = f"the connection to {self.spec.peer_address} failed: {self._error}"
        if not self._stopping:
            log.warning("the transfer will be tried again", error=self._error)
        self._changed()

    async def _step(self) -> float:
        """Make a pass if one is due. Return the seconds to wait before the next step."""
        lv = await self._usable_lv()
        if self._no_snapshots:
            await self._shared.lvs.drop_move_snapshots(self._name)
        if not (self.spec.peer_certificate and self.spec.peer_address):
            self._waiting = "waiting for the target's agent"
            return _ROUND_SECONDS
        self._waiting = ""
        if tags.value(lv.tags, tags.SEALED):
            lv = await self._check_closed(lv)
        if self._closed or (self._synced and time.monotonic() >= self._next_round):
            await self._connect_and_send(lv)
        elif self._synced:
            return _POLL_SECONDS
        elif self._shared.first_passes.locked():
            self._waiting = "waiting for other volumes of this node to be copied"
            return _POLL_SECONDS
        else:
            async with self._shared.first_passes:
                await self._connect_and_send(lv)
        return 0

    async def _usable_lv(self) -> LogicalVolume:
        lv = await self._lv()
        if tags.SNAPSHOT in lv.tags or tags.value(lv.tags, tags.INCOMING):
            raise TransferFailed(f"{lv.id} is a snapshot, or the target of an unfinished move")
        self._size = self._size or lv.size
        if not lv.active:
            await self._shared.lvs.lvm.activate(lv)
            lv = await self._lv()
        return lv

    async def _check_closed(self, lv: LogicalVolume) -> LogicalVolume:
        """Set `_closed` if the sealed volume has no user, and so can get none."""
        async with self._shared.lvs.lock(self._name):
            if user := self._user_of(lv):
                self._waiting = f"{lv.id} is still in use at {user}"
            elif (lv := await self._lv(fresh=True)).in_use:
                self._waiting = f"{lv.id} is still open"
        seal = tags.value(lv.tags, tags.SEALED)
        if self._closed and self._waiting:
            raise Failure(self._waiting)
        if lv.in_use and not user:
            # Only a report shows when such a user has gone, and reports are slow.
            await self._sleep(1)
        if not (self._closed or self._waiting):
            self._closed = seal
            self._changed()
        return lv

    async def _connect_and_send(self, lv: LogicalVolume) -> None:
        spec, began = self.spec, time.monotonic()
        connection = await self._identity.connect(
            spec.peer_address, ticket(spec.move, self._name, spec.peer), spec.peer_certificate
        )
        self._connection = connection
        with contextlib.closing(connection):
            if self._stopping:
                return
            hello = Hello(stream.VERSION, self._size, self._digests.key, self._copy)
            await connection.run(connection.send_message, hello)
            welcome = await connection.run(connection.receive_message, Welcome)
            if not (welcome.error or welcome.seal):
                if welcome.copy != self._copy:
                    self._begin_copy(welcome.copy)
                    self._changed()
                welcome = await self._send(connection, welcome, began)
        if welcome.error:
            raise TransferFailed(f"the target has failed: {welcome.error}")
        if welcome.seal:
            if welcome.seal != tags.value(lv.tags, tags.SEALED):
                raise TransferFailed("the source has been unsealed since the target was verified")
            self._closed, self._done = welcome.seal, True
        self._changed()

    async def _send(self, connection: Connection, target: Welcome, began: float) -> Welcome:
        lv, outgoing = await self._lv(), Outgoing(connection, self._digests, self._meter)
        if self._closed not in ("", tags.value(lv.tags, tags.SEALED)):
            raise TransferFailed(f"{lv.id} was unsealed during the final pass")
        if lv.size != self._size:
            raise TransferFailed(f"{lv.id} has grown during the move")
        final = End(self._closed, sorted(filter(tags.describes_contents, lv.tags)))
        if tags.BLANK in lv.tags:
            # It holds nothing of its own, and may hold the remains of someone else's volume.
            self._synced, self._next_round = True, time.monotonic() + _ROUND_SECONDS
            return await connection.run(outgoing.end, final if self._closed else End())
        passes = self._passes = self._passes or await self._choose_passes(lv, target)
        if self._closed:
            # The pool maps a raw volume's cached writes only when they are flushed.
            await connection.run(_flush, self._shared.host.device_file(lv.path))
        reading = await passes.begin(lv, bool(self._closed))
        # An interrupted pass from a snapshot is finished first.
        is_final = bool(self._closed) and reading.id == lv.id
        copied, read_seconds = self._meter.copied, self._meter.read_seconds
        self._total = copied + passes.remaining()
        path = self._shared.host.device_file(reading.path)

        def send() -> Welcome:
            with contextlib.closing(Device(path, exclusive=is_final)) as device:
                _check_sectors(lv, device.sector_bytes(), target.sector_bytes)
                passes.send(device, outgoing)
                if not (self._tail_is_zero or target.thin):
                    outgoing.clear(self._size, target.size)
                return outgoing.end(final if is_final else End())

        answer = await connection.run(send)
        self._tail_is_zero = True
        if not is_final:
            seconds = time.monotonic() - began
            self._speed = self._speed or int((self._meter.copied - copied) / seconds)
            await passes.end()
            if passes is self._passes:
                self._note_pass(seconds, self._meter.read_seconds - read_seconds)
        return answer

    async def _choose_passes(self, lv: LogicalVolume, target: Welcome) -> Passes:
        shared, self._synced = self._shared, False
        if not self._closed:
            await self._check_pool(lv)
        # Snapshots are chosen only before anything is sent, when a thin target is all zeros.
        if lv.layout.thin_pool and not self._no_snapshots:
            return SnapshotPasses(shared.lvs, shared.metadata, target.thin)
        return DigestPasses(self._size)

    def _note_pass(self, seconds: float, read_seconds: float) -> None:
        if isinstance(self._passes, DigestPasses):
            self._synced, self._stop_seconds, self._next_round = True, read_seconds, math.inf
            return
        self._synced |= seconds < _SHORT_SECONDS or seconds > _SHRINKING * self._last_pass_seconds
        self._stop_seconds = self._last_pass_seconds = seconds
        self._next_round = time.monotonic() + _ROUND_SECONDS

    async def _watch(self) -> None:
        """Interrupt a pass from the open volume when there is a better way to go on."""
        has_lost_user = False
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            if self._closed:
                return
            with contextlib.suppress(Failure, OSError):
                has_snapshots = isinstance(self._passes, SnapshotPasses)
                lv = await self._lv(fresh=has_snapshots)
                if has_snapshots:
                    await self._check_pool(lv)
                if has_snapshots and self._no_snapshots:
                    # A snapshot makes the pod's writes take new chunks, and could fill the pool.
                    self._passes, self._synced = None, False
                    self._interrupt()
                elif self.spec.final and not (self._closed or has_lost_user or self._user_of(lv)):
                    has_lost_user = True
                    self._interrupt()

    def _interrupt(self) -> None:
        self._interrupted = self._connection
        self._abort()
        self._wake.set()

    def _user_of(self, lv: LogicalVolume) -> str:
        """Return a mount or holder. A raw volume is bound to a pod's path before it is opened."""
        host = self._shared.host
        return str(host.mount_of(lv.path) or next(iter(host.holders(lv.path)), ""))

    async def _check_pool(self, lv: LogicalVolume) -> None:
        pool = await self._thin_pool(lv)
        if pool and (full := thin.near_full(pool)):
            self._no_snapshots = f"{full}, so the final pass reads the whole volume"


def _check_sectors(lv: LogicalVolume, ours: int, theirs: int) -> None:
    """A file system may not mount on larger sectors, and a partition table counts in sectors."""
    if theirs > ours or (theirs != ours and tags.BLOCK in lv.tags):
        raise TransferFailed(
            f"{lv.id} has sectors of {ours} bytes, and may be unusable on the target's, of"
            f" {theirs}: move it to a node whose disks have the same logical sector size"
        )


def _flush(path: str) -> None:
    with contextlib.closing(Device(path, exclusive=True)) as device:
        device.flush()
