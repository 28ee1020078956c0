"""Runs `lvm` commands, and caches one report that serves every volume."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterable, Iterator

import msgspec

from elbowroom.api.diskvolume import LINEAR, Layout
from elbowroom.kube.errors import Failure
from elbowroom.storage.agent.commands import DEADLINE_SECONDS, CommandFailed
from elbowroom.storage.agent.host import Host
from elbowroom.storage.agent.host_config import HostConfig
from elbowroom.storage.agent.report import (
    COLUMNS,
    LogicalVolume,
    LvmReport,
    VolumeHealth,
    parse_report,
)

# RecursionError is for an LV that is reported as its own parent.
_MALFORMED = (msgspec.DecodeError, LookupError, ValueError, OverflowError, RecursionError)


def _each(flag: str, values: Iterable[str]) -> list[str]:
    return [word for value in values for word in (flag, value)]


def mapper_name(group: str, name: str, *layer: str) -> str:
    """Return device-mapper's name for an LV, or for a layer of it."""
    return "-".join(each.replace("-", "--") for each in (group, name, *layer))


def _layout_options(size: int, layout: Layout) -> list[str]:
    if layout.thin_pool:
        return ["-V", f"{size}b", "--thinpool", layout.thin_pool]
    if layout.copies > 1:
        return ["-L", f"{size}b", "--type", "raid1", "-m", str(layout.copies - 1)]
    if layout.stripes > 1:
        stripe = f"{layout.stripe_size // 1024 or 64}k"
        return ["-L", f"{size}b", "-i", str(layout.stripes), "-I", stripe]
    return ["-L", f"{size}b"]


class Lvm:
    def __init__(
        self,
        host: Host,
        read_seconds: float = DEADLINE_SECONDS,
        timeout: Callable[[float], asyncio.Timeout] = asyncio.timeout,
        config: HostConfig | None = None,
    ) -> None:
        """Without `config`, LVM reads the machine's own configuration.

        Only reads have a deadline: a change that is cut short could damage LVM's metadata.
        """
        self.on_change: Callable[[], None] = lambda: None
        # Set from when a read misses its deadline until one ends in time.
        self.hang: str | None = None
        # Why a disk of ours is not in the host's devices file.
        self.unlisted: str | None = None
        self._config = config
        self._read_seconds = read_seconds
        self._timeout = timeout
        self._timeouts = 0
        self._host = host
        self._report: LvmReport | None = None
        # Rises with each change and each request for a fresh report.
        self._generation = 0
        self._report_generation = 0
        self._reading = asyncio.Lock()
        self._may_change = asyncio.Event()
        self._may_change.set()

    async def report(self, *, fresh: bool = False) -> LvmReport:
        """Return a report with all our finished changes. With `fresh`, everyone else's too."""
        self._generation += fresh
        needed, timeouts = self._generation, self._timeouts
        async with self._reading:
            # Callers that queued behind one read are all served by the next.
            if self._report is None or self._report_generation < needed:
                if self.hang and self._timeouts > timeouts:
                    # Otherwise each caller in the queue would wait for a deadline of its own.
                    raise Failure(self.hang)
                generation = self._generation
                self._report = await self._read()
                self._report_generation = generation
            return self._report

    async def create(
        self,
        group: str,
        name: str,
        size: int,
        tags: Iterable[str],
        layout: Layout = LINEAR,
        disks: Iterable[str] = (),
    ) -> None:
        options = [*_layout_options(size, layout), "-W", "y", "-y", *_each("--addtag", tags)]
        await self.change("lvcreate", "-n", name, *options, group, *disks)

    async def copy(
        self, source: LogicalVolume, name: str, tags: Iterable[str], writable: bool
    ) -> None:
        """Create an inactive thin snapshot. LVM freezes a mounted source meanwhile."""
        access = ("-p", "rw", "-k", "n", "-a", "n") if writable else ("-p", "r", "-k", "y")
        options = [*access, *_each("--addtag", tags)]
        await self.change("lvcreate", "-s", "-n", name, *options, source.id)

    async def extend(self, volume: LogicalVolume, size: int, onto: Iterable[str] = ()) -> None:
        await self.change("lvextend", "-L", f"{size}b", volume.id, *onto)

    async def remove(self, volume: LogicalVolume) -> None:
        await self.change("lvremove", "-f", volume.id)

    async def activate(self, volume: LogicalVolume) -> None:
        if not volume.active:
            await self.change("lvchange", "-a", "y", "-K", volume.id)

    async def restore_device_file(self, volume: LogicalVolume) -> None:
        """Make /dev/GROUP/NAME again if an active volume has lost it.

        The host's udev makes that link for a volume that the host activates, as at each boot. It
        removes the link when our LVM, which runs without udev, next grows or snapshots the volume.
        """
        try:
            if volume.active:
                self._host.device_number(volume.path)
        except FileNotFoundError:
            # Whatever needs the file reports it, and the other work on the volume can go on.
            with contextlib.suppress(CommandFailed):
                await self._run("vgmknodes", volume.id)

    async def retag(
        self, volume: LogicalVolume, add: Iterable[str] = (), drop: Iterable[str] = ()
    ) -> None:
        """Change tags in one command, so that a crash leaves all of the change or none."""
        added = set(add)
        changes = [
            *_each("--addtag", sorted(added - volume.tags)),
            *_each("--deltag", sorted(volume.tags.intersection(drop) - added)),
        ]
        if changes:
            await self.change("lvchange", *changes, volume.id)

    async def join(
        self, group: str, device: str, is_new: bool, final_check: Callable[[], Awaitable[None]]
    ) -> None:
        """Add a disk to a VG. Without --yes or --force, LVM refuses one that is signed or open."""
        command = "vgcreate" if is_new else "vgextend"
        with self._config.joining(device) if self._config else contextlib.nullcontext():
            # Test first, so that a disk that a filter hides costs no API requests in `final_check`.
            await self._run("pvcreate", "--test", device)
            await final_check()
            await self.change(command, group, device)

    @contextlib.contextmanager
    def changes_paused(self) -> Iterator[None]:
        """Hold back changes, except `refresh`: they would resume an LV with its inactive table."""
        self._may_change.clear()
        try:
            yield
        finally:
            self._may_change.set()

    async def refresh(self, volume: LogicalVolume) -> None:
        # LVM would refuse a mirror that lacks a disk.
        mode = ("--activationmode", "partial") if volume.health == VolumeHealth.DEGRADED else ()
        await self._change("lvchange", "--refresh", *mode, volume.id)

    async def drop_inactive_table(self, group: str, name: str, *layer: str) -> None:
        try:
            await self._host.run("dmsetup", "clear", mapper_name(group, name, *layer))
        except CommandFailed as error:
            if "No such device" not in str(error):
                raise

    async def change(self, *command: str) -> None:
        await self._may_change.wait()
        await self._change(*command)

    async def _change(self, *command: str) -> None:
        try:
            await self._run(*command)
        finally:
            self._generation += 1
            self.on_change()

    async def _run(self, command: str, *arguments: str) -> str:
        options = await self._config.options() if self._config else []
        return await self._host.run("lvm", command, *options, *arguments)

    async def _run_report(self, *options: str) -> str:
        try:
            async with self._timeout(self._read_seconds):
                output = await self._run("fullreport", *options)
        except TimeoutError:
            self._timeouts += 1
            self.hang = (
                f"lvm fullreport did not answer within {self._read_seconds:g} seconds: look on"
                " the node for a disk that hangs, or an LVM command that holds a lock"
            )
            self.on_change()
            raise Failure(self.hang) from None
        except Failure:
            self.hang = None
            raise
        self.hang = None
        return output

    async def _read(self) -> LvmReport:
        columns = [
            x for part, names in COLUMNS.items() for x in ("--configreport", part, "-o", names)
        ]
        options = ("--all", "--reportformat", "json", "--units", "b", "--nosuffix")
        output = await self._run_report(*options, *columns)
        try:
            report = parse_report(output)
        except _MALFORMED as error:
            raise Failure(f"cannot read the report of lvm: {error!r}") from None
        if self._config:
            disks = (disk for group in report.groups.values() for disk in group.disks)
            try:
                self._config.list_in_devices_file(disks)
                self.unlisted = None
            except OSError as error:
                self.unlisted = f"cannot add a disk to the host's devices file: {error}"
        return report
