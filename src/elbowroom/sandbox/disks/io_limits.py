"""The `io.max` of a simulated machine's kubepods cgroup. It slows nothing."""

from collections.abc import Callable

from elbowroom.api.diskvolume import IoLimits
from elbowroom.sandbox.disks.state import SimulatedVolume
from elbowroom.storage.agent.io_limits_cgroup import CannotLimit


class SimulatedIoController:
    def __init__(
        self, volume_at: Callable[[str], SimulatedVolume | None], save: Callable[[], None]
    ) -> None:
        self._save = save
        self._volume_at = volume_at

    def check(self) -> None:
        pass

    async def limit(self, device: str, limits: IoLimits) -> None:
        volume = self._volume_at(device)
        if volume is None:
            raise CannotLimit("WriteFailed", f"{device}: No such device")
        if volume.io_max != limits:
            volume.io_max = limits
            self._save()
