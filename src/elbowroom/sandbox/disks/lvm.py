"""Simulates the `lvm` commands that the agent runs, with the real ones' rules and errors."""

import copy
from collections.abc import Sequence

import msgspec

from elbowroom.sandbox.disks.report import full_report
from elbowroom.sandbox.disks.state import EXTENT, SimulatedDisk, SimulatedGroup, SimulatedVolume
from elbowroom.storage.agent.commands import CommandFailed
from elbowroom.storage.model.pools import usable_size

_SWITCHES = ("--test", "-y", "-f", "-s", "-K", "--repair", "--removemissing", "--refresh")


class _Argv:
    def __init__(self, command: str, arguments: Sequence[str]) -> None:
        self.command = command
        self.options: dict[str, list[str]] = {}
        operands, words = [], iter(arguments)
        for word in words:
            if word.startswith("-"):
                self.options.setdefault(word, []).append("" if word in _SWITCHES else next(words))
            else:
                operands.append(word)
        self.target = operands[0]
        self.disks = list(dict.fromkeys(each.partition(":")[0] for each in operands[1:]))

    def get(self, flag: str, default: str = "") -> str:
        return self.options.get(flag, [default])[0]

    def size(self, flag: str, unit: int = EXTENT) -> int:
        size = int(self.get(flag, "0").removesuffix("b"))
        if size % 512:
            raise CommandFailed("lvm", 3, "Size is not a multiple of 512.")
        return -(-size // unit) * unit

    def failure(self, message: str) -> CommandFailed:
        return CommandFailed(self.command, 5, message)


class SimulatedLvm(msgspec.Struct):
    groups: dict[str, SimulatedGroup]
    devices: str = "/dev"
    # The machine's disks that are in no group.
    loose: dict[str, SimulatedDisk] = {}

    def run(self, command: str, *arguments: str) -> str:
        if command == "fullreport":
            return full_report(self.groups)
        call = _Argv(command, arguments)
        group_name, _, name = call.target.partition("/")
        if command == "pvcreate" and "--test" in call.options:
            self._check_empty(call.target, call)
        elif command == "pvmove":
            _move(next(x for x in self.groups.values() if call.target in x.disks), call)
        elif command == "vgcreate":
            self.groups[group_name] = self._join(SimulatedGroup(), call)
        elif (group := self.groups.get(group_name)) is None:
            raise call.failure(f'Volume group "{group_name}" not found')
        elif name and name not in group.volumes:
            raise call.failure(f'Failed to find logical volume "{call.target}"')
        elif command in ("lvcreate", "lvextend") and any(x.missing for x in group.disks.values()):
            raise call.failure(f"Cannot change VG {group_name} while PVs are missing.")
        elif command == "lvcreate":
            self._create(group, call, group.volumes.get(name))
        elif command == "vgextend":
            self._join(group, call)
        elif command == "vgreduce":
            self._reduce(group, call)
        elif command in _LV_COMMANDS:
            _LV_COMMANDS[command](group, group.volumes[name], call)
        else:
            raise CommandFailed(command, 2, "No such command")
        return ""

    def volume_at(self, path: str) -> SimulatedVolume | None:
        *_, group, name = path.split("/")
        volume = self.groups[group].volumes.get(name) if group in self.groups else None
        return volume if volume and volume.active else None

    def _create(self, group: SimulatedGroup, call: _Argv, source: SimulatedVolume | None) -> None:
        name = call.get("-n")
        if name in group.volumes:
            raise call.failure(f'Logical Volume "{name}" already exists')
        path = f"{self.devices}/{call.target.partition('/')[0]}/{name}"
        volume = SimulatedVolume(path, 0, call.options.get("--addtag", []))
        if source:
            volume.kind, volume.pool, volume.active = "thin", source.pool, False
            volume.size, volume.content = source.size, source.content
            volume.filesystem = copy.copy(source.filesystem)
        elif pool := call.get("--thinpool"):
            if pool not in group.volumes:
                raise call.failure(f"Pool {pool} not found in Volume group {call.target}.")
            volume.kind, volume.pool, volume.size = "thin", pool, call.size("-V")
        else:
            stripes, copies = int(call.get("-i", "1")), int(call.get("-m", "0")) + 1
            volume.kind = "raid1" if copies > 1 else "striped" if stripes > 1 else "linear"
            if call.get("--type") == "thin-pool":
                volume.kind, volume.metadata_size = "thin-pool", call.size("--poolmetadatasize")
            volume.stripe_size = int(call.get("-I", "0").removesuffix("k")) * 1024
            volume.size = call.size("-L", EXTENT * stripes)
            overhead = EXTENT if copies > 1 else 2 * volume.metadata_size
            volume.legs = [{} for _ in range(stripes * copies)]
            _allocate(group, volume, volume.size // stripes + overhead, call)
        group.volumes[name] = volume

    def _check_empty(self, path: str, call: _Argv) -> None:
        if path not in self.loose or self.loose[path].signature:
            raise call.failure(f"Cannot use {path}: it is missing, or has a signature.")

    def _join(self, group: SimulatedGroup, call: _Argv) -> SimulatedGroup:
        for path in call.disks:
            self._check_empty(path, call)
            group.disks[path] = SimulatedDisk(usable_size(self.loose.pop(path).size), "LVM2_member")
        return group

    def _reduce(self, group: SimulatedGroup, call: _Argv) -> None:
        for path in call.disks or [x for x, disk in group.disks.items() if disk.missing]:
            if group.free_on(path) < group.disks[path].size:
                raise call.failure(f"Physical volume {path} is still in use.")
            if not (disk := group.disks.pop(path)).missing:
                self.loose[path] = disk


def _allocate(group: SimulatedGroup, volume: SimulatedVolume, each: int, call: _Argv) -> None:
    """Give every leg `each` more bytes. If there are several legs, each stays on one disk."""
    free = {disk: group.free_on(disk) for disk in call.disks or group.disks}
    order = sorted(free, key=lambda disk: -free[disk])
    if len(volume.legs) > 1:
        disks = [next(iter(leg)) for leg in volume.legs if leg] or order[: len(volume.legs)]
        if len(disks) < len(volume.legs) or any(free.get(disk, 0) < each for disk in disks):
            raise call.failure("Insufficient suitable allocatable extents")
        for leg, disk in zip(volume.legs, disks, strict=True):
            leg[disk] = leg.get(disk, 0) + each
    elif each > sum(free.values()):
        prefix = "has insufficient" if call.command == "lvcreate" else "Insufficient"
        raise call.failure(f"{prefix} free space: {each // EXTENT} extents needed")
    else:
        for disk in order:
            if part := min(each, free[disk]):
                volume.legs[0][disk] = volume.legs[0].get(disk, 0) + part
                each -= part
    volume.content += group.residue
    group.residue = ""


def _extend(group: SimulatedGroup, volume: SimulatedVolume, call: _Argv) -> None:
    if metadata := call.size("--poolmetadatasize"):
        _allocate(group, volume, 2 * (metadata - volume.metadata_size), call)
        volume.metadata_size = metadata
        return
    stripes = len(volume.legs) if volume.kind == "striped" else 1
    size = call.size("-L", EXTENT * stripes)
    if size <= volume.size:
        raise call.failure("New size is not larger than the existing size")
    if volume.kind != "thin":
        _allocate(group, volume, (size - volume.size) // stripes, call)
    volume.size = size


def _change(group: SimulatedGroup, volume: SimulatedVolume, call: _Argv) -> None:
    tags = {*volume.tags, *call.options.get("--addtag", ())}
    volume.tags = sorted(tags.difference(call.options.get("--deltag", ())))
    if call.get("-a") == "y" and group.is_broken(volume):
        raise call.failure(f"Refusing activation of partial LV {call.target}.")
    volume.active = call.get("-a", "y" if volume.active else "n") == "y"
    if "--refresh" in call.options:
        _refresh(group, volume, call)
    if volume.active and volume.pool:
        group.volumes[volume.pool].active = True
    volume.zeroes = call.get("-Z", "y" if volume.zeroes else "n") == "y"


def _refresh(group: SimulatedGroup, volume: SimulatedVolume, call: _Argv) -> None:
    if any(map(group.is_partial, volume.legs)) and call.get("--activationmode") != "partial":
        raise call.failure(f"Refusing refresh of partial LV {call.target}.")
    volume.live_excess, volume.inactive_excess = volume.inactive_excess, 0
    volume.suspended = False


def _remove(group: SimulatedGroup, volume: SimulatedVolume, call: _Argv) -> None:
    if volume.in_use:
        raise call.failure(f"Logical volume {call.target} is in use.")
    del group.volumes[call.target.partition("/")[2]]
    group.residue += "" if volume.pool else volume.content


def _relocate(group: SimulatedGroup, volume: SimulatedVolume, old: str, call: _Argv) -> None:
    [new] = call.disks
    for leg in (each for each in volume.legs if old in each):
        shared = volume.kind == "raid1" and any(new in x for x in volume.legs if x is not leg)
        if shared or group.free_on(new) < leg[old]:
            raise call.failure("Insufficient suitable allocatable extents")
        leg[new] = leg.get(new, 0) + leg.pop(old)


def _repair(group: SimulatedGroup, volume: SimulatedVolume, call: _Argv) -> None:
    for old in [path for path, disk in group.disks.items() if disk.missing]:
        _relocate(group, volume, old, call)


def _move(group: SimulatedGroup, call: _Argv) -> None:
    if group.free_on(call.target) == group.disks[call.target].size:
        raise call.failure("No data to move.")
    for volume in group.volumes.values():
        _relocate(group, volume, call.target, call)


_LV_COMMANDS = {"lvextend": _extend, "lvchange": _change, "lvremove": _remove, "lvconvert": _repair}
