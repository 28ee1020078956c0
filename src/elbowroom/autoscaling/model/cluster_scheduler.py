"""The scheduler with Elbowroom's plug-ins, as the autoscaler and the reports use it."""

from collections.abc import Mapping
from typing import Any

from elbowroom.cluster.snapshot import Snapshot
from elbowroom.ipam.model import cni
from elbowroom.ipam.model.pod_ipam import reading
from elbowroom.ipam.model.pod_ipam.address_filter import AddressFilter
from elbowroom.ipam.model.pod_ipam.cni_pools import CniPools
from elbowroom.kube.objects.node import Node
from elbowroom.kube.objects.pod import Pod
from elbowroom.kube.objects.storage import ALL_ATTRIBUTES_CLASSES, PersistentVolumeClaim
from elbowroom.kube.resource import Query
from elbowroom.scheduling import framework, scheduler
from elbowroom.scheduling.extender_resources import ExtenderResources
from elbowroom.scheduling.node_info import NodeInfo, PodInfo
from elbowroom.storage.model import volume_binding, volume_limits

QUERIES: tuple[Query[Any], ...] = (
    *scheduler.QUERIES,
    *volume_binding.QUERIES,
    *volume_limits.QUERIES,
    ALL_ATTRIBUTES_CLASSES,
    *reading.QUERIES,
)


class ClusterScheduler(scheduler.Scheduler):
    def __init__(self, snapshot: Snapshot) -> None:
        self.volumes = volume_binding.VolumeBinding(snapshot)
        self._extender_resources = ExtenderResources(snapshot)
        ipam = cni.own_ipam(snapshot)
        pools = reading.cni_pools(snapshot, ipam) if ipam else None
        # Only under a CNI whose own pools can be counted.
        self.addresses = AddressFilter(pools) if isinstance(pools, CniPools) else None
        limits = volume_limits.VolumeLimits(snapshot, self.volumes.resolver)
        plugins: list[framework.FilterPlugin] = [self.volumes, limits]
        plugins += [self.addresses] if self.addresses else []
        super().__init__(snapshot, plugins, uses_pod_cidrs=ipam is None)
        if self.addresses:
            self.addresses.counting = True

    def sure_nodes(self, pending: framework.PendingPod) -> int:
        count = super().sure_nodes(pending)
        return max(0, count - self.addresses.full_nodes(pending.pod)) if self.addresses else count

    def replace_node(self, old: NodeInfo, node: Node, *, lost: bool = False) -> NodeInfo:
        if self.addresses:
            self.addresses.lost = lost
        new = super().replace_node(old, node, lost=lost)
        if self.addresses:
            self.addresses.lost = False
        return new

    def pending_pod(
        self, pod: Pod, planned: Mapping[str, PersistentVolumeClaim] | None = None
    ) -> framework.PendingPod:
        pod_info = PodInfo.of(pod)
        ignored = self._extender_resources.ignored(pod_info)
        return framework.pre_filter(pod_info, planned or {}, self._plugins, ignored)
