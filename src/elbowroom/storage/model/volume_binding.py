"""The scheduler's filter for PVCs: whether our pools or another driver can serve them on a node."""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, cast

from elbowroom.api.diskpool import ALL_DISK_POOLS, VolumeGroup
from elbowroom.api.diskvolume import ALL_DISK_VOLUMES
from elbowroom.api.nodestorage import ALL_NODE_STORAGES, GroupReport
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube.errors import BadInput
from elbowroom.kube.objects import storage
from elbowroom.kube.objects.node import ALL_NODES, Node
from elbowroom.kube.objects.pod import ALL_PODS, Pod
from elbowroom.kube.objects.storage import PersistentVolumeClaim
from elbowroom.kube.resource import Query
from elbowroom.scheduling import volume_affinity
from elbowroom.scheduling.failures import Code, FilterFailure
from elbowroom.scheduling.framework import PendingPod, PreFilterResult, Undo, VolumeAffinity
from elbowroom.scheduling.node_info import NodeInfo
from elbowroom.storage.model import capacity_segments, node_scoring
from elbowroom.storage.model.capacity_segments import CapacitySegment, CapacitySegments
from elbowroom.storage.model.claim_resolver import OUR_QUERIES, ClaimResolver
from elbowroom.storage.model.cluster_capacity import ClusterCapacity
from elbowroom.storage.model.pod_claims import PodVolumeClaim, VolumeChoice
from elbowroom.storage.model.pools import Pool, empty_report, pool_of

QUERIES: tuple[Query[Any], ...] = (storage.ALL_CLAIMS, *capacity_segments.QUERIES, *OUR_QUERIES)

_LVM_METADATA = 2**20
# By PVC: a segment, and the bytes taken from it.
_Allocations = dict[str, tuple[CapacitySegment, int]]
# By PVC: the existing PV that it gets.
_Matches = dict[str, storage.PersistentVolume]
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
        self.segments = CapacitySegments(snapshot)
        self.resolver = ClaimResolver(snapshot, self.capacity, self.segments)
        self.claims, self._static = self.resolver.claims, self.resolver.static
        self._storages = {each.name: each for each in snapshot[ALL_NODE_STORAGES]}
        pods = (pod for pod in snapshot[ALL_PODS] if pod.spec.volumes)
        self._claimants = Counter(key for pod in pods for key in pod.claim_keys)
        drivers = snapshot[storage.ALL_DRIVERS]
        self._not_attaching = {each.name for each in drivers if not each.spec.attach_required}
        # By PVC: the nodes of the pods that use it.
        self._users: dict[str, Counter[str]] = defaultdict(Counter)
        self._allocated: _Allocations = {}

    def pre_filter(self, pod: Pod, planned: Mapping[str, PersistentVolumeClaim]) -> PreFilterResult:
        keys = pod.claim_keys
        claims = tuple(self.resolver.resolve(pod, x, planned.get(x)) for x in keys)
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
        return self._filter_claims(claims, node.node) if claims else ()

    def capacity_failures(self, pending: PendingPod, node: NodeInfo) -> Iterable[FilterFailure]:
        claims = claims_of(pending)
        return self._filter_space(claims, node.node) if claims else ()

    def reserve(self, pending: PendingPod, node: NodeInfo) -> None:
        matches, claims = self._match(claims_of(pending), node.node)
        for key, volume in matches.items():
            self._static.take(key, volume)
        if requests := [each.request for each in claims if each.request]:
            self.capacity.hold(node.name, requests)
        for key, segment, size in self._allocate(claims, node.node):
            segment.free -= size
            self._allocated[key] = segment, size

    def unreserve(self, pending: PendingPod, node: NodeInfo) -> None:
        """Release the space and the PVs of the PVCs that no other pod uses."""
        for each in (x for x in claims_of(pending) if not self._users[x.claim.key]):
            self.capacity.release([each.request.volume] if each.request else [])
            if each.choice:
                self._static.release(each.claim.key)
            if allocated := self._allocated.pop(each.claim.key, None):
                allocated[0].free += allocated[1]

    def _set_node(self, name: str, node: Node | None, reports: Sequence[GroupReport]) -> None:
        self.capacity.set_node(name, node)
        self.capacity.set_reports(name, reports)

    def _match(
        self, claims: Sequence[PodVolumeClaim], node: Node
    ) -> tuple[_Matches, Sequence[PodVolumeClaim]]:
        """Give existing PVs to the PVCs, the smallest PVC first. Also return the other PVCs."""
        matches: _Matches = {}
        for each in sorted((x for x in claims if x.choice), key=lambda x: x.claim.requested):
            claim, volume = each.claim, self._static.taken_by(each.claim)
            is_provisioned = not each.static_only and self._users.get(claim.key)
            if not volume and not is_provisioned:
                where = node if each.choice is VolumeChoice.OnTheNode else None
                volume = self._static.best(claim, where, [x.name for x in matches.values()])
            if volume:
                matches[claim.key] = volume
        return matches, [x for x in claims if x.claim.key not in matches] if matches else claims

    def _filter_claims(
        self, claims: Sequence[PodVolumeClaim], node: Node
    ) -> Iterator[FilterFailure]:
        matches, _ = self._match(claims, node)
        for each in claims:
            claim, labels = each.claim, node.metadata.labels
            if volume := matches.get(claim.key):
                where = volume_affinity.required(volume)
                if where and not where.matches(node.name, labels):
                    yield FilterFailure(Code.VolumeNodeConflict, {"claim": claim.name})
            elif each.volume and not volume_affinity.in_zone(each.volume, labels):
                yield FilterFailure(Code.VolumeNodeConflict, {"claim": claim.name})
            elif each.storage_class and not each.static_only:
                if not each.storage_class.allows(labels):
                    yield FilterFailure(Code.TopologyNotAllowed, {"class": claim.class_name})
                if each.request and each.request.pool not in self.capacity.node_pools(node.name):
                    yield FilterFailure(Code.NoDiskInPool, {"pool": each.request.pool})
            users, modes = self._users.get(claim.key), set(claim.spec.access_modes)
            if users and "ReadWriteOncePod" in modes:
                yield FilterFailure(Code.ClaimUsedByPod, {"claim": claim.name})
            elif (
                users
                and modes
                and not modes & _SHARED_MODES
                and node.name not in users
                and self._is_attached(volume or each.volume)
            ):
                yield FilterFailure(Code.ClaimUsedOnNode, {"claim": claim.name})

    def _is_attached(self, volume: storage.PersistentVolume | None) -> bool:
        """Only attaching holds a ReadWriteOnce volume to one node. The scheduler does not."""
        if volume is None:
            return True
        if volume.spec.csi:
            return volume.spec.csi.driver not in self._not_attaching
        return not (volume.spec.nfs or volume.spec.host_path)

    def _filter_space(
        self, claims: Sequence[PodVolumeClaim], node: Node
    ) -> Iterator[FilterFailure]:
        _, claims = self._match(claims, node)
        requests = [each.request for each in claims if each.request]
        if requests and not self.capacity.fits(node.name, requests):
            needed, volumes = sum(x.size for x in requests), node_scoring.describe(requests)
            yield FilterFailure(Code.InsufficientPoolSpace, {"needed": needed, "volumes": volumes})
        served = {key for key, _, _ in self._allocate(claims, node)}
        for each in claims:
            key = each.claim.key
            if each.static_only or (each.size and key not in served and key not in self._allocated):
                code = Code.NoMatchingVolume if each.static_only else Code.InsufficientStorage
                details = {"claim": each.claim.name, "class": each.claim.class_name}
                yield FilterFailure(code, {"needed": each.size, **details})

    def _allocate(
        self, claims: Sequence[PodVolumeClaim], node: Node
    ) -> list[tuple[str, CapacitySegment, int]]:
        """Return the key, segment and size of each PVC that finds a segment, the largest first."""
        allocated: list[tuple[str, CapacitySegment, int]] = []
        new = (
            x for x in claims if x.size and not x.static_only and x.claim.key not in self._allocated
        )
        for each in sorted(new, key=lambda each: -each.size):
            for segment in (
                self.segments.segments(each.storage_class, node) if each.storage_class else ()
            ):
                spent = sum(size for _, other, size in allocated if other is segment)
                if segment.fits(each.size, spent):
                    allocated.append((each.claim.key, segment, each.size))
                    break
        return allocated
