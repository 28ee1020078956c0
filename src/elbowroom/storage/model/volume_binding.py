"""Whether a pod's claims can be served on a node, by our ledger or by another driver."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from elbowroom.api.diskpool import ALL_DISK_POOLS, DRIVER, VolumeGroup
from elbowroom.api.diskvolume import ALL_DISK_VOLUMES
from elbowroom.api.nodestorage import ALL_NODE_STORAGES
from elbowroom.cluster import wording
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.cluster.walls import Nearness, Refusal
from elbowroom.kube.errors import BadInput
from elbowroom.kube.meta import ObjectMeta
from elbowroom.kube.objects import storage
from elbowroom.kube.objects.node import ALL_NODES, Node
from elbowroom.kube.objects.pod import Pod
from elbowroom.kube.objects.storage import DEFAULT_CLASS, Claim, StorageClass
from elbowroom.kube.resource import Query
from elbowroom.kube.selectors import NodeSelector
from elbowroom.storage.model import capacity_segments, node_scoring, volume_requests
from elbowroom.storage.model.capacity_segments import Capacities, Store
from elbowroom.storage.model.cluster_capacity import DiskLedger
from elbowroom.storage.model.pools import Pool, empty_report, pool_of
from elbowroom.storage.model.volume_requests import Need

_OURS: tuple[Query[Any], ...] = (ALL_DISK_POOLS, ALL_NODE_STORAGES, ALL_DISK_VOLUMES)
QUERIES: tuple[Query[Any], ...] = (storage.ALL_CLAIMS, *capacity_segments.QUERIES, *_OURS)

_LVM_METADATA = 2**20
_SHARED_MODES = {"ReadWriteMany", "ReadOnlyMany"}


@dataclass(frozen=True)
class Want:
    """One claim of a pod that has no node yet. With only `claim` set, it fits anywhere."""

    claim: Claim
    storage_class: StorageClass | None = None
    # From our ledger.
    need: Need | None = None
    # From another driver's stores.
    size: int = 0
    # A ready-made volume waits for this very claim.
    reserved: bool = False
    # Where its volume is, or must be made.
    pin: NodeSelector | str | None = None
    # Why it is served nowhere.
    problem: str | None = None
    # Why it is only assumed to fit.
    doubt: str | None = None

    @property
    def shape(self) -> object:
        """Equal for the wants that the same nodes can serve."""
        spec = self.claim.spec
        asked = self.claim.class_name, spec.resources, spec.volume_mode, spec.access_modes
        return (
            asked,
            self.reserved and self.claim.key,
            self.pin,
            self.problem,
            self.doubt,
            bool(self.need or self.size),
        )


def disk_ledger(snapshot: Snapshot) -> DiskLedger:
    ledger = DiskLedger()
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


class Volumes:
    def __init__(self, snapshot: Snapshot) -> None:
        self.ledger = disk_ledger(snapshot)
        self.claims = {each.key: each for each in snapshot[storage.ALL_CLAIMS]}
        self._snapshot = snapshot
        self._capacities = Capacities(snapshot)
        self._classes = {each.name: each for each in snapshot[storage.ALL_STORAGE_CLASSES]}
        self._volumes = {each.name: each for each in snapshot[storage.ALL_PERSISTENT_VOLUMES]}
        self._storages = {each.name: each for each in snapshot[ALL_NODE_STORAGES]}
        self._records = {each.name: each for each in snapshot[ALL_DISK_VOLUMES]}
        self._ledger_known = not any(each in snapshot.unknown for each in _OURS) and (
            snapshot.live or bool(snapshot[ALL_NODE_STORAGES] or snapshot[ALL_DISK_POOLS])
        )
        # By claim: the nodes of the pods that use it, and what it has drawn from a store.
        self._users: dict[str, Counter[str]] = defaultdict(Counter)
        self._drawn: dict[str, tuple[Store, int]] = {}

    def wants(self, pod: Pod, planned: Mapping[str, Claim]) -> tuple[Want, ...]:
        """`planned` has the claims that would be made for the pod, by key."""
        return tuple(
            self._want(key, planned.get(key) or self.claims.get(key)) for key in pod.claim_keys
        )

    def equip(self, node: Node, disks: Mapping[str, int]) -> None:
        """Gives a node that has reported no disk yet an empty one for each of these pools."""
        reports = []
        for name, size in disks.items():
            if name not in self.ledger.pools:
                self.ledger.set_pool(name, Pool(name, (VolumeGroup(name),)))
            pool = self.ledger.pools[name]
            if group := pool.group_for(node.metadata.labels):
                reports.append(empty_report(pool, group, size))
        self.ledger.set_node(node.name, node)
        self.ledger.set_reports(node.name, reports)

    def disks_of(self, node: Node) -> dict[str, int]:
        """By pool, the one disk that would give a new node as much room as this one has in all."""
        report = self._storages.get(node.name)
        sizes = {each.name: each.size for each in report.status.volume_groups} if report else {}
        sites = self.ledger.sites(node.name).items()
        return {
            pool: sizes[site.group] + _LVM_METADATA for pool, site in sites if site.group in sizes
        }

    def forget(self, node: Node) -> None:
        self.ledger.set_node(node.name, None)
        self.ledger.set_reports(node.name, ())

    def count_user(self, pod: Pod, node: str, step: int) -> None:
        for key in pod.claim_keys:
            self._users[key] += Counter({node: step})

    def exclusion(self, wants: Sequence[Want], node: Node) -> Refusal | None:
        """Why the node does not serve the claims, however much it has free."""
        reason = next(filter(None, (self._tie(want, node) for want in wants)), None)
        return Refusal("disk", reason, Nearness.UNFIT) if reason else None

    def shortage(self, wants: Sequence[Want], node: Node) -> Refusal | None:
        ours = [each.need for each in wants if each.need]
        if ours and not self.ledger.fits(node.name, ours):
            return Refusal("disk", f"has no room for {node_scoring.describe(ours)}")
        drawn = self._draw(wants, node)
        for want in wants:
            if want.size and want.claim.key not in drawn and want.claim.key not in self._drawn:
                what = f"{wording.size(want.size)} of class {want.claim.class_name}"
                return Refusal("disk", f"has no room for {what}")
        return None

    def take(self, wants: Sequence[Want], node: Node) -> None:
        if ours := [each.need for each in wants if each.need]:
            self.ledger.hold(node.name, ours)
        for key, (store, cost) in self._draw(wants, node).items():
            store.free -= cost
            self._drawn[key] = store, cost

    def give_back(self, wants: Sequence[Want]) -> None:
        """For the claims that no pod uses any more."""
        for want in (each for each in wants if not self._users[each.claim.key]):
            self.ledger.release([want.need.volume] if want.need else [])
            if drawn := self._drawn.pop(want.claim.key, None):
                drawn[0].free += drawn[1]

    def _tie(self, want: Want, node: Node) -> str | None:
        claim, labels = want.claim, node.metadata.labels
        if isinstance(want.pin, NodeSelector):
            elsewhere = not want.pin.matches(node.name, labels)
        else:
            elsewhere = want.pin not in (None, node.name)
        if elsewhere:
            return f"cannot reach the volume of claim {claim.name}"
        if want.storage_class and not want.storage_class.allows(labels):
            return f"is outside the allowedTopologies of class {want.storage_class.name}"
        if want.need and want.need.pool not in self.ledger.sites(node.name):
            return f"has no disk in pool {want.need.pool}"
        users, modes = self._users.get(claim.key), set(claim.spec.access_modes)
        if users and "ReadWriteOncePod" in modes:
            return f"cannot use claim {claim.name}, which serves one pod"
        if users and modes and not modes & _SHARED_MODES and node.name not in users:
            return f"cannot use claim {claim.name}, which serves one node"
        return None

    def _draw(self, wants: Sequence[Want], node: Node) -> dict[str, tuple[Store, int]]:
        """A store for each claim that needs one and finds one, the largest claim first."""
        drawn: dict[str, tuple[Store, int]] = {}
        for want in sorted(wants, key=lambda each: -each.size):
            if want.size and want.storage_class and want.claim.key not in self._drawn:
                for store in self._capacities.stores(want.storage_class, node):
                    spent = sum(cost for other, cost in drawn.values() if other is store)
                    cost = store.cost(want.size, spent)
                    if cost and store.serves(want.claim) and store.reserved == want.reserved:
                        drawn[want.claim.key] = store, cost
                        break
        return drawn

    def _want(self, key: str, claim: Claim | None) -> Want:
        if claim is None:
            blank = Claim(ObjectMeta(key.partition("/")[2], key.partition("/")[0]))
            return self._missing(blank, storage.ALL_CLAIMS, f"claim {key}")
        if name := claim.spec.volume_name:
            if name not in self._volumes:
                return self._missing(claim, storage.ALL_PERSISTENT_VOLUMES, f"volume {name}")
            affinity = self._volumes[name].spec.node_affinity
            return Want(claim, pin=affinity.required if affinity else None)
        if claim.named_class is None:
            claim = self._with_default_class(claim)
        if not claim.class_name:
            return Want(claim, doubt=f"claim {claim.name} has no class, so it needs a ready volume")
        if claim.class_name not in self._classes:
            what = f"StorageClass {claim.class_name}"
            return self._missing(claim, storage.ALL_STORAGE_CLASSES, what)
        storage_class = self._classes[claim.class_name]
        if storage_class.provisioner == DRIVER and self._ledger_known:
            return self._our_want(claim, storage_class)
        if claim.selected_node:
            return Want(claim, pin=claim.selected_node)
        if not self._capacities.knows(storage_class):
            unknown = f"the free space of StorageClass {storage_class.name} is not published"
            return Want(claim, storage_class, doubt=unknown)
        doubt = f"claim {claim.name} has a selector" if claim.spec.selector else None
        reserved = self._capacities.is_reserved_for(claim)
        return Want(claim, storage_class, size=claim.requested, reserved=reserved, doubt=doubt)

    def _our_want(self, claim: Claim, storage_class: StorageClass) -> Want:
        record = self._records.get(volume_requests.volume_name(claim))
        if record and record.intended_node:
            return Want(claim, pin=record.intended_node)
        plain = msgspec.structs.replace(claim.spec, data_source_ref=None)
        try:
            need = volume_requests.need_of(
                msgspec.structs.replace(claim, spec=plain), storage_class
            )
        except BadInput as error:
            return Want(claim, problem=f"claim {claim.name}: {error}")
        source = claim.spec.data_source_ref
        if source is None or volume_requests.awaits_populator(claim):
            return Want(claim, storage_class, need)
        # A copy is made beside its source.
        original = self.claims.get(f"{claim.metadata.namespace}/{source.name}")
        if source.kind == storage.CLAIMS.kind and original and original.spec.volume_name:
            return Want(claim, storage_class, need, pin=self._want(original.key, original).pin)
        doubt = f"claim {claim.name} must go to the node of {source.kind} {source.name}"
        return Want(claim, storage_class, need, pin=claim.selected_node or None, doubt=doubt)

    def _with_default_class(self, claim: Claim) -> Claim:
        marked = [
            each
            for each in self._classes.values()
            if each.metadata.annotations.get(DEFAULT_CLASS) == "true"
        ]
        newest = max(marked, key=lambda each: str(each.metadata.creation_timestamp), default=None)
        spec = msgspec.structs.replace(claim.spec, storage_class_name=newest and newest.name)
        return msgspec.structs.replace(claim, spec=spec)

    def _missing(self, claim: Claim, query: Query[Any], what: str) -> Want:
        if why := self._snapshot.unknown.get(query):
            return Want(claim, doubt=f"{what} cannot be read: {why}")
        if not self._snapshot.live and not self._snapshot[query]:
            return Want(claim, doubt=f"{what} is not in the file")
        return Want(claim, problem=f"{what} does not exist")
