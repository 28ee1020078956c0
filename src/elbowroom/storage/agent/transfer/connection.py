"""A connection between two agents: mutual TLS 1.3, in which each accepts one certificate.

The source first sends the transfer's ticket in the clear, so that the target can choose the
certificates. The ticket is no secret, and grants nothing without the source's key.
"""

import asyncio
import contextlib
import hashlib
import ipaddress
import socket
import ssl
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from typing import TypeVar

import msgspec

from elbowroom.kube import tls
from elbowroom.kube.errors import Failure
from elbowroom.kube.meta import utc_now

T = TypeVar("T")

TICKET_BYTES = 32
HANDSHAKE_SECONDS = 15
# A peer that neither sends nor receives for this long counts as gone.
SILENCE_SECONDS = 60
_MOST_MESSAGE_BYTES = 2**16
# The key ends with its transfer, so the certificate need not expire.
_LIFETIME = timedelta(days=3650)


def ticket(move: str, source: str, target: str) -> bytes:
    return hashlib.sha256(f"{move}/{source}/{target}".encode()).digest()


class Identity:
    """A new key and certificate, for one end of one transfer."""

    def __init__(self) -> None:
        # Imported here, so that an agent that moves nothing does not spend the memory.
        from elbowroom.kube import authority

        now, subject = utc_now(), authority.subject_of("elbowroom-agent")
        # The issuer's key is dropped, so no other certificate can chain to this one.
        pair = authority.issue(authority.new_authority(now), subject, "localhost", now, _LIFETIME)
        self.certificate = pair.certificate_pem.decode()
        self._key = pair.key_pem

    async def secure(self, plain: socket.socket, peer: str, *, server: bool) -> "Connection":
        """Shake hands with the holder of the certificate `peer`, without blocking a thread."""
        settings = tls.TlsSettings(peer.encode(), False, self.certificate.encode(), self._key)
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        context = tls.pinned_context(settings, server=server)
        secured = context.wrap_socket(plain, server_side=server, do_handshake_on_connect=False)
        try:
            await _handshake(secured)
        except BaseException:
            secured.close()
            raise
        return Connection(secured)

    async def connect(self, address: str, ticket: bytes, peer: str) -> "Connection":
        host, _, port = address.rpartition(":")
        try:
            ip, number = ipaddress.ip_address(host.strip("[]")), int(port)
            if not 0 < number < 2**16:
                raise ValueError
        except ValueError:
            raise Failure(f"{address!r} is not an IP address and a port") from None
        loop = asyncio.get_running_loop()
        with socket.socket(socket.AF_INET6 if ip.version == 6 else socket.AF_INET) as plain:
            plain.setblocking(False)
            async with asyncio.timeout(HANDSHAKE_SECONDS):
                await loop.sock_connect(plain, (str(ip), number))
                await loop.sock_sendall(plain, ticket)
                return await self.secure(plain, peer, server=False)


async def _handshake(secured: ssl.SSLSocket) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    while True:
        try:
            return secured.do_handshake()
        except ssl.SSLWantReadError:
            loop.add_reader(secured.fileno(), ready.set)
        except ssl.SSLWantWriteError:
            loop.add_writer(secured.fileno(), ready.set)
        try:
            await ready.wait()
        finally:
            loop.remove_reader(secured.fileno())
            loop.remove_writer(secured.fileno())
            ready.clear()


class Connection:
    """Its blocking methods are called through `run`, which keeps them off the event loop."""

    def __init__(self, secured: ssl.SSLSocket) -> None:
        secured.settimeout(SILENCE_SECONDS)
        self._socket = secured
        self._aborted = threading.Event()
        self._thread = ThreadPoolExecutor(1, "transfer")

    async def run(self, work: Callable[..., T], *arguments: object) -> T:
        """Call `work` in the connection's thread. If cancelled, abort it and wait for its end."""
        running = asyncio.wrap_future(self._thread.submit(work, *arguments))
        try:
            return await asyncio.shield(running)
        except asyncio.CancelledError:
            self.abort()
            await asyncio.gather(running, return_exceptions=True)
            raise

    def abort(self) -> None:
        """Make the blocking methods fail, now and later."""
        self._aborted.set()
        with contextlib.suppress(OSError):
            # SSLSocket's own method would let the thread's next write go out unencrypted.
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def close(self) -> None:
        self._thread.shutdown(wait=False)
        self._socket.close()

    def pause(self, seconds: float) -> None:
        self._aborted.wait(seconds)

    def send(self, data: bytes | memoryview) -> None:
        self._socket.sendall(data)

    def receive_into(self, buffer: memoryview) -> None:
        read, done = self._socket.read, 0
        while done < len(buffer):
            count: int = read(len(buffer) - done, buffer[done:])  # type: ignore[assignment]
            if not count or self._aborted.is_set():
                raise ConnectionError("the connection was closed")
            done += count

    def receive(self, length: int) -> bytearray:
        data = bytearray(length)
        self.receive_into(memoryview(data))
        return data

    def send_message(self, message: msgspec.Struct) -> None:
        data = msgspec.json.encode(message)
        self.send(len(data).to_bytes(4) + data)

    def receive_message(self, kind: type[T]) -> T:
        length = int.from_bytes(self.receive(4))
        if length > _MOST_MESSAGE_BYTES:
            raise Failure(f"the other agent sent a message of {length} bytes")
        try:
            return msgspec.json.decode(self.receive(length), type=kind)
        except msgspec.DecodeError as error:
            raise Failure(f"cannot read the other agent's message: {error}") from None
