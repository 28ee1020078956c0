"""An unbound PVC of one of our StorageClasses, and the volume that it needs."""

from collections.abc import Iterable
from dataclasses import dataclass

from elbowroom.api.diskvolume import DiskVolume
from elbowroom.kube.objects.storage import PersistentVolumeClaim, StorageClass
from elbowroom.storage.model.volume_requests import VolumeRequest


@dataclass(frozen=True)
class PendingClaim:
    """An unbound claim of ours."""

    claim: PersistentVolumeClaim
    storage_class: StorageClass
    record: DiskVolume | None
    # One of these two is set.
    need: VolumeRequest | None
    problem: str | None
    # The problem is in the claim or its class, so no node and no wait can help.
    invalid: bool = False

    @property
    def source(self) -> str:
        """For a copy that is or can be admitted: the volume that it is made from."""
        if self.record:
            return self.record.spec.source
        return self.need.source if self.need else ""


def requests_of(wants: Iterable[PendingClaim]) -> list[VolumeRequest]:
    return [want.need for want in wants if want.need]


def has_copy(wants: Iterable[PendingClaim]) -> bool:
    return any(need.node for need in requests_of(wants))
