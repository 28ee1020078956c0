"""Writes the state of an LV into its DiskVolume's status."""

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
    def __init__(self, client: Client, cache: Cache[DiskVolume]) -> None:
        self._client = client
        self._cache = cache

    async def __call__(
        self,
        volume: DiskVolume,
        phase: Phase,
        reason: str,
        message: str,
        lv: LogicalVolume | None = None,
        used_percent: int | None = None,
        limited: Condition | None = None,
    ) -> None:
        old, generation = volume.status, volume.metadata.generation
        size = lv.size if lv else old.size
        desired = [Condition.of("Ready", phase == "Ready", reason, message)]
        desired += filter(None, [health.of_volume(lv) if lv else None, limited])
        now = meta.utc_now().replace(microsecond=0)
        conditions = meta.stamp_conditions(desired, old.conditions, generation, now)
        made = old.made or (now if lv and volume.spec.snapshot else None)
        status = DiskVolumeStatus(
            generation, conditions, phase, size, wording.size(size), used_percent, made
        )
        # The transfer has its own writer.
        if status != msgspec.structs.replace(old, transfer=None):
            # A merge patch keeps a field that it does not name.
            fields = msgspec.to_builtins(status) | {"usedPercent": used_percent}
            with contextlib.suppress(errors.NotFound):
                await patch_status(self._client, self._cache, volume, fields, if_unchanged=True)
