"""Resolves what volume an unbound PVC needs, for the operator and the simulations alike."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

from elbowroom.api.diskpool import DRIVER
from elbowroom.api.diskvolume import DiskVolume
from elbowroom.kube.errors import BadInput
from elbowroom.kube.objects.storage import DataSource, PersistentVolumeClaim, StorageClass
from elbowroom.storage.model import copies, io_limits
from elbowroom.storage.model.cluster_capacity import ClusterCapacity
from elbowroom.storage.model.volume_requests import VolumeRequest, awaits_populator, request_of

# A source's DiskVolume, if it has one, and the volumeMode that a copy must have ("" for any).
CopySource = tuple[DiskVolume | None, str]
# Returns None if the caller cannot see the source. Raises BadInput if the source is unusable.
SourceFinder = Callable[[PersistentVolumeClaim, DataSource], CopySource | None]


@dataclass(frozen=True)
class PendingClaim:
    """An unbound PVC of one of our StorageClasses."""

    claim: PersistentVolumeClaim
    storage_class: StorageClass
    disk_volume: DiskVolume | None
    # One of these two is set.
    request: VolumeRequest | None
    problem: str | None = None
    # The problem is in the PVC or one of its classes, so no node can help.
    invalid: bool = False

    @property
    def source(self) -> str:
        """The name of the DiskVolume that this PVC is a copy of. Empty if none is known."""
        if self.disk_volume:
            return self.disk_volume.spec.source
        return self.request.source if self.request else ""


def resolve(
    claim: PersistentVolumeClaim,
    storage_class: StorageClass,
    volume: DiskVolume | None,
    capacity: ClusterCapacity,
    *,
    find_source: SourceFinder,
    attributes_parameters: Callable[[str], Mapping[str, str]],
    require_pool: bool,
) -> PendingClaim:
    """Return the volume that the PVC needs, or the problem. `volume` is the PVC's own, if any.

    `attributes_parameters` looks up a VolumeAttributesClass, or raises BadInput.

    A simulation differs in two ways. Its `find_source` sees no VolumeSnapshots, which leaves a
    restore's request without a node. It needs no DiskPool yet: a planned node may bring one.
    """
    try:
        request = request_of(claim, storage_class)
        overrides = attributes_parameters(claim.spec.volume_attributes_class_name or "")
        if limits := io_limits.limits_of(storage_class.parameters, overrides):
            request = replace(request, io_limits=limits)
    except BadInput as error:
        return PendingClaim(claim, storage_class, volume, None, str(error), invalid=True)
    try:
        if require_pool and not volume:
            check_pool(capacity, request.pool, f"StorageClass {storage_class.name}")
        if volume and volume.spec.source:
            request = replace(request, node=volume.spec.node)
        elif source := _source_of(claim, find_source):
            request = copies.copy_request(capacity, request, source)
    except BadInput as error:
        return PendingClaim(claim, storage_class, volume, None, str(error))
    return PendingClaim(claim, storage_class, volume, request)


def _source_of(claim: PersistentVolumeClaim, find_source: SourceFinder) -> DiskVolume | None:
    if (ref := claim.spec.data_source_ref) is None or awaits_populator(claim):
        return None
    if ref.namespace not in ("", claim.metadata.namespace):
        raise BadInput("a copy's source must be in the claim's own namespace")
    if (found := find_source(claim, ref)) is None:
        return None
    (source, mode), named = found, f"the source, {ref.kind} {ref.name},"
    if source is None:
        raise BadInput(f"{named} has no volume of {DRIVER}")
    if mode not in ("", claim.spec.volume_mode):
        raise BadInput(f"{named} has volumeMode {mode}, so a copy must too")
    return source


def check_pool(capacity: ClusterCapacity, name: str, user: str) -> None:
    """Raise BadInput unless the DiskPool that `user` names exists and is valid."""
    if name not in capacity.pools:
        known = ", ".join(sorted(capacity.pools)) or "none"
        raise BadInput(f"{user} names DiskPool {name!r}, which does not exist (there are: {known})")
    if problem := capacity.pools[name].problem:
        raise BadInput(f"DiskPool {name} is not valid: {problem}")


def requests_of(pending: Iterable[PendingClaim]) -> list[VolumeRequest]:
    return [each.request for each in pending if each.request]


def has_copy(pending: Iterable[PendingClaim]) -> bool:
    return any(request.node for request in requests_of(pending))
