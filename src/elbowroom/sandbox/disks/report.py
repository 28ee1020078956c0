"""The simulated `lvm fullreport`."""

import json
from collections.abc import Iterator, Mapping

from elbowroom.sandbox.disks.state import EXTENT, SimulatedGroup, SimulatedVolume

Row = dict[str, object]

_TYPES = {"raid1": ("r", "r"), "thin": ("V", "t"), "thin-pool": ("t", "t")}


def full_report(groups: Mapping[str, SimulatedGroup]) -> str:
    sections = []
    for name, group in groups.items():
        size = sum(disk.size for disk in group.disks.values())
        section: dict[str, list[Row]] = {"lv": [], "seg": [], "pvseg": []}
        section["vg"] = [{"vg_name": name, "vg_size": size, "vg_extent_size": EXTENT}]
        section["pv"] = [
            {
                "pv_name": "[unknown]" if disk.missing else path,
                "pv_uuid": disk.uuid,
                "pv_size": disk.size,
                "pv_free": group.free_on(path),
                "pv_attr": "a-m" if disk.missing else "a--",
            }
            for path, disk in group.disks.items()
        ]
        for volume_name, volume in group.volumes.items():
            for part, row in _rows(group, volume_name, volume):
                section[part].append(row)
        sections.append({part: list(map(_as_text, rows)) for part, rows in section.items()})
    return json.dumps({"report": sections})


def _as_text(row: Row) -> dict[str, str]:
    return {column: str(value) for column, value in row.items()}


def _rows(
    group: SimulatedGroup, name: str, volume: SimulatedVolume, parent: str = ""
) -> Iterator[tuple[str, Row]]:
    type, target = ("i", "r") if parent else _TYPES.get(volume.kind, ("-", "-"))
    state = "s" if volume.suspended else "a" if volume.active else "-"
    state += "o" if volume.in_use else "-"
    zeroes = "z" if target == "t" and volume.zeroes else "-"
    health = "p" if any(map(group.is_partial, volume.legs)) else "-"
    is_pool = volume.kind == "thin-pool"
    has_usage = is_pool and volume.active
    written = sum(each.written for each in group.volumes.values() if is_pool and each.pool == name)
    row: Row = {
        "lv_name": f"[{name}]" if parent else name,
        "lv_uuid": name,
        "lv_path": volume.path,
        "lv_size": volume.size,
        "lv_attr": f"{type}wi-{state}{target}{zeroes}{health}-",
        "lv_tags": ",".join(sorted(volume.tags)),
        "lv_parent": parent,
        "pool_lv": volume.pool,
        "data_percent": f"{min(100, 100 * written / volume.size):.2f}" if has_usage else "",
        "metadata_percent": "10.00" if has_usage else "",
        "lv_metadata_size": volume.metadata_size or "",
        "raid_sync_action": "idle" if volume.kind == "raid1" else "",
    }
    yield "lv", row
    segment: Row = {"lv_uuid": name, "segtype": volume.kind, "seg_start": 0, "seg_pe_ranges": ""}
    if volume.kind == "raid1":
        for index, leg in enumerate(volume.legs):
            image = SimulatedVolume("", volume.size, [], legs=[leg])
            yield from _rows(group, f"{name}_rimage_{index}", image, name)
    elif is_pool:
        data = SimulatedVolume("", volume.size, [], legs=volume.legs)
        yield from _rows(group, f"{name}_tdata", data, name)
    else:
        spans = [(disk, size) for leg in volume.legs for disk, size in leg.items()]
        segment["seg_pe_ranges"] = " ".join(f"{x}:0-{size // EXTENT - 1}" for x, size in spans)
        for disk, _ in spans:
            yield "pvseg", {"pv_uuid": group.disks[disk].uuid, "lv_uuid": name}
    yield "seg", segment | {"stripe_size": volume.stripe_size}
