"""Accepts the connections of source agents. The port is open only while a target expects one."""

import asyncio
import socket
from collections.abc import Awaitable, Callable

import structlog

from elbowroom.kube import tasks
from elbowroom.kube.errors import Failure
from elbowroom.storage.agent.transfer.connection import HANDSHAKE_SECONDS, TICKET_BYTES
from elbowroom.storage.agent.transfer.device import TransferFailed

# Shakes hands on the socket, and takes it over.
Acceptor = Callable[[socket.socket], Awaitable[None]]

# Beyond this the oldest is dropped, so that idle connections cannot keep a source out.
_MOST_HANDSHAKES = 64

log = structlog.get_logger()


class Listener:
    def __init__(self, ip: str, port: int) -> None:
        self._ip = ip
        self._port = port
        self._acceptors: dict[bytes, Acceptor] = {}
        self._open: tuple[socket.socket, asyncio.Task[None]] | None = None
        self._changing = asyncio.Lock()

    async def add(self, ticket: bytes, acceptor: Acceptor) -> str:
        """Hand the connections with this ticket to `acceptor`. Return the address to publish."""
        is_v6 = ":" in self._ip
        async with self._changing:
            if self._open is None:
                family = socket.AF_INET6 if is_v6 else socket.AF_INET
                try:
                    server = socket.create_server((self._ip, self._port), family=family)
                except OSError as error:
                    raise TransferFailed(f"cannot open --move-port: {error.strerror}") from None
                server.setblocking(False)
                self._open = server, asyncio.create_task(self._accept(server))
            self._acceptors[ticket] = acceptor
            port = self._open[0].getsockname()[1]
        return f"[{self._ip}]:{port}" if is_v6 else f"{self._ip}:{port}"

    async def remove(self, ticket: bytes) -> None:
        async with self._changing:
            self._acceptors.pop(ticket, None)
            if self._open and not self._acceptors:
                (server, accepting), self._open = self._open, None
                with server:
                    await tasks.cancel([accepting])

    async def _accept(self, server: socket.socket) -> None:
        handshakes: list[asyncio.Task[None]] = []
        try:
            while True:
                try:
                    plain, _ = await asyncio.get_running_loop().sock_accept(server)
                except OSError as error:
                    log.warning("cannot accept a connection", error=str(error))
                    await asyncio.sleep(1)
                    continue
                handshakes = [each for each in handshakes if not each.done()]
                handshakes.append(asyncio.create_task(self._admit(plain)))
                if len(handshakes) > _MOST_HANDSHAKES:
                    await tasks.cancel([handshakes.pop(0)])
        finally:
            await tasks.cancel(handshakes)

    async def _admit(self, plain: socket.socket) -> None:
        loop, ticket = asyncio.get_running_loop(), b""
        with plain:
            try:
                async with asyncio.timeout(HANDSHAKE_SECONDS):
                    while len(ticket) < TICKET_BYTES:
                        if not (more := await loop.sock_recv(plain, TICKET_BYTES - len(ticket))):
                            return
                        ticket += more
                    if acceptor := self._acceptors.get(ticket):
                        await acceptor(plain)
            except (OSError, Failure) as error:
                log.debug("refused a connection", error=str(error))
