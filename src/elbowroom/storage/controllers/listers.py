"""The caches that the disks part reads, and the look-ups across them."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from elbowroom.api import diskpool
from elbowroom.api.diskvolume import ALL_DISK_VOLUMES, DiskVolume
from elbowroom.api.nodestorage import ALL_NODE_STORAGES
from elbowroom.kube.cache import Cache, Caches
from elbowroom.kube.errors import BadInput
from elbowroom.kube.meta import Object
from elbowroom.kube.objects import snapshots, storage
from elbowroom.kube.objects.node import ALL_NODES
from elbowroom.kube.objects.pod import ALL_PODS, Pod
from elbowroom.kube.objects.storage import (
    PersistentVolume,
    PersistentVolumeClaim,
    StorageCapacity,
    StorageClass,
)
from elbowroom.kube.resource import Query
from elbowroom.scheduling.scheduler import ALL_NAMESPACES
from elbowroom.storage.controllers.disk_volume_lister import DiskVolumeLister
from elbowroom.storage.model import copies, volume_requests
from elbowroom.storage.model.cluster_capacity import ClusterCapacity
from elbowroom.storage.model.pending_claims import PendingClaim

# The labels by which the stock provisioner, too, tells its capacity objects from others'.
CAPACITY_LABELS = {
    "csi.storage.k8s.io/drivername": diskpool.DRIVER,
    "csi.storage.k8s.io/managed-by": "elbowroom",
}
_LONG_AGO = datetime.min.replace(tzinfo=UTC)
_ALLOWS_MODE_CHANGE = "snapshot.storage.kubernetes.io/allow-volume-mode-change"


def handle_of(volume: PersistentVolume) -> list[str]:
    csi = volume.spec.csi
    return [csi.volume_handle] if csi and csi.driver == diskpool.DRIVER else []


def source_key(kind: str, key: str) -> str:
    return f"{kind} {key}"


def awaited_source(claim: PersistentVolumeClaim) -> list[str]:
    """For a copy that is not bound yet, of any driver."""
    source = claim.spec.data_source_ref
    if (
        not source
        or volume_requests.awaits_populator(claim)
        or claim.status.phase not in ("", "Pending")
    ):
        return []
    namespace = source.namespace or claim.metadata.namespace
    return [source_key(source.kind, f"{namespace}/{source.name}")]


def _released_by(volume: PersistentVolume) -> list[str]:
    owner, released = volume.spec.claim_ref, volume.status.phase == "Released"
    ours = released and handle_of(volume)
    return [source_key(storage.CLAIMS.kind, owner.key)] if owner and ours else []


def _created(item: Object) -> datetime:
    return item.metadata.creation_timestamp or _LONG_AGO


def _release_time(volume: PersistentVolume) -> datetime:
    return volume.status.last_phase_transition_time or _LONG_AGO


def _claims_of(pod: Pod) -> list[str]:
    return pod.claim_keys


def _is_our_capacity(capacity: StorageCapacity) -> bool:
    return CAPACITY_LABELS.items() <= capacity.metadata.labels.items()


def is_live(pod: Pod) -> bool:
    return not pod.terminating and not pod.status.finished


class Listers:
    def __init__(self, caches: Caches, namespace: str) -> None:
        self.namespace = namespace
        self.nodes = caches.of(ALL_NODES)
        self.pods = caches.of(ALL_PODS)
        self.claims = caches.of(storage.ALL_CLAIMS)
        self.persistent_volumes = caches.of(storage.ALL_PERSISTENT_VOLUMES)
        self.classes = caches.of(storage.ALL_STORAGE_CLASSES)
        self.capacities = caches.of(
            Query(storage.STORAGE_CAPACITIES, namespace, keep=_is_our_capacity)
        )
        self.drivers = caches.of(Query(storage.CSI_DRIVERS, name=diskpool.DRIVER))
        self.pools = caches.of(diskpool.ALL_DISK_POOLS)
        self.records = DiskVolumeLister(caches.of(ALL_DISK_VOLUMES))
        self.storages = caches.of(ALL_NODE_STORAGES)
        self.snapshots = caches.of(snapshots.ALL_VOLUME_SNAPSHOTS, optional=True)
        self.contents = caches.of(snapshots.ALL_SNAPSHOT_CONTENTS, optional=True)
        self.namespaces = caches.of(ALL_NAMESPACES, optional=True)
        self.pods_by_claim = self.pods.index(_claims_of)
        self.by_handle = self.persistent_volumes.index(handle_of)
        # Both by `source_key`.
        self.awaiting = self.claims.index(awaited_source)
        self.released = self.persistent_volumes.index(_released_by)

    @property
    def decisive(self) -> list[Cache[Any]]:
        """The caches in which a write of the last leader must not be missed."""
        return [self.records.cache, self.persistent_volumes, self.claims]

    def our_class(self, name: str) -> StorageClass | None:
        found = self.classes.get(name)
        return found if found and found.provisioner == diskpool.DRIVER else None

    def is_wanted(self, claim: PersistentVolumeClaim) -> bool:
        return not (
            claim.spec.volume_name
            or claim.terminating
            or not self.our_class(claim.class_name)
            or diskpool.PROBE_ANNOTATION in claim.metadata.annotations
            or volume_requests.awaits_populator(claim)
        )

    def wants(
        self, claims: Iterable[PersistentVolumeClaim], ledger: ClusterCapacity
    ) -> list[PendingClaim]:
        return [self._want(claim, ledger) for claim in claims if self.is_wanted(claim)]

    def claims_of(self, pod: Pod) -> list[PersistentVolumeClaim]:
        """Those that exist. An ephemeral volume's claim counts only if this pod owns it."""
        found = {}
        for volume in pod.spec.volumes:
            claim = self.claims.get(f"{pod.metadata.namespace}/{pod.claim_name(volume)}")
            owner = claim.controller if claim else None
            if claim and (not volume.ephemeral or (owner and owner.uid == pod.uid)):
                found[claim.key] = claim
        return list(found.values())

    def users_of(self, claim_key: str) -> list[Pod]:
        return list(filter(is_live, self.pods_by_claim[claim_key]))

    def record_of(self, claim: PersistentVolumeClaim) -> DiskVolume | None:
        """For a claim that is bound to a volume of ours."""
        volume = self.persistent_volumes.get(claim.spec.volume_name)
        owner = volume.spec.claim_ref if volume else None
        if not (volume and owner and owner.uid == claim.uid and claim.status.phase == "Bound"):
            return None
        return next((self.records.get(handle) for handle in handle_of(volume)), None)

    def claim_on(self, handle: str) -> PersistentVolumeClaim | None:
        owners = (volume.spec.claim_ref for volume in self.by_handle[handle])
        return next((self.claims.get(owner.key) for owner in owners if owner), None)

    def clones_awaiting(
        self, volume: PersistentVolume, ledger: ClusterCapacity
    ) -> list[PersistentVolumeClaim]:
        """For a released volume. A refused claim does not count, since it may be of any size."""
        claims = (claim for key in _released_by(volume) for claim in self.awaiting[key])
        return [x.claim for x in self.wants(claims, ledger) if x.source in handle_of(volume)]

    def _want(self, claim: PersistentVolumeClaim, ledger: ClusterCapacity) -> PendingClaim:
        storage_class = self.our_class(claim.class_name)
        assert storage_class
        record = self.records.get(volume_requests.volume_name(claim))
        try:
            need = volume_requests.request_of(claim, storage_class)
        except BadInput as error:
            return PendingClaim(claim, storage_class, record, None, str(error), invalid=True)
        try:
            if not record:
                check_pool(ledger, need.pool, f"StorageClass {storage_class.name}")
            if record and record.spec.source:
                need = replace(need, node=record.spec.node)
            elif source := claim.spec.data_source_ref:
                need = copies.copy_need(ledger, need, self._source(claim, source))
        except BadInput as error:
            return PendingClaim(claim, storage_class, record, None, str(error))
        return PendingClaim(claim, storage_class, record, need, None)

    def _source(self, claim: PersistentVolumeClaim, source: storage.DataSource) -> DiskVolume:
        if source.namespace not in ("", claim.metadata.namespace):
            raise BadInput("a copy's source must be in the claim's own namespace")
        key, named = f"{claim.metadata.namespace}/{source.name}", f"{source.kind} {source.name}"
        if source.api_group:
            record, mode = self._snapshot(key, named)
        elif former := self._former_volume(key, claim):
            record, mode = self.records.get(handle_of(former)[0]), former.spec.volume_mode
        elif original := self.claims.get(key):
            record, mode = self.record_of(original), original.spec.volume_mode
        else:
            raise BadInput(f"the source, {named}, does not exist")
        if record is None:
            raise BadInput(f"the source, {named}, has no volume of {diskpool.DRIVER}")
        if mode not in ("", claim.spec.volume_mode):
            raise BadInput(f"the source, {named}, has volumeMode {mode}, so a copy must too")
        return record

    def _former_volume(self, key: str, clone: PersistentVolumeClaim) -> PersistentVolume | None:
        """The volume of a source claim that was deleted while the clone waited.

        A later claim never gets it: the namespace may have another owner by then.
        """
        present, asked = self.claims.get(key), _created(clone)
        if present and _created(present) <= asked:
            return None
        released = self.released[source_key(storage.CLAIMS.kind, key)]
        since = (volume for volume in released if _release_time(volume) >= asked)
        return min(since, key=_release_time, default=None)

    def _snapshot(self, key: str, named: str) -> tuple[DiskVolume | None, str]:
        snapshot = self.snapshots.get(key)
        if snapshot is None:
            why = self.snapshots.forbidden
            raise BadInput(
                f"cannot read {named}: {why}" if why else f"the source, {named}, does not exist"
            )
        content = self.contents.get(snapshot.status.bound_volume_snapshot_content_name)
        # Each must name the other, or anyone could restore another namespace's snapshot.
        bound = content and content.spec.volume_snapshot_ref.uid == snapshot.uid
        if not (content and bound and content.status.ready_to_use):
            raise BadInput(f"the source, {named}, is not ready to use: see `kubectl describe`")
        record = self.records.get(content.status.snapshot_handle)
        ours = content.spec.driver == diskpool.DRIVER and record and record.spec.snapshot
        any_mode = content.metadata.annotations.get(_ALLOWS_MODE_CHANGE) == "true"
        return record if ours else None, "" if any_mode else content.spec.source_volume_mode


def check_pool(ledger: ClusterCapacity, name: str, asker: str) -> None:
    if name not in ledger.pools:
        known = ", ".join(sorted(ledger.pools)) or "none"
        raise BadInput(
            f"{asker} names DiskPool {name!r}, which does not exist (there are: {known})"
        )
    if problem := ledger.pools[name].problem:
        raise BadInput(f"DiskPool {name} is not valid: {problem}")
