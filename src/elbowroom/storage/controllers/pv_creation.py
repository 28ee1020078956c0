"""Ends a provisioning: hands over all of a set's volumes, or undoes them all."""

import contextlib
from collections.abc import Sequence

import msgspec

from elbowroom.api.diskvolume import DISK_VOLUMES, DiskVolume
from elbowroom.kube import errors
from elbowroom.kube.objects.storage import CLAIMS, PERSISTENT_VOLUMES
from elbowroom.storage import metrics
from elbowroom.storage.controllers.capacity_tracker import CapacityTracker
from elbowroom.storage.controllers.node_hints import SelectedNodeHints
from elbowroom.storage.model import persistent_volume
from elbowroom.storage.model.pending_claims import PendingClaim

_CHECK_SECONDS = 5


class PvCreator:
    def __init__(
        self, tracker: CapacityTracker, steering: SelectedNodeHints, agent_seconds: float
    ) -> None:
        self._agent_seconds = agent_seconds
        self._tracker = tracker
        self._listers = tracker.listers
        self._steering = steering

    async def hand_over(self, wants: Sequence[PendingClaim]) -> float | None:
        """Makes the PersistentVolumes once every logical volume exists. Kubernetes binds them."""
        records = [(want, want.record) for want in wants if want.record]
        for want, record in records:
            if record.status.phase != "Ready":
                if record.message:
                    self._warn(want, record.message)
                return _CHECK_SECONDS
        for want, record in records:
            if not self._listers.by_handle[record.name]:
                manifest = persistent_volume.persistent_volume(want, record)
                with contextlib.suppress(errors.Conflict):
                    made = await self._tracker.client.create(PERSISTENT_VOLUMES, manifest)
                    self._listers.persistent_volumes.assume(made)
                    metrics.PROVISIONED.inc()
        return None

    async def undo_if_failed(self, wants: Sequence[PendingClaim]) -> bool:
        """Says whether the set is being undone, and must start again afterwards."""
        failed = False
        for want in wants:
            record = want.record
            if record is None or record.spec.provisioned:
                continue
            node = record.spec.node
            if self.is_silent(record):
                failed = True
                self._warn(want, f"the agent on node {node} does not answer: check that it runs")
            elif record.spec.removal or not self._listers.nodes.get(node):
                failed = True
            elif record.status.phase in ("Failed", "Lost"):
                failed = True
                self._tracker.suspend(node)
                metrics.FAILED_CREATES.inc()
                self._warn(want, f"on node {node}: {record.message}")
        if failed:
            await self.undo(wants)
        return failed

    async def undo(self, wants: Sequence[PendingClaim]) -> None:
        """Spares any volume that has been handed over."""
        undone = []
        for want in wants:
            record = want.record
            if record and not record.spec.removal:
                # Asked of the server, because a PersistentVolume whose reply was lost may exist.
                if record.spec.provisioned or await self._tracker.client.find(
                    PERSISTENT_VOLUMES, record.name
                ):
                    continue
                await self._tracker.order_removal(record, "IfUnused")
            if record and (self.is_silent(record) or not self._listers.nodes.get(record.spec.node)):
                await self._set_aside(record)
            undone.append(want)
        self._tracker.release([want.need.volume for want in undone if want.need])
        await self._steering.clear(undone)

    async def _set_aside(self, record: DiskVolume) -> None:
        """Frees the record's name for another node. Its order stands under a new one."""
        order = msgspec.structs.replace(
            record.spec, claim=None, removal="IfUnused", leftover=record.name
        )
        await self._tracker.record(f"leftover-{record.uid}", order)
        await self._tracker.client.delete(DISK_VOLUMES, record)

    def is_silent(self, record: DiskVolume) -> bool:
        return self._tracker.seconds_unanswered(record) > self._agent_seconds

    def _warn(self, want: PendingClaim, message: str) -> None:
        self._tracker.events.warning(CLAIMS, want.claim, "ProvisioningFailed", message)
