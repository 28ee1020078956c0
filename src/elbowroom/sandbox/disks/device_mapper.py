"""Simulates `dmsetup`, `thin_dump` and `thin_delta`, with the real ones' rules and errors."""

import itertools
import zlib
from collections.abc import Sequence

from elbowroom.sandbox.disks.images import Images
from elbowroom.sandbox.disks.lvm import SimulatedLvm
from elbowroom.sandbox.disks.state import SimulatedVolume
from elbowroom.storage.agent.commands import CommandFailed

_CHUNK = 2**16


def dmsetup(lvm: SimulatedLvm, action: str, device: str, *arguments: str) -> str:
    group, name, *layer = _names(device)
    volume = lvm.groups[group].volumes.get(name)
    if volume is None or not (volume.active or action == "clear"):
        raise CommandFailed("dmsetup", 1, "No such device or address")
    match action, *layer, *arguments:
        case "clear", *_:
            if layer or volume.kind != "thin-pool":
                volume.inactive_excess = 0
        case ("table",) if volume.kind == "thin":
            return f"0 {volume.size // 512} thin 254:2 {_thin_id(volume)}\n"
        case "message", "tpool", "0", "reserve_metadata_snap":
            if volume.metadata_snapshot:
                raise CommandFailed("dmsetup", 1, "Device or resource busy")
            volume.metadata_snapshot = True
        case "message", "tpool", "0", "release_metadata_snap":
            if not volume.metadata_snapshot:
                raise CommandFailed("dmsetup", 1, "Invalid argument")
            volume.metadata_snapshot = False
        case _:
            raise CommandFailed("dmsetup", 1, "Unknown command")
    return ""


def thin_tool(lvm: SimulatedLvm, images: Images, program: str, arguments: Sequence[str]) -> str:
    *options, live, device = arguments
    group, name = _names(device.removeprefix("/dev/mapper/"))
    volumes, pool = lvm.groups[group].volumes, name.removesuffix("_tmeta")
    if live != "-m" or not volumes[pool].metadata_snapshot:
        raise CommandFailed(program, 1, "no current metadata snap")
    by_id = {_thin_id(each): each for each in volumes.values() if each.pool == pool}
    chunks = [_chunks(images.bytes_of(by_id[int(each)])) for each in options[1::2]]
    if program == "thin_dump":
        mapped = [f'<single_mapping origin_block="{at}" time="0"/>' for at in range(len(chunks[0]))]
        body = [f'<device dev_id="{options[1]}">', *mapped, "</device>"]
    else:
        pairs = enumerate(itertools.zip_longest(*chunks))
        ranges = [f'<{_difference(*pair)} begin="{at}" length="1"/>' for at, pair in pairs]
        body = [f'<diff left="{options[1]}" right="{options[3]}">', *ranges, "</diff>"]
    return "\n".join([f'<superblock data_block_size="{_CHUNK // 512}">', *body, "</superblock>\n"])


def _names(device: str) -> list[str]:
    return [each.replace("/", "-") for each in device.replace("--", "/").split("-")]


def _thin_id(volume: SimulatedVolume) -> int:
    return zlib.crc32(volume.path.encode())


def _chunks(data: bytes) -> list[bytes]:
    return [data[at : at + _CHUNK] for at in range(0, len(data), _CHUNK)]


def _difference(left: bytes | None, right: bytes | None) -> str:
    if left is None or right is None:
        return "right_only" if left is None else "left_only"
    return "same" if left == right else "different"
