"""The writes of a VolumeMove to DiskVolumes, PVs and Nodes. Each is safe to repeat."""

import contextlib
import uuid
from collections.abc import Iterable, Sequence

import msgspec
from msgspec.structs import replace

from elbowroom.api.common import GROUP
from elbowroom.api.diskvolume import DISK_VOLUMES, ClaimName, DiskVolume, DiskVolumeSpec, Transfer
from elbowroom.api.volumemove import NO_SPACE, TAINT_PREFIX, MovedVolume, VolumeMove
from elbowroom.cluster.movable import CannotMove
from elbowroom.kube import errors, node_taints
from elbowroom.kube.meta import Json
from elbowroom.kube.objects.node import Node
from elbowroom.kube.objects.storage import CLAIMS, PersistentVolume, PersistentVolumeClaim
from elbowroom.storage import pv_replacement
from elbowroom.storage.controllers.capacity_tracker import CapacityTracker
from elbowroom.storage.controllers.move_status import MoveStatusWriter, with_reason
from elbowroom.storage.controllers.node_hints import RECHECK
from elbowroom.storage.model import move_state, node_scoring, persistent_volume
from elbowroom.storage.model.move_state import MoveState
from elbowroom.storage.model.persistent_volume import handle_of
from elbowroom.storage.model.volume_requests import VolumeRequest

# Marks a PV whose true state is in the switch record, and which is about to be deleted.
IN_TRANSIT = f"{GROUP}/changing-node"


class MoveActions:
    def __init__(self, tracker: CapacityTracker, status: MoveStatusWriter) -> None:
        self._tracker = tracker
        self._client = tracker.client
        self._listers = tracker.listers
        self._status = status

    async def create_targets(self, state: MoveState) -> None:
        """Create the targets that are missing, or raise CannotMove unless all of them fit."""
        tracker, move, node = self._tracker, state.move, state.move.status.to_node
        missing = [each for each in state.volumes if each.target is None]
        for each in missing:
            tracker.writes.require_settled(each.entry.target)
        requests = [VolumeRequest(x.entry.target, x.entry.pool, x.entry.size) for x in missing]
        if not tracker.capacity.fits(node, requests):
            why = node_scoring.why_no_space(tracker.capacity, [node], requests)
            raise CannotMove(why, NO_SPACE)
        specs = {}
        for each, request in zip(missing, requests, strict=True):
            assert each.source
            uid = each.claim.uid if each.claim else ""
            new = tracker.volumes.spec_for(node, request, None)
            if new.volume_group != each.entry.target_group:
                raise CannotMove(f"DiskPool {new.pool} has changed on node {node}", "PoolChanged")
            # Any other field is a setting of the volume, and moves with it.
            specs[request.volume] = replace(
                each.source.spec,
                **{x: getattr(new, x) for x in ("node", "pool", "volume_group", "size", "layout")},
                claim=ClaimName(move.spec.namespace, each.entry.claim, uid),
                provisioned=False,
                source="",
                adopt=None,
                watched_size=0,
                transfer=Transfer(move.uid, "Target", each.entry.source),
                persistent_volume=each.entry.persistent_volume,
            )
        tracker.hold(node, requests)
        try:
            for name, spec in specs.items():
                await tracker.writes.create(name, spec)
        finally:
            tracker.release(list(specs))

    async def set_transfer(self, volume: DiskVolume, transfer: Transfer) -> None:
        # Every field is named, since a merge patch keeps those that it leaves out.
        values = zip(
            transfer.__struct_encode_fields__, msgspec.structs.astuple(transfer), strict=True
        )
        await self._tracker.volumes.patch_spec(volume, transfer=dict(values))

    async def set_taint(self, node: Node, move_uid: str, present: bool) -> None:
        key, effect = TAINT_PREFIX + move_uid, "NoSchedule" if present else None
        if stored := await node_taints.set_taint(self._client, node.name, key, effect):
            self._listers.nodes.assume(stored)

    async def commit(self, state: MoveState) -> None:
        """Store the switch record, with the PVs. From then on the move can only go forward."""
        entries = []
        for each in state.volumes:
            found = await pv_replacement.read_pv(self._client, each.entry.persistent_volume)
            if found is None or handle_of(found[0]) != [each.entry.source]:
                message = f"PersistentVolume {each.entry.persistent_volume} was deleted or replaced"
                raise CannotMove(message, "VolumeChanged")
            entries.append(_with_manifest(each.entry, found[1]))
        # The cache may lag, and the DiskVolumes must still be those that were verified.
        for each in state.volumes:
            source = await self._client.find(DISK_VOLUMES, each.entry.source)
            target = await self._client.find(DISK_VOLUMES, each.entry.target)
            if (
                not (source and target and target.is_verified_copy_of(source))
                or target.spec.removal
            ):
                raise errors.Conflict(409, f"DiskVolume {each.entry.target} is not verified")
        status = replace(state.progress, stage="Switching", volumes=entries)
        status.copied_bytes = status.total_bytes
        await self._status.write_record(replace(state.move, status=status))

    async def switch(self, move: VolumeMove) -> None:
        """Let the targets be mounted, and point each PV at its target."""
        for entry in move.status.volumes:
            target = self._listers.disk_volumes.get(entry.target)
            if target and target.spec.transfer:
                await self._tracker.volumes.patch_spec(target, transfer=None, provisioned=True)
        for index in range(len(move.status.volumes)):
            move = await self._replace_pv(move, index)
        entries = [replace(each, manifest="") for each in move.status.volumes]
        now = self._tracker.clock().replace(microsecond=0)
        status = replace(move.status, stage="Releasing", volumes=entries, switch_time=now)
        message = f"the pods can start on node {status.to_node}"
        await self._status.save(move, with_reason(status, "Switched", message))

    async def _replace_pv(self, move: VolumeMove, index: int) -> VolumeMove:
        entry = move.status.volumes[index]
        place = DiskVolumeSpec(move.status.to_node, entry.pool, entry.target_group, entry.size)

        async def store(_: PersistentVolume, manifest: Json) -> None:
            nonlocal move
            entries = list(move.status.volumes)
            entries[index] = _with_manifest(entry, manifest)
            move = await self._status.save(move, replace(move.status, volumes=entries))

        def successor(old: Json) -> Json:
            marks = old["metadata"].get("annotations", {}) | {move_state.MOVED_FROM: entry.source}
            names = old["metadata"] | {"annotations": marks}
            return persistent_volume.relocated(old | {"metadata": names}, entry.target, place)

        new = await pv_replacement.replace_pv(
            self._client,
            entry.persistent_volume,
            mark=(IN_TRANSIT, move.status.to_node),
            is_replaced=lambda pv: handle_of(pv) != [entry.source],
            stored=msgspec.json.decode(entry.manifest),
            store=store,
            successor=successor,
        )
        if new:
            self._listers.persistent_volumes.assume(new)
        return move

    async def rebind(self, claims: Iterable[PersistentVolumeClaim]) -> None:
        """Any change makes kube-controller-manager bind a Lost PVC now, not at its next resync."""
        for claim in claims:
            patch = {"metadata": {"annotations": {RECHECK: uuid.uuid4().hex[:8]}}}
            with contextlib.suppress(errors.Refused):
                await self._client.patch(CLAIMS, claim, patch)

    async def remove_sources(self, state: MoveState) -> None:
        status = state.move.status
        for each in state.volumes:
            if each.source:
                await self._tracker.volumes.set_removal(each.source, "Always")
            elif state.from_node:
                spec = DiskVolumeSpec(status.from_node, "", each.entry.source_group, 0)
                spec.removal, spec.provisioned = "Always", True
                spec.transfer = Transfer(state.move.uid, "Source", each.entry.target, final=True)
                spec.persistent_volume = each.entry.persistent_volume
                await self._tracker.writes.create(each.entry.source, spec)
        await self._status.save(state.move, replace(status, stage="Cleaning"))

    async def roll_back(self, state: MoveState) -> None:
        """Undo a move that is not committed. A target's LV may exist without its DiskVolume."""
        move = state.move
        for each in state.volumes:
            if each.target:
                await self._discard_target(each.target)
        await self.clean_up(move.uid)
        for each in state.volumes:
            if not each.target and state.to_node and self._listers.disk_volumes.installed:
                spec = DiskVolumeSpec(move.status.to_node, "", each.entry.target_group, 0)
                spec.removal = "IfUnused"
                spec.transfer = Transfer(move.uid, "Target", each.entry.source)
                spec.persistent_volume = each.entry.persistent_volume
                await self._tracker.writes.create(each.entry.target, spec)

    async def clean_up(self, move_uid: str) -> bool:
        """Undo what is left of a move that will not switch. Return whether an agent has work left.

        The first target goes first, since that write voids a commit that may still land.
        """
        listers, marked = self._listers, self._marked_by(move_uid)
        if any(map(move_state.recorded_move, listers.by_move[move_uid])):
            raise errors.Conflict(409, "the move has been committed")
        for target in (x for x in marked if x.spec.transfer and x.spec.transfer.role == "Target"):
            await self._discard_target(target)
        for volume in self._marked_by(move_uid):
            if not volume.spec.removal:
                await self._tracker.volumes.patch_spec(volume, transfer=None)
            elif not listers.nodes.exists(volume.spec.node):
                await self._client.delete(DISK_VOLUMES, volume)
        for node in listers.tainted_by[move_uid]:
            await self.set_taint(node, move_uid, False)
        return bool(self._marked_by(move_uid))

    def _marked_by(self, move_uid: str) -> Sequence[DiskVolume]:
        found = (x for x in self._listers.by_move[move_uid] if x.spec.node and x.spec.transfer)
        return sorted(found, key=lambda volume: volume.name)

    async def _discard_target(self, target: DiskVolume) -> None:
        """IfUnused keeps a target that was ever mounted, as after a restore of an older etcd."""
        if not (
            target.spec.provisioned or target.spec.removal or self._listers.by_handle[target.name]
        ):
            await self._tracker.volumes.set_removal(target, "IfUnused")


def _with_manifest(entry: MovedVolume, manifest: Json) -> MovedVolume:
    return replace(entry, manifest=msgspec.json.encode(manifest, order="sorted").decode())
