"""Builds the Degraded condition of a DiskVolume or a NodeStorage."""

from collections.abc import Sequence

from elbowroom.api.nodestorage import DEGRADED
from elbowroom.cluster import wording
from elbowroom.kube.meta import Condition
from elbowroom.storage.agent.report import LogicalVolume, LvmReport, VolumeHealth

_FAULTS = {
    VolumeHealth.REBUILDING: ("Rebuilding", "is copying its data to a new disk"),
    VolumeHealth.DEGRADED: (
        "MirrorDegraded",
        "lacks one of its copies: run `elbowroom disks replace`,"
        " or `lvchange --refresh` if the disk is back",
    ),
    VolumeHealth.FULL: ("ThinPoolFull", "is in a thin pool that is full: extend the pool"),
    VolumeHealth.BROKEN: ("DataMissing", "has data on a missing disk, or in a failed thin pool"),
}
_SUSPENDED = ("Suspended", "is suspended, so its I/O waits: restart the agent to resume it")


def of_volume(volume: LogicalVolume) -> Condition | None:
    if volume.health == VolumeHealth.WHOLE and not volume.suspended:
        return None
    reason, fault = _SUSPENDED if volume.suspended else _FAULTS[volume.health]
    return Condition.of(DEGRADED, True, reason, f"{volume.id} {fault}")


def of_node(
    report: LvmReport,
    ours: Sequence[LogicalVolume],
    lost: Sequence[str],
    overdue: str | None = None,
) -> Condition:
    """Return the node's Degraded condition. The first finding gives the reason."""
    findings = [
        (
            "DiskMissing",
            f"volume group {group.name} lacks disk {disk.name}:"
            f" bring it back, or run `elbowroom disks replace NODE {disk.name} NEW`",
        )
        for group in report.groups.values()
        for disk in group.missing
    ]
    findings += [
        ("GroupNameTaken", f"two volume groups are called {name}: rename one with vgrename")
        for name in sorted(report.ambiguous)
    ]
    if lost:
        message = f"lost: {wording.listed(lost, most=3)}. No blank volume takes their place"
        findings.append(("VolumesLost", message))
    if overdue:
        findings.append(("CommandHung", overdue))
    faulty = {_SUSPENDED: [volume.id for volume in ours if volume.suspended]}
    for health, key in reversed(_FAULTS.items()):
        faulty[key] = [volume.id for volume in ours if volume.health == health]
    for (reason, fault), names in faulty.items():
        if names:
            each = "each of " if len(names) > 1 else ""
            findings.append((reason, f"{each}{wording.listed(names, most=3)} {fault}"))
    if not findings:
        return Condition.of(DEGRADED, False, "Whole", "every disk and mirror is there")
    return Condition.of(DEGRADED, True, findings[0][0], "; ".join(text for _, text in findings))
