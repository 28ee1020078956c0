"""Passes between two files over TLS, with connections that are cut and disks that are faulty."""

import asyncio
import contextlib
import errno
import os
import random
import socket
from types import SimpleNamespace

import pytest

from elbowroom.kube.errors import Failure
from elbowroom.storage.agent.commands import CommandFailed
from elbowroom.storage.agent.host import LinuxHost
from elbowroom.storage.agent.transfer import stream
from elbowroom.storage.agent.transfer.connection import Identity, ticket
from elbowroom.storage.agent.transfer.device import BLOCK, Device, TransferFailed
from elbowroom.storage.agent.transfer.listener import Listener
from elbowroom.storage.agent.transfer.passes import DigestPasses, SnapshotPasses
from elbowroom.storage.agent.transfer.stream import Digests, End, Incoming, Meter, Outgoing
from elbowroom.storage.agent.transfer.thin_metadata import MappingParser, Ranges

SIZE = 9 * BLOCK + 2**16
TICKET = ticket("m", "a", "b")


class Link:
    def __init__(self, folder):
        self.source, self.target = folder / "source", folder / "target"
        self.source.write_bytes(bytes(SIZE))
        self.target.write_bytes(b"stale" * (SIZE // 5) + b"?" * (SIZE % 5))
        self.meter, self.digests = Meter(), Digests(bytes(16))
        self.listener, self._accepted = Listener("127.0.0.1", 0), asyncio.Queue()
        self._ours, self._theirs = Identity(), Identity()
        self.address = None

    async def accept(self, plain):
        self._accepted.put_nowait(
            await self._theirs.secure(plain, self._ours.certificate, server=True)
        )

    def scribble(self, chance):
        with self.source.open("r+b") as file:
            for _ in range(4):
                length = chance.choice([1, 4096, 2**16, 2 * BLOCK])
                file.seek(chance.randrange(SIZE - length + 1))
                file.write(chance.choice([bytes, chance.randbytes])(length))

    async def make_pass(self, passes, write=Device.write, pause=None):
        """Return whether the pass was completed. `write` stands for the target's disk."""
        near = await self._ours.connect(self.address, TICKET, self._theirs.certificate)
        far = await self._accepted.get()
        near.pause = pause or near.pause
        device = Device(str(self.target), writable=True)
        device.write = lambda *arguments: write(device, *arguments)
        incoming = Incoming(far, self.digests, device, SIZE, thin=False)

        def send():
            outgoing = Outgoing(near, self.digests, self.meter)
            with contextlib.closing(near), contextlib.closing(Device(str(self.source))) as source:
                passes.send(source, outgoing)
                outgoing.end(End())

        def receive():
            with contextlib.closing(far), contextlib.closing(incoming):
                while incoming.receive(BLOCK) is None:
                    pass
                far.send_message(stream.Welcome())

        results = await asyncio.gather(near.run(send), far.run(receive), return_exceptions=True)
        for result in results:
            if result and not isinstance(result, OSError):
                raise result
        return not any(results)


@pytest.fixture
async def link(tmp_path, monkeypatch):
    monkeypatch.setattr(stream, "BATCH_BYTES", 2 * BLOCK)
    made = Link(tmp_path)
    made.address = await made.listener.add(TICKET, made.accept)
    yield made
    await made.listener.remove(TICKET)


def cut_after(writes):
    left = iter(range(writes))

    def write(device, offset, data):
        Device.write(device, offset, data)
        if next(left, None) is None:
            raise ConnectionResetError

    return write


@pytest.mark.parametrize("seed", range(6))
async def test_the_final_pass_mends_whatever_was_written_or_cut_before(link, seed):
    chance = random.Random(seed)
    passes = DigestPasses(SIZE, most_regions=chance.choice([4, 100]))
    for _ in range(4):
        before = link.source.read_bytes()
        link.scribble(chance)
        await passes.begin(None, closed=False)
        if await link.make_pass(passes, cut_after(chance.randrange(8))):
            await passes.end()
        elif chance.random() < 0.5:
            # The target keeps bytes that the source no longer has, and that no digest records.
            link.source.write_bytes(before)
    link.scribble(chance)
    await passes.begin(None, closed=True)
    await link.make_pass(passes, cut_after(chance.randrange(8)))
    assert await link.make_pass(passes)
    assert link.target.read_bytes() == link.source.read_bytes()


async def test_a_pass_sends_only_what_the_target_has_not_verified(link):
    link.source.write_bytes(random.Random(1).randbytes(SIZE))
    passes, offsets = DigestPasses(SIZE), []

    def noting(device, offset, data):
        offsets.append(offset // BLOCK)
        Device.write(device, offset, data)

    assert not await link.make_pass(passes, cut_after(8))
    assert await link.make_pass(passes, noting)
    # Batches have two blocks. Four were complete at the cut, and three of them verified.
    assert offsets == [6, 7, 8, 9]
    await passes.end()
    with link.source.open("r+b") as file:
        os.pwrite(file.fileno(), b"new", 3 * BLOCK)
    assert await link.make_pass(passes, noting)
    assert offsets[4:] == [3]


async def test_a_cut_pass_of_ranges_goes_on_and_sends_nothing_outside_them(link):
    link.source.write_bytes(data := random.Random(1).randbytes(SIZE))
    link.target.write_bytes(bytes(SIZE))
    ranges = Ranges()
    ranges.add(2**16, 6 * BLOCK)
    ranges.add(8 * BLOCK, 10 * BLOCK)
    metadata = SimpleNamespace(mapped=lambda _: asyncio.sleep(0, ranges))
    passes = SnapshotPasses(None, metadata, target_is_zero=True)
    await passes.begin(SimpleNamespace(size=SIZE), closed=True)
    everything = passes.remaining()
    assert not await link.make_pass(passes, cut_after(5))
    assert passes.remaining() == everything - 2 * BLOCK
    assert await link.make_pass(passes)
    expected = bytes(2**16) + data[2**16 : 6 * BLOCK] + bytes(2 * BLOCK) + data[8 * BLOCK :]
    assert link.target.read_bytes() == expected


@pytest.mark.parametrize("block", [0, 9])
@pytest.mark.parametrize("data", [b"\0", b"x"])
async def test_a_write_that_the_disk_loses_fails_verification(link, block, data):
    def losing(device, offset, written):
        if offset != block * BLOCK:
            Device.write(device, offset, written)

    link.source.write_bytes(data * SIZE)
    with pytest.raises(TransferFailed, match=f"other bytes at {block * BLOCK} "):
        await link.make_pass(DigestPasses(SIZE), losing)


async def test_a_full_disk_and_a_short_source_fail_the_transfer(link, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(TransferFailed, match=r"write.*No space"):
        patch.setattr(os, "pwrite", full)
        await link.make_pass(DigestPasses(SIZE))
    link.source.write_bytes(b"x" * 4096)
    with pytest.raises(TransferFailed, match=r"cannot read .*source"):
        await link.make_pass(DigestPasses(SIZE))


async def test_the_limit_spreads_the_bytes_over_time(link, monkeypatch):
    clock = SimpleNamespace(now=1000.0, monotonic=lambda: clock.now)

    def pause(seconds):
        clock.now += max(0, seconds)

    monkeypatch.setattr(stream, "time", clock)
    link.source.write_bytes(b"x" * SIZE)
    link.meter.max_bytes_per_second = SIZE // 20
    assert await link.make_pass(DigestPasses(SIZE), pause=pause)
    assert clock.now == pytest.approx(1020, abs=0.25)


async def test_idle_connections_do_not_keep_the_source_out(link):
    with contextlib.ExitStack() as idle:
        for _ in range(80):
            idle.enter_context(socket.create_connection(link.address.split(":"))).sendall(TICKET)
        assert await link.make_pass(DigestPasses(SIZE))


def test_too_many_ranges_are_joined_and_none_is_lost():
    chance, ranges = random.Random(1), Ranges(most=50)
    added = [at * 2**16 for at in sorted(chance.sample(range(10**6), 1000))]
    for start in added:
        ranges.add(start, start + 2**16)
    kept = list(ranges)
    assert 1 < len(kept) <= 50
    assert all(any(start <= at and at + 2**16 <= end for start, end in kept) for at in added)


@pytest.mark.parametrize(
    "line",
    [
        '<ref name="1"/>',
        '<different begin="1"/>',
        '<left_only begin="0" length="1"/>',
        '<same begin="9" length="1"/><different begin="10" length="1"/>',
    ],
)
async def test_mappings_that_are_not_understood_stop_the_command(line):
    head = '<superblock data_block_size="128">\n<right_only begin="5" length="1"/>'
    with pytest.raises(Failure, match="mappings"):
        await LinuxHost().parse(MappingParser(), "yes", f"{head}\n{line}")


async def test_mappings_that_are_cut_short_are_not_complete():
    head = 'echo \'<superblock data_block_size="128">\n<diff>\n<different begin="5" length="1"/>\''
    parser = await LinuxHost().parse(MappingParser(), "sh", "-c", head)
    assert (list(parser.ranges), parser.is_complete) == ([(5 * 2**16, 6 * 2**16)], False)
    with pytest.raises(CommandFailed, match="bad checksum"):
        await LinuxHost().parse(MappingParser(), "sh", "-c", "echo bad checksum >&2; exit 1")
