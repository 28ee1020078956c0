"""What the controllers that grow a claim's volume share."""

from abc import ABC, abstractmethod

from elbowroom.api.diskvolume import DiskVolume
from elbowroom.kube.controller import Controller
from elbowroom.kube.objects.storage import Claim
from elbowroom.storage.controllers.capacity_tracker import Books


class ClaimLoop(ABC):
    """Reconciles claims by key, and hears of each change to a claim or to its volume's record."""

    def __init__(self, books: Books, name: str, workers: int) -> None:
        self._books = books
        self._inventory = books.inventory
        self._controller = Controller(name, self._reconcile, workers=workers)

    async def run(self) -> None:
        def on_record(old: DiskVolume | None, new: DiskVolume | None) -> None:
            if new and (claim := self._inventory.claim_on(new.name)):
                self._on_record(claim, new)

        async with (
            self._inventory.claims.followed(self._on_claim),
            self._inventory.records.followed(on_record),
        ):
            await self._controller.run()

    @abstractmethod
    def _on_claim(self, old: Claim | None, new: Claim | None) -> None: ...

    @abstractmethod
    def _on_record(self, claim: Claim, record: DiskVolume) -> None: ...

    @abstractmethod
    async def _reconcile(self, key: str) -> float | None: ...
