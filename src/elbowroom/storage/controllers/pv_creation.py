"""Ends a provisioning: creates the PVs of all of a pod's volumes, or rolls them all back."""

import contextlib
from collections.abc import Sequence

from msgspec.structs import replace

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
        self, tracker: CapacityTracker, hints: SelectedNodeHints, agent_seconds: float
    ) -> None:
        self._agent_seconds = agent_seconds
        self._tracker = tracker
        self._listers = tracker.listers
        self._hints = hints

    async def create_pvs(self, pending: Sequence[PendingClaim]) -> float | None:
        """Create the PVs once every LV exists. Kubernetes binds them."""
        volumes = [(each, each.disk_volume) for each in pending if each.disk_volume]
        for each, volume in volumes:
            if volume.status.phase != "Ready":
                if volume.message:
                    self._warn(each, volume.message)
                return _CHECK_SECONDS
        for each, volume in volumes:
            if not self._listers.by_handle[volume.name]:
                manifest = persistent_volume.persistent_volume(each, volume)
                with contextlib.suppress(errors.Conflict):
                    made = await self._tracker.client.create(PERSISTENT_VOLUMES, manifest)
                    self._listers.persistent_volumes.assume(made)
                    metrics.PROVISIONED.inc()
        return None

    async def rollback_if_failed(self, pending: Sequence[PendingClaim]) -> bool:
        """Roll back if any volume has failed. Return whether provisioning must start again."""
        failed = False
        for each in pending:
            volume = each.disk_volume
            if volume is None or volume.spec.provisioned:
                continue
            node = volume.spec.node
            if self.agent_timed_out(volume):
                failed = True
                self._warn(each, f"the agent on node {node} does not answer: check that it runs")
            elif volume.spec.removal or not self._listers.nodes.get(node):
                failed = True
            elif volume.status.phase in ("Failed", "Lost"):
                failed = True
                self._tracker.suspend(node)
                metrics.FAILED_CREATES.inc()
                self._warn(each, f"on node {node}: {volume.message}")
        if failed:
            await self.rollback(pending)
        return failed

    async def rollback(self, pending: Sequence[PendingClaim]) -> None:
        """Remove the volumes that have no PV yet, and clear their PVCs' selected node."""
        client, rolled_back = self._tracker.client, []
        for each in pending:
            volume = each.disk_volume
            if volume and not volume.spec.removal:
                # Read from the API server, because a PV whose reply was lost may exist.
                if volume.spec.provisioned or await client.find(PERSISTENT_VOLUMES, volume.name):
                    continue
                await self._tracker.volumes.set_removal(volume, "IfUnused")
            node = self._listers.nodes.get(volume.spec.node) if volume else None
            if volume and (self.agent_timed_out(volume) or not node):
                await self._replace_by_leftover(volume)
            rolled_back.append(each)
        self._tracker.release([each.request.volume for each in rolled_back if each.request])
        await self._hints.clear(rolled_back)

    async def _replace_by_leftover(self, volume: DiskVolume) -> None:
        """Leave the LV's removal to a `leftover-UID` DiskVolume, so the PVC can go elsewhere."""
        spec = replace(volume.spec, claim=None, removal="IfUnused", leftover=volume.name)
        await self._tracker.writes.create(f"leftover-{volume.uid}", spec)
        await self._tracker.client.delete(DISK_VOLUMES, volume)

    def agent_timed_out(self, volume: DiskVolume) -> bool:
        return self._tracker.seconds_unanswered(volume) > self._agent_seconds

    def _warn(self, pending: PendingClaim, message: str) -> None:
        self._tracker.events.warning(CLAIMS, pending.claim, "ProvisioningFailed", message)
