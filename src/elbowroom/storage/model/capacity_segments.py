"""Reads other drivers' free space from CSIStorageCapacity, TopoLVM's annotations and static PVs."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from elbowroom.api.diskpool import DRIVER, TOPOLVM_DRIVERS
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube import quantity
from elbowroom.kube.meta import naming_object
from elbowroom.kube.objects import storage
from elbowroom.kube.objects.node import ALL_NODES, Node
from elbowroom.kube.objects.storage import ALL_DRIVERS, StorageClass
from elbowroom.kube.resource import Query
from elbowroom.kube.selectors import LabelSelector, NodeSelector
from elbowroom.scheduling import volume_affinity

_TOPOLVM_DEFAULT_CLASS = "00default"
_NO_PROVISIONER = "kubernetes.io/no-provisioner"
_Selector = LabelSelector | NodeSelector

ALL_CAPACITIES = Query(storage.STORAGE_CAPACITIES)
# Enough for `pools`.
POOL_QUERIES: tuple[Query[Any], ...] = (ALL_NODES, storage.ALL_STORAGE_CLASSES, ALL_CAPACITIES)
QUERIES: tuple[Query[Any], ...] = (*POOL_QUERIES, ALL_DRIVERS, storage.ALL_PERSISTENT_VOLUMES)


@dataclass(eq=False)
class CapacitySegment:
    """Free bytes that one or more nodes can use."""

    free: int
    # The largest single volume, where the driver says.
    largest: int | None = None
    # A static PV, which goes whole to one PVC.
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
        """Return the bytes that a volume of this size takes, or None if it does not fit."""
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
    """One StorageClass's segments, indexed by a label that their nodes must have, if any."""

    def __init__(self) -> None:
        self._by_label: dict[tuple[str, str] | None, list[tuple[_Selector, CapacitySegment]]] = {}

    def add(self, selector: _Selector, segment: CapacitySegment) -> None:
        if isinstance(selector, LabelSelector):
            required = selector.requirements
        else:
            terms = selector.node_selector_terms
            required = terms[0].match_expressions if len(terms) == 1 else []
        exact = (x for x in required if x.operator == "In" and len(x.values) == 1)
        label = next(((x.key, x.values[0]) for x in exact), None)
        self._by_label.setdefault(label, []).append((selector, segment))

    def of(self, node: Node) -> list[CapacitySegment]:
        labels = node.metadata.labels
        return [
            segment
            for label in (*labels.items(), None)
            for x, segment in self._by_label.get(label, ())
            if (x.matches(labels) if isinstance(x, LabelSelector) else x.matches(node.name, labels))
        ]


class CapacitySegments:
    def __init__(self, snapshot: Snapshot) -> None:
        self._indexes: dict[str, _CapacityIndex] = defaultdict(_CapacityIndex)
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
                    free = int(node.metadata.annotations[key])
                    self._annotated[key, node.name] = CapacitySegment(free)
        self._annotations = {key for key, _ in self._annotated}

    def knows(self, storage_class: StorageClass) -> bool:
        """Whether the class's free space is known, so that a node with no segment has none."""
        return (
            _annotation_of(storage_class) in self._annotations
            or storage_class.name in self._indexes
            or (storage_class.provisioner in self._tracked and storage_class.waits_for_pod)
            or (storage_class.provisioner == _NO_PROVISIONER and self._volumes_known)
        )

    def is_reserved_for(self, claim: storage.PersistentVolumeClaim) -> bool:
        return claim.key in self._reserved

    def segments(self, storage_class: StorageClass, node: Node) -> list[CapacitySegment]:
        """Return the class's segments on the node: reserved PVs first, then the smallest."""
        # The annotation shows that two classes share one device class, so it comes first.
        if segment := self._annotated.get((_annotation_of(storage_class), node.name)):
            return [segment]
        index = self._indexes.get(storage_class.name)
        return sorted(index.of(node), key=lambda x: (not x.reserved, x.free)) if index else []

    def _read_capacities(self, published: Iterable[storage.StorageCapacity]) -> None:
        for each in published:
            with naming_object(each):
                total, largest = (
                    None if amount is None else quantity.value(amount)
                    for amount in (each.capacity, each.maximum_volume_size)
                )
            index = self._indexes[each.storage_class_name]
            # Without a topology, no node can use the capacity.
            if each.node_topology is not None:
                segment = CapacitySegment(max(total or 0, largest or 0), largest)
                index.add(each.node_topology, segment)

    def _read_volumes(self, volumes: Iterable[storage.PersistentVolume]) -> None:
        for each in volumes:
            owner = self._classes.get(each.spec.storage_class_name)
            # A claimRef without a UID only reserves the PV.
            bound = each.spec.claim_ref and each.spec.claim_ref.uid
            if owner and owner.provisioner == _NO_PROVISIONER and not bound:
                where = volume_affinity.required(each)
                with naming_object(each):
                    segment = CapacitySegment(each.capacity, volume=each.spec)
                if each.spec.claim_ref:
                    self._reserved.add(each.spec.claim_ref.key)
                self._indexes[owner.name].add(where or LabelSelector(), segment)


def pools(snapshot: Snapshot) -> list[ForeignPool]:
    """Return the free space of each StorageClass of another driver that publishes it."""
    published, found = CapacitySegments(snapshot), []
    for each in sorted(snapshot[storage.ALL_STORAGE_CLASSES], key=lambda each: each.name):
        if each.provisioner == DRIVER or not published.knows(each):
            continue
        by_node = {
            node.name: [x for x in published.segments(each, node) if not x.reserved]
            for node in snapshot[ALL_NODES]
        }
        segments = {segment for some in by_node.values() for segment in some}
        if segments or each.provisioner != _NO_PROVISIONER:
            totals = {x: sum(s.free for s in some) for x, some in by_node.items() if some}
            largest = max((x.free if x.largest is None else x.largest for x in segments), default=0)
            free = sum(segment.free for segment in segments)
            found.append(ForeignPool(each.name, each.provisioner, totals, free, largest))
    return found


def _annotation_of(storage_class: StorageClass) -> str:
    driver = storage_class.provisioner
    if driver not in TOPOLVM_DRIVERS:
        return ""
    device_class = storage_class.parameters.get(f"{driver}/device-class") or _TOPOLVM_DEFAULT_CLASS
    return f"capacity.{driver}/{device_class}"
