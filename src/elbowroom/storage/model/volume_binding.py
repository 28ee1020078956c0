"""Whether a pod's claims can be served on a node, by our ledger or by another driver."""

import functools
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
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
from elbowroom.kube.objects.storage import DEFAULT_CLASS, PersistentVolumeClaim, StorageClass
from elbowroom.kube.resource import Query
from elbowroom.kube.selectors import NodeSelector
from elbowroom.scheduling import volume_affinity
from elbowroom.scheduling.failures import Code, FilterFailure
from elbowroom.scheduling.framework import PendingPod, PreFilterResult, Undo
from elbowroom.scheduling.node_info import NodeInfo
from elbowroom.storage.model import capacity_segments, node_scoring, volume_requests
from elbowroom.storage.model.capacity_segments import CapacitySegment, CapacitySegments
from elbowroom.storage.model.cluster_capacity import ClusterCapacity
from elbowroom.storage.model.pools import Pool, empty_report, pool_of
from elbowroom.storage.model.volume_requests import VolumeRequest

_OURS: tuple[Query[Any], ...] = (ALL_DISK_POOLS, ALL_NODE_STORAGES, ALL_DISK_VOLUMES)
QUERIES: tuple[Query[Any], ...] = (storage.ALL_CLAIMS, *capacity_segments.QUERIES, *_OURS)

_LVM_METADATA = 2**20
_SHARED_MODES = {"ReadWriteMany", "ReadOnlyMany"}


@dataclass(frozen=True)
class PodVolumeClaim:
    """One claim of a pod that has no node yet. With only `claim` set, it fits anywhere."""

    claim: PersistentVolumeClaim
    storage_class: StorageClass | None = None
    # From our ledger.
    need: VolumeRequest | None = None
    # From another driver's stores.
    size: int = 0
    # A ready-made volume waits for this very claim.
    reserved: bool = False
    # Where its volume is, or must be made.
    pin: NodeSelector | str | None = None
    # Why it is served nowhere.
    problem: str | None = None
    # Why it is only assumed to fit.
    assumption: str | None = None

    @property
    def equivalence_key(self) -> object:
        """Equal for the wants that the same nodes can serve."""
        spec = self.claim.spec
        asked = self.claim.class_name, spec.resources, spec.volume_mode, spec.access_modes
        return (
            asked,
            self.reserved and self.claim.key,
            self.pin,
            self.problem,
            self.assumption,
            bool(self.need or self.size),
        )


def cluster_capacity_of(snapshot: Snapshot) -> ClusterCapacity:
    ledger = ClusterCapacity()
    for source in snapshot[ALL_DISK_POOLS]:
        pool = pool_of(source)
        if pool.problem and snapshot.is_preview(source):
            raise BadInput(f"DiskPool {pool.name}: {pool.problem}")
        ledger.set_pool(pool.name, pool)
    for volume in snapshot[ALL_DISK_VOLUMES]:
        ledger.set_volume(None, volume)
    for node in snapshot[ALL_NODES]:
        ledger.set_node(node.name, node)
    for each in snapshot[ALL_NODE_STORAGES]:
        if any(group.extent_size < 1 for group in each.status.volume_groups):
            raise BadInput(f"NodeStorage {each.name}: extentSize must be at least 1")
        ledger.set_reports(each.name, each.status.volume_groups)
    return ledger


def claims_of(pending: PendingPod) -> tuple[PodVolumeClaim, ...]:
    """Return the pod's PVCs, as `VolumeBinding.pre_filter` resolved them."""
    return cast("tuple[PodVolumeClaim, ...]", pending.state[VolumeBinding])


class VolumeBinding:
    """The scheduler's FilterPlugin for PVCs."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.capacity = cluster_capacity_of(snapshot)
        self.claims = {each.key: each for each in snapshot[storage.ALL_CLAIMS]}
        self._snapshot = snapshot
        self._capacities = CapacitySegments(snapshot)
        self._classes = {each.name: each for each in snapshot[storage.ALL_STORAGE_CLASSES]}
        self._volumes = {each.name: each for each in snapshot[storage.ALL_PERSISTENT_VOLUMES]}
        self._storages = {each.name: each for each in snapshot[ALL_NODE_STORAGES]}
        self._reports: dict[str, Sequence[GroupReport]] = {
            name: each.status.volume_groups for name, each in self._storages.items()
        }
        pods = (pod for pod in snapshot[ALL_PODS] if pod.spec.volumes)
        self._claimants = Counter(key for pod in pods for key in pod.claim_keys)
        self._records = {each.name: each for each in snapshot[ALL_DISK_VOLUMES]}
        self._ledger_known = not any(each in snapshot.unknown for each in _OURS) and (
            snapshot.live or bool(snapshot[ALL_NODE_STORAGES] or snapshot[ALL_DISK_POOLS])
        )
        # By claim: the nodes of the pods that use it, and what it has drawn from a store.
        self._users: dict[str, Counter[str]] = defaultdict(Counter)
        self._drawn: dict[str, tuple[CapacitySegment, int]] = {}

    def pre_filter(self, pod: Pod, planned: Mapping[str, PersistentVolumeClaim]) -> PreFilterResult:
        keys = pod.claim_keys
        claims = tuple(self._want(key, planned.get(key) or self.claims.get(key)) for key in keys)
        shared = [key for key in keys if self._claimants[key] > 1]
        problem = next((each.problem for each in claims if each.problem), None)
        return PreFilterResult(claims, ([x.equivalence_key for x in claims], shared), problem)

    def add_empty_disks(self, node: Node, disks: Mapping[str, int]) -> None:
        """Gives a node that has reported no disk yet an empty one for each of these pools."""
        reports = []
        for name, size in disks.items():
            if name not in self.capacity.pools:
                self.capacity.set_pool(name, Pool(name, (VolumeGroup(name),)))
            pool = self.capacity.pools[name]
            if group := pool.group_for(node.metadata.labels):
                reports.append(empty_report(pool, group, size))
        self._set_node(node.name, node, reports)

    def disks_of(self, node: Node) -> dict[str, int]:
        """By pool, the one disk that would give a new node as much room as this one has in all."""
        report = self._storages.get(node.name)
        sizes = {each.name: each.size for each in report.status.volume_groups} if report else {}
        node_pools = self.capacity.node_pools(node.name).items()
        return {
            pool: sizes[site.group] + _LVM_METADATA
            for pool, site in node_pools
            if site.group in sizes
        }

    def remove_node(self, node: Node) -> Undo:
        reports = self._reports.get(node.name, ())
        self._set_node(node.name, None, ())
        return functools.partial(self._set_node, node.name, node, reports)

    def count_pod(self, pod: Pod, node: NodeInfo, step: int) -> None:
        for key in pod.claim_keys if pod.spec.volumes else ():
            self._users[key] += Counter({node.name: step})

    def filter_constraints(self, pending: PendingPod, node: NodeInfo) -> FilterFailure | None:
        for each in claims_of(pending):
            if failure := self._filter_claim(each, node.node):
                return failure
        return None

    def filter_capacity(self, pending: PendingPod, node: NodeInfo) -> FilterFailure | None:
        if not (claims := claims_of(pending)):
            return None
        ours = [each.need for each in claims if each.need]
        if ours and not self.capacity.fits(node.name, ours):
            needed, volumes = sum(each.size for each in ours), node_scoring.describe(ours)
            return FilterFailure(Code.InsufficientPoolSpace, {"needed": needed, "volumes": volumes})
        drawn = self._draw(claims, node.node)
        for each in claims:
            if each.size and each.claim.key not in drawn and each.claim.key not in self._drawn:
                class_name = each.claim.class_name
                return FilterFailure(
                    Code.InsufficientStorage, {"needed": each.size, "class": class_name}
                )
        return None

    def reserve(self, pending: PendingPod, node: NodeInfo) -> None:
        claims = claims_of(pending)
        if ours := [each.need for each in claims if each.need]:
            self.capacity.hold(node.name, ours)
        for key, (store, cost) in self._draw(claims, node.node).items():
            store.free -= cost
            self._drawn[key] = store, cost

    def unreserve(self, pending: PendingPod, node: NodeInfo) -> None:
        """Release the space of the PVCs that no other pod uses."""
        for want in (each for each in claims_of(pending) if not self._users[each.claim.key]):
            self.capacity.release([want.need.volume] if want.need else [])
            if drawn := self._drawn.pop(want.claim.key, None):
                drawn[0].free += drawn[1]

    def _set_node(self, name: str, node: Node | None, reports: Sequence[GroupReport]) -> None:
        self._reports[name] = reports
        self.capacity.set_node(name, node)
        self.capacity.set_reports(name, reports)

    def _filter_claim(self, want: PodVolumeClaim, node: Node) -> FilterFailure | None:
        claim, labels = want.claim, node.metadata.labels
        if isinstance(want.pin, NodeSelector):
            elsewhere = not want.pin.matches(node.name, labels)
        else:
            elsewhere = want.pin not in (None, node.name)
        if elsewhere:
            return FilterFailure(Code.VolumeNodeConflict, {"claim": claim.name})
        if want.storage_class and not want.storage_class.allows(labels):
            return FilterFailure(Code.TopologyNotAllowed, {"class": want.storage_class.name})
        if want.need and want.need.pool not in self.capacity.node_pools(node.name):
            return FilterFailure(Code.NoDiskInPool, {"pool": want.need.pool})
        users, modes = self._users.get(claim.key), set(claim.spec.access_modes)
        if users and "ReadWriteOncePod" in modes:
            return FilterFailure(Code.ClaimUsedByPod, {"claim": claim.name})
        if users and modes and not modes & _SHARED_MODES and node.name not in users:
            return FilterFailure(Code.ClaimUsedOnNode, {"claim": claim.name})
        return None

    def _draw(
        self, wants: Sequence[PodVolumeClaim], node: Node
    ) -> dict[str, tuple[CapacitySegment, int]]:
        """A store for each claim that needs one and finds one, the largest claim first."""
        drawn: dict[str, tuple[CapacitySegment, int]] = {}
        for want in sorted(wants, key=lambda each: -each.size):
            if want.size and want.storage_class and want.claim.key not in self._drawn:
                for store in self._capacities.stores(want.storage_class, node):
                    spent = sum(cost for other, cost in drawn.values() if other is store)
                    cost = store.cost(want.size, spent)
                    if cost and store.serves(want.claim) and store.reserved == want.reserved:
                        drawn[want.claim.key] = store, cost
                        break
        return drawn

    def _want(self, key: str, claim: PersistentVolumeClaim | None) -> PodVolumeClaim:
        if claim is None:
            blank = PersistentVolumeClaim(ObjectMeta(key.partition("/")[2], key.partition("/")[0]))
            return self._missing(blank, storage.ALL_CLAIMS, f"claim {key}")
        if name := claim.spec.volume_name:
            if name not in self._volumes:
                return self._missing(claim, storage.ALL_PERSISTENT_VOLUMES, f"volume {name}")
            return PodVolumeClaim(claim, pin=volume_affinity.required(self._volumes[name]))
        if claim.named_class is None:
            claim = self._with_default_class(claim)
        if not claim.class_name:
            return PodVolumeClaim(
                claim, assumption=f"claim {claim.name} has no class, so it needs a ready volume"
            )
        if claim.class_name not in self._classes:
            what = f"StorageClass {claim.class_name}"
            return self._missing(claim, storage.ALL_STORAGE_CLASSES, what)
        storage_class = self._classes[claim.class_name]
        if storage_class.provisioner == DRIVER and self._ledger_known:
            return self._our_want(claim, storage_class)
        if claim.selected_node:
            return PodVolumeClaim(claim, pin=claim.selected_node)
        if not self._capacities.knows(storage_class):
            unknown = f"the free space of StorageClass {storage_class.name} is not published"
            return PodVolumeClaim(claim, storage_class, assumption=unknown)
        assumption = f"claim {claim.name} has a selector" if claim.spec.selector else None
        reserved = self._capacities.is_reserved_for(claim)
        return PodVolumeClaim(
            claim, storage_class, size=claim.requested, reserved=reserved, assumption=assumption
        )

    def _our_want(
        self, claim: PersistentVolumeClaim, storage_class: StorageClass
    ) -> PodVolumeClaim:
        record = self._records.get(volume_requests.volume_name(claim))
        if record and record.intended_node:
            return PodVolumeClaim(claim, pin=record.intended_node)
        plain = msgspec.structs.replace(claim.spec, data_source_ref=None)
        try:
            need = volume_requests.request_of(
                msgspec.structs.replace(claim, spec=plain), storage_class
            )
        except BadInput as error:
            return PodVolumeClaim(claim, problem=f"claim {claim.name}: {error}")
        source = claim.spec.data_source_ref
        if source is None or volume_requests.awaits_populator(claim):
            return PodVolumeClaim(claim, storage_class, need)
        # A copy is made beside its source.
        original = self.claims.get(f"{claim.metadata.namespace}/{source.name}")
        if source.kind == storage.CLAIMS.kind and original and original.spec.volume_name:
            return PodVolumeClaim(
                claim, storage_class, need, pin=self._want(original.key, original).pin
            )
        assumption = f"claim {claim.name} must go to the node of {source.kind} {source.name}"
        return PodVolumeClaim(
            claim, storage_class, need, pin=claim.selected_node or None, assumption=assumption
        )

    def _with_default_class(self, claim: PersistentVolumeClaim) -> PersistentVolumeClaim:
        marked = [
            each
            for each in self._classes.values()
            if each.metadata.annotations.get(DEFAULT_CLASS) == "true"
        ]
        newest = max(marked, key=lambda each: str(each.metadata.creation_timestamp), default=None)
        spec = msgspec.structs.replace(claim.spec, storage_class_name=newest and newest.name)
        return msgspec.structs.replace(claim, spec=spec)

    def _missing(
        self, claim: PersistentVolumeClaim, query: Query[Any], what: str
    ) -> PodVolumeClaim:
        if why := self._snapshot.unknown.get(query):
            return PodVolumeClaim(claim, assumption=f"{what} cannot be read: {why}")
        if not self._snapshot.live and not self._snapshot[query]:
            return PodVolumeClaim(claim, assumption=f"{what} is not in the file")
        return PodVolumeClaim(claim, problem=f"{what} does not exist")
