"""Gives the image's LVM the filters and the devices file of the host's LVM.

The image's LVM never opens the host's devices file. It may be older than the host's, and would then
miss each disk that is listed by a newer kind of ID, and damage those lines when it wrote the file.
So each listed disk becomes a pattern of a filter, and a new disk is appended as one line.
"""

import contextlib
import fcntl
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from elbowroom.api.nodestorage import DiskReport
from elbowroom.kube.errors import BadInput, Failure
from elbowroom.storage.agent.commands import CommandFailed
from elbowroom.storage.agent.host import Host
from elbowroom.storage.model import tags

# The kubelet puts a loop device over each raw volume, in which a pod may run an LVM of its own.
_NO_LOOP_DEVICES = "r|^/dev/loop|"
_FILTERS = ("global_filter", "filter")
_STRING = re.compile(r'"((?:[^"\\]|\\.)*)"')
_BACKED_UP_DISK = re.compile(r'^\s*id = "([^"]+)"\n\s*device = "([^"]*)"', re.MULTILINE)
_WRITTEN_BY_REPORT = re.compile(r"^description = .*executing '(lvm )?fullreport", re.MULTILINE)
# Every version of LVM spells these alike.
_PLAIN_WWID = re.compile(r"(naa|eui|uuid|nvme)\.[0-9a-f-]+")


def checked_pattern(pattern: str) -> str:
    closing = {"(": ")", "[": "]", "{": "}"}.get(pattern[1:2], pattern[1:2])
    if len(pattern) < 4 or pattern[0] not in "ar" or pattern[-1] != closing:
        raise BadInput(f"{pattern!r} is not a pattern of an LVM filter, such as 'r|^/dev/sdb$|'")
    return pattern


def _pvid(uuid: str) -> str:
    return uuid.replace("-", "")


def _text(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except FileNotFoundError:
        return ""


def _strings(value: str) -> list[str]:
    return [re.sub(r'\\(["\\])', r"\1", each) for each in _STRING.findall(value)]


def _quoted(text: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text) + '"'


class HostConfig:
    def __init__(
        self, host: Host, folder: Path | None, patterns: Sequence[str] = (), root: Path = Path("/")
    ) -> None:
        """`folder` is the host's /etc/lvm. `patterns` come first in every filter."""
        self._host = host
        self._folder = folder
        self._patterns = [*map(checked_pattern, patterns), _NO_LOOP_DEVICES]
        self._root = root
        self._settings: dict[str, str] = {}
        self._parsed: list[str] | None = None
        # Disks that are joining a group, and that the devices file cannot list yet.
        self._joining: set[str] = set()

    async def options(self) -> list[str]:
        """Return the options for an `lvm` command, from the host's current files."""
        try:
            await self._read_settings()
            accepted, file = self._our_disks(), self._devices_file()
            joining = self._joining if file else set()
            names = joining | self._names(accepted | (self._listed(file) if file else set()))
        except OSError as error:
            raise Failure(f"cannot read the host's LVM configuration: {error}") from None
        first = [*self._patterns, *(f"a|^{re.escape(name)}$|" for name in sorted(names))]
        # LVM ignores its filters while it has a devices file.
        filters = [[*first, *rest] for rest in ([["r|.*|"]] if file else self._host_filters())]
        # A disk must pass both filters, and passes one if any of its names is accepted. So our
        # patterns get a filter to themselves, where no other accepts /dev/block/7:0 for a loop0.
        filters += [self._patterns] * (len(_FILTERS) - len(filters))
        settings = (
            f"{key}=[{','.join(map(_quoted, patterns))}]"
            for key, patterns in zip(_FILTERS, filters, strict=True)
        )
        return ["--config", f"devices {{ use_devicesfile=0 {' '.join(settings)} }}"]

    @contextlib.contextmanager
    def joining(self, device: str) -> Iterator[None]:
        """Let LVM see a disk that the devices file lacks, as `vgcreate` on the host would."""
        self._joining.add(device)
        try:
            yield
        except Failure:
            self._joining.discard(device)
            raise

    def list_in_devices_file(self, disks: Iterable[DiskReport]) -> None:
        """Append the disks of our VGs to the devices file, so that the host sees each VG whole."""
        if not (file := self._devices_file()):
            return
        ours = {pvid for pvid, _ in self._our_disks()}
        to_list = [
            x for x in disks if not x.missing and (_pvid(x.uuid) in ours or x.name in self._joining)
        ]
        if self._unlisted(file, to_list):
            with (self._root / "run/lock/lvm" / f"D_{file.name}").open("a") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                lines = [self._entry(each) for each in self._unlisted(file, to_list)]
                start = "" if _text(file)[-1:] in ("", "\n") else "\n"
                with file.open("a") as appending:
                    appending.write(start + "".join(lines))
                    appending.flush()
                    os.fsync(appending.fileno())
        self._joining -= {each.name for each in to_list}

    async def _read_settings(self) -> None:
        if self._folder is None:
            return
        texts = [_text(self._folder / name) for name in ("lvm.conf", "lvmlocal.conf")]
        if texts == self._parsed:
            return
        try:
            variable = f"LVM_SYSTEM_DIR={self._folder}"
            output = await self._host.run("env", variable, "lvm", "lvmconfig") if any(texts) else ""
        except CommandFailed as error:
            cause = str(error).partition(": ")[2]
            raise Failure(f"cannot read the host's lvm.conf or lvmlocal.conf: {cause}") from None
        section = re.search(r"^devices \{$(.*?)^\}", output, re.MULTILINE | re.DOTALL)
        self._settings = dict(re.findall(r"(\w+)=(.*)", section[1] if section else ""))
        self._parsed = texts

    def _host_filters(self) -> list[list[str]]:
        """Return the host's filters, without duplicates or those that reject nothing."""
        filters = dict.fromkeys(tuple(_strings(self._settings.get(x, ""))) for x in _FILTERS)
        return [list(each) for each in filters if any(x.startswith("r") for x in each)]

    def _devices_file(self) -> Path | None:
        """Return the host's devices file, if in use. LVM builds differ, so existence decides."""
        switch = self._settings.get("use_devicesfile", "1").strip('"').lower()
        if self._folder is None or switch in ("0", "n", "no", "off", "false"):
            return None
        [name] = _strings(self._settings.get("devicesfile", "")) or ["system.devices"]
        file = self._folder / "devices" / name
        return file if file.is_file() else None

    def _listed(self, file: Path) -> set[tuple[str, str]]:
        """Return the PVID and the last known name of each entry in the devices file."""
        lines = (x for x in _text(file).splitlines() if "IDTYPE=" in x and not x.startswith("#"))
        entries = (dict(re.findall(r"(\w+)=(\S*)", line)) for line in lines)
        return {(each.get("PVID", ""), each.get("DEVNAME", "")) for each in entries}

    def _unlisted(self, file: Path, disks: Iterable[DiskReport]) -> list[DiskReport]:
        listed = {pvid for pvid, _ in self._listed(file)}
        return [each for each in disks if _pvid(each.uuid) not in listed]

    def _our_disks(self) -> set[tuple[str, str]]:
        """Return the PVID and name of each disk in the agent's backups of the VGs it changed.

        Release 0.1.0 ignored the host's settings, so those may hide a VG that it built.
        """
        backups = map(_text, (self._root / "etc/lvm/backup").glob("*"))
        ours = (x for x in backups if f'"{tags.PREFIX}' in x or not _WRITTEN_BY_REPORT.search(x))
        found = {(_pvid(uuid), name) for x in ours for uuid, name in _BACKED_UP_DISK.findall(x)}
        # A backup outlives its VG. udev knows which disks are present.
        present = self._by_pvid() if (self._root / "dev/disk").exists() else None
        return {(pvid, name) for pvid, name in found if present is None or pvid in present}

    def _by_pvid(self) -> dict[str, str]:
        links = (self._root / "dev/disk/by-id").glob("lvm-pv-uuid-*")
        return {
            _pvid(x.name.removeprefix("lvm-pv-uuid-")): f"/{x.resolve().relative_to(self._root)}"
            for x in links
        }

    def _names(self, disks: set[tuple[str, str]]) -> set[str]:
        """Return each disk's last name and udev's: reboots rename disks, and clones take links."""
        links = self._by_pvid()
        names = {name for pvid, last in disks for name in (last, links.get(pvid, ""))}
        return {name for name in names if name.startswith("/dev/")}

    def _entry(self, disk: DiskReport) -> str:
        sysfs = self._root / "sys/class/block" / (self._root / disk.name[1:]).resolve().name
        kind, name = "devname", disk.name
        for path in ("device/wwid", "wwid", "dm/uuid"):
            with contextlib.suppress(OSError):
                found = _text(sysfs / path).strip()
                if _PLAIN_WWID.fullmatch(found) or found.startswith("mpath-"):
                    kind, name = "mpath_uuid" if path == "dm/uuid" else "sys_wwid", found
        return f"IDTYPE={kind} IDNAME={name} DEVNAME={disk.name} PVID={_pvid(disk.uuid)}\n"
