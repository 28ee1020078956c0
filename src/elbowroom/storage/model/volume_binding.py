"""The scheduler's filter for PVCs: whether our pools or another driver can serve them on a node."""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, cast

import msgspec

from elbowroom.api.diskpool import ALL_DISK_POOLS, DRIVER, VolumeGroup
from elbowroom.api.diskvolume import ALL_DISK_VOLUMES
from elbowroom.api.nodestorage import ALL_NODE_STORAGES, GroupReport
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube.errors import BadInput
from elbowroom.kube.meta import ObjectMeta
from elbowroom.kube.objects import storage
from elbowroom.kube.objects.node import ALL_NODES, Node
from elbowroom.kube.objects.pod import ALL_PODS, Pod
from elbowroom.kube.objects.storage import DataSource, PersistentVolumeClaim, StorageClass
from elbowroom.kube.resource import Query
from elbowroom.scheduling import volume_affinity
from elbowroom.scheduling.failures import Code, FilterFailure
from elbowroom.scheduling.framework import PendingPod, PreFilterResult, Undo, VolumeAffinity
from elbowroom.scheduling.node_info import NodeInfo
from elbowroom.storage.model import capacity_segments, node_scoring, pending_claims, volume_requests
from elbowroom.storage.model.capacity_segments import CapacitySegment, CapacitySegments
from elbowroom.storage.model.cluster_capacity import ClusterCapacity
from elbowroom.storage.model.pending_claims import CopySource
from elbowroom.storage.model.persistent_volume import handle_of
from elbowroom.storage.model.pod_claims import PodVolumeClaim
from elbowroom.storage.model.pools import Pool, empty_report, pool_of

_OURS: tuple[Query[Any], ...] = (ALL_DISK_POOLS, ALL_NODE_STORAGES, ALL_DISK_VOLUMES)
QUERIES: tuple[Query[Any], ...] = (storage.ALL_CLAIMS, *capacity_segments.QUERIES, *_OURS)

_LVM_METADATA = 2**20
# By PVC: a segment, and the bytes taken from it.
_Allocations = dict[str, tuple[CapacitySegment, int]]
_SHARED_MODES = {"ReadWriteMany", "ReadOnlyMany"}


def cluster_capacity_of(snapshot: Snapshot) -> ClusterCapacity:
    capacity = ClusterCapacity()
    for source in snapshot[ALL_DISK_POOLS]:
        pool = pool_of(source)
        if pool.problem and snapshot.is_preview(source):
            raise BadInput(f"DiskPool {pool.name}: {pool.problem}")
        capacity.set_pool(pool.name, pool)
    for volume in snapshot[ALL_DISK_VOLUMES]:
        capacity.set_volume(None, volume)
    for node in snapshot[ALL_NODES]:
        capacity.set_node(node.name, node)
    for each in snapshot[ALL_NODE_STORAGES]:
        if any(group.extent_size < 1 for group in each.status.volume_groups):
            raise BadInput(f"NodeStorage {each.name}: extentSize must be at least 1")
        capacity.set_reports(each.name, each.status.volume_groups)
    return capacity


def claims_of(pending: PendingPod) -> tuple[PodVolumeClaim, ...]:
    """Return the pod's PVCs, as `VolumeBinding.pre_filter` resolved them."""
    return cast("tuple[PodVolumeClaim, ...]", pending.state[VolumeBinding])


class VolumeBinding:
    """The scheduler's FilterPlugin for PVCs."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.capacity = cluster_capacity_of(snapshot)
        self.claims = {each.key: each for each in snapshot[storage.ALL_CLAIMS]}
        self._snapshot = snapshot
        self._segments = CapacitySegments(snapshot)
        self._classes = {each.name: each for each in snapshot[storage.ALL_STORAGE_CLASSES]}
        self._pvs = {each.name: each for each in snapshot[storage.ALL_PERSISTENT_VOLUMES]}
        self._storages = {each.name: each for each in snapshot[ALL_NODE_STORAGES]}
        pods = (pod for pod in snapshot[ALL_PODS] if pod.spec.volumes)
        self._claimants = Counter(key for pod in pods for key in pod.claim_keys)
        self._disk_volumes = {each.name: each for each in snapshot[ALL_DISK_VOLUMES]}
        self._capacity_known = not any(each in snapshot.unknown for each in _OURS) and (
            snapshot.live or bool(snapshot[ALL_NODE_STORAGES] or snapshot[ALL_DISK_POOLS])
        )
        # By PVC: the nodes of the pods that use it.
        self._users: dict[str, Counter[str]] = defaultdict(Counter)
        self._allocated: _Allocations = {}

    def pre_filter(self, pod: Pod, planned: Mapping[str, PersistentVolumeClaim]) -> PreFilterResult:
        keys = pod.claim_keys
        claims = tuple(self._resolve(x, planned.get(x) or self.claims.get(x)) for x in keys)
        shared = [key for key in keys if self._claimants[key] > 1]
        return PreFilterResult(
            claims,
            ([x.equivalence_key for x in claims], shared),
            next((each.cause for each in claims if each.cause), None),
            tuple(VolumeAffinity(x.claim.name, x.node_affinity) for x in claims if x.node_affinity),
        )

    def add_empty_disks(self, node: Node, disks: Mapping[str, int]) -> None:
        """Give a node that has reported no disk yet an empty one for each of these pools."""
        reports = []
        for name, size in disks.items():
            if name not in self.capacity.pools:
                self.capacity.set_pool(name, Pool(name, (VolumeGroup(name),)))
            pool = self.capacity.pools[name]
            if group := pool.group_for(node.metadata.labels):
                reports.append(empty_report(pool, group, size))
        self._set_node(node.name, node, reports)

    def disks_of(self, node: Node) -> dict[str, int]:
        """Return, by pool, the size of one disk that gives a new node this node's total space."""
        report = self._storages.get(node.name)
        sizes = {each.name: each.size for each in report.status.volume_groups} if report else {}
        pools = self.capacity.node_pools(node.name).items()
        return {name: sizes[x.group] + _LVM_METADATA for name, x in pools if x.group in sizes}

    def remove_node(self, node: Node) -> Undo:
        reports = self.capacity.reports(node.name)
        self._set_node(node.name, None, ())
        return functools.partial(self._set_node, node.name, node, reports)

    def count_pod(self, pod: Pod, node: NodeInfo, step: int) -> None:
        for key in pod.claim_keys if pod.spec.volumes else ():
            self._users[key] += Counter({node.name: step})

    def constraint_failures(self, pending: PendingPod, node: NodeInfo) -> Iterable[FilterFailure]:
        claims = claims_of(pending)
        return (x for each in claims for x in self._filter_claim(each, node.node)) if claims else ()

    def capacity_failures(self, pending: PendingPod, node: NodeInfo) -> Iterable[FilterFailure]:
        claims = claims_of(pending)
        return self._filter_space(claims, node.node) if claims else ()

    def _filter_space(
        self, claims: Sequence[PodVolumeClaim], node: Node
    ) -> Iterator[FilterFailure]:
        requests = [each.request for each in claims if each.request]
        if requests and not self.capacity.fits(node.name, requests):
            needed, volumes = sum(x.size for x in requests), node_scoring.describe(requests)
            yield FilterFailure(Code.InsufficientPoolSpace, {"needed": needed, "volumes": volumes})
        allocated = self._allocate(claims, node)
        for each in claims:
            key = each.claim.key
            if each.size and key not in allocated and key not in self._allocated:
                details = {"claim": each.claim.name, "class": each.claim.class_name}
                yield FilterFailure(Code.InsufficientStorage, {"needed": each.size, **details})

    def reserve(self, pending: PendingPod, node: NodeInfo) -> None:
        claims = claims_of(pending)
        if requests := [each.request for each in claims if each.request]:
            self.capacity.hold(node.name, requests)
        for key, (segment, cost) in self._allocate(claims, node.node).items():
            segment.free -= cost
            self._allocated[key] = segment, cost

    def unreserve(self, pending: PendingPod, node: NodeInfo) -> None:
        """Release the space of the PVCs that no other pod uses."""
        for each in (x for x in claims_of(pending) if not self._users[x.claim.key]):
            self.capacity.release([each.request.volume] if each.request else [])
            if allocated := self._allocated.pop(each.claim.key, None):
                allocated[0].free += allocated[1]

    def _set_node(self, name: str, node: Node | None, reports: Sequence[GroupReport]) -> None:
        self.capacity.set_node(name, node)
        self.capacity.set_reports(name, reports)

    def _filter_claim(self, each: PodVolumeClaim, node: Node) -> Iterator[FilterFailure]:
        claim, labels = each.claim, node.metadata.labels
        if each.storage_class and not each.storage_class.allows(labels):
            yield FilterFailure(Code.TopologyNotAllowed, {"class": each.storage_class.name})
        if each.request and each.request.pool not in self.capacity.node_pools(node.name):
            yield FilterFailure(Code.NoDiskInPool, {"pool": each.request.pool})
        users, modes = self._users.get(claim.key), set(claim.spec.access_modes)
        if users and "ReadWriteOncePod" in modes:
            yield FilterFailure(Code.ClaimUsedByPod, {"claim": claim.name})
        elif users and modes and not modes & _SHARED_MODES and node.name not in users:
            yield FilterFailure(Code.ClaimUsedOnNode, {"claim": claim.name})

    def _allocate(self, claims: Sequence[PodVolumeClaim], node: Node) -> _Allocations:
        """Return a segment and its cost for each PVC that finds one, the largest PVC first."""
        allocated: _Allocations = {}
        for each in sorted(claims, key=lambda each: -each.size):
            if each.size and each.storage_class and each.claim.key not in self._allocated:
                for segment in self._segments.segments(each.storage_class, node):
                    spent = sum(cost for other, cost in allocated.values() if other is segment)
                    cost = segment.cost(each.size, spent)
                    if cost and segment.serves(each.claim) and segment.reserved == each.reserved:
                        allocated[each.claim.key] = segment, cost
                        break
        return allocated

    def _resolve(self, key: str, claim: PersistentVolumeClaim | None) -> PodVolumeClaim:
        if claim is None:
            blank = PersistentVolumeClaim(ObjectMeta(key.partition("/")[2], key.partition("/")[0]))
            details = {"namespace": blank.metadata.namespace}
            return self._absent(blank, storage.ALL_CLAIMS, Code.ClaimNotFound, details)
        if name := claim.spec.volume_name:
            if name not in self._pvs:
                query = storage.ALL_PERSISTENT_VOLUMES
                return self._absent(claim, query, Code.VolumeNotFound, {"volume": name})
            pv = self._pvs[name]
            return PodVolumeClaim(claim, node_affinity=volume_affinity.required(pv), volume=pv)
        if claim.named_class is None:
            claim = self._with_default_class(claim)
        if not claim.class_name:
            classless = f"claim {claim.name} has no class, so it needs a ready volume"
            return PodVolumeClaim(claim, assumption=classless)
        if claim.class_name not in self._classes:
            details = {"class": claim.class_name}
            return self._absent(claim, storage.ALL_STORAGE_CLASSES, Code.ClassNotFound, details)
        storage_class = self._classes[claim.class_name]
        if storage_class.provisioner == DRIVER and self._capacity_known:
            return self._resolve_ours(claim, storage_class)
        if claim.selected_node:
            return PodVolumeClaim(claim, node_affinity=claim.selected_node)
        if not self._segments.knows(storage_class):
            unknown = f"the free space of StorageClass {storage_class.name} is not published"
            return PodVolumeClaim(claim, storage_class, assumption=unknown)
        assumption = f"claim {claim.name} has a selector" if claim.spec.selector else None
        reserved = self._segments.is_reserved_for(claim)
        size = claim.requested
        return PodVolumeClaim(claim, storage_class, None, size, reserved, assumption=assumption)

    def _resolve_ours(
        self, claim: PersistentVolumeClaim, storage_class: StorageClass
    ) -> PodVolumeClaim:
        volume = self._disk_volumes.get(volume_requests.volume_name(claim))
        if volume and volume.intended_node:
            return PodVolumeClaim(claim, node_affinity=volume.intended_node)
        pending = pending_claims.resolve(
            claim, storage_class, None, self.capacity, find_source=self._source, require_pool=False
        )
        if pending.problem:
            details = {"claim": claim.name, "problem": pending.problem}
            return PodVolumeClaim(claim, cause=FilterFailure(Code.ClaimInvalid, details))
        request, ref = pending.request, claim.spec.data_source_ref
        if ref is None or volume_requests.awaits_populator(claim):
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

    def _source_pv(
        self, claim: PersistentVolumeClaim, ref: DataSource
    ) -> storage.PersistentVolume | None:
        """Return the PV of a clone's source. None for a restore: VolumeSnapshots are not read."""
        source = self.claims.get(f"{claim.metadata.namespace}/{ref.name}")
        return self._pvs.get(source.spec.volume_name) if source and not ref.api_group else None

    def _source(self, claim: PersistentVolumeClaim, ref: DataSource) -> CopySource | None:
        if (pv := self._source_pv(claim, ref)) is None:
            return None
        volume = next(map(self._disk_volumes.get, handle_of(pv)), None)
        return (volume, pv.spec.volume_mode) if volume or not handle_of(pv) else None

    def _with_default_class(self, claim: PersistentVolumeClaim) -> PersistentVolumeClaim:
        classes = self._classes.values()
        marked = (x for x in classes if x.metadata.annotations.get(storage.DEFAULT_CLASS) == "true")
        newest = max(marked, key=lambda each: str(each.metadata.creation_timestamp), default=None)
        spec = msgspec.structs.replace(claim.spec, storage_class_name=newest and newest.name)
        return msgspec.structs.replace(claim, spec=spec)

    def _absent(
        self, claim: PersistentVolumeClaim, query: Query[Any], code: Code, details: dict[str, str]
    ) -> PodVolumeClaim:
        cause = FilterFailure(code, {"claim": claim.name, **details})
        what = cause.reason.removesuffix(" does not exist")
        if why := self._snapshot.unknown.get(query):
            return PodVolumeClaim(claim, assumption=f"{what} cannot be read: {why}")
        if not self._snapshot.live and not self._snapshot[query]:
            return PodVolumeClaim(claim, assumption=f"{what} is not in the file")
        return PodVolumeClaim(claim, cause=cause)
