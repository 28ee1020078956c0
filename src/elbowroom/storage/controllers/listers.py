"""The caches that the storage controllers read, and the look-ups across them."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any

from elbowroom.api import diskpool
from elbowroom.api.diskvolume import ALL_DISK_VOLUMES, DiskVolume, copied_from
from elbowroom.api.nodestorage import ALL_NODE_STORAGES
from elbowroom.api.volumemove import ALL_VOLUME_MOVES, VolumeMove
from elbowroom.cluster.movable import StorageLookups
from elbowroom.kube.cache import Cache, Caches
from elbowroom.kube.errors import BadInput
from elbowroom.kube.meta import Object
from elbowroom.kube.objects import snapshots, storage
from elbowroom.kube.objects.node import ALL_NODES
from elbowroom.kube.objects.pod import ALL_PODS, Pod
from elbowroom.kube.objects.storage import PersistentVolume, PersistentVolumeClaim, StorageClass
from elbowroom.kube.resource import Query
from elbowroom.scheduling import volume_affinity
from elbowroom.scheduling.scheduler import ALL_NAMESPACES
from elbowroom.storage.controllers.disk_volume_lister import DiskVolumeLister
from elbowroom.storage.model import io_limits, move_state, volume_requests
from elbowroom.storage.model.cluster_capacity import ClusterCapacity
from elbowroom.storage.model.pending_claims import CopySource, PendingClaim, resolve
from elbowroom.storage.model.persistent_volume import handle_of

# The labels by which external-provisioner, too, recognizes its CSIStorageCapacity objects.
CAPACITY_LABELS = {
    "csi.storage.k8s.io/drivername": diskpool.DRIVER,
    "csi.storage.k8s.io/managed-by": "elbowroom",
}
_LONG_AGO = datetime.min.replace(tzinfo=UTC)
_ALLOWS_MODE_CHANGE = "snapshot.storage.kubernetes.io/allow-volume-mode-change"


def source_key(kind: str, key: str) -> str:
    return f"{kind} {key}"


def awaited_source(claim: PersistentVolumeClaim) -> list[str]:
    """Return the `source_key` of an unbound clone's or restore's source, for any driver."""
    source, unbound = claim.spec.data_source_ref, claim.status.phase in ("", "Pending")
    if not source or not unbound or volume_requests.awaits_populator(claim):
        return []
    namespace = source.namespace or claim.metadata.namespace
    return [source_key(source.kind, f"{namespace}/{source.name}")]


def _released_by(pv: PersistentVolume) -> list[str]:
    owner, released = pv.spec.claim_ref, pv.status.phase == "Released"
    ours = released and handle_of(pv)
    return [source_key(storage.CLAIMS.kind, owner.key)] if owner and ours else []


def _created(item: Object) -> datetime:
    return item.metadata.creation_timestamp or _LONG_AGO


def _release_time(pv: PersistentVolume) -> datetime:
    return pv.status.last_phase_transition_time or _LONG_AGO


def _is_ours(capacity: storage.StorageCapacity) -> bool:
    return CAPACITY_LABELS.items() <= capacity.metadata.labels.items()


def _is_unfinished(move: VolumeMove) -> list[bool]:
    return [] if move.finished else [True]


def snapshot_handle_of(content: snapshots.VolumeSnapshotContent) -> list[str]:
    """Return the snapshot's handle. It is known beforehand, so a crash cannot lose the LV."""
    if content.spec.driver != diskpool.DRIVER:
        return []
    known = content.status.snapshot_handle or content.spec.source.snapshot_handle
    return [known or volume_requests.SNAPSHOT_PREFIX + content.uid]


def _taken_from(content: snapshots.VolumeSnapshotContent) -> list[str]:
    return [content.spec.source.volume_handle] if content.spec.driver == diskpool.DRIVER else []


class Listers:
    def __init__(self, caches: Caches, namespace: str) -> None:
        self.namespace = namespace
        self.nodes = caches.of(ALL_NODES)
        self.pods = caches.of(ALL_PODS)
        self.claims = caches.of(storage.ALL_CLAIMS)
        self.persistent_volumes = caches.of(storage.ALL_PERSISTENT_VOLUMES)
        self.classes = caches.of(storage.ALL_STORAGE_CLASSES)
        self.attributes_classes = caches.of(storage.ALL_ATTRIBUTES_CLASSES, optional=True)
        self.capacities = caches.of(Query(storage.STORAGE_CAPACITIES, namespace, keep=_is_ours))
        self.drivers = caches.of(Query(storage.CSI_DRIVERS, name=diskpool.DRIVER))
        self.pools = caches.of(diskpool.ALL_DISK_POOLS)
        self.disk_volumes = DiskVolumeLister(caches.of(ALL_DISK_VOLUMES))
        self.storages = caches.of(ALL_NODE_STORAGES)
        self.snapshots = caches.of(snapshots.ALL_VOLUME_SNAPSHOTS, optional=True)
        self.contents = caches.of(snapshots.ALL_SNAPSHOT_CONTENTS, optional=True)
        self.namespaces = caches.of(ALL_NAMESPACES, optional=True)
        self.pods_by_claim = self.pods.index(lambda pod: pod.claim_keys)
        self.by_handle = self.persistent_volumes.index(handle_of)
        self.contents_by_handle = self.contents.index(snapshot_handle_of)
        # Both by `source_key`.
        self.awaiting = self.claims.index(awaited_source)
        self.released = self.persistent_volumes.index(_released_by)
        self.moves = caches.of(ALL_VOLUME_MOVES, optional=True)
        self.moves_by_uid = self.moves.index(lambda move: [move.uid])
        self.moves_by_claim = self.moves.index(lambda move: move.claim_keys)
        self.unfinished_moves = self.moves.index(_is_unfinished)
        # Both by a move's UID.
        self.by_move = self.disk_volumes.cache.index(move_state.moves_of)
        self.tainted_by = self.nodes.index(move_state.tainted_by)
        # By the name of a source or target: the DiskVolume with the record of its switch.
        self.switching = self.disk_volumes.cache.index(move_state.switching_volumes)
        self._moved_from = self.persistent_volumes.index(move_state.moved_from)
        self._copies = self.disk_volumes.cache.index(copied_from)
        self._contents_of = self.contents.index(_taken_from)

    @property
    def lookups(self) -> StorageLookups:
        return StorageLookups(
            claim=self.claims.get,
            persistent_volume=self.persistent_volumes.get,
            disk_volume=self.disk_volumes.get,
            node=self.nodes.get,
            storage=self.storages.get,
            pods_using=self.pods_by_claim.__getitem__,
            moves_of=self.moves_by_claim.__getitem__,
            copies_of=self._copies_of,
            is_local=volume_affinity.is_local,
        )

    def _copies_of(self, name: str) -> list[DiskVolume]:
        # A snapshot's DiskVolume that was rebuilt has no source, but its content has.
        names = [name, *(x for pv in self.by_handle[name] for x in move_state.moved_from(pv))]
        handles = (x.status.snapshot_handle for each in names for x in self._contents_of[each])
        return [*self._copies[name], *filter(None, map(self.disk_volumes.get, handles))]

    @property
    def must_be_fresh(self) -> list[Cache[Any]]:
        """The caches that must show every write of the last leader before this one acts."""
        return [self.disk_volumes.cache, self.persistent_volumes, self.claims, self.moves]

    def our_class(self, name: str) -> StorageClass | None:
        found = self.classes.get(name)
        return found if found and found.provisioner == diskpool.DRIVER else None

    def why_no_attributes_classes(self) -> str | None:
        if not self.attributes_classes.installed:
            return "the cluster does not serve it as storage.k8s.io/v1, which needs Kubernetes 1.34"
        return self.attributes_classes.forbidden

    def attributes_parameters(self, name: str) -> Mapping[str, str]:
        """Return the parameters of the VolumeAttributesClass, if any, or raise BadInput."""
        if name and (why := self.why_no_attributes_classes()):
            raise io_limits.ClassMissing(f"cannot read VolumeAttributesClass {name}: {why}")
        found = self.attributes_classes.get(name)
        return io_limits.parameters_of_class(name, found) if name else {}

    def needs_volume(self, claim: PersistentVolumeClaim) -> bool:
        """Whether the PVC is unbound, and ours to provision."""
        if claim.spec.volume_name or claim.terminating or not self.our_class(claim.class_name):
            return False
        is_probe = diskpool.PROBE_ANNOTATION in claim.metadata.annotations
        return not (is_probe or volume_requests.awaits_populator(claim))

    def pending_claims(
        self, claims: Iterable[PersistentVolumeClaim], capacity: ClusterCapacity
    ) -> list[PendingClaim]:
        return [self._resolve(claim, capacity) for claim in claims if self.needs_volume(claim)]

    def claims_of(self, pod: Pod) -> list[PersistentVolumeClaim]:
        """Return the pod's PVCs that exist. An ephemeral volume's counts if the pod owns it."""
        found = {}
        for volume in pod.spec.volumes:
            claim = self.claims.get(f"{pod.metadata.namespace}/{pod.claim_name(volume)}")
            owner = claim.controller if claim else None
            if claim and (not volume.ephemeral or (owner and owner.uid == pod.uid)):
                found[claim.key] = claim
        return list(found.values())

    def users_of(self, claim_key: str) -> list[Pod]:
        return [pod for pod in self.pods_by_claim[claim_key] if pod.is_live]

    def disk_volume_of(self, claim: PersistentVolumeClaim) -> DiskVolume | None:
        """Return the DiskVolume of a PVC that is bound to one of our PVs."""
        pv = self.persistent_volumes.get(claim.spec.volume_name)
        owner = pv.spec.claim_ref if pv else None
        if not (pv and owner and owner.uid == claim.uid and claim.status.phase == "Bound"):
            return None
        return next((self.disk_volumes.get(handle) for handle in handle_of(pv)), None)

    def current_handle(self, handle: str) -> str:
        """Return the handle that a move has put in this one's place, or else this one."""
        pvs = self.by_handle[handle] or self._moved_from[handle]
        return next((each for pv in pvs for each in handle_of(pv)), handle)

    def claim_on(self, handle: str) -> PersistentVolumeClaim | None:
        owners = (pv.spec.claim_ref for pv in self.by_handle[handle])
        return next((self.claims.get(owner.key) for owner in owners if owner), None)

    def clones_awaiting(
        self, pv: PersistentVolume, capacity: ClusterCapacity
    ) -> list[PersistentVolumeClaim]:
        """Return the PVCs that wait to clone a released PV."""
        claims = (claim for key in _released_by(pv) for claim in self.awaiting[key])
        # A refused PVC has no source here. It must not keep the PV, since it may be of any size.
        return [x.claim for x in self.pending_claims(claims, capacity) if x.source in handle_of(pv)]

    def _resolve(self, claim: PersistentVolumeClaim, capacity: ClusterCapacity) -> PendingClaim:
        storage_class = self.our_class(claim.class_name)
        assert storage_class
        volume = self.disk_volumes.get(volume_requests.volume_name(claim))
        return resolve(
            claim,
            storage_class,
            volume,
            capacity,
            find_source=self._source,
            attributes_parameters=self.attributes_parameters,
            require_pool=True,
        )

    def _source(self, claim: PersistentVolumeClaim, ref: storage.DataSource) -> CopySource:
        key, named = f"{claim.metadata.namespace}/{ref.name}", f"{ref.kind} {ref.name}"
        if ref.api_group:
            return self._snapshot(key, named)
        if former := self._former_volume(key, claim):
            return self.disk_volumes.get(handle_of(former)[0]), former.spec.volume_mode
        if original := self.claims.get(key):
            return self.disk_volume_of(original), original.spec.volume_mode
        raise BadInput(f"the source, {named}, does not exist")

    def _former_volume(self, key: str, clone: PersistentVolumeClaim) -> PersistentVolume | None:
        """Return the PV of a source PVC that was deleted while the clone waited.

        A later clone never gets that PV: the namespace may have another owner by then.
        """
        present, created = self.claims.get(key), _created(clone)
        if present and _created(present) <= created:
            return None
        released = self.released[source_key(storage.CLAIMS.kind, key)]
        since = (pv for pv in released if _release_time(pv) >= created)
        return min(since, key=_release_time, default=None)

    def _snapshot(self, key: str, named: str) -> CopySource:
        snapshot = self.snapshots.get(key)
        if snapshot is None and self.snapshots.forbidden:
            raise BadInput(f"cannot read {named}: {self.snapshots.forbidden}")
        if snapshot is None:
            raise BadInput(f"the source, {named}, does not exist")
        content = self.contents.get(snapshot.status.bound_volume_snapshot_content_name)
        # Each must name the other, or anyone could restore another namespace's snapshot.
        bound = content and content.spec.volume_snapshot_ref.uid == snapshot.uid
        if not (content and bound and content.status.ready_to_use):
            raise BadInput(f"the source, {named}, is not ready to use: see `kubectl describe`")
        volume = self.disk_volumes.get(content.status.snapshot_handle)
        ours = content.spec.driver == diskpool.DRIVER and volume and volume.spec.snapshot
        any_mode = content.metadata.annotations.get(_ALLOWS_MODE_CHANGE) == "true"
        return volume if ours else None, "" if any_mode else content.spec.source_volume_mode
