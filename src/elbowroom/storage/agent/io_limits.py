"""Limits the IO of pods on an LV. The limits are in a tag, so a mount needs no API server."""

import contextlib

import msgspec

from elbowroom.api.diskvolume import IO_LIMITED, IoLimits
from elbowroom.kube.errors import Failure
from elbowroom.kube.meta import Condition
from elbowroom.storage.agent.host import Host
from elbowroom.storage.agent.io_limits_cgroup import CannotLimit
from elbowroom.storage.agent.lvm import Lvm
from elbowroom.storage.agent.report import LogicalVolume
from elbowroom.storage.model import io_limits, tags

_NONE = IoLimits()


def _stored(lv: LogicalVolume) -> IoLimits:
    numbers = tags.value(lv.tags, tags.IO_LIMITS).split(":")
    if len(numbers) == len(IoLimits.__struct_fields__) and all(map(str.isdecimal, numbers)):
        return IoLimits(*map(int, numbers))
    return _NONE


class IoLimiter:
    """The caller holds the volume's lock.

    The agent is itself a pod. So a device is limited only while it is mounted or published, and
    mkfs, fsck, a wipe and the last pass of a move run at full speed.
    """

    def __init__(self, host: Host, lvm: Lvm) -> None:
        self._host = host
        self._lvm = lvm
        # By handle: the path of each LV whose device may have a limit.
        self._limited: dict[str, str] = {}

    async def reconcile(self, lv: LogicalVolume, wanted: IoLimits | None) -> Condition | None:
        """Store and apply the limits, and return a condition if there are any.

        None keeps the stored limits: a DiskVolume that was just rebuilt does not name them yet.
        """
        stored = _stored(lv)
        limits = stored if wanted is None else wanted
        if limits == stored == _NONE:
            return None
        try:
            if limits == _NONE:
                # Before the tag goes, or a crash would leave a limit that nothing records.
                with contextlib.suppress(CannotLimit):
                    await self._apply(lv, limits)
            if limits != stored:
                text = ":".join(map(str, msgspec.structs.astuple(limits)))
                old = [each for each in lv.tags if each.startswith(tags.IO_LIMITS)]
                await self._lvm.retag(lv, [tags.IO_LIMITS + text] if limits != _NONE else [], old)
            if limits == _NONE:
                return None
            await self._apply(lv, limits)
        except CannotLimit as error:
            return Condition.of(IO_LIMITED, False, error.reason, str(error))
        except Failure as error:
            return Condition.of(IO_LIMITED, False, "NotStored", f"cannot tag {lv.id}: {error}")
        return Condition.of(IO_LIMITED, True, "Enforced", io_limits.describe(limits))

    async def apply_stored(self, lv: LogicalVolume) -> None:
        """Never fails, and runs no LVM command. `reconcile` meets any fault too, and reports it."""
        await self.reconcile(lv, None)

    async def release(self, handle: str) -> None:
        """Lift the limit of a volume that no pod uses any more."""
        if path := self._limited.pop(handle, None):
            with contextlib.suppress(CannotLimit, OSError):
                await self._host.io_controller.limit(self._host.device_number(path), _NONE)

    async def _apply(self, lv: LogicalVolume, limits: IoLimits) -> None:
        host = self._host
        if not lv.active:
            host.io_controller.check()
            return
        try:
            is_used = host.mount_of(lv.path) is not None or bool(host.holders(lv.path))
            # Looked up each time: the number changes when the LV is activated again.
            device = host.device_number(lv.path)
        except OSError as error:
            raise CannotLimit("NoDevice", f"cannot find the device of {lv.id}: {error}") from None
        self._limited[lv.handle] = lv.path
        await host.io_controller.limit(device, limits if is_used else _NONE)
        if not is_used:
            del self._limited[lv.handle]
