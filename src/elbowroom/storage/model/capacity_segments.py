"""Other drivers' free space: CSIStorageCapacity, TopoLVM's annotations, ready-made volumes."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from elbowroom.api.diskpool import DRIVER, TOPOLVM_DRIVERS
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube import quantity
from elbowroom.kube.meta import blamed_on
from elbowroom.kube.objects import storage
from elbowroom.kube.objects.node import ALL_NODES, Node
from elbowroom.kube.objects.storage import ALL_DRIVERS, StorageClass
from elbowroom.kube.resource import Query
from elbowroom.kube.selectors import LabelSelector, NodeSelector

_TOPOLVM_DEFAULT_CLASS = "00default"
_NO_PROVISIONER = "kubernetes.io/no-provisioner"


ALL_CAPACITIES = Query(storage.STORAGE_CAPACITIES)
# Enough for `pools`.
POOL_QUERIES: tuple[Query[Any], ...] = (ALL_NODES, storage.ALL_STORAGE_CLASSES, ALL_CAPACITIES)
QUERIES: tuple[Query[Any], ...] = (*POOL_QUERIES, ALL_DRIVERS, storage.ALL_PERSISTENT_VOLUMES)


@dataclass(eq=False)
class CapacitySegment:
    """Free bytes that one or more nodes draw on."""

    free: int
    # The largest single volume, where the driver says.
    largest: int | None = None
    # A ready-made volume goes whole to one claim.
    volume: storage.PersistentVolumeSpec | None = None

    @property
    def reserved(self) -> bool:
        return self.volume is not None and self.volume.claim_ref is not None

    def serves(self, claim: storage.PersistentVolumeClaim) -> bool:
        volume = self.volume
        return volume is None or (
            volume.volume_mode == claim.spec.volume_mode
            and set(claim.spec.access_modes) <= set(volume.access_modes)
            and (volume.claim_ref is None or volume.claim_ref.key == claim.key)
        )

    def cost(self, size: int, spent: int = 0) -> int | None:
        """None if a volume of that size does not fit."""
        if size > self.free - spent or (self.largest is not None and size > self.largest):
            return None
        return self.free if self.volume else size


@dataclass(frozen=True)
class ForeignPool:
    storage_class: str
    driver: str
    # By node. Nodes that share their storage each show all of it.
    free_by_node: dict[str, int]
    # With shared storage counted once.
    free: int
    largest_free: int


class _CapacityIndex:
    """One class's stores, filed under a label that their nodes must have, if there is one."""

    def __init__(self) -> None:
        self._filed: dict[
            tuple[str, str] | None, list[tuple[LabelSelector | NodeSelector, CapacitySegment]]
        ]
        self._filed = defaultdict(list)

    def add(self, selector: LabelSelector | NodeSelector, store: CapacitySegment) -> None:
        if isinstance(selector, LabelSelector):
            required = selector.requirements
        else:
            terms = selector.node_selector_terms
            required = terms[0].match_expressions if len(terms) == 1 else []
        exact = (x for x in required if x.operator == "In" and len(x.values) == 1)
        self._filed[next(((x.key, x.values[0]) for x in exact), None)].append((selector, store))

    def of(self, node: Node) -> list[CapacitySegment]:
        labels = node.metadata.labels
        return [
            store
            for label in (*labels.items(), None)
            for selector, store in self._filed.get(label, ())
            if (
                selector.matches(labels)
                if isinstance(selector, LabelSelector)
                else selector.matches(node.name, labels)
            )
        ]


class CapacitySegments:
    def __init__(self, snapshot: Snapshot) -> None:
        self._shelves: dict[str, _CapacityIndex] = defaultdict(_CapacityIndex)
        self._annotated: dict[tuple[str, str], CapacitySegment] = {}
        self._tracked = {each.name for each in snapshot[ALL_DRIVERS] if each.spec.storage_capacity}
        if ALL_CAPACITIES in snapshot.unknown or not snapshot.live:
            self._tracked = set()
        self._volumes_known = storage.ALL_PERSISTENT_VOLUMES not in snapshot.unknown
        self._classes = {each.name: each for each in snapshot[storage.ALL_STORAGE_CLASSES]}
        self._reserved: set[str] = set()
        self._read_capacities(snapshot[ALL_CAPACITIES])
        self._read_volumes(snapshot[storage.ALL_PERSISTENT_VOLUMES])
        self._annotations = {x for x in map(_annotation_of, self._classes.values()) if x}
        for node in snapshot[ALL_NODES]:
            for key in self._annotations & node.metadata.annotations.keys():
                with contextlib.suppress(ValueError):
                    self._annotated[key, node.name] = CapacitySegment(
                        int(node.metadata.annotations[key])
                    )
        self._annotations = {key for key, _ in self._annotated}

    def knows(self, storage_class: StorageClass) -> bool:
        """Whether a node without a store has no room, as opposed to unknown room."""
        return (
            _annotation_of(storage_class) in self._annotations
            or storage_class.name in self._shelves
            or (storage_class.provisioner in self._tracked and storage_class.waits_for_pod)
            or (storage_class.provisioner == _NO_PROVISIONER and self._volumes_known)
        )

    def is_reserved_for(self, claim: storage.PersistentVolumeClaim) -> bool:
        return claim.key in self._reserved

    def stores(self, storage_class: StorageClass, node: Node) -> list[CapacitySegment]:
        """Those reserved for a claim first, and then the smallest."""
        # The annotation shows that two classes draw on one device class, so it comes first.
        if store := self._annotated.get((_annotation_of(storage_class), node.name)):
            return [store]
        shelf = self._shelves.get(storage_class.name)
        return sorted(shelf.of(node), key=lambda x: (not x.reserved, x.free)) if shelf else []

    def _read_capacities(self, capacities: Iterable[storage.StorageCapacity]) -> None:
        for each in capacities:
            with blamed_on(each):
                total, largest = (
                    None if amount is None else quantity.value(amount)
                    for amount in (each.capacity, each.maximum_volume_size)
                )
            shelf = self._shelves[each.storage_class_name]
            # Without a topology it is open to no node.
            if each.node_topology is not None:
                shelf.add(
                    each.node_topology, CapacitySegment(max(total or 0, largest or 0), largest)
                )

    def _read_volumes(self, volumes: Iterable[storage.PersistentVolume]) -> None:
        for each in volumes:
            owner = self._classes.get(each.spec.storage_class_name)
            # A reference without a UID only reserves the volume.
            bound = each.spec.claim_ref and each.spec.claim_ref.uid
            if owner and owner.provisioner == _NO_PROVISIONER and not bound:
                where = each.spec.node_affinity and each.spec.node_affinity.required
                with blamed_on(each):
                    store = CapacitySegment(each.capacity, volume=each.spec)
                if each.spec.claim_ref:
                    self._reserved.add(each.spec.claim_ref.key)
                self._shelves[owner.name].add(where or LabelSelector(), store)


def pools(snapshot: Snapshot) -> list[ForeignPool]:
    """One for each class of another driver whose free space is published."""
    capacities, found = CapacitySegments(snapshot), []
    for each in sorted(snapshot[storage.ALL_STORAGE_CLASSES], key=lambda each: each.name):
        if each.provisioner == DRIVER or not capacities.knows(each):
            continue
        by_node = {
            node.name: [x for x in capacities.stores(each, node) if not x.reserved]
            for node in snapshot[ALL_NODES]
        }
        stores = {store for some in by_node.values() for store in some}
        if stores or each.provisioner != _NO_PROVISIONER:
            free_by_node = {x: sum(s.free for s in some) for x, some in by_node.items() if some}
            largest = (x.free if x.largest is None else x.largest for x in stores)
            free = sum(store.free for store in stores)
            found.append(
                ForeignPool(
                    each.name, each.provisioner, free_by_node, free, max(largest, default=0)
                )
            )
    return found


def _annotation_of(storage_class: StorageClass) -> str:
    driver = storage_class.provisioner
    if driver not in TOPOLVM_DRIVERS:
        return ""
    device_class = storage_class.parameters.get(f"{driver}/device-class") or _TOPOLVM_DEFAULT_CLASS
    return f"capacity.{driver}/{device_class}"
