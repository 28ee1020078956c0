"""Writes what the agent found into a DiskVolume's status."""

import contextlib

import msgspec

from elbowroom.api.diskvolume import DiskVolume, DiskVolumeStatus, Phase
from elbowroom.cluster import wording
from elbowroom.kube import errors, meta
from elbowroom.kube.cache import Cache
from elbowroom.kube.client import Client
from elbowroom.kube.meta import Condition
from elbowroom.kube.status import patch_status
from elbowroom.storage.agent import health
from elbowroom.storage.agent.report import LogicalVolume


class StatusWriter:
    def __init__(self, client: Client, records: Cache[DiskVolume]) -> None:
        self._client = client
        self._records = records

    async def __call__(
        self,
        record: DiskVolume,
        phase: Phase,
        reason: str,
        message: str,
        volume: LogicalVolume | None = None,
        used_percent: int | None = None,
    ) -> DiskVolume:
        generation, size = record.metadata.generation, volume.size if volume else record.status.size
        wanted = [Condition.of("Ready", phase == "Ready", reason, message)]
        wanted += filter(None, [health.of_volume(volume) if volume else None])
        now = meta.utc_now().replace(microsecond=0)
        conditions = meta.stamp_conditions(wanted, record.status.conditions, generation, now)
        made = record.status.made or (now if volume and record.spec.snapshot else None)
        status = DiskVolumeStatus(
            generation, conditions, phase, size, wording.size(size), used_percent, made
        )
        if status != record.status:
            # A merge patch keeps a field that it does not name.
            fields = msgspec.to_builtins(status) | {"usedPercent": used_percent}
            with contextlib.suppress(errors.NotFound):
                await patch_status(self._client, self._records, record, fields, if_unchanged=True)
        return record
