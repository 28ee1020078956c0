"""Asks a live thin pool which ranges of a volume are mapped, or differ from a snapshot's."""

import array
import asyncio
import re
from collections.abc import Iterator
from typing import NamedTuple

from elbowroom.kube.errors import Failure
from elbowroom.storage.agent.commands import CommandFailed
from elbowroom.storage.agent.host import Host
from elbowroom.storage.agent.lvm import mapper_name
from elbowroom.storage.agent.report import LogicalVolume

_SECTOR = 512
_MOST_RANGES = 2**18
_ELEMENT = re.compile(rb"\s*<(/?\w+)([^<>]*)>\s*")
_ATTRIBUTE = re.compile(rb'(\w+)="(\d+)"')
_WITH_RANGE = (b"range_mapping", b"single_mapping", b"different", b"left_only", b"right_only")
_WITHOUT_RANGE = (b"same", b"device", b"/device", b"diff", b"/diff")


class Ranges:
    """Ascending byte ranges, in bounded memory: if there are too many, close ones are joined."""

    def __init__(self, most: int = _MOST_RANGES) -> None:
        self._most = most
        self._edges = array.array("Q")
        self._gap = 0

    def __iter__(self) -> Iterator[tuple[int, int]]:
        edges = iter(self._edges)
        return zip(edges, edges, strict=True)

    def add(self, start: int, end: int) -> None:
        if self._edges and start < self._edges[-1]:
            raise Failure("the thin pool's mappings are out of order")
        self._append(start, end)
        while len(self._edges) > 2 * self._most:
            ranges, self._edges = iter(self), array.array("Q")
            self._gap = 2 * self._gap or 2**16
            for each in ranges:
                self._append(*each)

    def _append(self, start: int, end: int) -> None:
        if self._edges and start - self._edges[-1] <= self._gap:
            self._edges[-1] = end
        else:
            self._edges.extend((start, end))


class MappingParser:
    """Reads the XML of thin_dump or thin_delta, which has an element on each line.

    Anything unknown is an error, because a range that is overlooked would not be copied.
    """

    def __init__(self) -> None:
        self.ranges = Ranges()
        self._chunk = 0
        self._seen: set[bytes] = set()
        self._rest = b""

    @property
    def is_complete(self) -> bool:
        return b"/superblock" in self._seen and not self._seen.isdisjoint((b"/device", b"/diff"))

    def feed(self, output: bytes) -> None:
        *lines, self._rest = (self._rest + output).split(b"\n")
        for line in lines:
            try:
                self._parse(line)
            except (KeyError, ValueError):
                raise Failure(f"cannot read the thin pool's mappings: {line[:200]!r}") from None

    def _parse(self, line: bytes) -> None:
        if not (element := _ELEMENT.fullmatch(line)):
            raise ValueError
        name, fields = element[1], dict(_ATTRIBUTE.findall(element[2]))
        self._seen.add(name)
        if name == b"superblock":
            self._chunk = int(fields[b"data_block_size"]) * _SECTOR
        elif name in _WITH_RANGE and self._chunk:
            if name == b"single_mapping":
                first, count = int(fields[b"origin_block"]), 1
            else:
                first = int(fields[b"origin_begin" if name == b"range_mapping" else b"begin"])
                count = int(fields[b"length"])
            self.ranges.add(first * self._chunk, (first + count) * self._chunk)
        elif name not in (*_WITHOUT_RANGE, b"/superblock"):
            raise ValueError


class _Table(NamedTuple):
    id: str
    has_external_origin: bool


def _pool_of(lv: LogicalVolume) -> str:
    return mapper_name(lv.group, lv.layout.thin_pool, "tpool")


class ThinMetadata:
    """Reads through a pool's metadata snapshot, of which there can be only one. LVs are active."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._reading = asyncio.Lock()
        # The pools whose metadata snapshot may be ours, and is not in use.
        self._left: set[str] = set()

    def may_have_left_snapshot(self, lv: LogicalVolume) -> None:
        """Note that an agent may have been killed while it read the metadata of this LV's pool."""
        self._left.add(_pool_of(lv))

    async def release_left_snapshots(self) -> None:
        if self._left:
            async with self._reading:
                for pool in sorted(self._left):
                    await self._release(pool)

    async def mapped(self, lv: LogicalVolume) -> Ranges:
        """Return the ranges outside which the volume reads as zeros."""
        table = await self._table(lv)
        if table.has_external_origin:
            return whole(lv)
        return await self._read(lv, "thin_dump", "--dev-id", table.id)

    async def changed(self, old: LogicalVolume, new: LogicalVolume) -> Ranges:
        first, second = await asyncio.gather(self._table(old), self._table(new))
        return await self._read(new, "thin_delta", "--snap1", first.id, "--snap2", second.id)

    async def _table(self, lv: LogicalVolume) -> _Table:
        table = await self._host.run("dmsetup", "table", mapper_name(lv.group, lv.name))
        match table.split():
            case ["0", _, "thin", _, number, *origin] if len(origin) < 2:
                return _Table(number, bool(origin))
        raise Failure(f"{lv.id} does not have the table of a thin volume: {table[:200]!r}")

    async def _read(self, lv: LogicalVolume, *command: str) -> Ranges:
        pool = _pool_of(lv)
        metadata = "/dev/mapper/" + mapper_name(lv.group, f"{lv.layout.thin_pool}_tmeta")
        async with self._reading:
            if pool in self._left:
                await self._release(pool)
            try:
                await self._host.run("dmsetup", "message", pool, "0", "reserve_metadata_snap")
            except CommandFailed as error:
                raise Failure(
                    f"cannot reserve the metadata snapshot of {lv.group}/{lv.layout.thin_pool},"
                    f" which another program may hold: {error}"
                ) from None
            self._left.add(pool)
            try:
                parser = await self._host.parse(MappingParser(), *command, "-m", metadata)
            finally:
                await self._release(pool)
        if not parser.is_complete:
            raise Failure(f"the output of {command[0]} for {lv.id} is incomplete")
        return parser.ranges

    async def _release(self, pool: str) -> None:
        try:
            await self._host.run("dmsetup", "message", pool, "0", "release_metadata_snap")
        except CommandFailed as error:
            # The first means that none is held, and the second that the pool is not active.
            if "Invalid argument" not in str(error) and "No such device" not in str(error):
                raise
        self._left.discard(pool)


def whole(lv: LogicalVolume) -> Ranges:
    ranges = Ranges()
    ranges.add(0, lv.size)
    return ranges
