"""Resumes the LVs that a killed LVM command has left suspended."""

import asyncio

import structlog

from elbowroom.kube.errors import Failure
from elbowroom.storage.agent.lvm import Lvm
from elbowroom.storage.agent.report import LogicalVolume, LvmReport
from elbowroom.storage.agent.volumes import LogicalVolumeManager

log = structlog.get_logger()


async def resume(volumes: LogicalVolumeManager) -> None:
    """Resume our suspended LVs. A report waits for LVM's lock, so no running command holds them.

    LVM loads a new table, suspends, commits its metadata, and resumes. A refresh would make that
    table live even if the commit never came, and the LV would then write to extents that LVM counts
    as free. So the inactive tables are dropped first.
    """
    lvm = volumes.lvm
    with lvm.changes_paused():
        report = await lvm.report(fresh=True)
        ours = volumes.ours(report)
        names = {f"{x.group}/{x.layout.thin_pool}" for x in ours}
        pools = [x for x in report.thin_pools.values() if x.id in names]
        stuck = [each for each in (*pools, *ours) if each.suspended]
        # Drop all tables before the first refresh, which also resumes the other LVs of a pvmove.
        for volume in stuck:
            await _drop_inactive_tables(lvm, report, volume)
        failures = []
        for volume in stuck:
            log.warning("resuming a suspended volume", volume=volume.id)
            try:
                await lvm.refresh(volume)
                if any(f"{volume.group}/{x}" in report.arrays for x in volume.devices):
                    await lvm.refresh(volume)
            except Failure as error:
                failures.append(f"{volume.id}: {error}")
    if failures:
        raise Failure("; ".join(failures))


async def _drop_inactive_tables(lvm: Lvm, report: LvmReport, volume: LogicalVolume) -> None:
    """Drop the inactive tables under an LV, except RAID's, which a second refresh corrects.

    Loading a RAID table reads from the LVs under it, which are suspended.
    """
    for name in volume.devices:
        if f"{volume.group}/{name}" not in report.arrays:
            await lvm.drop_inactive_table(volume.group, name)
    if volume.id in report.thin_pools:
        await lvm.drop_inactive_table(volume.group, volume.name, "tpool")


async def resume_at_start(volumes: LogicalVolumeManager, retry_seconds: float) -> None:
    """Retry `resume` until it succeeds. Later, an administrator may suspend an LV on purpose."""
    while True:
        try:
            return await resume(volumes)
        except Failure as error:
            log.warning("cannot resume suspended volumes", error=str(error))
            await asyncio.sleep(retry_seconds)
