"""Keeps each volume's IO limits as its classes ask, and reports on its PVC."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from elbowroom.api.diskvolume import IO_LIMITED, DiskVolume, IoLimits
from elbowroom.kube import meta
from elbowroom.kube.controller import Controller
from elbowroom.kube.errors import BadInput
from elbowroom.kube.meta import BuiltInCondition, Condition, Json
from elbowroom.kube.objects.storage import (
    CLAIMS,
    PERSISTENT_VOLUMES,
    ModifyVolumeStatus,
    PersistentVolume,
    PersistentVolumeClaim,
    VolumeAttributesClass,
)
from elbowroom.kube.status import patch_status
from elbowroom.storage.controllers.capacity_tracker import CapacityTracker
from elbowroom.storage.model import io_limits
from elbowroom.storage.model.io_limits import ClassMissing
from elbowroom.storage.model.persistent_volume import attributes_of, handle_of

# The PVC's conditions: ours, and the two of Kubernetes.
NOT_ENFORCED = "IOLimitsNotEnforced"
_MODIFYING, _MODIFY_ERROR = "ModifyingVolume", "ModifyVolumeError"
_RETRY_SECONDS = 15
_OLD_CRD = "the DiskVolume CRD has no spec.ioLimits: apply the CRDs of this release"


def _class_of(item: PersistentVolume | PersistentVolumeClaim | None) -> str:
    return (item.spec.volume_attributes_class_name or "") if item else ""


class _Outcome(NamedTuple):
    """What one reconcile has found for a bound PVC."""

    claim: PersistentVolumeClaim
    pv: PersistentVolume
    volume: DiskVolume
    # Why the class that the PVC names cannot be used.
    problem: BadInput | None
    enforced: Condition | None


class VolumeAttributesReconciler:
    """Reconciles PVs by name. The limits follow from the PV, so a rebuilt DiskVolume gets them."""

    def __init__(self, tracker: CapacityTracker, modifies: bool) -> None:
        """Without `modifies`, external-resizer records a change of class on the PV and the PVC."""
        self._tracker = tracker
        self._listers = tracker.listers
        self._modifies = modifies
        self._controller = Controller("disk-attributes", self._reconcile, workers=8)
        self._claims_by_class = self._listers.claims.index(
            lambda claim: [name] if (name := _class_of(claim)) else []
        )

    async def run(self) -> None:
        listers = self._listers
        with (
            listers.claims.subscribed(self._on_claim, replay=False),
            listers.disk_volumes.subscribed(self._on_disk_volume, replay=False),
            listers.attributes_classes.subscribed(self._on_class, replay=False),
        ):
            async with listers.persistent_volumes.subscribed_async(self._on_pv):
                await self._controller.run()

    def _on_pv(self, _: object, new: PersistentVolume | None) -> None:
        if new and handle_of(new):
            self._controller.queue.add(new.name)

    def _on_claim(
        self, old: PersistentVolumeClaim | None, new: PersistentVolumeClaim | None
    ) -> None:
        if claim := new or old:
            self._on_pv(None, self._listers.persistent_volumes.get(claim.spec.volume_name))

    def _on_disk_volume(self, _: object, new: DiskVolume | None) -> None:
        for pv in self._listers.by_handle[new.name] if new else ():
            self._on_pv(None, pv)

    def _on_class(
        self, old: VolumeAttributesClass | None, new: VolumeAttributesClass | None
    ) -> None:
        if changed := new or old:
            for claim in self._claims_by_class[changed.name]:
                self._on_claim(None, claim)

    async def _reconcile(self, name: str) -> float | None:
        listers = self._listers
        pv = listers.persistent_volumes.get(name)
        volume = next(map(listers.disk_volumes.get, handle_of(pv)), None) if pv else None
        if not pv or not volume or volume.spec.removal:
            return None
        # Two PVs of one volume would undo each other's limits for ever.
        pvs = listers.by_handle[volume.name]
        if name != min((each.status.phase != "Bound", each.name) for each in pvs)[1]:
            return None
        owner = pv.spec.claim_ref
        claim = listers.claims.get(owner.key) if owner else None
        if not (claim and owner and claim.uid == owner.uid and claim.spec.volume_name == name):
            claim = None
        target = _class_of(claim) or _class_of(pv)
        parameters, problem = self._parameters(target, pv, volume)
        try:
            if parameters is not None:
                volume = await self._set_limits(volume, pv, parameters)
            enforced = io_limits.enforcement(volume)
        except BadInput as error:
            enforced = Condition.of(IO_LIMITED, False, "Invalid", str(error))
        if claim and claim.status.phase == "Bound":
            await self._report(_Outcome(claim, pv, volume, problem, enforced))
        # No event tells that the classes have become readable, or that the CRD was upgraded.
        is_invalid = enforced is not None and enforced.reason == "Invalid"
        return _RETRY_SECONDS if isinstance(problem, ClassMissing) or is_invalid else None

    def _parameters(
        self, target: str, pv: PersistentVolume, volume: DiskVolume
    ) -> tuple[Mapping[str, str] | None, BadInput | None]:
        """Return the class's parameters, or None to keep the limits, and the target's problem."""
        try:
            return self._listers.attributes_parameters(target), None
        except BadInput as error:
            problem = error
        # external-resizer may have applied a class that the operator cannot read.
        if self._listers.why_no_attributes_classes() and volume.spec.io_limits is not None:
            return None, problem
        try:
            return self._listers.attributes_parameters(_class_of(pv)), problem
        except BadInput:
            return None, problem

    async def _set_limits(
        self, volume: DiskVolume, pv: PersistentVolume, parameters: Mapping[str, str]
    ) -> DiskVolume:
        try:
            limits = io_limits.limits_of(attributes_of(pv), parameters)
        except BadInput as error:
            raise BadInput(f"volumeAttributes of PersistentVolume {pv.name}: {error}") from None
        if limits is None and volume.spec.io_limits is None:
            return volume
        volume = await self._tracker.volumes.set_io_limits(volume, limits or IoLimits())
        if volume.spec.io_limits is None:
            raise BadInput(_OLD_CRD)
        return volume

    async def _report(self, outcome: _Outcome) -> None:
        claim, _, volume, _, enforced = outcome
        events, old = self._tracker.events, claim.status
        managed: list[str] = []
        wanted: list[BuiltInCondition] = []
        fields: Json = {}
        if enforced:
            managed.append(NOT_ENFORCED)
        if enforced and enforced.status != "True":
            message = f"IO is not limited on node {volume.spec.node}: {enforced.message}"
            wanted.append(BuiltInCondition.of(NOT_ENFORCED, True, enforced.reason, message))
            events.warning(CLAIMS, claim, NOT_ENFORCED, message)
        if self._modifies:
            managed += [_MODIFYING, _MODIFY_ERROR]
            current, status, conditions = await self._modify(outcome)
            wanted += conditions
            if status != old.modify_volume_status:
                fields["modifyVolumeStatus"] = status
            if current != old.current_volume_attributes_class_name:
                fields["currentVolumeAttributesClassName"] = current
        stamped = meta.stamp_conditions(wanted, old.conditions, 0, self._tracker.clock())
        if stamped != [each for each in old.conditions if each.type in managed]:
            fields["conditions"] = [x for x in old.conditions if x.type not in managed] + stamped
        if fields:
            claims = self._listers.claims
            await patch_status(self._tracker.client, claims, claim, fields, if_unchanged=True)

    async def _modify(
        self, outcome: _Outcome
    ) -> tuple[str | None, ModifyVolumeStatus | None, list[BuiltInCondition]]:
        """Finish a change of class if possible. Return the PVC's class, status and conditions."""
        claim, pv, volume, problem, enforced = outcome
        events, applied = self._tracker.events, _class_of(pv)
        target = _class_of(claim) or applied
        # A move makes the PVC Lost for a moment, and kube-controller-manager then drops its class.
        if target == applied:
            return applied or None, None, []
        state: Literal["Pending", "InProgress", "Infeasible"]
        if problem:
            is_missing = isinstance(problem, ClassMissing)
            state, reason = ("Pending", "NotFound") if is_missing else ("Infeasible", "Invalid")
            condition = BuiltInCondition.of(_MODIFY_ERROR, True, reason, str(problem))
            events.warning(CLAIMS, claim, "VolumeModifyFailed", str(problem))
        elif enforced is None or enforced.reason == "Invalid":
            why = f"waiting for the agent on node {volume.spec.node} to apply {target}"
            why = volume.message if volume.status.phase == "Lost" else why
            state, condition = "InProgress", BuiltInCondition.of(_MODIFYING, True, "", why)
        else:
            # The PV first: it is the record from which the PVC's status is written again.
            patch = {"spec": {"volumeAttributesClassName": target}}
            stored = await self._tracker.client.patch(
                PERSISTENT_VOLUMES, pv, patch, if_unchanged=True
            )
            self._listers.persistent_volumes.assume(stored)
            limits = io_limits.describe(volume.spec.io_limits or IoLimits())
            message = f"the volume has VolumeAttributesClass {target}: {limits}"
            events.normal(CLAIMS, claim, "VolumeModifySuccessful", message)
            return target, None, []
        return applied or None, ModifyVolumeStatus(target, state), [condition]
