"""Resumes the volumes that a killed LVM command has left suspended."""

import asyncio

import structlog

from elbowroom.disks.agent.volumes import Volumes
from elbowroom.kube.errors import Failure

log = structlog.get_logger()


async def resume(volumes: Volumes) -> None:
    """A report waits for LVM's lock, so no running LVM command has suspended what it shows.

    A refresh loads the metadata that LVM last committed, whether the change got that far or not.
    """
    report = await volumes.lvm.report(fresh=True)
    ours = [each for each in volumes.ours(report) if each.suspended]
    pools = {f"{x.group}/{x.layout.thin_pool}" for x in volumes.ours(report)}
    failures = []
    for volume in (
        *(x for x in report.thin_pools.values() if x.suspended and x.id in pools),
        *ours,
    ):
        log.warning("resuming a suspended volume", volume=volume.id)
        try:
            await volumes.lvm.change("lvchange", "--refresh", volume.id)
        except Failure as error:
            failures.append(f"{volume.id}: {error}")
    if failures:
        raise Failure("; ".join(failures))


async def resume_at_start(volumes: Volumes, retry_seconds: float) -> None:
    """Only then: later, a person may have suspended a volume on purpose."""
    while True:
        try:
            return await resume(volumes)
        except Failure as error:
            log.warning("cannot resume suspended volumes", error=str(error))
            await asyncio.sleep(retry_seconds)
