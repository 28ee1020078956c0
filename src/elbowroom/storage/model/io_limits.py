"""Reads IO limits from a StorageClass's, a VolumeAttributesClass's or a PV's parameters."""

from collections.abc import Mapping

import msgspec

from elbowroom.api.common import GROUP
from elbowroom.api.diskpool import DRIVER
from elbowroom.api.diskvolume import IO_LIMITED, DiskVolume, IoLimits
from elbowroom.kube import quantity
from elbowroom.kube.errors import BadInput
from elbowroom.kube.meta import Condition, find_condition
from elbowroom.kube.objects.storage import VolumeAttributesClass
from elbowroom.storage.model.parameters import refuse_unknown

# A VolumeAttributesClass cannot be taken off a PVC, so lifting a limit needs a value.
UNLIMITED = "unlimited"
# The kernel refuses 1, and takes 2**32 - 1 for no limit.
_IOPS = range(2, 2**32 - 1), '"5000"'
# Fewer bytes are surely a forgotten unit, and would make a pod hang in each write.
_BYTES = range(4096, 2**63 - 1), "200Mi"
# In the order of the fields of IoLimits.
PARAMETERS = {
    f"{GROUP}/read-iops": _IOPS,
    f"{GROUP}/write-iops": _IOPS,
    f"{GROUP}/read-bytes-per-second": _BYTES,
    f"{GROUP}/write-bytes-per-second": _BYTES,
}


class ClassMissing(BadInput):
    """The VolumeAttributesClass cannot be found, which may change."""


def _number(key: str, text: str) -> int:
    if text.strip() == UNLIMITED:
        return 0
    allowed, example = PARAMETERS[key]
    try:
        amount = quantity.parse(text)
    except BadInput:
        amount = None
    if amount is None or amount.denominator != 1:
        problem = "is not a whole number"
    elif amount < allowed.start:
        problem = f"is less than the minimum of {allowed.start}"
    elif amount >= allowed.stop:
        problem = f"is more than the maximum of {allowed.stop - 1}"
    else:
        return int(amount)
    raise BadInput(
        f"parameter {key}: {text!r:.80} {problem}: use a value such as {example}, or {UNLIMITED}"
    )


def limits_of(*layers: Mapping[str, str]) -> IoLimits | None:
    """Return the limits, or None if no layer names one. A later layer overrides an earlier one."""
    given = {key: layer[key] for layer in layers for key in PARAMETERS if key in layer}
    numbers = (_number(key, given.get(key, UNLIMITED)) for key in PARAMETERS)
    return IoLimits(*numbers) if given else None


def checked_mutable(parameters: Mapping[str, str]) -> Mapping[str, str]:
    """Return a VolumeAttributesClass's parameters, or raise BadInput."""
    refuse_unknown(parameters, PARAMETERS)
    limits_of(parameters)
    return parameters


def parameters_of_class(name: str, found: VolumeAttributesClass | None) -> Mapping[str, str]:
    """Return the parameters of the class that was found by this name, or raise BadInput."""
    if found is None:
        raise ClassMissing(f"VolumeAttributesClass {name} does not exist")
    try:
        if found.driver_name != DRIVER:
            raise BadInput(f"its driverName is {found.driver_name}, not {DRIVER}")
        return checked_mutable(found.parameters)
    except BadInput as error:
        raise BadInput(f"VolumeAttributesClass {name}: {error}") from None


def describe(limits: IoLimits) -> str:
    values = zip(PARAMETERS.items(), msgspec.structs.astuple(limits), strict=True)
    named = (
        f"{key.partition('/')[2]} {quantity.binary(value) if kind is _BYTES else value}"
        for (key, kind), value in values
        if value
    )
    return ", ".join(named) or "no IO limits"


def enforcement(volume: DiskVolume) -> Condition | None:
    """Return whether the agent enforces the volume's limits, or None until it has answered."""
    if not volume.status_is_current or volume.status.phase != "Ready":
        return None
    if found := find_condition(volume.status.conditions, IO_LIMITED):
        return found
    if volume.spec.io_limits in (None, IoLimits()):
        return Condition.of(IO_LIMITED, True, "NoLimits", describe(IoLimits()))
    message = "the agent is of a release that has no IO limits: upgrade it"
    return Condition.of(IO_LIMITED, False, "AgentTooOld", message)
