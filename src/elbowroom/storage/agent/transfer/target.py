"""Receives a volume into an LV that was made for this move, and tags it once it is verified."""

import contextlib
import secrets
import socket

import structlog

from elbowroom.api.diskvolume import DiskVolume, Transfer, TransferPhase, TransferStatus
from elbowroom.kube.errors import Failure
from elbowroom.storage.agent.report import LogicalVolume
from elbowroom.storage.agent.transfer import stream
from elbowroom.storage.agent.transfer.connection import Connection, ticket
from elbowroom.storage.agent.transfer.device import Device, TransferFailed
from elbowroom.storage.agent.transfer.stream import Digests, End, Hello, Incoming, Welcome
from elbowroom.storage.agent.transfer.transfer_end import Shared, TransferEnd
from elbowroom.storage.model import tags, thin

log = structlog.get_logger()


class Target(TransferEnd):
    """Serves one connection at a time. A new one ends the old, whose source has given it up."""

    def __init__(self, shared: Shared, volume: DiskVolume, spec: Transfer) -> None:
        super().__init__(shared, volume, spec)
        self._address = ""
        self._next: Connection | None = None
        # Names what the LV has been sent since it was last cleared.
        self._copy = ""
        # The LV has been written since a final pass was last verified.
        self._incomplete = False
        self._seal = ""
        self._error = ""

    def _status(self) -> TransferStatus:
        phase: TransferPhase = "Done" if self._seal else "Copying" if self._copy else "Waiting"
        return TransferStatus(
            self.spec.move, phase, self._error, address=self._address, seal=self._seal
        )

    async def _run(self) -> None:
        listener, key = self._shared.listener, ticket(self.spec.move, self.spec.peer, self._name)
        await self._incoming_lv()
        self._address = await listener.add(key, self._accept)
        self._changed()
        try:
            while not self._stopping:
                self._connection, self._next = self._next, None
                if self._connection is None:
                    await self._sleep(None)
                    continue
                with contextlib.closing(self._connection):
                    await self._serve(self._connection)
                self._changed()
        finally:
            self._stopping = True
            if self._next:
                self._next.close()
            await listener.remove(key)

    async def _accept(self, plain: socket.socket) -> None:
        certificate = self.spec.peer_certificate
        connection = await self._identity.secure(plain, certificate, server=True)
        if self._stopping or certificate != self.spec.peer_certificate:
            connection.close()
            return
        if self._next:
            self._next.close()
        self._next = connection
        self._abort()
        self._wake.set()

    async def _serve(self, connection: Connection) -> None:
        try:
            hello = await connection.run(connection.receive_message, Hello)
            if not self._failure:
                try:
                    await self._receive(connection, hello)
                except TransferFailed as error:
                    # The source may be sending. It then gets the cause when it connects again.
                    log.warning("the transfer failed", error=str(error))
                    self._failure = str(error)
            self._error = ""
            self._changed()
            answer = Welcome(self._copy, seal=self._seal, error=self._failure)
            await connection.run(connection.send_message, answer)
        except (Failure, OSError) as error:
            log.warning("a pass was interrupted", error=str(error))
            self._error = f"a pass was interrupted: {error}"

    async def _receive(self, connection: Connection, hello: Hello) -> None:
        lv = await self._incoming_lv()
        if self._seal:
            return
        if hello.version != stream.VERSION:
            raise TransferFailed("the two agents have different protocols: finish their upgrade")
        if hello.size > lv.size:
            raise TransferFailed(f"{lv.id} has {lv.size} bytes, and its source has {hello.size}")
        self._incomplete, is_thin = True, bool(lv.layout.thin_pool)
        await self._shared.lvs.lvm.activate(lv)
        if not self._copy or hello.copy != self._copy:
            self._copy = ""
            if is_thin:
                await self._unmap(lv)
            # The target names the copy, so that a source that misses this Welcome cannot go on.
            self._copy = secrets.token_hex(8)
            self._changed()
        room = await self._room(lv)
        path = self._shared.host.device_file(lv.path, True)
        device = Device(path, writable=True, exclusive=True)
        incoming = Incoming(connection, Digests(hello.key), device, lv.size, is_thin)
        try:
            welcome = Welcome(self._copy, lv.size, is_thin, sector_bytes=device.sector_bytes())
            await connection.run(connection.send_message, welcome)
            while (end := await connection.run(incoming.receive, room)) is None:
                room = await self._room(await self._lv(fresh=True))
        finally:
            await connection.run(incoming.close)
        if end.seal:
            await self._mark_verified(end)

    async def _incoming_lv(self) -> LogicalVolume:
        """Return the LV, and note its seal. No other LV than this move's target is ever written."""
        lv = await self._lv()
        if tags.value(lv.tags, tags.INCOMING) != self.spec.move:
            raise TransferFailed(f"{lv.id} was not made for this move, so it is not written")
        seal = tags.value(lv.tags, tags.VERIFIED)
        if seal and self._incomplete:
            raise TransferFailed(f"{lv.id} was tagged as verified while it was being written")
        self._seal = seal
        return lv

    async def _unmap(self, lv: LogicalVolume) -> None:
        """Discard what an earlier copy has left, because the source sends only what it maps."""
        if any(await self._shared.metadata.mapped(lv)):
            await self._shared.host.run("blkdiscard", lv.path)
            if any(await self._shared.metadata.mapped(lv)):
                raise TransferFailed(f"cannot clear {lv.id}: its thin pool ignores discards")

    async def _room(self, lv: LogicalVolume) -> int:
        """Return the bytes that may be written before the thin pool's usage is checked again."""
        pool = await self._thin_pool(lv)
        if pool is None:
            return lv.size
        if fault := pool.fault or thin.near_full(pool):
            raise TransferFailed(fault)
        room = pool.size * thin.DATA_LIMIT_PERCENT // 100 - (pool.data_used or 0)
        return max(room // 2, pool.size // 100)

    async def _mark_verified(self, end: End) -> None:
        if not end.seal.startswith(f"{self.spec.move}."):
            raise TransferFailed("the source's seal is that of another move")
        self._incomplete = False
        added = [tags.VERIFIED + end.seal, *filter(tags.describes_contents, end.tags)]
        async with self._shared.lvs.lock(self._name):
            await self._shared.lvs.lvm.retag(await self._lv(), add=added)
        self._seal = end.seal
