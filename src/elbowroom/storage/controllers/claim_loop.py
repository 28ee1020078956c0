"""What the controllers that grow a claim's volume share."""

from abc import ABC, abstractmethod

from elbowroom.api.diskvolume import DiskVolume
from elbowroom.kube.controller import Controller
from elbowroom.kube.objects.storage import PersistentVolumeClaim
from elbowroom.storage.controllers.capacity_tracker import CapacityTracker


class ClaimLoop(ABC):
    """Reconciles claims by key, and hears of each change to a claim or to its volume's record."""

    def __init__(self, tracker: CapacityTracker, name: str, workers: int) -> None:
        self._tracker = tracker
        self._listers = tracker.listers
        self._controller = Controller(name, self._reconcile, workers=workers)

    async def run(self) -> None:
        def on_record(old: DiskVolume | None, new: DiskVolume | None) -> None:
            if new and (claim := self._listers.claim_on(new.name)):
                self._on_record(claim, new)

        async with (
            self._listers.claims.subscribed_async(self._on_claim),
            self._listers.records.subscribed_async(on_record),
        ):
            await self._controller.run()

    @abstractmethod
    def _on_claim(
        self, old: PersistentVolumeClaim | None, new: PersistentVolumeClaim | None
    ) -> None: ...

    @abstractmethod
    def _on_record(self, claim: PersistentVolumeClaim, record: DiskVolume) -> None: ...

    @abstractmethod
    async def _reconcile(self, key: str) -> float | None: ...
