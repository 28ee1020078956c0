"""The scheduler's filter for how many volumes of each CSI driver a node can attach."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, cast

from elbowroom.api.nodegroup import ALL_NODE_GROUPS
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube.objects import storage
from elbowroom.kube.objects.node import Node
from elbowroom.kube.objects.pod import ALL_PODS, Pod
from elbowroom.kube.objects.storage import PersistentVolume, PersistentVolumeClaim
from elbowroom.kube.resource import Query
from elbowroom.scheduling.failures import Code, FilterFailure
from elbowroom.scheduling.framework import PendingPod, PreFilterResult, Undo
from elbowroom.scheduling.node_info import NodeInfo
from elbowroom.storage.model.claim_resolver import ClaimResolver

QUERIES: tuple[Query[Any], ...] = (storage.ALL_CSI_NODES, storage.ALL_VOLUME_ATTACHMENTS)

# A driver, and a volume's handle. A PVC's key stands in for a handle that does not exist yet.
_Volume = tuple[str, str]
_Limits = Mapping[str, int]


class VolumeLimits:
    """A FilterPlugin that counts as kube-scheduler's NodeVolumeLimits does."""

    def __init__(self, snapshot: Snapshot, resolver: ClaimResolver) -> None:
        self._resolver = resolver
        self._limits = {each.name: each.limits for each in snapshot[storage.ALL_CSI_NODES]}
        self._lowest = _lowest(self._limits.values())
        self._of_group = {
            group.name: _lowest(self._limits.get(x.name, {}) for x in group.status.members)
            for group in snapshot[ALL_NODE_GROUPS]
        }
        # By PVC. None if no node limits its driver.
        self._volumes: dict[str, _Volume | None] = {}
        # By node and driver: how many pods use each handle.
        self._used: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        # By node and driver: the handles that are attached although no pod there uses them.
        self._left_over: dict[tuple[str, str], set[str]] = defaultdict(set)
        if self._lowest:
            self._read_attachments(snapshot)

    def pre_filter(self, pod: Pod, planned: Mapping[str, PersistentVolumeClaim]) -> PreFilterResult:
        handles: dict[str, set[str]] = defaultdict(set)
        for key in pod.claim_keys if self._lowest else ():
            if key in planned:
                self._volumes.setdefault(key, self._identify(planned[key]))
            if volume := self._volume_of(key):
                handles[volume[0]].add(volume[1])
        # A PVC that several pods share costs less on their nodes. VolumeBinding's key names it.
        return PreFilterResult(handles, {x: len(each) for x, each in handles.items()})

    def constraint_failures(self, pending: PendingPod, node: NodeInfo) -> Iterable[FilterFailure]:
        return ()

    def capacity_failures(self, pending: PendingPod, node: NodeInfo) -> Iterable[FilterFailure]:
        handles = cast("dict[str, set[str]]", pending.state[VolumeLimits])
        return self._exceeded(handles, node) if handles else ()

    def reserve(self, pending: PendingPod, node: NodeInfo) -> None:
        """`count_pod` counts the volumes."""

    def unreserve(self, pending: PendingPod, node: NodeInfo) -> None:
        """`count_pod` counts the volumes."""

    def count_pod(self, pod: Pod, node: NodeInfo, step: int) -> None:
        if self._lowest and pod.spec.volumes:
            for driver, handle in filter(None, map(self._volume_of, pod.claim_keys)):
                used = self._used[node.name, driver]
                used[handle] += step
                if not used[handle]:
                    del used[handle]

    def remove_node(self, node: Node) -> Undo:
        return lambda: None

    def _exceeded(self, handles: Mapping[str, set[str]], node: NodeInfo) -> Iterator[FilterFailure]:
        limits = self._limits_of(node)
        for driver in sorted(handles.keys() & limits.keys()):
            used: Mapping[str, int] = self._used.get((node.name, driver), {})
            left_over = self._left_over.get((node.name, driver), ())
            attached = len(used) + sum(each not in used for each in left_over)
            needed = sum(each not in used for each in handles[driver])
            if needed and attached + needed > limits[driver]:
                figures = {"limit": limits[driver], "attached": attached, "needed": needed}
                yield FilterFailure(Code.TooManyVolumes, {"driver": driver, **figures})

    def _limits_of(self, node: NodeInfo) -> _Limits:
        """A node that is yet to come gets its group's lowest limits, or else the cluster's."""
        if node.added_by is None:
            return self._limits.get(node.name, {})
        return {**self._lowest, **self._of_group.get(node.added_by, {})}

    def _volume_of(self, key: str) -> _Volume | None:
        if key not in self._volumes and key in self._resolver.claims:
            self._volumes[key] = self._identify(self._resolver.claims[key])
        return self._volumes.get(key)

    def _identify(self, claim: PersistentVolumeClaim) -> _Volume | None:
        resolver, volume = self._resolver, None
        if pv := resolver.volume_of(claim):
            volume = _csi_volume(pv)
        elif storage_class := resolver.classes.get(resolver.with_default_class(claim).class_name):
            volume = storage_class.provisioner, claim.key
        return volume if volume and volume[0] in self._lowest else None

    def _read_attachments(self, snapshot: Snapshot) -> None:
        """Leave out the volumes of running pods, which are detached if the pods are removed."""
        for each in snapshot[storage.ALL_VOLUME_ATTACHMENTS]:
            pv = self._resolver.volumes.get(each.spec.source.persistent_volume_name)
            if pv and pv.spec.csi:
                handles = self._left_over[each.spec.node_name, each.spec.attacher]
                handles.add(pv.spec.csi.volume_handle)
        for pod in snapshot[ALL_PODS] if self._left_over else ():
            if pod.spec.volumes and not pod.status.finished:
                for driver, handle in filter(None, map(self._volume_of, pod.claim_keys)):
                    self._left_over[pod.spec.node_name, driver].discard(handle)


def _csi_volume(volume: PersistentVolume) -> _Volume | None:
    csi = volume.spec.csi
    return (csi.driver, csi.volume_handle) if csi else None


def _lowest(all_limits: Iterable[_Limits]) -> _Limits:
    lowest: dict[str, int] = {}
    for limits in all_limits:
        for driver, limit in limits.items():
            lowest[driver] = min(limit, lowest.get(driver, limit))
    return lowest
