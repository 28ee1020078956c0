"""Works out what a pending pod's PVC needs, whichever node the pod goes to."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import msgspec

from elbowroom.api.diskpool import ALL_DISK_POOLS, DRIVER
from elbowroom.api.diskvolume import ALL_DISK_VOLUMES
from elbowroom.api.nodestorage import ALL_NODE_STORAGES
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube.meta import Object, ObjectMeta
from elbowroom.kube.objects import storage
from elbowroom.kube.objects.pod import Pod
from elbowroom.kube.objects.storage import (
    DataSource,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
)
from elbowroom.kube.resource import Query
from elbowroom.scheduling import volume_affinity
from elbowroom.scheduling.failures import Code, FilterFailure
from elbowroom.storage.model import (
    io_limits,
    network_storage,
    pending_claims,
    static_volumes,
    volume_requests,
)
from elbowroom.storage.model.capacity_segments import CapacitySegments
from elbowroom.storage.model.cluster_capacity import ClusterCapacity
from elbowroom.storage.model.pending_claims import CopySource
from elbowroom.storage.model.persistent_volume import handle_of
from elbowroom.storage.model.pod_claims import PodVolumeClaim, VolumeChoice
from elbowroom.storage.model.static_volumes import StaticVolumes

OUR_QUERIES: tuple[Query[Any], ...] = (ALL_DISK_POOLS, ALL_NODE_STORAGES, ALL_DISK_VOLUMES)


class ClaimResolver:
    def __init__(
        self, snapshot: Snapshot, capacity: ClusterCapacity, segments: CapacitySegments
    ) -> None:
        self.claims = {each.key: each for each in snapshot[storage.ALL_CLAIMS]}
        self.classes = {each.name: each for each in snapshot[storage.ALL_STORAGE_CLASSES]}
        self.volumes = {each.name: each for each in snapshot[storage.ALL_PERSISTENT_VOLUMES]}
        self._attributes_classes = {x.name: x for x in snapshot[storage.ALL_ATTRIBUTES_CLASSES]}
        self._snapshot, self._capacity, self._segments = snapshot, capacity, segments
        self._disk_volumes = {each.name: each for each in snapshot[ALL_DISK_VOLUMES]}
        specs = (each.spec for each in snapshot[ALL_DISK_VOLUMES])
        self._moving = {x.claim.uid for x in specs if x.transfer and x.claim and x.claim.uid}
        self._capacity_known = not any(each in snapshot.unknown for each in OUR_QUERIES) and (
            snapshot.live or bool(snapshot[ALL_NODE_STORAGES] or snapshot[ALL_DISK_POOLS])
        )
        defaults = sorted((x for x in self.classes.values() if x.is_default), key=lambda x: x.name)
        self._default_class = max(defaults, key=_creation_order, default=None)
        self.static = StaticVolumes(self.volumes.values(), set(self._named_volumes()))
        # By PVC: the PV that the PV controller gives it, whether or not a pod uses it.
        self._binding: dict[str, PersistentVolume] = {}
        unbound = (x for x in self.claims.values() if not (x.spec.volume_name or x.terminating))
        for claim in sorted(unbound, key=_creation_order):
            self._bind_at_once(claim)

    def resolve(self, pod: Pod, key: str, planned: PersistentVolumeClaim | None) -> PodVolumeClaim:
        """Resolve the pod's PVC with this key. `planned` is the PVC, if it is yet to be made."""
        claim = planned or self.claims.get(key)
        if claim is None:
            namespace, _, name = key.partition("/")
            blank = PersistentVolumeClaim(ObjectMeta(name, namespace))
            cause = _cause(Code.ClaimNotFound, blank, {"namespace": namespace})
            return self._absent(blank, storage.ALL_CLAIMS, f"claim {key}", cause)
        if claim.terminating:
            return PodVolumeClaim(claim, cause=_cause(Code.ClaimTerminating, claim))
        if not planned and _belongs_to_another(claim, pod):
            return PodVolumeClaim(claim, cause=_cause(Code.ClaimNotOwned, claim))
        if claim.spec.volume_name:
            return self._resolve_named(claim)
        if volume := self.static.reserved_for(claim) or (
            None if planned else self._binding.get(key)
        ):
            return _with_volume(claim, volume)
        return self._resolve_unbound(self.with_default_class(claim), is_planned=bool(planned))

    def volume_of(self, claim: PersistentVolumeClaim) -> PersistentVolume | None:
        """Return the PV that the PVC has, or gets without waiting for a pod."""
        if claim.spec.volume_name:
            return self.volumes.get(claim.spec.volume_name)
        return self.static.reserved_for(claim) or self._binding.get(claim.key)

    def with_default_class(self, claim: PersistentVolumeClaim) -> PersistentVolumeClaim:
        if claim.named_class is not None or self._default_class is None:
            return claim
        spec = msgspec.structs.replace(claim.spec, storage_class_name=self._default_class.name)
        return msgspec.structs.replace(claim, spec=spec)

    def _as_stored(self, claim: PersistentVolumeClaim) -> PersistentVolumeClaim:
        """Admission gives a new PVC the default class. An older one gets it if no PV matches."""
        return claim if claim.metadata.resource_version else self.with_default_class(claim)

    def _named_volumes(self) -> Iterator[str]:
        for claim in self.claims.values():
            if (volume := self.volumes.get(claim.spec.volume_name)) and not self._refusal(
                volume, claim
            ):
                yield volume.name

    def _refusal(self, volume: PersistentVolume, claim: PersistentVolumeClaim) -> str | None:
        # Every real PV has a capacity. One that a file has cut short cannot be compared.
        if claim.status.phase == "Bound" or not volume.spec.capacity:
            return None
        return static_volumes.refusal(volume, self._as_stored(claim))

    def _bind_at_once(self, claim: PersistentVolumeClaim) -> None:
        for each in (
            ()
            if self.static.reserved_for(claim)
            else (self._as_stored(claim), self.with_default_class(claim))
        ):
            if self._binds_at_once(each) and (volume := self.static.best(each, None)):
                self.static.take(claim.key, volume)
                self._binding[claim.key] = volume
                return

    def _binds_at_once(self, claim: PersistentVolumeClaim) -> bool:
        """A class that does not exist binds immediately. One that is not known may not."""
        if storage_class := self.classes.get(claim.class_name):
            return not storage_class.waits_for_pod
        return not claim.class_name or self._snapshot.is_complete(storage.ALL_STORAGE_CLASSES)

    def _resolve_named(self, claim: PersistentVolumeClaim) -> PodVolumeClaim:
        name = claim.spec.volume_name
        if (volume := self.volumes.get(name)) is None:
            # A move deletes the PV, and creates it again for the target node.
            code = Code.VolumeMoving if claim.uid in self._moving else Code.VolumeNotFound
            cause = _cause(code, claim, {"volume": name})
            return self._absent(claim, storage.ALL_PERSISTENT_VOLUMES, f"volume {name}", cause)
        if problem := self._refusal(volume, claim):
            details = {"volume": name, "problem": problem}
            return PodVolumeClaim(claim, cause=_cause(Code.VolumeMismatch, claim, details))
        return _with_volume(claim, volume)

    def _resolve_unbound(self, claim: PersistentVolumeClaim, *, is_planned: bool) -> PodVolumeClaim:
        """Add the choice of an existing PV, which comes before the provisioning of a new one."""
        storage_class, at_once = self.classes.get(claim.class_name), self._binds_at_once(claim)
        volumes = self.static.of_class(claim.class_name)
        # An existing PVC that binds at once has had its turn.
        may_match = (
            (is_planned or not at_once)
            and not claim.selected_node
            and any(not static_volumes.mismatch(each, claim) for each in volumes)
        )
        choice = (
            (VolumeChoice.Anywhere if at_once else VolumeChoice.OnTheNode) if may_match else None
        )
        # No provisioner takes a PVC with a selector.
        if storage_class and storage_class.provisions and not claim.spec.selector:
            provisioned = self._resolve_provisioned(claim, storage_class)
            if not (provisioned.cause and choice):
                return replace(provisioned, choice=choice)
        if choice:
            return PodVolumeClaim(
                claim, storage_class, size=claim.requested, choice=choice, static_only=True
            )
        return self._unmatched(claim, storage_class)

    def _unmatched(
        self, claim: PersistentVolumeClaim, storage_class: StorageClass | None
    ) -> PodVolumeClaim:
        """Resolve a PVC that gets no new volume, and that no existing PV is left for."""
        classes, volumes = storage.ALL_STORAGE_CLASSES, storage.ALL_PERSISTENT_VOLUMES
        name, others = claim.class_name, self.static.of_class(claim.class_name)
        if why := self._snapshot.unknown.get(volumes):
            unread = f"the PVs for claim {claim.name} cannot be read: {why}"
            return PodVolumeClaim(claim, storage_class, assumption=unread)
        if not name:
            no_default = claim.named_class == "" or self._snapshot.is_complete(classes)
            if no_default and self._snapshot.is_complete(volumes):
                return PodVolumeClaim(claim, cause=_cause(Code.ClaimHasNoClass, claim))
            classless = f"claim {claim.name} has no class, so it needs a ready volume"
            return PodVolumeClaim(claim, assumption=classless)
        if not storage_class and not (others and self._snapshot.is_complete(classes)):
            cause = _cause(Code.ClassNotFound, claim, {"class": name})
            return self._absent(claim, classes, f"StorageClass {name}", cause)
        large = (each for each in others if each.capacity >= claim.requested)
        nearest = next(large, None) or max(others, key=lambda each: each.capacity, default=None)
        if nearest and (why := static_volumes.mismatch(nearest, claim)):
            problem = f"volume {nearest.name} {why}"
        elif storage_class and storage_class.provisions and not nearest:
            problem = "no volume is provisioned for a claim with a selector"
        else:
            problem = "none is Available"
        # If the class only lacks space, each node says so.
        lacks_space = not nearest or nearest.capacity < claim.requested
        if (
            lacks_space
            and storage_class
            and storage_class.waits_for_pod
            and not storage_class.provisions
        ):
            return PodVolumeClaim(claim, storage_class, size=claim.requested, static_only=True)
        cause = _cause(Code.ClaimUnbound, claim, {"class": name, "problem": problem})
        return PodVolumeClaim(claim, storage_class, cause=cause)

    def _resolve_provisioned(
        self, claim: PersistentVolumeClaim, storage_class: StorageClass
    ) -> PodVolumeClaim:
        if storage_class.provisioner == DRIVER and self._capacity_known:
            return self._resolve_ours(claim, storage_class)
        if claim.selected_node:
            return PodVolumeClaim(claim, node_affinity=claim.selected_node)
        if not self._segments.knows(storage_class):
            if network_storage.provisions(storage_class):
                return PodVolumeClaim(claim, storage_class)
            unknown = f"the free space of StorageClass {storage_class.name} is not published"
            return PodVolumeClaim(claim, storage_class, assumption=unknown)
        return PodVolumeClaim(claim, storage_class, size=claim.requested)

    def _resolve_ours(
        self, claim: PersistentVolumeClaim, storage_class: StorageClass
    ) -> PodVolumeClaim:
        volume = self._disk_volumes.get(volume_requests.volume_name(claim))
        if volume and volume.intended_node:
            return PodVolumeClaim(claim, node_affinity=volume.intended_node)
        pending = pending_claims.resolve(
            claim,
            storage_class,
            None,
            self._capacity,
            find_source=self._source,
            attributes_parameters=self._attributes_parameters,
            require_pool=False,
        )
        if pending.problem:
            details = {"claim": claim.name, "problem": pending.problem}
            return PodVolumeClaim(claim, cause=FilterFailure(Code.ClaimInvalid, details))
        request, ref = pending.request, claim.spec.data_source_ref
        if ref is None or volume_requests.awaits_populator(claim):
            name = claim.spec.volume_attributes_class_name
            if name and name not in self._attributes_classes:
                assumption = f"VolumeAttributesClass {name} could not be read, and must be valid"
                return PodVolumeClaim(claim, storage_class, request, assumption=assumption)
            return PodVolumeClaim(claim, storage_class, request)
        # A file may hold the source's PV without its DiskVolume.
        if pv := self._source_pv(claim, ref):
            return PodVolumeClaim(
                claim, storage_class, request, node_affinity=volume_affinity.required(pv)
            )
        assumption = f"claim {claim.name} must go to the node of {ref.kind} {ref.name}"
        node = claim.selected_node or None
        return PodVolumeClaim(
            claim, storage_class, request, node_affinity=node, assumption=assumption
        )

    def _attributes_parameters(self, name: str) -> Mapping[str, str]:
        found = self._attributes_classes.get(name)
        if not name or not (found or self._snapshot.is_complete(storage.ALL_ATTRIBUTES_CLASSES)):
            return {}
        return io_limits.parameters_of_class(name, found)

    def _source_pv(
        self, claim: PersistentVolumeClaim, ref: DataSource
    ) -> storage.PersistentVolume | None:
        """Return the PV of a clone's source. None for a restore: VolumeSnapshots are not read."""
        source = self.claims.get(f"{claim.metadata.namespace}/{ref.name}")
        return self.volumes.get(source.spec.volume_name) if source and not ref.api_group else None

    def _source(self, claim: PersistentVolumeClaim, ref: DataSource) -> CopySource | None:
        if (pv := self._source_pv(claim, ref)) is None:
            return None
        volume = next(map(self._disk_volumes.get, handle_of(pv)), None)
        return (volume, pv.spec.volume_mode) if volume or not handle_of(pv) else None

    def _absent(
        self, claim: PersistentVolumeClaim, query: Query[Any], what: str, cause: FilterFailure
    ) -> PodVolumeClaim:
        if why := self._snapshot.unknown.get(query):
            return PodVolumeClaim(claim, assumption=f"{what} cannot be read: {why}")
        if not self._snapshot.is_complete(query):
            return PodVolumeClaim(claim, assumption=f"{what} is not in the file")
        return PodVolumeClaim(claim, cause=cause)


def _cause(
    code: Code, claim: PersistentVolumeClaim, details: Mapping[str, str] | None = None
) -> FilterFailure:
    return FilterFailure(code, {"claim": claim.name, **(details or {})})


def _with_volume(claim: PersistentVolumeClaim, volume: PersistentVolume) -> PodVolumeClaim:
    return PodVolumeClaim(claim, node_affinity=volume_affinity.required(volume), volume=volume)


def _belongs_to_another(claim: PersistentVolumeClaim, pod: Pod) -> bool:
    """Whether the PVC has the name of one of the pod's ephemeral volumes, but another owner."""
    ephemeral = any(x.ephemeral and pod.claim_name(x) == claim.name for x in pod.spec.volumes)
    owner = claim.controller
    return ephemeral and bool(claim.uid) and (owner is None or owner.uid != pod.uid)


def _creation_order(item: Object) -> float:
    """An object that is yet to be created comes last."""
    created = item.metadata.creation_timestamp
    return created.timestamp() if created else math.inf
