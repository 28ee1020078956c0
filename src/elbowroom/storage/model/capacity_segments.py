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
from elbowroom.kube.selectors import LabelSelector
from elbowroom.scheduling import volume_affinity
from elbowroom.storage.model import static_volumes
from elbowroom.storage.model.node_index import NodeIndex

_TOPOLVM_DEFAULT_CLASS = "00default"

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

    def fits(self, size: int, spent: int = 0) -> bool:
        return size <= self.free - spent and (self.largest is None or size <= self.largest)


@dataclass(frozen=True)
class ForeignPool:
    storage_class: str
    driver: str
    # By node. Nodes that share their storage each show all of it.
    free_by_node: dict[str, int]
    # With shared storage counted once.
    free: int
    largest_free: int


class CapacitySegments:
    def __init__(self, snapshot: Snapshot) -> None:
        self._indexes: dict[str, NodeIndex[CapacitySegment]] = defaultdict(NodeIndex)
        self._annotated: dict[tuple[str, str], CapacitySegment] = {}
        self._tracked = {each.name for each in snapshot[ALL_DRIVERS] if each.spec.storage_capacity}
        if ALL_CAPACITIES in snapshot.unknown or not snapshot.live:
            self._tracked = set()
        self._volumes_known = storage.ALL_PERSISTENT_VOLUMES not in snapshot.unknown
        self._classes = {each.name: each for each in snapshot[storage.ALL_STORAGE_CLASSES]}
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
            or (not storage_class.provisions and self._volumes_known)
        )

    def segments(self, storage_class: StorageClass, node: Node) -> list[CapacitySegment]:
        """Return the class's segments on the node, the smallest first."""
        # The annotation shows that two classes share one device class, so it comes first.
        if segment := self._annotated.get((_annotation_of(storage_class), node.name)):
            return [segment]
        index = self._indexes.get(storage_class.name)
        return sorted(index.of(node), key=lambda x: x.free) if index else []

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
            owner = self._classes.get(each.class_name)
            if owner and not owner.provisions and static_volumes.is_available(each):
                with naming_object(each):
                    segment = CapacitySegment(each.capacity)
                where = volume_affinity.required(each)
                self._indexes[owner.name].add(where or LabelSelector(), segment)


def pools(snapshot: Snapshot) -> list[ForeignPool]:
    """Return the free space of each StorageClass of another driver that publishes it."""
    published, found = CapacitySegments(snapshot), []
    for each in sorted(snapshot[storage.ALL_STORAGE_CLASSES], key=lambda each: each.name):
        if each.provisioner == DRIVER or not published.knows(each):
            continue
        by_node = {node.name: published.segments(each, node) for node in snapshot[ALL_NODES]}
        segments = {segment for some in by_node.values() for segment in some}
        if segments or each.provisions:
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
